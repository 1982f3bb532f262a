"""Training on data that fits neither in memory nor in the cache."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.images import create_image_arrays, write_class_directories
from support.readers import create_encoded_images, load, write_tar
from support.training import train_quickly

from hubel.core.input_source import InputSource
from hubel.data import array_store, block_cache
from hubel.data.block_cache import Block, BlockCache, BlockMember, create_block_shuffler
from hubel.data.readers import tar

CLASS_NAMES = ["disc", "cross", "bars"]


def force_streaming(monkeypatch):
    monkeypatch.setattr(array_store, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setenv("HUBEL_CACHE_LIMIT", "0")


def test_streaming_gives_the_same_weights(empty_cache, monkeypatch, capsys):
    create_encoded_images()
    train_quickly("d", "stored", report=True)
    force_streaming(monkeypatch)
    train_quickly("d", "streamed", report=True)
    assert "decodes them again" in capsys.readouterr().err
    weights = Path("streamed/model.safetensors").read_bytes()
    assert weights == Path("stored/model.safetensors").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("is_sorted", [False, True])
def test_epoch_reads_each_block_once_unless_sorted_by_class(
    empty_cache, monkeypatch, capsys, is_sorted
):
    paths = write_class_directories(Path("d"), dict.fromkeys(CLASS_NAMES, 60), size=(8, 8))
    paths = paths if is_sorted else np.random.default_rng(0).permutation(paths)
    write_tar("a.tar", {f"{path.parent.name}/{path.name}": path.read_bytes() for path in paths})
    url = Path("a.tar").absolute().as_uri()
    read_offsets = []
    read_range = tar._read_range

    def record_read(shard, offset, size):
        read_offsets.append(offset)
        return read_range(shard, offset, size)

    force_streaming(monkeypatch)
    monkeypatch.setattr(block_cache, "SHUFFLE_BUFFER_BYTES", 0)
    monkeypatch.setattr(tar, "BLOCK_BYTES", 10_000)
    monkeypatch.setattr(tar, "_read_range", record_read)
    block_count = len({sample.source.origin.block for sample in load(url).samples})
    valid = create_image_arrays(dict.fromkeys(CLASS_NAMES, 1), seed=1)
    train_quickly(url, epochs=10, batch_size=8, valid=valid)
    assert ("sorted by class" in capsys.readouterr().err) == is_sorted
    assert block_count > 8
    assert (len(read_offsets) <= 17 * block_count) != is_sorted


@given(st.lists(st.integers(1, 9), min_size=1, max_size=30), st.integers(1, 4), st.integers(0, 99))
def test_block_shuffle_is_a_permutation_that_gives_a_block_to_one_rank(sizes, rank_count, seed):
    cache = BlockCache()
    blocks = [Block(cache, block_cache.SHUFFLE_BUFFER_BYTES // 3, None, None) for _ in sizes]
    sources = [
        InputSource("", BlockMember(block, key))
        for block, size in zip(blocks, sizes, strict=True)
        for key in range(size)
    ]
    shuffle = create_block_shuffler(sources, np.arange(len(sources)), rank_count)
    order = shuffle(np.random.default_rng(seed))
    assert sorted(order) == list(range(len(sources)))
    read_count = sum(
        len({sources[index].origin.block for index in order[rank::rank_count]})
        for rank in range(rank_count)
    )
    assert read_count < len(blocks) + rank_count
