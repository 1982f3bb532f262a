"""Approximate nearest-neighbor search in linear time and memory."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hubel.core.types import Array, BoolArray, FloatArray, IndexArray

PROJECTION_WIDTH = 96

_QUERY_BATCH_SIZE = 256
_SEARCH_WINDOW_SIZE = 8192
# Up to this many neighbors, repeated minima are faster than a partial sort.
_MAX_REPEATED_MINIMA = 8


class Neighbors(NamedTuple):
    """Queries x ranks. A distance is infinite where a query has too few neighbors."""

    indices: IndexArray
    squared_distances: FloatArray


def project_randomly(chunks: Iterable[Array]) -> FloatArray:
    """Return a Gaussian random projection of the rows, which approximately preserves distances."""
    projection = None
    projected_chunks = []
    for chunk in chunks:
        if projection is None:
            shape = (chunk.shape[1], PROJECTION_WIDTH)
            projection = np.random.default_rng(0).standard_normal(shape, np.float32)
            projection /= PROJECTION_WIDTH**0.5
        projected_chunks.append(chunk.astype(np.float32) @ projection)
    return np.concatenate(projected_chunks)


class NeighborIndex:
    """Compares each query with a window of the references, sorted by their principal component.

    Close vectors are close along that component too. The search is exact for as many references as
    the window holds.

    Args:
        queries: One vector per sample.
        references: One vector per sample. It may be the same array.
    """

    def __init__(self, queries: FloatArray, references: FloatArray) -> None:
        self._queries, self._center = queries, references.mean(0)
        references = references - self._center
        component = np.linalg.eigh(references.T @ references)[1][:, -1]
        coordinates = references @ component
        self._order = np.argsort(coordinates, kind="stable")
        self._references = references[self._order]
        self._half_squared_norms = np.einsum("ij,ij->i", self._references, self._references) / 2
        query_coordinates = queries @ component - self._center @ component
        self._query_positions = np.searchsorted(coordinates[self._order], query_coordinates)

    def find_neighbors(
        self, group_ids: IndexArray, is_query: BoolArray, ranks: Sequence[int]
    ) -> Neighbors:
        """Return the nearest references outside each query's own group.

        Args:
            group_ids: The group of each sample.
            is_query: The samples to search for. The result has their rows in order.
            ranks: Which neighbors to return, ascending. The nearest has rank 0.
        """
        query_indices = np.flatnonzero(is_query)
        shape = len(query_indices), len(ranks)
        neighbors = Neighbors(np.zeros(shape, np.intp), np.zeros(shape, np.float32))
        sorted_group_ids = group_ids[self._order]
        for rows, window in self._iterate_batches(self._query_positions[query_indices]):
            queries = self._queries[query_indices[rows]] - self._center
            # This is half of the squared distance, less a term that is constant for each query.
            distances = self._half_squared_norms[window] - queries @ self._references[window].T
            distances[group_ids[query_indices[rows], None] == sorted_group_ids[window]] = np.inf
            columns, minima = _select_smallest(distances, ranks)
            neighbors.indices[rows] = self._order[window][columns]
            neighbors.squared_distances[rows] = 2 * minima + (queries**2).sum(1, keepdims=True)
        return neighbors

    def _iterate_batches(self, positions: IndexArray) -> Iterator[tuple[IndexArray, slice]]:
        """Yield indices into `positions` that are close together, and the window around them."""
        order = np.argsort(positions, kind="stable")
        block_starts = np.flatnonzero(np.diff(positions[order] // _QUERY_BATCH_SIZE)) + 1
        for block in np.split(order, block_starts):
            for start in range(0, len(block), _QUERY_BATCH_SIZE):
                rows = block[start : start + _QUERY_BATCH_SIZE]
                size = _SEARCH_WINDOW_SIZE + np.ptp(positions[rows])
                first = min(positions[rows[0]] - _SEARCH_WINDOW_SIZE // 2, len(self._order) - size)
                yield rows, slice(max(first, 0), max(first, 0) + size)


def _select_smallest(values: FloatArray, ranks: Sequence[int]) -> tuple[IndexArray, FloatArray]:
    """Return the columns and the values that have `ranks` in each row. This modifies `values`."""
    count = ranks[-1] + 1
    rows = np.arange(len(values))
    if count > _MAX_REPEATED_MINIMA and values.shape[1] > count:
        columns = np.argpartition(values, count - 1)[:, :count]
        minima = values[rows[:, None], columns]
        order = np.argsort(minima, kind="stable")[:, ranks]
        return columns[rows[:, None], order], minima[rows[:, None], order]
    columns, minima = np.zeros((len(rows), count), np.intp), np.zeros((len(rows), count))
    for rank in range(count):
        columns[:, rank] = values.argmin(1)
        minima[:, rank] = values[rows, columns[:, rank]]
        values[rows, columns[:, rank]] = np.inf
    return columns[:, ranks], minima[:, ranks]
