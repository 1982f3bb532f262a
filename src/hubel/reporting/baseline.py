"""The result of `evaluate --baseline`, as sentences for the terminal and the report."""

from typing import TYPE_CHECKING

from hubel.core.metrics import BaselineComparison, Disagreement
from hubel.utils.logging import format_count

if TYPE_CHECKING:
    from hubel.core.task import Task

SIGNIFICANCE_LEVEL = 0.05


def format_baseline(task: "Task", comparison: BaselineComparison, noun: str) -> list[str]:
    """Return the scores of both models, and whether chance can explain their difference."""
    has_counts = "only_model_correct" in comparison
    value, baseline_value = (
        f"{number:.1%}" if has_counts else f"{number:.4g}"
        for number in (comparison["value"], comparison["baseline_value"])
    )
    lines = [
        f"On the same {format_count(comparison['count'], noun)}, the "
        f"{task.headline_metrics[comparison['metric']]} is {value} for the model and "
        f"{baseline_value} for the baseline."
    ]
    if has_counts:
        lines.append(
            f"Only the model is correct on {comparison['only_model_correct']:,}, and only the "
            f"baseline on {comparison['only_baseline_correct']:,}."
        )
    p_value = comparison["p_value"]
    evidence = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    if p_value < SIGNIFICANCE_LEVEL:
        lines.append(f"The difference is statistically significant (paired test, {evidence}).")
    else:
        lines.append(f"These {noun}s do not show that either is better (paired test, {evidence}).")
    if comparison["learnt"]:
        lines.append(
            f"The baseline was trained on {comparison['learnt']:,} of these {noun}s, so the "
            "comparison favors it."
        )
    return lines


def format_disagreement(disagreement: Disagreement) -> str:
    """Return the ground truth of a sample, and both predictions."""
    label, predicted, baseline_predicted = (
        text or "no label"
        for text in (
            disagreement["label"],
            disagreement["predicted"],
            disagreement["baseline_predicted"],
        )
    )
    return f"{label}, predicted as {predicted}, and by the baseline as {baseline_predicted}"
