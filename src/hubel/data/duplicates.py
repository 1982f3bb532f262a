"""Finds duplicates and near-duplicates, which a split must keep on one side.

A grouping is an array with one group ID per sample. `class_keys` has one value per sample, which
is equal for samples with the same labels.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from hubel.core.matching import CopyMatcher, MatchLevel
from hubel.core.types import Array, BoolArray, FloatArray, IndexArray
from hubel.data.array_store import ArrayStore
from hubel.data.neighbors import NeighborIndex, project_randomly
from hubel.utils.logging import logger

# Cosine similarities of standardized features. Crops, edits and the frames of a burst are
# near-duplicates. Samples that are only similar may show one scene, and are not reported.
NEAR_DUPLICATE_SIMILARITY = 0.94
SAME_SCENE_SIMILARITY = 0.85
# Many similar objects form a dense region of the features, whereas one scene is isolated. So the
# squared distance within a scene must be below a fraction of that to the neighbor of some rank.
ISOLATION_RATIO_BY_RANK = {16: 0.5, 64: 0.25}
# A connected component that covers more of its class than this is not a set of duplicates.
MAX_COMPONENT_FRACTION = 0.4

_CANDIDATE_COUNT = 4
_PAIR_BATCH_SIZE = 128


def find_duplicates(
    digests: Sequence[bytes], matchers: Iterable[CopyMatcher], class_keys: Sequence[Hashable]
) -> IndexArray:
    """Return group IDs that are equal for samples with equal `digests`, and for copies.

    Args:
        digests: The content hash of each sample.
        matchers: The ways to recognize a copy, cheapest first.
        class_keys: The labels of each sample.
    """
    duplicate_ids = linked_ids = _assign_ids(digests)
    pairs, levels = np.empty((0, 2), np.intp), np.empty(0, np.intp)
    for matcher in matchers:
        new_pairs, new_levels = _find_matches(linked_ids, matcher)
        linked_ids = _merge_pairs(linked_ids, new_pairs)
        pairs, levels = np.r_[pairs, new_pairs], np.r_[levels, new_levels]
    # Exact copies stay together even if close matches connect their whole class.
    for level in (MatchLevel.EXACT, MatchLevel.CLOSE):
        duplicate_ids, has_giant_component = _merge_small_components(
            duplicate_ids, pairs[levels >= level], class_keys
        )
    if has_giant_component:
        logger.warning(
            "A large part of one class looks nearly identical. If those samples come from one "
            "scene, the validation score is too high: name the scenes in a table's `group` column."
        )
    return duplicate_ids


def merge_similar(
    duplicate_ids: IndexArray, features: ArrayStore, columns: slice, class_keys: Sequence[Hashable]
) -> tuple[IndexArray, IndexArray]:
    """Merge the groups whose embeddings have a high cosine similarity.

    Args:
        duplicate_ids: The result of `find_duplicates`.
        features: One row of backbone features per sample.
        columns: The part of each row that is the embedding.
        class_keys: The labels of each sample.

    Returns:
        The group IDs after merging near-duplicates, and after also merging similar samples.
    """
    subset = features[np.arange(0, len(features), len(features) // 2000 + 1)][:, columns]
    mean, std = subset.mean(0), subset.std(0) + 1e-6

    def normalize(batch: FloatArray) -> FloatArray:
        standardized = (batch[:, columns] - mean) / std
        norms = np.linalg.norm(standardized, axis=1, keepdims=True)
        return np.asarray(standardized / (norms + 1e-6))

    def compute_similarities(batch: IndexArray) -> Array:
        return (normalize(features[batch[:, 0]]) * normalize(features[batch[:, 1]])).sum(1)

    vectors = project_randomly(map(normalize, features.iterate_chunks()))
    ranks = [*range(_CANDIDATE_COUNT), *ISOLATION_RATIO_BY_RANK]
    indices, distances = NeighborIndex(vectors, vectors).find_neighbors(
        duplicate_ids, np.ones(len(vectors), bool), ranks
    )
    pairs = _pair_with_neighbors(np.arange(len(vectors)), indices[:, :_CANDIDATE_COUNT])
    # For unit vectors the squared distance is 2 - 2 cos. The projection rarely doubles it.
    pairs = pairs[distances[:, :_CANDIDATE_COUNT].ravel() < 4 * (1 - SAME_SCENE_SIMILARITY)]
    similarities = _map_batches(compute_similarities, pairs)
    max_distances = distances[:, _CANDIDATE_COUNT:] * list(ISOLATION_RATIO_BY_RANK.values())
    # In a small dataset, the lowest rank alone decides.
    max_distances[:, 1:][np.isinf(max_distances[:, 1:])] = 0
    is_isolated = 2 - 2 * similarities < max_distances.max(1)[pairs].min(1)
    near_duplicate_ids, _ = _merge_small_components(
        duplicate_ids, pairs[similarities > NEAR_DUPLICATE_SIMILARITY], class_keys
    )
    similar_ids, _ = _merge_small_components(
        near_duplicate_ids, pairs[is_isolated & (similarities > SAME_SCENE_SIMILARITY)], class_keys
    )
    return near_duplicate_ids, similar_ids


def merge_named_groups(group_ids: IndexArray, names: Sequence[str]) -> IndexArray:
    """Return `group_ids` with the samples merged that have the same non-empty name."""
    name_ids = _assign_ids(name or index for index, name in enumerate(names))
    _, first_indices = np.unique(name_ids, return_index=True)
    pairs = np.stack([np.arange(len(name_ids)), first_indices[name_ids]], 1)
    return _merge_pairs(group_ids, pairs)


def list_group_members(group_ids: IndexArray) -> list[IndexArray]:
    """Return the sample indices of each group that has more than one sample."""
    order = np.argsort(group_ids, kind="stable")
    order = order[np.bincount(group_ids)[group_ids[order]] > 1]
    return np.split(order, np.flatnonzero(np.diff(group_ids[order])) + 1) if len(order) else []


def _assign_ids(keys: Iterable[Hashable]) -> IndexArray:
    """Number the distinct keys in order of first occurrence."""
    id_by_key: dict[Hashable, int] = {}
    return np.array([id_by_key.setdefault(key, len(id_by_key)) for key in keys], np.intp)


def _find_matches(group_ids: IndexArray, matcher: CopyMatcher) -> tuple[IndexArray, Array]:
    """Return pairs of copies from different groups, and the `MatchLevel` of each.

    As in Borůvka's algorithm, each round links groups to their nearest other group, and only those
    that grew search again. A fixed number of neighbors would be taken up by a sample's closest
    copies, and never reach the others.
    """
    index = NeighborIndex(*matcher.compute_descriptors())
    is_active = np.ones(len(group_ids), bool)
    matches, levels = [np.empty((0, 2), np.intp)], [np.empty(0, np.intp)]
    rejected_keys = np.empty(0, np.intp)
    while is_active.any():
        pairs = _select_candidates(index, group_ids, is_active, matcher)
        keys = _encode_pairs(pairs, len(group_ids))
        is_new = ~np.isin(keys, rejected_keys)
        pairs, keys = pairs[is_new], keys[is_new]
        pair_levels = _map_batches(matcher.verify_pairs, pairs)
        is_match = pair_levels > MatchLevel.NONE
        matches.append(pairs[is_match])
        levels.append(pair_levels[is_match])
        rejected_keys = np.r_[rejected_keys, keys[~is_match]]
        group_ids = _merge_pairs(group_ids, matches[-1])
        is_active = np.isin(group_ids, group_ids[matches[-1]])
    return np.concatenate(matches), np.concatenate(levels)


def _select_candidates(
    index: NeighborIndex, group_ids: IndexArray, is_active: BoolArray, matcher: CopyMatcher
) -> IndexArray:
    """Return the best pair of each active sample, but only one pair for any two groups."""
    neighbors = index.find_neighbors(group_ids, is_active, range(_CANDIDATE_COUNT))
    pairs = _pair_with_neighbors(np.flatnonzero(is_active), neighbors.indices)
    distances = neighbors.squared_distances.ravel()
    pairs, distances = pairs[np.isfinite(distances)], distances[np.isfinite(distances)]
    scores = _map_batches(matcher.score_pairs, pairs)
    pairs = pairs[np.lexsort([distances, -scores])[: np.count_nonzero(scores >= 0)]]
    # `unique` returns the first occurrence, which is the best.
    pairs = pairs[np.sort(np.unique(pairs[:, 0], return_index=True)[1])]
    _, first_rows = np.unique(_encode_pairs(group_ids[pairs], len(group_ids)), return_index=True)
    return np.asarray(pairs[first_rows])


def _pair_with_neighbors(query_indices: IndexArray, neighbor_indices: IndexArray) -> IndexArray:
    pairs = np.broadcast_arrays(query_indices[:, None], neighbor_indices)
    return np.stack(pairs, -1).reshape(-1, 2)


def _encode_pairs(pairs: IndexArray, limit: int) -> IndexArray:
    """Return one integer for each unordered pair of values below `limit`."""
    return np.asarray(pairs.min(1) * limit + pairs.max(1))


def _map_batches(function: Callable[[IndexArray], Array], pairs: IndexArray) -> Array:
    starts = range(0, len(pairs), _PAIR_BATCH_SIZE)
    results = [function(pairs[start : start + _PAIR_BATCH_SIZE]) for start in starts]
    return np.concatenate(results) if results else np.empty(0, np.intp)


def _merge_pairs(group_ids: IndexArray, pairs: IndexArray) -> IndexArray:
    """Return the connected components of the groups, where each pair of samples is an edge."""
    from scipy.sparse import coo_array, csgraph

    group_count = group_ids.max() + 1
    edges = tuple(group_ids[pairs].T)
    graph = coo_array((np.ones(len(pairs), bool), edges), shape=(group_count, group_count))
    _, component_ids = csgraph.connected_components(graph, directed=False)
    return np.asarray(component_ids[group_ids], np.intp)


def _merge_small_components(
    group_ids: IndexArray, pairs: IndexArray, class_keys: Sequence[Hashable]
) -> tuple[IndexArray, bool]:
    """Like `_merge_pairs`, without the pairs of giant components. Also return if there were any.

    Similarity that connects a large part of a class is a property of that class, such as a plain
    background, and not evidence of duplicates.
    """
    merged_ids = _merge_pairs(group_ids, pairs)
    # Each existing group counts once, with the class of its first sample.
    _, first_indices = np.unique(group_ids, return_index=True)
    component_ids = merged_ids[first_indices]
    class_ids = _assign_ids(class_keys)[first_indices]
    component_sizes = np.bincount(component_ids)
    max_sizes = np.maximum(MAX_COMPONENT_FRACTION * np.bincount(class_ids)[class_ids], 5)
    exceeds_max_size = component_sizes[component_ids] > max_sizes
    is_giant = np.bincount(component_ids, exceeds_max_size) > component_sizes / 2
    remaining_pairs = pairs[~is_giant[merged_ids[pairs[:, 0]]]]
    return _merge_pairs(group_ids, remaining_pairs), bool(is_giant.any())
