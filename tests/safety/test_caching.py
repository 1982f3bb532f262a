"""The cache saves work, stays within its limit, and never changes a result."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.images import write_class_directories
from support.training import train_quickly

import hubel
from hubel.data import array_store
from hubel.data.cache import ContentCache
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.nn.network import Network


@pytest.fixture
def image_paths(empty_cache):
    return write_class_directories(Path("data"), {"disc": 110, "cross": 110}, size=(24, 24))


def record_first_arguments(monkeypatch, owner, method_name):
    """Return a list that receives the first argument of each call of the method."""
    recorded = []
    method = getattr(owner, method_name)

    def record_call(self, first_argument, *arguments):
        recorded.append(first_argument)
        return method(self, first_argument, *arguments)

    monkeypatch.setattr(owner, method_name, record_call)
    return recorded


def test_only_new_content_is_decoded_and_embedded(image_paths, monkeypatch):
    decoded_names = record_first_arguments(monkeypatch, ImagePreprocessor, "__call__")
    embedded_batches = record_first_arguments(monkeypatch, Network, "compute_features")
    hubel.train("data", effort="fast", size=32)
    assert len(decoded_names) == 220
    assert sum(map(len, embedded_batches)) == 220

    renamed_path, deleted_path, modified_path, *_ = image_paths
    renamed_path.rename("data/cross/corrected.png")
    deleted_path.unlink()
    status = modified_path.stat()
    Image.new("RGB", (24, 24), "red").save(modified_path)
    os.utime(modified_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    Image.new("RGB", (24, 24), "blue").save("data/disc/new.png")
    assert hubel.train("data", effort="fast", size=32).card.training.sample_count == 220
    assert decoded_names[220:] == [str(modified_path), "data/disc/new.png"]
    assert sum(map(len, embedded_batches)) == 222


@pytest.fixture
def overfilled_namespace(empty_cache, monkeypatch):
    monkeypatch.setenv("HUBEL_CACHE_LIMIT", "1MB")
    namespace = ContentCache().create_namespace("pixels", "", 0)
    for index in range(40):
        namespace.put([(b"%d" % index, bytes([index]) * 100_000)])
    return namespace


def test_the_oldest_entries_are_evicted(overfilled_namespace):
    assert overfilled_namespace.get(b"0") is None
    assert overfilled_namespace.get(b"39") == bytes([39]) * 100_000


def test_the_listed_size_is_within_the_limit(overfilled_namespace, run_command):
    [listing] = run_command("cache", "--json").records
    assert 5e5 < listing["bytes"] <= 1e6
    assert Path(listing["path"]).stat().st_size < 1.3e6


def test_clear_removes_all_entries(overfilled_namespace, run_command):
    assert run_command("cache", "--clear", "--json").records[0]["entries"] == []


def test_a_corrupt_cache_does_not_change_the_weights(image_paths, capsys):
    train_quickly("data", "first")
    ContentCache().path.write_bytes(b"not a database" * 99)
    train_quickly("data", "second")
    assert "without the cache" in capsys.readouterr().err
    expected = Path("first/model.safetensors").read_bytes()
    assert Path("second/model.safetensors").read_bytes() == expected


def test_an_array_store_above_the_memory_limit_is_on_disk(monkeypatch):
    monkeypatch.setattr(array_store, "MAX_MEMORY_BYTES", 100)
    array = np.arange(600, dtype=np.float16).reshape(50, 3, 4)
    store = array_store.ArrayStore(50, (3, 4), np.float16)
    for index in reversed(range(50)):
        store.write_row([index], array[index].tobytes())
    assert store._file.name is not None  # A spooled file has no name while it is in memory.
    chunks = store.select_rows([9, 2, 40]).iterate_chunks(50)
    np.testing.assert_array_equal(np.concatenate(list(chunks)), array[[9, 2, 40]])
