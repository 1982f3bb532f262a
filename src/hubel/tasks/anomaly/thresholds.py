"""The threshold on anomaly scores: a tolerance limit of the held-out normal images' scores."""

import math
from typing import NamedTuple

import numpy as np

from hubel.core.bounds import estimate_design_effect, find_lower_bound
from hubel.core.decision_rule import GUARANTEE_CONFIDENCE
from hubel.core.types import FloatArray, IndexArray

DEFAULT_FALSE_POSITIVE_RATE = 0.05
# The rates from which labeled defects select one.
CANDIDATE_RATES = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
MIN_DEFECT_COUNT = 3
# A relative margin, so that rounding cannot flag a copy of the image that set the threshold.
_MARGIN = 1e-3
_MIN_SCORE = 1e-6
# The smallest sample size that the log-normal limit assumes, even for near-duplicates.
_MIN_EFFECTIVE_COUNT = 5


class Threshold(NamedTuple):
    """The fields of `AnomalyScoringTask` that form its decision rule."""

    threshold: float
    false_positive_rate: float
    is_guaranteed: bool


def fit_threshold(normal_scores: FloatArray, group_ids: IndexArray, rate: float) -> Threshold:
    """Return a score that at most `rate` of new normal scores exceed, with `GUARANTEE_CONFIDENCE`.

    It is an order statistic if there are enough scores. Otherwise it is the limit of a log-normal
    distribution, and at least the highest score.

    Args:
        normal_scores: The held-out scores of normal images.
        group_ids: Equal for images that are not independent.
        rate: The false positive rate.
    """
    bound = find_lower_bound(-normal_scores, rate, group_ids)
    if bound is None:
        limit = max(_extrapolate_limit(normal_scores, group_ids, rate), float(normal_scores.max()))
    else:
        limit = -bound
    return Threshold(max(limit, _MIN_SCORE) * (1 + _MARGIN), rate, bound is not None)


def select_threshold(
    normal_scores: FloatArray, group_ids: IndexArray, defect_scores: FloatArray
) -> Threshold:
    """Return the threshold with the highest recall minus false positive rate (Youden's J).

    With fewer than `MIN_DEFECT_COUNT` defects, it is that of `DEFAULT_FALSE_POSITIVE_RATE`.
    """
    if len(defect_scores) < MIN_DEFECT_COUNT:
        return fit_threshold(normal_scores, group_ids, DEFAULT_FALSE_POSITIVE_RATE)
    candidates, utilities = _score_candidates(normal_scores, group_ids, defect_scores)
    return candidates[int(utilities.sum(0).argmax())]


def estimate_selected_recall(
    normal_scores: FloatArray, group_ids: IndexArray, defect_scores: FloatArray
) -> float:
    """Return the recall of `select_threshold`, with each defect left out of its own selection."""
    candidates, utilities = _score_candidates(normal_scores, group_ids, defect_scores)
    thresholds = np.array([candidate.threshold for candidate in candidates])
    return float(np.mean(defect_scores > thresholds[(utilities.sum(0) - utilities).argmax(1)]))


def _score_candidates(
    normal_scores: FloatArray, group_ids: IndexArray, defect_scores: FloatArray
) -> tuple[list[Threshold], FloatArray]:
    """Return the candidates, and each defect's term of Youden's J, as defects x candidates."""
    from scipy.special import ndtr

    candidates = [fit_threshold(normal_scores, group_ids, rate) for rate in CANDIDATE_RATES]
    log_thresholds = np.log([candidate.threshold for candidate in candidates])
    # Without smoothing, the threshold would lie just below the weakest known defect.
    bandwidth = max(float(_compute_logs(normal_scores).std()), _MARGIN)
    recalls = ndtr((_compute_logs(defect_scores)[:, None] - log_thresholds) / bandwidth)
    return candidates, recalls - CANDIDATE_RATES


def _extrapolate_limit(scores: FloatArray, group_ids: IndexArray, rate: float) -> float:
    """Return the one-sided tolerance limit of a log-normal distribution."""
    from scipy.special import nctdtrit, ndtri

    logs = _compute_logs(scores)
    if len(logs) < 2:
        return float(scores.max())
    effective_count = len(logs) / estimate_design_effect(logs, group_ids)
    count = max(effective_count, min(len(logs), _MIN_EFFECTIVE_COUNT))
    root = math.sqrt(count)
    factor = nctdtrit(count - 1, ndtri(1 - rate) * root, GUARANTEE_CONFIDENCE) / root
    return math.exp(logs.mean() + factor * logs.std(ddof=1))


def _compute_logs(scores: FloatArray) -> FloatArray:
    return np.asarray(np.log(scores.astype(float).clip(_MIN_SCORE)))
