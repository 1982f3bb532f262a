import numpy as np
from hypothesis import given, strategies

from hubel.core.preprocessor import batch_by_length, pad_and_stack
from hubel.data.array_store import RaggedArrayStore

LENGTHS = strategies.lists(strategies.integers(1, 50), min_size=1, max_size=20)


def create_ragged_store(lengths):
    arrays = [np.arange(1, 2 * length + 1, dtype=np.int32).reshape(length, 2) for length in lengths]
    store = RaggedArrayStore(len(arrays), (5, 2), np.int32)
    for index in reversed(range(len(arrays))):
        store.write_row([index], arrays[index].tobytes())
    return arrays, store


def test_shorter_arrays_are_padded_with_zeros():
    assert pad_and_stack([np.array([1]), np.array([2, 3])]).tolist() == [[1, 0], [2, 3]]


@given(LENGTHS)
def test_ragged_store_pads_like_pad_and_stack(lengths):
    arrays, store = create_ragged_store(lengths)
    assert np.array_equal(store[range(len(arrays))], pad_and_stack(arrays))


@given(LENGTHS)
def test_random_crops_can_reach_the_end_of_each_array(lengths):
    arrays, store = create_ragged_store(lengths)
    crops = store.read_random_crops(range(len(arrays)), 3, np.full(len(arrays), 0.999))
    assert np.array_equal(crops, pad_and_stack([array[-3:] for array in arrays]))


@given(LENGTHS)
def test_batches_contain_every_index_once(lengths):
    indices = [index for batch in batch_by_length(lengths, 4, 5) for index in batch]
    assert sorted(indices) == list(range(len(lengths)))


@given(LENGTHS)
def test_padded_batches_stay_within_the_budget(lengths):
    for batch in batch_by_length(lengths, 4, 5):
        assert len(batch) == 1 or len(batch) * max(lengths[index] for index in batch) <= 20
