"""Reads large files in blocks: a row group of a Parquet file, or a byte range of a tar file."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from hubel.core.input_source import InputSource
from hubel.core.types import IndexArray

MAX_BLOCK_BYTES = 2**31
# In training, each rank shuffles the samples of this many bytes of blocks together.
SHUFFLE_BUFFER_BYTES = 256 * 2**20
_MIN_CACHED_BLOCK_COUNT = 3


class BlockCache:
    """An LRU cache of block contents. It exceeds `capacity_bytes` to hold three blocks."""

    def __init__(self) -> None:
        self.capacity_bytes = 64 * 2**20
        self._contents: OrderedDict[Block, Any] = OrderedDict()
        self._lock = threading.Lock()

    def load_content(self, block: "Block") -> Any:
        """Return the content of `block`. Concurrent calls read it only once."""
        with block.lock:
            with self._lock:
                if block in self._contents:
                    self._contents.move_to_end(block)
                    return self._contents[block]
            content = block.read_content()
            with self._lock:
                self._contents[block] = content
                while (
                    len(self._contents) > _MIN_CACHED_BLOCK_COUNT
                    and sum(cached.size_bytes for cached in self._contents) > self.capacity_bytes
                ):
                    self._contents.popitem(last=False)
            return content


# The reference is weak, so that the contents are freed with the last dataset that uses them.
_shared_caches: WeakValueDictionary[str, BlockCache] = WeakValueDictionary()


def get_block_cache() -> BlockCache:
    """Return the cache that all open datasets share, so that their number does not add memory."""
    return _shared_caches.setdefault("default", BlockCache())


@dataclass(eq=False)
class Block:
    """A part of a file that is read as a whole.

    Attributes:
        cache: Holds the content.
        size_bytes: The size of the content in memory.
        read_content: Reads the content from the file.
        extract_member: Returns one input's bytes, given the content and a `BlockMember.key`.
    """

    cache: BlockCache
    size_bytes: int
    read_content: Callable[[], Any]
    extract_member: Callable[[Any, Any], bytes]
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True, slots=True)
class BlockMember:
    """An `InputSource.origin` that is found under `key` in the content of `block`."""

    block: Block
    key: Any

    def __call__(self) -> bytes:
        """Return the bytes of the input."""
        return self.block.extract_member(self.block.cache.load_content(self.block), self.key)


def create_block_shuffler(
    sources: Sequence[InputSource], indices: IndexArray, rank_count: int
) -> Callable[[np.random.Generator], IndexArray] | None:
    """Return a function that shuffles `indices` so that an epoch reads each block once.

    The blocks are shuffled and divided among the ranks. Each rank then shuffles the samples within
    windows of a few blocks. This resizes the block cache to hold those windows.

    Args:
        sources: The inputs of all samples.
        indices: The indices into `sources` to shuffle.
        rank_count: The number of ranks. Rank `r` takes `order[r::rank_count]` of the result.

    Returns:
        The function, or None if any of the inputs is not in a block.
    """
    origins = [sources[index].origin for index in indices]
    blocks = [origin.block for origin in origins if isinstance(origin, BlockMember)]
    if len(blocks) < len(origins):
        return None
    id_by_block = {block: block_id for block_id, block in enumerate(dict.fromkeys(blocks))}
    block_ids = np.array([id_by_block[block] for block in blocks])
    max_block_bytes = max(block.size_bytes for block in id_by_block)
    window_size = max(SHUFFLE_BUFFER_BYTES // max(max_block_bytes, 1), 2)
    for block in id_by_block:
        # A batch can span two windows.
        block.cache.capacity_bytes = 2 * window_size * max_block_bytes
    return partial(_shuffle_by_block, indices, block_ids, window_size, rank_count)


def _shuffle_by_block(
    indices: IndexArray,
    block_ids: IndexArray,
    window_size: int,
    rank_count: int,
    rng: np.random.Generator,
) -> IndexArray:
    block_positions = rng.permutation(int(block_ids.max()) + 1)[block_ids]
    order = np.empty_like(indices)
    partitions = np.array_split(np.argsort(block_positions, kind="stable"), rank_count)
    for rank, partition in enumerate(partitions):
        sort_keys = block_positions[partition] // window_size + rng.random(len(partition))
        order[rank::rank_count] = indices[partition[np.argsort(sort_keys)]]
    return order
