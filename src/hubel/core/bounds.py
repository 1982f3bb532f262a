"""Thresholds whose error rate on new data is bounded by an exact binomial test.

The threshold that reaches a rate on a sample misses it on new data half of the time. Each function
here leaves the margin for which it holds with `GUARANTEE_CONFIDENCE`.
"""

import math

import numpy as np

from hubel.core.decision_rule import GUARANTEE_CONFIDENCE
from hubel.core.metrics import RecallThreshold
from hubel.core.types import BoolArray, FloatArray, IndexArray

# `find_accuracy_threshold` tests at most this many thresholds.
_MAX_CANDIDATE_COUNT = 200
# Its sequence of tests uses up the whole significance level. This stricter one leaves a reserve for
# the calibration on the same samples, and for a final model that was refit after predicting them.
_SEQUENCE_CONFIDENCE = 0.95
# Mislabeled samples make confident predictions wrong more often than their confidence says.
_OVERCONFIDENCE_FACTOR = 1.5


def compute_min_sample_count(error_rate: float) -> int:
    """Return the number of independent samples, all without error, that guarantee `error_rate`."""
    return math.ceil(math.log1p(-GUARANTEE_CONFIDENCE) / math.log1p(-error_rate))


def count_allowed_errors(
    sample_count: int,
    error_rate: float,
    design_effect: float = 1,
    confidence: float = GUARANTEE_CONFIDENCE,
) -> int:
    """Return the most errors among `sample_count` that still guarantee `error_rate`, or -1.

    That is the largest count whose one-sided Clopper-Pearson bound at `confidence` is at most
    `error_rate`. `design_effect` is the number of samples that are worth one independent sample.
    """
    trial_count = int(sample_count / design_effect + 1e-9)
    counts = np.arange(int(trial_count * error_rate))
    log_ratios = np.log((trial_count - counts) / (counts + 1) * error_rate / (1 - error_rate))
    log_masses = trial_count * math.log1p(-error_rate) + np.cumsum(np.append(0, log_ratios))
    allowed_count = int((np.cumsum(np.exp(log_masses)) <= 1 - confidence).sum()) - 1
    return int(allowed_count * design_effect) if allowed_count >= 0 else -1


def estimate_design_effect(values: FloatArray | BoolArray, group_ids: IndexArray | None) -> float:
    """Return the factor by which groups of dependent samples inflate the variance of the mean.

    It is 1 for independent samples, and the size of a group if its members are copies. If all
    `values` are equal, the data cannot tell these apart, and the members count as copies.
    """
    if group_ids is None or not len(values):
        return 1
    _, group_indices, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    max_effect = float(sizes @ sizes / len(values))
    residuals = values - np.mean(values, dtype=float)
    if len(sizes) == 1 or not np.ptp(residuals):
        return max_effect
    group_residuals = np.bincount(group_indices, residuals)
    effect = (group_residuals @ group_residuals) / (residuals @ residuals)
    # With few groups the estimate is biased and noisy. This factor approximates the squared ratio
    # of Student's 97.5% quantile to the normal one, times Bessel's correction.
    effect *= (1 + 2 / (len(values) / max_effect - 1)) ** 2
    return float(np.clip(effect, 1, max_effect))


def find_lower_bound(
    scores: FloatArray, miss_rate: float, group_ids: IndexArray | None = None
) -> float | None:
    """Return the highest of `scores` below which at most `miss_rate` of new scores fall.

    This is a one-sided tolerance limit (Wilks, 1941). For an upper limit, negate the scores.

    Returns:
        The limit, or None if there are fewer independent scores than `compute_min_sample_count`.
    """
    # The dependence of the ranks is measured on all samples, and that of the misses on very few.
    ranks = np.searchsorted(np.sort(scores), scores)
    design_effect = max(
        estimate_design_effect(ranks.astype(float), group_ids),
        estimate_design_effect(ranks <= miss_rate * len(scores), group_ids),
    )
    allowed_count = count_allowed_errors(len(scores), miss_rate, design_effect)
    return float(np.sort(scores)[allowed_count]) if allowed_count >= 0 else None


def find_recall_threshold(
    label: str, scores: FloatArray, is_positive: BoolArray, group_ids: IndexArray, recall: float
) -> RecallThreshold:
    """Return the highest threshold on `scores` that guarantees `recall` for the class `label`."""
    positive_scores = scores[is_positive]
    bound = None
    if recall < 1:
        bound = find_lower_bound(positive_scores, 1 - recall, group_ids[is_positive])
    threshold = float(positive_scores.min()) if bound is None else bound
    is_selected = scores >= threshold
    return {
        "label": label,
        "threshold": threshold,
        "recall": float(is_selected[is_positive].mean()),
        "precision": float(is_positive[is_selected].mean()),
        "guaranteed": bound is not None,
    }


def find_accuracy_threshold(
    confidences: FloatArray,
    is_correct: BoolArray,
    accuracy: float,
    group_ids: IndexArray | None = None,
    is_always_accepted: BoolArray | None = None,
) -> float | None:
    """Return the lowest confidence from which new predictions have `accuracy`, or None.

    Thresholds are tested in a fixed sequence, from high to low, until one fails, which needs no
    correction for multiple testing (Angelopoulos et al., 2021). The sequence starts where the
    confidences alone predict the widest margin, so its choice does not depend on the labels.

    Args:
        confidences: The confidence of each prediction.
        is_correct: Whether each prediction is correct.
        accuracy: The accuracy to guarantee.
        group_ids: Equal for samples that are not independent.
        is_always_accepted: The predictions to which the threshold will not apply.

    Returns:
        The threshold, which is 0 if all predictions have `accuracy`.
    """
    error_rate = 1 - accuracy
    scores = confidences.astype(float)
    if is_always_accepted is not None:
        scores[is_always_accepted] = 1
    order = np.argsort(-scores, kind="stable")
    # A threshold accepts all equal scores or none.
    accepted_counts = np.flatnonzero(np.diff(scores[order], append=-np.inf)) + 1
    design_effect = estimate_design_effect(is_correct, group_ids)
    min_count = compute_min_sample_count(error_rate) * design_effect
    accepted_counts = accepted_counts[accepted_counts >= min_count]
    accepted_counts = accepted_counts[:: -(len(accepted_counts) // _MAX_CANDIDATE_COUNT + 1)][::-1]
    if not len(accepted_counts):
        return None
    expected_errors = np.cumsum(1 - confidences[order], dtype=float)[accepted_counts - 1]
    expected_errors *= _OVERCONFIDENCE_FACTOR
    margins = (error_rate * accepted_counts - expected_errors) / np.sqrt(accepted_counts)
    error_counts = np.cumsum(~is_correct[order])
    threshold = None
    for count in accepted_counts[margins.argmax() :].tolist():
        allowed_count = count_allowed_errors(count, error_rate, design_effect, _SEQUENCE_CONFIDENCE)
        # From `min_count` on, predictions without any error meet `GUARANTEE_CONFIDENCE`.
        if error_counts[count - 1] > max(allowed_count, 0):
            break
        threshold = float(scores[order[count - 1]]) if count < len(scores) else 0.0
    return threshold
