"""The steps that would improve a model most, derived from its scores and the dataset audit."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hubel.core.anomaly import AnomalyScoringTask
from hubel.reporting.charts import Point
from hubel.reporting.summaries import IMBALANCE_RATIO, MIN_RELIABLE_SAMPLE_COUNT
from hubel.utils.logging import format_count

if TYPE_CHECKING:
    from hubel.analysis.audit import AuditResult
    from hubel.inference.evaluation import Evaluation
    from hubel.reporting.confusion import ConfusedPair
    from hubel.storage.card import ModelCard

_MAX_RECOMMENDATION_COUNT = 4
_MIN_CLASS_SIZE = 10


class Recommendation(NamedTuple):
    """A step, and a rough estimate of the fraction of the samples that it could correct."""

    expected_gain: float
    text: str


def select_recommendations(recommendations: Iterable[Recommendation]) -> list[str]:
    """Return the texts with the largest expected gain, best first."""
    ranked = sorted(recommendations, reverse=True)
    return [recommendation.text for recommendation in ranked[:_MAX_RECOMMENDATION_COUNT]]


def recommend_data_changes(audit: "AuditResult") -> Iterator[Recommendation]:
    """Yield a recommendation for each kind of problem that `audit` found."""
    sample_count = len(audit.samples)
    noun = audit.preprocessor.modality.noun
    if audit.suspect_labels:
        yield Recommendation(
            sum(suspect.confidence or 0.5 for suspect in audit.suspect_labels) / sample_count,
            f"Check the labels of {format_count(len(audit.suspect_labels), noun)}, from the top of "
            f"the suspect labels. A model trained on the other {noun}s contradicts them.",
        )
    if count := len(audit.unlabeled):
        yield Recommendation(
            count / sample_count / 10, f"Label the {format_count(count, noun)} without a label."
        )
    if count := len(audit.conflicts):
        yield Recommendation(
            count / sample_count,
            f"Resolve the conflicting labels in {format_count(count, 'group')} of duplicates.",
        )
    if count := len(audit.leaks):
        yield Recommendation(
            count / sample_count,
            f"Fix the data leakage: your split separates {format_count(count, 'group')} of "
            f"related {noun}s.",
        )
    if count := len(audit.unreadable):
        yield Recommendation(
            count / sample_count / 5,
            f"Replace the {format_count(count, noun)} that had to be skipped.",
        )
    if class_counts := audit.class_counts:
        rarest = min(class_counts, key=class_counts.__getitem__)
        text = f"Add {noun}s of the rarest classes. '{rarest}' has only {class_counts[rarest]:,}."
        if class_counts[rarest] < _MIN_CLASS_SIZE:
            yield Recommendation(0.2 / len(class_counts), text)
        elif audit.imbalance >= IMBALANCE_RATIO:
            yield Recommendation(0.001, text)


def recommend_model_changes(
    card: "ModelCard",
    evaluation: "Evaluation | None",
    most_confused: "ConfusedPair | None" = None,
    learning_curve: Sequence[Point] = (),
) -> Iterator[Recommendation]:
    """Yield the recommendations that follow from a model's scores.

    Args:
        card: The card of the model.
        evaluation: Its predictions on held-out samples, or None if no sample could be held out.
        most_confused: The two classes that it confuses most often.
        learning_curve: `(training set size, validation error)`, with the size doubling each time.

    Yields:
        Recommendations in no particular order.
    """
    noun = card.modality.noun
    if not card.task.has_labels:
        yield Recommendation(
            1, f"Label some {noun}s, and fine-tune this model on them with --arch."
        )
        return
    if evaluation and not evaluation.scores.get("better_than_chance", True):
        yield Recommendation(
            2,
            f"Look at 'Preprocessed inputs'. If you cannot tell their labels from those {noun}s, "
            f"correct the labels or the {noun}s. If you can, add more {noun}s.",
        )
        return
    if isinstance(card.task, AnomalyScoringTask) and evaluation:
        if not evaluation.scores["anomalous_count"]:
            yield Recommendation(
                0.5,
                f"Evaluate on some defective {noun}s. Normal ones cannot show how many defects "
                "the model finds.",
            )
        if not card.task.is_guaranteed and evaluation.scores["count"] >= MIN_RELIABLE_SAMPLE_COUNT:
            yield Recommendation(0.4, f"Add normal {noun}s, for a more precise threshold.")
    if evaluation is None or evaluation.scores["count"] < MIN_RELIABLE_SAMPLE_COUNT:
        yield Recommendation(1, f"Add {noun}s. There are too few to measure the model reliably.")
        return
    scores = evaluation.scores
    if (main_score := scores.get("accuracy", scores.get("bleu1"))) is not None:
        error = 1 - main_score
    else:
        error = evaluation.task.compute_error(evaluation.predictions, evaluation.targets)
    if most_confused and most_confused.mistake_count > 1:
        first_name, second_name, mistake_count = most_confused
        yield Recommendation(
            mistake_count / scores["count"] / 2,
            f"Add {noun}s that distinguish '{first_name}' from '{second_name}'. Confusing these "
            f"two causes {mistake_count} of the {round(error * scores['count'])} mistakes.",
        )
    if len(learning_curve) > 1:
        (_, half_size_error), (_, full_size_error) = learning_curve[-2:]
        if (gain := half_size_error - full_size_error) > 0.005:
            yield Recommendation(
                gain * 0.7,
                f"Add more {noun}s. The last doubling of the training set lowered the validation "
                f"error by {100 * gain:.1f} percentage points.",
            )
    if error > 0.02 and card.recipe.effort == "fast":
        yield Recommendation(error / 2, "Train again with --effort default.")
    elif error > 0.02 and card.recipe.effort == "default":
        yield Recommendation(error / 8, "Train again with --effort best.")
    if scores.get("unfamiliar", 0) > 0.1:
        yield Recommendation(
            error,
            f"Train on {noun}s like these: {scores['unfamiliar']:.0%} are out of distribution.",
        )
    if "method" in scores:
        yield Recommendation(
            0.002,
            f"Evaluate on {noun}s from another day or site. A validation split cannot reveal "
            "distribution shift.",
        )
