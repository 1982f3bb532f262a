import numpy as np
import pytest

from hubel.data import array_store
from hubel.data.array_store import ArrayStore, RaggedArrayStore, require_disk_space
from hubel.errors import DataError

ROWS = np.arange(1, 25, dtype=np.int32).reshape(4, 3, 2)


def create_store(store_type, rows):
    store = store_type(len(rows), (3, 2), np.int32)
    for index, row in enumerate(rows):
        store.write_row([index], row.tobytes())
    return store


def test_unwritten_rows_are_zero():
    assert not ArrayStore(2, (3,), np.uint8)[[1]].any()


def test_view_outlives_its_store():
    view = create_store(ArrayStore, ROWS).select_rows([3, 1, 0]).select_rows([1, 0])
    assert np.array_equal(view[[0, 1]], ROWS[[1, 3]])


def test_chunks_respect_the_byte_limit():
    store = create_store(ArrayStore, ROWS)
    assert list(map(len, store.iterate_chunks(3 * store.row_bytes))) == [3, 1]


@pytest.mark.parametrize("store_type", [ArrayStore, RaggedArrayStore])
def test_random_values_select_the_start_of_each_crop(store_type):
    crops = create_store(store_type, ROWS).read_random_crops([0, 1], 2, np.array([0, 0.99]))
    assert np.array_equal(crops, [ROWS[0, :2], ROWS[1, 1:]])


def test_ragged_batch_is_padded_to_its_longest_row():
    store = create_store(RaggedArrayStore, [ROWS[0, :1], ROWS[1], ROWS[2, :2]])
    assert store[[0, 2]].tolist() == [[[1, 2], [0, 0]], ROWS[2, :2].tolist()]


def test_store_larger_than_the_free_disk_space_is_rejected(monkeypatch):
    monkeypatch.setattr(array_store, "_get_free_bytes", lambda: 2**29)
    with pytest.raises(DataError, match=r"1.1 GB .* Set HUBEL_CACHE"):
        require_disk_space(ArrayStore(2**10, (2**20,), np.uint8))


def test_store_above_the_memory_limit_is_on_disk(monkeypatch):
    monkeypatch.setattr(array_store, "MAX_MEMORY_BYTES", 50)
    store = create_store(ArrayStore, ROWS)
    # An in-memory `SpooledTemporaryFile` has no name.
    assert store._file.name is not None
    assert np.array_equal(np.concatenate(list(store.iterate_chunks(50))), ROWS)
