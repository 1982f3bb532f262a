"""Scores as sentences and tables, for both the terminal and the HTML reports."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from hubel.core.anomaly import AnomalyScoringTask
from hubel.core.bounds import compute_min_sample_count
from hubel.core.decision_rule import GUARANTEE_CONFIDENCE
from hubel.core.metrics import ClassMetrics, Metrics
from hubel.core.regression import NumericTask, RegressionMetrics
from hubel.utils.logging import format_count

if TYPE_CHECKING:
    from hubel.core.task import Task
    from hubel.storage.card import ModelCard

# A score from fewer samples is reported as a rough estimate.
MIN_RELIABLE_SAMPLE_COUNT = 50
# The ratio of the largest class to the smallest from which a dataset counts as imbalanced.
IMBALANCE_RATIO = 5


class Table(NamedTuple):
    """Formatted cells, of which the first in each row names the row."""

    header: list[str]
    rows: list[list[str]]


class HeadlineMetric(NamedTuple):
    """A formatted metric. `interval` is its 95% confidence interval, or empty."""

    name: str
    value: str
    interval: str


def get_headline_metrics(task: "Task", scores: Metrics) -> list[HeadlineMetric]:
    """Return the metrics that summarize `scores`, most important first."""
    intervals = {}
    if "accuracy" in task.headline_metrics and "interval" in scores:
        low, high = scores["interval"]
        intervals[task.headline_metrics["accuracy"]] = f"{low:.1%} to {high:.1%}"
    if isinstance(task, NumericTask) and (
        bounds := cast(RegressionMetrics, scores)["mae_interval"]
    ):
        intervals[task.headline_metrics["mae"]] = task.format_range(*bounds)
    return [
        HeadlineMetric(name, value, intervals.get(name, ""))
        for name, value in task.format_headline_metrics(scores).items()
    ]


def format_scores(task: "Task", scores: Metrics, noun: str) -> list[str]:
    """Return lines with the headline metrics, or with the reason why `scores` is empty."""
    if not task.has_labels:
        return ["There is no score, because the model was trained without labels."]
    if not scores:
        return [
            f"There is no score: there are too few distinct {noun}s for a validation split. "
            f"Add more {noun}s, or confirm any suggested labels."
        ]
    metrics = [
        f"{name} {value} (95% interval {interval})" if interval else f"{name} {value}"
        for name, value, interval in get_headline_metrics(task, scores)
    ]
    lines = [
        format_chance_warning(scores, noun),
        f"{format_score_basis(scores, noun)}: {', '.join(metrics)}.",
        format_abstentions(scores, noun),
        format_anomaly_threshold(task) if isinstance(task, AnomalyScoringTask) else "",
    ]
    if scores["count"] < MIN_RELIABLE_SAMPLE_COUNT:
        lines.append(f"This is only a rough estimate, because there are too few {noun}s.")
    return list(filter(None, lines))


def format_abstentions(scores: Metrics, noun: str) -> str:
    """Return how often the decision rule answers and how accurately, or '' if it always answers."""
    if not (answered := scores.get("answered")):
        return ""
    if answered["accuracy"] is None:
        return f"The decision rule abstains on all of these {noun}s."
    return (
        f"The decision rule answers {answered['share']:.1%} of the {noun}s, with an accuracy of "
        f"{answered['accuracy']:.1%}, and abstains on the rest. The other scores count its best "
        f"guess for every {noun}."
    )


def format_anomaly_threshold(task: AnomalyScoringTask) -> str:
    """Return the threshold, and the false positive rate that it has on new images."""
    claim = (
        f"A score above {task.threshold:.3g} is anomalous. That flags at most "
        f"{100 * task.false_positive_rate:g}% of new normal images, with "
        f"{GUARANTEE_CONFIDENCE:.0%} confidence"
    )
    if not task.is_guaranteed:
        count = compute_min_sample_count(task.false_positive_rate)
        claim += (
            f", if their scores are log-normal. A guarantee takes {count} independent normal images"
        )
    selection = " The labeled defects selected this rate." if task.is_selected_by_defects else ""
    return f"{claim}.{selection}"


def format_score_basis(scores: Metrics, noun: str) -> str:
    """Return what `scores` were measured on, such as 'Cross-validation on 120 images'."""
    method = scores.get("method", "evaluation")
    return f"{method.capitalize()} on {format_count(scores['count'], noun)}"


def format_chance_warning(scores: Metrics, noun: str) -> str:
    """Return why the model may be no better than chance, or '' if it is better."""
    if scores.get("better_than_chance", True):
        return ""
    causes = [
        f"the labels are wrong or belong to other {noun}s",
        f"the {noun}s do not show what the labels describe, or only in details that preprocessing "
        "removes",
        f"there are too few distinct {noun}s",
    ]
    if "method" not in scores:
        causes.insert(0, f"these {noun}s are unlike the training {noun}s")
    return (
        "The model is not measurably better than chance, so do not rely on its predictions. "
        f"Likely causes: {'; '.join(causes[:-1])}; or {causes[-1]}."
    )


def format_calibration(scores: Metrics, noun: str) -> str:
    """Return the expected calibration error, and the coverage at the target accuracy."""
    coverage = scores["coverage"]
    calibration = f"The expected calibration error is {scores['ece']:.3f}."
    accuracy = f"{coverage['accuracy']:.0%} accuracy"
    if coverage["min_confidence"] is None:
        min_count = compute_min_sample_count(1 - coverage["accuracy"])
        return (
            f"{calibration} These {noun}s cannot support a confidence threshold for {accuracy}, "
            f"which takes at least {min_count} confident predictions without a mistake."
        )
    # Round up, because a lower threshold would accept predictions that the bound does not cover.
    threshold = math.ceil(coverage["min_confidence"] * 1e6) / 1e6
    option = f", with --min-confidence {threshold}" if coverage["share"] < 1 else ""
    return (
        f"{calibration} With {GUARANTEE_CONFIDENCE:.0%} confidence, the model answers "
        f"{coverage['share']:.1%} of the {noun}s at {accuracy}{option}."
    )


def get_class_metrics(scores: Metrics, *, sort_by_f1: bool) -> list[tuple[str, ClassMetrics]]:
    """Return the name and metrics of each class with samples, optionally lowest F1 first."""
    rows = [(name, metrics) for name, metrics in scores["per_class"].items() if metrics["count"]]
    return sorted(rows, key=lambda row: row[1]["f1"]) if sort_by_f1 else rows


def create_class_table(
    class_noun: str, noun: str, class_metrics: Sequence[tuple[str, Mapping[str, Any]]]
) -> Table:
    """Return a row for each of `class_metrics`, with the areas under its curves if it has any."""
    columns = {"precision": "precision", "recall": "recall", "f1": "F1"}
    if any("auroc" in metrics for _, metrics in class_metrics):
        columns |= {"auroc": "AUROC", "average_precision": "AP"}
    rows = [
        [
            name,
            str(metrics["count"]),
            *("-" if metrics[key] is None else f"{metrics[key]:.1%}" for key in columns),
        ]
        for name, metrics in class_metrics
    ]
    return Table([class_noun, f"{noun}s", *columns.values()], rows)


def format_training_size(card: "ModelCard") -> str:
    """Return a sentence with the number of samples that the final model was trained on."""
    noun = card.modality.noun
    samples = format_count(card.training.sample_count, noun)
    if card.training.refit_on_validation:
        return (
            f"After scoring, the model was refit on all {samples}, including the validation split."
        )
    return f"The model was trained on {samples}."


def format_class_balance(class_counts: Mapping[str, int]) -> str:
    """Return a sentence on the smallest and the largest class, or '' if there are no classes."""
    if not class_counts:
        return ""
    names = sorted(class_counts, key=class_counts.__getitem__)
    min_count = class_counts[names[0]]
    max_count = class_counts[names[-1]]
    if min_count == max_count:
        return f"The classes are balanced, with {format_count(min_count, 'sample')} each."
    balance = "imbalanced" if max_count >= IMBALANCE_RATIO * min_count else "roughly balanced"
    return (
        f"The classes are {balance}: sizes range from {min_count:,} ('{names[0]}') "
        f"to {max_count:,} ('{names[-1]}')."
    )
