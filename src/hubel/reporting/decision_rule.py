"""Decision rules and their guarantees, as text and as JSON."""

from typing import TYPE_CHECKING, Any, cast

from hubel.core.bounds import compute_min_sample_count
from hubel.core.decision_rule import GUARANTEE_CONFIDENCE
from hubel.core.metrics import Metrics, RecallThreshold
from hubel.inference.calibration import get_stored_guarantees
from hubel.reporting.summaries import format_scores

if TYPE_CHECKING:
    from hubel.inference.model import Model
    from hubel.storage.card import ModelCard


def describe_calibration(model: "Model") -> dict[str, Any]:
    """Return the object that `hubel calibrate --json` prints."""
    return {
        "path": str(model.path),
        "guarantees": get_stored_guarantees(model.card).to_json(),
        "confidence": GUARANTEE_CONFIDENCE,
        "rule": model.card.task.get_decision_rule(),
        "scores": model.scores,
    }


def format_calibration_result(model: "Model") -> list[str]:
    """Return lines with the guarantees of `model`, and its scores on the calibration samples."""
    card, scores = model.card, cast(Metrics, model.scores)
    noun = card.modality.noun
    lines = [*format_scores(card.task, scores, noun), *format_guarantees(card)]
    for name in card.task.get_decision_rule().get("recall_classes", []):
        metrics = scores["per_class"][name]
        lines.append(
            f"On the calibration {noun}s, '{name}' has a recall of {metrics['recall']:.1%} and a "
            f"precision of {metrics['precision']:.1%}."
        )
    return lines


def format_recall_threshold(point: RecallThreshold, recall: float, noun: str) -> list[str]:
    """Return what the threshold in `point` reaches, and whether that guarantees `recall`."""
    observed = (
        f"At a probability threshold of {point['threshold']:.6g}, '{point['label']}' has a "
        f"recall of {point['recall']:.1%} and a precision of {point['precision']:.1%} on these "
        f"{noun}s."
    )
    if point["guaranteed"]:
        return [
            observed,
            f"On new {noun}s its recall is at least {_format_rate(recall)}, with "
            f"{GUARANTEE_CONFIDENCE:.0%} confidence. To make the model reach that recall, run "
            "`hubel calibrate` with the same arguments. --min-confidence does not apply it.",
        ]
    if recall == 1:
        return [observed, f"No number of {noun}s can guarantee a recall of 100% on new ones."]
    return [
        observed,
        f"They cannot guarantee a recall of {_format_rate(recall)} on new {noun}s, which takes at "
        f"least {compute_min_sample_count(1 - recall):,} independent {noun}s of that class.",
    ]


def format_guarantees(card: "ModelCard") -> list[str]:
    """Return one sentence for each rate that the decision rule in `card` guarantees."""
    guarantees, noun = get_stored_guarantees(card), card.modality.noun
    claims = [
        f"the recall of '{name}' is at least {_format_rate(recall)}"
        for name, recall in guarantees.recall.items()
    ]
    if accuracy := guarantees.accuracy:
        claims.append(f"the accuracy of the answers is at least {_format_rate(accuracy)}")
    if rate := guarantees.false_positive_rate:
        claims.append(f"the false positive rate is at most {_format_rate(rate)}")
    return [
        f"On {noun}s like the calibration {noun}s, {claim}, with {GUARANTEE_CONFIDENCE:.0%} "
        "confidence."
        for claim in claims
    ]


def _format_rate(rate: float) -> str:
    return f"{100 * rate:g}%"
