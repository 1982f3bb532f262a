"""A seeded, stratified split that keeps each group of samples on one side."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hubel.config.hyperparameters import MIN_VALIDATION_COUNT
from hubel.core.types import Array, BoolArray, FloatArray, IndexArray

MAX_VALIDATION_COUNT = 10_000
FOLD_COUNT = 4


class Fold(NamedTuple):
    """One division of the samples into a training split and a validation split."""

    train_indices: IndexArray
    validation_indices: IndexArray


class _Memberships(NamedTuple):
    """The coordinates of the nonzero entries of the samples x classes matrix."""

    sample_indices: IndexArray
    class_indices: IndexArray


def create_folds(
    strata: Array,
    group_ids: IndexArray,
    digests: Sequence[bytes],
    validation_fraction: float,
    seed: int,
) -> list[Fold]:
    """Split the samples so that every class is trained on, and is validated if possible.

    Args:
        strata: A class index or a multi-hot row for each sample.
        group_ids: The group of each sample, numbered from 0.
        digests: The content hash of each sample. The random order is derived from these, so the
            split does not depend on the names or the order of the files.
        validation_fraction: The fraction to hold out, up to `MAX_VALIDATION_COUNT` samples.
        seed: Selects the random order.

    Returns:
        One fold, or up to `FOLD_COUNT` folds for cross-validation if it would hold out fewer than
        `MIN_VALIDATION_COUNT` samples. A fold with an empty side is omitted.
    """
    if strata.ndim == 2:
        memberships = _Memberships(*np.nonzero(strata))
    else:
        memberships = _Memberships(np.arange(len(strata)), strata)
    quantiles, is_first_group = _shuffle_groups(memberships, group_ids, digests, seed)
    is_validation = quantiles < min(validation_fraction, MAX_VALIDATION_COUNT / len(group_ids))
    if is_validation.sum() >= MIN_VALIDATION_COUNT:
        # Holding out the first group of each stratum scores even the rarest class.
        masks = [is_validation | is_first_group]
    else:
        fold_indices = (quantiles * FOLD_COUNT).astype(int)
        masks = [fold_indices == fold_index for fold_index in range(FOLD_COUNT)]
    folds = [_create_fold(mask, memberships, group_ids) for mask in masks]
    return [fold for fold in folds if len(fold.validation_indices) and len(fold.train_indices)]


def _shuffle_groups(
    memberships: _Memberships, group_ids: IndexArray, digests: Sequence[bytes], seed: int
) -> tuple[FloatArray, BoolArray]:
    """Shuffle the groups within each stratum, where a group's stratum is its rarest class.

    Returns:
        For each sample, the quantile of the midpoint of its group in that order, and whether its
        group is the first.
    """
    hashes = b"".join(hashlib.sha256(b"%d" % seed + digest).digest()[:8] for digest in digests)
    group_sizes = np.bincount(group_ids)
    sort_keys = np.zeros(len(group_sizes), np.uint64)
    np.maximum.at(sort_keys, group_ids, np.frombuffer(hashes, np.uint64))
    # The maximum of many hashes is large. Multiplicative hashing makes the keys uniform again.
    sort_keys *= np.uint64(0x9E3779B97F4A7C15)

    sample_indices, class_indices = memberships
    frequency_ranks = np.argsort(np.argsort(np.bincount(class_indices), kind="stable"))
    group_strata = np.full(len(group_sizes), len(frequency_ranks))
    np.minimum.at(group_strata, group_ids[sample_indices], frequency_ranks[class_indices])

    order = np.lexsort((sort_keys, group_strata))
    sizes, strata = group_sizes[order], group_strata[order]
    stratum_sizes = np.bincount(group_strata, group_sizes)
    stratum_starts = np.cumsum(stratum_sizes) - stratum_sizes
    group_ends = np.cumsum(sizes) - stratum_starts[strata]
    quantiles = np.empty(len(group_sizes))
    quantiles[order] = (group_ends - sizes / 2) / stratum_sizes[strata]
    return quantiles[group_ids], np.isin(group_ids, order[group_ends == sizes])


def _create_fold(
    is_validation: BoolArray, memberships: _Memberships, group_ids: IndexArray
) -> Fold:
    """Hold out the masked samples, except one group of each class that would not be trained on."""
    sample_indices, class_indices = memberships
    train_counts = np.bincount(class_indices, ~is_validation[sample_indices])
    for class_index in np.flatnonzero((train_counts == 0) & (np.bincount(class_indices) > 0)):
        first_sample = sample_indices[class_indices == class_index][0]
        is_validation = is_validation & (group_ids != group_ids[first_sample])
    return Fold(np.flatnonzero(~is_validation), np.flatnonzero(is_validation))
