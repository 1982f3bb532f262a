"""Hypothesis tests on predictions, for samples that may come in dependent groups."""

import math
from collections.abc import Callable

import numpy as np

from hubel.core.bounds import estimate_design_effect
from hubel.core.types import Array, BoolArray, IndexArray

# The normal quantile of a one-sided test at the 0.5% level. Cross-validated predictions vary more
# than independent ones, so the real level is higher.
MIN_Z_SCORE_ABOVE_CHANCE = 2.576
JACKKNIFE_BLOCK_COUNT = 20
# The association is measured on this many outputs, those of the most frequent classes.
_MAX_OUTPUT_COUNT = 100


def is_better_than_chance(predicted: Array, expected: Array, group_ids: IndexArray) -> bool | None:
    """Return whether `predicted` agrees with `expected` more than with a permutation of its rows.

    Unlike a comparison of the accuracy with the largest class, this recognizes a model that finds
    a rare class at the cost of some accuracy.

    Args:
        predicted: The decisions, as samples x outputs.
        expected: The ground truth, in the same encoding.
        group_ids: Equal for samples that are not independent.

    Returns:
        The result of the test, or None if all rows of `expected` are equal.
    """
    varying = np.flatnonzero((expected != expected[0]).any(0))
    if not len(varying):
        return None
    columns = varying[np.argsort(-np.abs(expected.sum(0)[varying]))[:_MAX_OUTPUT_COUNT]]
    first, second = (
        array[:, columns] - array[:, columns].mean(0, float) for array in (predicted, expected)
    )
    agreements = (first * second).sum(1)
    # The exact variance of the sum of `agreements` over all permutations.
    variance = ((first.T @ first) * (second.T @ second)).sum() / (len(expected) - 1)
    variance *= estimate_design_effect(agreements, group_ids)
    return bool(agreements.sum() > MIN_Z_SCORE_ABOVE_CHANCE * math.sqrt(variance))


def estimate_jackknife_error(
    compute_statistic: Callable[[IndexArray], float], group_ids: IndexArray
) -> tuple[float, int]:
    """Return the delete-a-block standard error of a function of row indices, and the block count.

    Similar samples are not independent, so a block consists of whole groups.
    """
    block_ids = np.unique(group_ids, return_inverse=True)[1] % JACKKNIFE_BLOCK_COUNT
    blocks = np.unique(block_ids)
    if len(blocks) < 2:
        return np.inf, len(blocks)
    replicates = [compute_statistic(np.flatnonzero(block_ids != block)) for block in blocks]
    return float(np.sqrt((len(blocks) - 1) * np.var(replicates))), len(blocks)


def compute_paired_p_value(first: BoolArray, second: BoolArray, group_ids: IndexArray) -> float:
    """Return the two-sided p-value for equal accuracy, given which predictions are correct.

    This is the exact permutation test that swaps the two models within any groups. For independent
    samples it equals McNemar's exact test.
    """
    group_indices = np.unique(group_ids, return_inverse=True)[1]
    differences = np.bincount(group_indices, first.astype(int) - second).astype(int)
    sizes = np.abs(differences[differences != 0])
    # The distribution of the sum of the positive differences, as the product of its spectra.
    length = int(sizes.sum()) + 1
    angles = -2j * np.pi * np.fft.rfftfreq(length)
    spectrum = np.ones(len(angles), complex)
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        spectrum *= ((1 + np.exp(angles * size)) / 2) ** count
    smaller_sum = (length - 1 - abs(int(differences.sum()))) // 2
    tail = np.fft.irfft(spectrum, length)[: smaller_sum + 1].sum()
    return float(np.clip(2 * tail, 0, 1))
