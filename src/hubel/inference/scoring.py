"""The scores that make a claim about new data, and so depend on which samples are independent."""

from typing import cast

import numpy as np

from hubel.core.bounds import estimate_design_effect, find_accuracy_threshold
from hubel.core.categorical import CategoricalTask
from hubel.core.decision_rule import HeldOutPredictions
from hubel.core.metrics import Coverage, Metrics
from hubel.core.regression import RegressionMetrics
from hubel.core.significance import is_better_than_chance
from hubel.core.task import LabelFormat, Task
from hubel.core.types import Array, IndexArray
from hubel.tasks.metrics import compute_mean_interval, compute_wilson_interval

# The accuracy for which the coverage is reported.
TARGET_ACCURACY = 0.98
# A score from other models than the saved one misses its accuracy by more than sampling explains:
# a refit changes the model, and so does the choice of a candidate. Folds also share training
# samples, and lack a quarter of them. `benchmarks/guarantees.py` measures the resulting coverage.
REFIT_VARIANCE_FACTOR = 1.5
CROSS_VALIDATION_VARIANCE_FACTOR = 2


def score_predictions(
    task: Task, held_out: HeldOutPredictions, *, has_fitted_rule: bool, variance_factor: float = 1
) -> Metrics:
    """Return the task's metrics, with intervals and tests that count a group as dependent samples.

    Args:
        task: The task, with its decision rule.
        held_out: The predictions to score.
        has_fitted_rule: Whether the decision rule was fitted to these same samples.
        variance_factor: Widens the interval, if other models made the predictions.
    """
    predictions, targets, group_ids = held_out
    compute_metrics = task.compute_validation_metrics if has_fitted_rule else task.compute_metrics
    scores = compute_metrics(predictions, targets)
    if task.label_format is LabelFormat.NUMBER:
        _add_chance_test(scores, predictions, targets, group_ids)
        errors = np.abs(predictions.astype(float) - targets)[:, 0]
        count = _count_independent_samples(errors, group_ids) / variance_factor
        cast(RegressionMetrics, scores)["mae_interval"] = compute_mean_interval(errors, count)
    if not (isinstance(task, CategoricalTask) and "accuracy" in scores):
        return scores
    predicted = task.predict_targets(predictions)
    is_correct = task.check_predictions(predictions, targets)
    effective_count = _count_independent_samples(is_correct, group_ids) / variance_factor
    scores["interval"] = compute_wilson_interval(
        scores["accuracy"] * effective_count, effective_count
    )
    scores["coverage"] = compute_coverage(task, held_out)
    _add_chance_test(scores, task.to_multi_hot(predicted), task.to_multi_hot(targets), group_ids)
    if task.min_confidence:
        confidences = task.compute_likelihoods(predictions, predicted)
        is_answered = ~task.find_abstentions(predicted, confidences)
        scores["answered"] = {
            "count": int(is_answered.sum()),
            "share": float(is_answered.mean()),
            "accuracy": float(is_correct[is_answered].mean()) if is_answered.any() else None,
        }
    return scores


def _count_independent_samples(values: Array, group_ids: IndexArray) -> float:
    """Return the number of independent samples whose mean would vary as that of `values` does."""
    return len(values) / estimate_design_effect(values, group_ids)


def compute_coverage(task: CategoricalTask, held_out: HeldOutPredictions) -> Coverage:
    """Return the lowest confidence that guarantees `TARGET_ACCURACY`, and how many reach it."""
    predictions, targets, group_ids = held_out
    confidences = task.compute_likelihoods(predictions, task.predict_targets(predictions))
    is_correct = task.check_predictions(predictions, targets)
    threshold = find_accuracy_threshold(confidences, is_correct, TARGET_ACCURACY, group_ids)
    share = 0.0 if threshold is None else float(np.mean(confidences.astype(float) >= threshold))
    return {"accuracy": TARGET_ACCURACY, "share": share, "min_confidence": threshold}


def _add_chance_test(
    scores: Metrics, predicted: Array, expected: Array, group_ids: IndexArray
) -> None:
    is_better = is_better_than_chance(predicted, expected, group_ids)
    if is_better is not None:
        scores["better_than_chance"] = is_better
