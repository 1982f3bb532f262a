"""`ArrayStore`: an array of rows that may be larger than memory."""

import copy
import math
import os
import shutil
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, ClassVar, Self, override

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hubel import ranks
from hubel.core.preprocessor import pad_and_stack
from hubel.core.types import Array
from hubel.data.cache import ContentCache
from hubel.errors import DataError
from hubel.utils.files import get_cache_directory
from hubel.utils.threads import get_local_world_size

MAX_MEMORY_BYTES = 256 * 2**20

Indices = Sequence[int] | NDArray[np.integer[Any]]


class ArrayStore:
    """Rows of equal shape in an unnamed temporary file, which stays in memory while it is small.

    Unlike a memory map, the file does not count toward the resident memory of the process, and a
    full disk raises an exception rather than SIGBUS.

    Args:
        count: The number of rows. A row that has not been written reads as zeros.
        shape: The shape of one row.
        dtype: The element type.
    """

    # Whether reading a row decodes its input again.
    is_streaming: ClassVar[bool] = False

    def __init__(self, count: int, shape: Sequence[int], dtype: DTypeLike) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.row_bytes = math.prod(shape) * self.dtype.itemsize
        # Maps the indices of this view to rows of the file.
        self._file_indices = np.arange(count)
        self._lock = threading.Lock()
        # The system's temporary directory is often a tmpfs, which occupies memory.
        directory = get_cache_directory()
        self._file = SpooledTemporaryFile(  # noqa: SIM115
            dir=str(directory) if os.access(directory, os.W_OK) else None, buffering=0
        )
        # A view references its base, because the file closes when the base is collected.
        self._base: ArrayStore | None = None
        weakref.finalize(self, self._file.close)
        if count * self.row_bytes > MAX_MEMORY_BYTES:
            self._file.rollover()

    def __len__(self) -> int:
        return len(self._file_indices)

    def __getitem__(self, indices: Indices) -> Array:
        batch = np.zeros((len(indices), *self.shape), self.dtype)
        with self._lock:
            for row, file_index in zip(batch, self._file_indices[indices].tolist(), strict=True):
                self._file.seek(file_index * self.row_bytes)
                self._file.readinto(row.data.cast("B"))
        return batch

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The length of each row's first axis."""
        return np.broadcast_to(np.int64(self.shape[0]), len(self))

    def read_random_crops(self, indices: Indices, length: int, random_values: Array) -> Array:
        """Return a padded batch with a crop of the first axis of each row.

        Args:
            indices: The rows to read.
            length: The maximum length of a crop.
            random_values: One value in [0, 1) per row, which selects the start of its crop.
        """
        starts, lengths = _locate_crops(self.lengths[indices], length, random_values)
        crops = zip(self[indices], starts, starts + lengths, strict=True)
        return pad_and_stack([row[start:end] for row, start, end in crops])

    def write_row(self, indices: Iterable[int], data: bytes) -> None:
        """Store the row whose bytes are `data` at each of `indices`."""
        with self._lock:
            for index in indices:
                self._write_bytes(int(self._file_indices[index]) * self.row_bytes, data)

    def select_rows(self, indices: Indices) -> Self:
        """Return a view of the rows at `indices`, without copying them."""
        view = copy.copy(self)
        view._file_indices = self._file_indices[indices]
        view._base = self
        return view

    def copy_columns(self, columns: slice) -> "ArrayStore":
        """Return a new store with only the `columns` of each one-dimensional row."""
        store = ArrayStore(len(self), (len(range(self.shape[0])[columns]),), self.dtype)
        rows = (row for chunk in self.iterate_chunks() for row in chunk[:, columns])
        for index, row in enumerate(rows):
            store.write_row([index], row.tobytes())
        return store

    def iterate_chunks(self, max_bytes: int = 32 * 2**20) -> Iterator[Array]:
        """Yield all rows in order, in batches of up to `max_bytes` and at least one row."""
        chunk_size = max(1, max_bytes // self.row_bytes)
        for start in range(0, len(self), chunk_size):
            yield self[range(start, min(start + chunk_size, len(self)))]

    def _write_bytes(self, offset: int, data: bytes) -> None:
        self._file.seek(offset)
        # An unbuffered write can be partial.
        remaining = memoryview(data)
        while remaining:
            remaining = remaining[self._file.write(remaining) :]


class RaggedArrayStore(ArrayStore):
    """Rows whose first axis varies in length. `shape` is typical, and batches are zero-padded."""

    def __init__(self, count: int, shape: Sequence[int], dtype: DTypeLike) -> None:
        super().__init__(count, shape, dtype)
        # Offsets and lengths count steps along the first axis.
        self._step_bytes = self.row_bytes // shape[0]
        self._offsets = np.zeros(count, np.int64)
        self._lengths = np.zeros(count, np.int64)

    @override
    def __getitem__(self, indices: Indices) -> Array:
        return self.read_random_crops(indices, 2**31, np.zeros(len(indices)))

    @property
    @override
    def lengths(self) -> NDArray[np.int64]:
        return self._lengths[self._file_indices]

    @override
    def read_random_crops(self, indices: Indices, length: int, random_values: Array) -> Array:
        file_indices = self._file_indices[indices]
        starts, lengths = _locate_crops(self._lengths[file_indices], length, random_values)
        offsets = self._offsets[file_indices] + starts
        batch = np.zeros((len(file_indices), lengths.max(initial=1), *self.shape[1:]), self.dtype)
        with self._lock:
            for row, offset, crop_length in zip(batch, offsets, lengths, strict=True):
                self._file.seek(offset * self._step_bytes)
                self._file.readinto(row[:crop_length].data.cast("B"))
        return batch

    @override
    def write_row(self, indices: Iterable[int], data: bytes) -> None:
        with self._lock:
            file_indices = self._file_indices[list(indices)]
            file_size = self._file.seek(0, os.SEEK_END)
            self._offsets[file_indices] = file_size // self._step_bytes
            self._lengths[file_indices] = len(data) // self._step_bytes
            if file_size > MAX_MEMORY_BYTES:
                self._file.rollover()
            self._write_bytes(file_size, data)


def _locate_crops(
    lengths: NDArray[np.int64], max_length: int, random_values: Array
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the start and the length of each crop."""
    crop_lengths = np.minimum(lengths, max_length)
    return (random_values * (lengths - crop_lengths + 1)).astype(np.int64), crop_lengths


def has_disk_space(store: ArrayStore, cache: ContentCache) -> bool:
    """Return whether `store` fits the limit of `cache` and a quarter of the free disk space.

    This is a collective: the condition must hold on every rank.
    """
    available_bytes = max(min(cache.limit_bytes, _get_free_bytes() // 4), MAX_MEMORY_BYTES)
    return all(ranks.gather_objects(len(store) * store.row_bytes <= available_bytes))


def require_disk_space(store: ArrayStore) -> None:
    """Raise `DataError` if filling `store` would fill a rank's disk. This is a collective."""
    required_bytes = len(store) * store.row_bytes
    if not all(ranks.gather_objects(required_bytes <= max(_get_free_bytes(), MAX_MEMORY_BYTES))):
        raise DataError(
            f"Each rank needs {required_bytes / 1e9:.1f} GB in {get_cache_directory()}, which does "
            "not have enough free space. Set HUBEL_CACHE to a directory on a larger disk."
        )


def _get_free_bytes() -> int:
    """Return this rank's part of the free space on the disk of the cache directory."""
    directory = get_cache_directory().absolute()
    existing_directory = next(filter(Path.exists, [directory, *directory.parents]))
    return shutil.disk_usage(existing_directory).free // get_local_world_size()
