"""The metrics that several tasks share.

They are written in NumPy and tested against scikit-learn, whose import would add 10% to a short
training run.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from hubel.core.metrics import ClassMetrics, Metrics, ReliabilityBin
from hubel.core.types import BoolArray, FloatArray, IndexArray

RELIABILITY_BIN_COUNT = 15


class ThresholdCurve(NamedTuple):
    """The outcome of using each distinct score as a threshold, highest first."""

    thresholds: FloatArray
    # The number of samples whose score reaches the threshold.
    selected_counts: IndexArray
    true_positive_counts: IndexArray


def compute_softmax(logits: FloatArray) -> FloatArray:
    """Return the softmax of `logits` along the last axis."""
    exponentials = np.exp(logits - logits.max(-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(-1, keepdims=True))


def compute_threshold_curve(scores: FloatArray, is_positive: BoolArray) -> ThresholdCurve:
    """Count the selected samples and the true positives at each distinct value of `scores`."""
    order = np.argsort(-scores, kind="stable")
    last_indices = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    true_positive_counts = np.cumsum(is_positive[order], dtype=np.intp)[last_indices]
    return ThresholdCurve(scores[order][last_indices], last_indices + 1, true_positive_counts)


def compute_wilson_interval(correct_count: float, count: float) -> list[float]:
    """Return the 95% Wilson score interval of the proportion `correct_count / count`."""
    z_score = 1.959964
    z_squared = z_score * z_score
    center = (correct_count + z_squared / 2) / (count + z_squared)
    variance = correct_count * max(count - correct_count, 0) / count
    half_width = z_score / (count + z_squared) * math.sqrt(variance + z_squared / 4)
    return [max(center - half_width, 0.0), min(center + half_width, 1.0)]


def compute_reliability(confidences: FloatArray, is_correct: BoolArray) -> list[ReliabilityBin]:
    """Return the mean confidence and the accuracy in each non-empty bin of `confidences`."""
    bin_indices = np.ceil(confidences * RELIABILITY_BIN_COUNT).astype(int) - 1
    bin_indices = bin_indices.clip(0, RELIABILITY_BIN_COUNT - 1)
    masks = (bin_indices == bin_index for bin_index in np.unique(bin_indices))
    return [
        {
            "count": int(mask.sum()),
            "confidence": float(confidences[mask].mean()),
            "accuracy": float(is_correct[mask].mean()),
        }
        for mask in masks
    ]


def compute_accuracy_metrics(confidences: FloatArray, is_correct: BoolArray) -> Metrics:
    """Return the exact-match accuracy, and how well `confidences` is calibrated to it."""
    count = len(is_correct)
    bins = compute_reliability(confidences, is_correct)
    gaps = (entry["count"] * abs(entry["confidence"] - entry["accuracy"]) for entry in bins)
    return {
        "count": count,
        "accuracy": float(is_correct.mean()),
        "interval": compute_wilson_interval(int(is_correct.sum()), count),
        "ece": sum(gaps) / count,
        "reliability": bins,
    }


def compute_class_metrics(
    class_names: Sequence[str], predicted: BoolArray, expected: BoolArray
) -> dict[str, ClassMetrics]:
    """Return each class's scores, from the multi-hot matrices `predicted` and `expected`."""
    counts = zip((predicted & expected).sum(0), predicted.sum(0), expected.sum(0), strict=True)
    return {
        name: {
            "count": int(support),
            "precision": float(true_positives / max(predicted_count, 1)),
            "recall": float(true_positives / max(support, 1)),
            "f1": float(2 * true_positives / max(predicted_count + support, 1)),
        }
        for name, (true_positives, predicted_count, support) in zip(
            class_names, counts, strict=True
        )
    }


def compute_macro_average(
    per_class: Mapping[str, ClassMetrics], key: Literal["recall", "f1", "average_precision"]
) -> float:
    """Return the mean of the metric `key` over the classes that have samples."""
    values = [metrics[key] for metrics in per_class.values() if metrics["count"]]
    return float(np.mean(values)) if values else 0.0


def compute_average_precision(scores: FloatArray, is_positive: BoolArray) -> float:
    """Return the area under the precision-recall curve of `scores`, without interpolation."""
    _, selected_counts, true_positive_counts = compute_threshold_curve(scores, is_positive)
    precisions = true_positive_counts / selected_counts
    return float(np.diff(true_positive_counts, prepend=0) @ precisions / max(is_positive.sum(), 1))


def compute_roc_curve(scores: FloatArray, is_positive: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Return the false and the true positive rate at each threshold, from (0, 0) to (1, 1)."""
    _, selected_counts, true_positive_counts = compute_threshold_curve(scores, is_positive)
    false_positive_counts = selected_counts - true_positive_counts
    return (
        np.append(0, false_positive_counts / false_positive_counts[-1]),
        np.append(0, true_positive_counts / true_positive_counts[-1]),
    )


def compute_precision_recall_curve(
    scores: FloatArray, is_positive: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return the recall and the precision at each threshold, highest first."""
    _, selected_counts, true_positive_counts = compute_threshold_curve(scores, is_positive)
    return true_positive_counts / is_positive.sum(), true_positive_counts / selected_counts


def compute_auroc(scores: FloatArray, is_positive: BoolArray) -> float | None:
    """Return the area under the ROC curve, or None unless both kinds of samples occur."""
    if is_positive.all() or not is_positive.any():
        return None
    false_positive_rates, true_positive_rates = compute_roc_curve(scores, is_positive)
    return float(np.trapezoid(true_positive_rates, false_positive_rates))


def add_curve_areas(
    per_class: Mapping[str, ClassMetrics], probabilities: FloatArray, expected: BoolArray
) -> Metrics:
    """Add each class's one-vs-rest areas to `per_class`, and return their macro averages."""
    for metrics, scores, is_positive in zip(
        per_class.values(), probabilities.T, expected.T, strict=True
    ):
        metrics["average_precision"] = compute_average_precision(scores, is_positive)
        metrics["auroc"] = compute_auroc(scores, is_positive)
    averages: Metrics = {"map": compute_macro_average(per_class, "average_precision")}
    if aurocs := [area for row in per_class.values() if (area := row["auroc"]) is not None]:
        averages["auroc"] = float(np.mean(aurocs))
    return averages


def compute_mean_interval(errors: FloatArray, effective_count: float) -> list[float] | None:
    """Return the 95% interval of the mean of `errors`, of which `effective_count` are independent.

    It is Student's interval on the logarithm of the mean, because errors are right-skewed.
    """
    if effective_count < 2 or not errors.any():
        return None
    from scipy.special import stdtrit  # Predicting does not wait for this import.

    mean = float(errors.mean())
    relative_error = errors.std(ddof=1) / math.sqrt(effective_count) / mean
    factor = math.exp(stdtrit(effective_count - 1, 0.975) * relative_error)
    return [mean / factor, mean * factor]
