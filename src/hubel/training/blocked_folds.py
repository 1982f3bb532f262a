"""Blocked cross-validation, which gives an anomaly detector a held-out score for every sample.

Neighboring files tend to show one part, batch or lighting. Random folds would put them on both
sides, and the threshold would then be too low for new parts. Each fold is therefore a contiguous
block of the listing.
"""

import numpy as np

from hubel.core.types import BoolArray, IndexArray
from hubel.data.splitting import Fold
from hubel.errors import DataError
from hubel.training.prepared import TrainingData
from hubel.utils.logging import format_count, logger

FOLD_COUNT = 5
MIN_NORMAL_COUNT = 5
# One group is held out, and each center of the memory bank needs two others.
MIN_GROUP_COUNT = 3


def create_blocked_folds(data: TrainingData) -> list[Fold]:
    """Return folds that train on normal training samples only, and together score all samples.

    Raises:
        DataError: If there are fewer than `MIN_NORMAL_COUNT` distinct normal training samples.
    """
    is_trainable = _find_trainable_samples(data)
    distinct_count = _count_groups(_get_digest_ids(data), is_trainable)
    if distinct_count < MIN_NORMAL_COUNT:
        raise DataError(
            f"{data.name} has {format_count(distinct_count, f'distinct normal {data.noun}')} to "
            f"train on. Anomaly detection requires at least {MIN_NORMAL_COUNT}."
        )
    if _count_groups(data.groups.related_ids, is_trainable) < MIN_GROUP_COUNT:
        logger.warning(
            f"The normal {data.noun}s are near-duplicates, or form fewer than {MIN_GROUP_COUNT} "
            f"groups, so the threshold holds only for {data.noun}s that are just as similar. "
            f"Add {data.noun}s of other parts."
        )
    group_ids = select_group_ids(data)
    is_in_trainable_group = np.isin(group_ids, group_ids[is_trainable])
    fold_indices = np.zeros(data.sample_count, np.intp)
    for stratum in (is_in_trainable_group, ~is_in_trainable_group):
        fold_indices[stratum] = _assign_blocks(group_ids[stratum])
    # A memory bank has no other source of a threshold than these labels.
    is_scored = ~data.is_suggestion if (is_trainable & ~data.is_suggestion).any() else True
    return [
        Fold(
            np.flatnonzero(is_trainable & (fold_indices != fold_index)),
            np.flatnonzero(is_scored & (fold_indices == fold_index)),
        )
        for fold_index in np.unique(fold_indices)
    ]


def select_group_ids(data: TrainingData) -> IndexArray:
    """Return the coarsest grouping that leaves `MIN_GROUP_COUNT` groups of normal samples."""
    is_trainable = _find_trainable_samples(data)
    for group_ids in (data.groups.similar_ids, data.groups.related_ids):
        if _count_groups(group_ids, is_trainable) >= MIN_GROUP_COUNT:
            return group_ids
    return _get_digest_ids(data)


def _assign_blocks(group_ids: IndexArray) -> IndexArray:
    """Return each sample's fold. Groups are ordered by their first sample, and divided evenly."""
    _, first_indices, group_indices = np.unique(group_ids, return_index=True, return_inverse=True)
    group_ranks = np.argsort(np.argsort(first_indices))
    return np.asarray(group_ranks[group_indices] * FOLD_COUNT // max(len(group_ranks), 1))


def _find_trainable_samples(data: TrainingData) -> BoolArray:
    is_training = np.array([sample.split == "train" for sample in data.decoded.samples])
    return np.asarray(is_training & (data.targets == 0))


def _get_digest_ids(data: TrainingData) -> IndexArray:
    return np.unique([digest.hex() for digest in data.decoded.digests], return_inverse=True)[1]


def _count_groups(group_ids: IndexArray, mask: BoolArray) -> int:
    return len(np.unique(group_ids[mask]))
