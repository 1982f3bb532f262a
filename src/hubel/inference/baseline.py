"""The paired comparison of two models on the same samples."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hubel.core.categorical import CategoricalTask
from hubel.core.class_names import get_class_key
from hubel.core.metrics import BaselineComparison, Disagreement
from hubel.core.significance import compute_paired_p_value, estimate_jackknife_error
from hubel.core.types import BoolArray, IndexArray
from hubel.errors import DataError

if TYPE_CHECKING:
    from hubel.inference.evaluation import Evaluation


def compare_evaluations(
    evaluation: "Evaluation", baseline: "Evaluation", baseline_name: str
) -> BaselineComparison:
    """Test whether two models of one task differ, on the samples that both could read.

    Both evaluations must come from the same `Sample` objects.

    Raises:
        DataError: If the models have no readable sample in common.
    """
    baseline_positions = {id(sample): row for row, sample in enumerate(baseline.samples)}
    matches = np.array([baseline_positions.get(id(sample), -1) for sample in evaluation.samples])
    rows = np.flatnonzero(matches >= 0)
    if not len(rows):
        raise DataError(f"No {evaluation.noun} can be read by both the model and {baseline_name}.")
    baseline_rows, group_ids = matches[rows], evaluation.group_ids[rows]
    comparison: BaselineComparison = {
        "model": baseline_name,
        "count": len(rows),
        "learnt": baseline["learnt"],
        "disagreements": _list_disagreements(evaluation, baseline, rows, baseline_rows),
    }
    if isinstance(evaluation.task, CategoricalTask) and "accuracy" in evaluation.scores:
        is_correct = _check_predictions(evaluation, rows)
        is_baseline_correct = _check_predictions(baseline, baseline_rows)
        return comparison | {
            "metric": "accuracy",
            "value": float(is_correct.mean()),
            "baseline_value": float(is_baseline_correct.mean()),
            "p_value": compute_paired_p_value(is_correct, is_baseline_correct, group_ids),
            "only_model_correct": int((is_correct & ~is_baseline_correct).sum()),
            "only_baseline_correct": int((~is_correct & is_baseline_correct).sum()),
        }

    from scipy import stats

    def compute_difference(subset: IndexArray) -> float:
        value = _compute_main_metric(evaluation, rows[subset])
        return value - _compute_main_metric(baseline, baseline_rows[subset])

    value = _compute_main_metric(evaluation, rows)
    baseline_value = _compute_main_metric(baseline, baseline_rows)
    standard_error, block_count = estimate_jackknife_error(compute_difference, group_ids)
    t_score = abs(value - baseline_value) / max(standard_error, 1e-12)
    return comparison | {
        "metric": next(iter(evaluation.task.headline_metrics)),
        "value": value,
        "baseline_value": baseline_value,
        "p_value": float(2 * stats.t.sf(t_score, max(block_count - 1, 1))),
    }


def _check_predictions(evaluation: "Evaluation", rows: IndexArray) -> BoolArray:
    assert isinstance(evaluation.task, CategoricalTask)
    return evaluation.task.check_predictions(evaluation.predictions[rows], evaluation.targets[rows])


def _compute_main_metric(evaluation: "Evaluation", rows: IndexArray) -> float:
    """Return the first headline metric, or NaN where the samples leave it undefined."""
    task = evaluation.task
    scores: Mapping[str, Any] = task.compute_metrics(
        evaluation.predictions[rows], evaluation.targets[rows]
    )
    value = scores.get(next(iter(task.headline_metrics)))
    return np.nan if value is None else float(value)


def _list_disagreements(
    evaluation: "Evaluation", baseline: "Evaluation", rows: IndexArray, baseline_rows: IndexArray
) -> list[Disagreement]:
    outputs = evaluation.task.decode_predictions(evaluation.predictions[rows], 1)
    baseline_outputs = baseline.task.decode_predictions(baseline.predictions[baseline_rows], 1)
    return [
        {
            "index": row,
            "path": evaluation.samples[row].source.location,
            "label": evaluation.task.format_target(evaluation.targets[row]),
            "predicted": "; ".join(output.labels),
            "baseline_predicted": "; ".join(baseline_output.labels),
        }
        for row, output, baseline_output in zip(
            rows.tolist(), outputs, baseline_outputs, strict=True
        )
        if set(map(get_class_key, output.labels)) != set(map(get_class_key, baseline_output.labels))
    ]
