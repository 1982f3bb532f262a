"""`Evaluation`: a model's predictions on labeled samples, and their scores."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from hubel.core.bounds import find_recall_threshold
from hubel.core.capabilities import Capability, require_capability
from hubel.core.categorical import CategoricalTask, require_categorical
from hubel.core.dataset import Sample
from hubel.core.decision_rule import HeldOutPredictions
from hubel.core.metrics import Metrics, RecallThreshold
from hubel.core.task import Task
from hubel.core.types import BoolArray, FloatArray, IndexArray, Targets
from hubel.data.duplicates import merge_named_groups
from hubel.errors import UsageError
from hubel.inference.scoring import score_predictions
from hubel.tasks.metrics import compute_precision_recall_curve, compute_roc_curve
from hubel.utils.files import format_csv
from hubel.utils.logging import format_list, logger
from hubel.utils.outputs import write_output

_MISTAKE_COLUMNS = ("path", "label", "predicted", "confidence")


class Mistake(NamedTuple):
    """A wrong prediction for `Evaluation.samples[sample_index]`."""

    sample_index: int
    label: str
    predicted: str
    confidence: float


class ClassCurves(NamedTuple):
    """The ROC and the precision-recall curve of one class against the rest, as x and y values."""

    false_positive_rates: FloatArray
    true_positive_rates: FloatArray
    recalls: FloatArray
    precisions: FloatArray


@dataclass(frozen=True)
class Evaluation:
    """The result of `Model.evaluate`. `evaluation[key]` reads a key of `hubel evaluate --json`.

    Attributes:
        scores: The metrics.
        task: The model's task, extended by any classes that only the data has.
        samples: The readable samples.
        targets: The ground truth of each sample.
        predictions: The model's output for each sample: probabilities, for a classifier.
        noun: What messages call one sample.
        group_ids: Equal for samples that are not independent, such as near-duplicates.
    """

    scores: Metrics
    task: Task = field(repr=False)
    samples: Sequence[Sample] = field(repr=False)
    targets: Targets = field(repr=False)
    predictions: FloatArray = field(repr=False)
    noun: str = field(repr=False)
    group_ids: IndexArray = field(repr=False)

    @classmethod
    def from_predictions(
        cls,
        task: Task,
        samples: Sequence[Sample],
        predictions: FloatArray,
        noun: str,
        duplicate_ids: IndexArray | None = None,
    ) -> Self:
        """Score `predictions`. Samples of a class that `task` lacks count as mistakes.

        Samples with equal `duplicate_ids`, or in one of the user's groups, are not independent.
        """
        labels = [sample.labels for sample in samples]
        extended_task, predictions = task.extend_to_labels(labels, predictions)
        targets = extended_task.encode_targets(labels)
        group_ids = merge_named_groups(
            np.arange(len(samples)) if duplicate_ids is None else duplicate_ids,
            [sample.group_id for sample in samples],
        )
        held_out = HeldOutPredictions(predictions, targets, group_ids)
        scores = score_predictions(extended_task, held_out, has_fitted_rule=False)
        if isinstance(task, CategoricalTask):
            unknown_classes = extended_task.output_names[len(task.class_names) :]
            per_class = scores.get("per_class", {})
            absent_classes = [name for name, metrics in per_class.items() if not metrics["count"]]
            if unknown_classes:
                logger.warning(
                    f"The model has no {task.class_noun} {format_list(unknown_classes)}, so those "
                    f"{noun}s count as mistakes. It was trained on {format_list(task.class_names)}."
                )
            if absent_classes:
                logger.info(f"There is no {noun} to score for {format_list(absent_classes)}.")
            scores["unknown_classes"] = unknown_classes
            scores["absent_classes"] = absent_classes
        return cls(scores, extended_task, samples, targets, predictions, noun, group_ids)

    def __getitem__(self, key: str) -> Any:
        scores: Mapping[str, Any] = self.scores
        return scores[key]

    @property
    def accuracy(self) -> float:
        """The fraction of the samples whose whole prediction is correct."""
        require_categorical(self.task, "accuracy")
        return float(self.scores["accuracy"])

    def mistakes(self) -> list[Mistake]:
        """List the wrong predictions.

        Returns:
            The mistakes, most confident first.

        Raises:
            UsageError: If the task has no classes.
        """
        task = require_categorical(self.task, "mistakes()")
        predicted = task.predict_targets(self.predictions)
        confidences = task.compute_likelihoods(self.predictions, predicted)
        indices = np.flatnonzero(~task.check_predictions(self.predictions, self.targets))
        return [
            Mistake(
                sample_index=int(index),
                label=task.format_target(self.targets[index]),
                predicted=task.format_target(predicted[index]),
                confidence=float(confidences[index]),
            )
            for index in indices[np.argsort(-confidences[indices], kind="stable")]
        ]

    def write_mistakes(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the mistakes as CSV, most confident first.

        Args:
            path: The file to write.
            overwrite: Whether to replace a modified or unrelated file.

        Raises:
            UsageError: If `path` is protected, or the task has no list of mistakes.
        """
        content = self.format_mistakes()
        write_output(Path(path).expanduser(), content, "evaluate", overwrite=overwrite)

    def format_mistakes(self) -> bytes:
        """Return the content of the CSV file that `write_mistakes` writes."""
        require_capability(Capability.MISTAKE_EXPORT, self.task)
        rows = (
            (self.samples[index].source.location, label, predicted, confidence)
            for index, label, predicted, confidence in self.mistakes()
        )
        return format_csv(_MISTAKE_COLUMNS, rows)

    def threshold_for(self, label: str, recall: float) -> RecallThreshold:
        """Find the highest probability threshold that reaches a recall with 90% confidence.

        Args:
            label: The class name.
            recall: The required recall on new data, above 0 and up to 1.

        Returns:
            The `label` and `threshold`, with the `recall` and `precision` of these samples there.
            If they are too few, `guaranteed` is false, and the threshold finds all of them.

        Raises:
            UsageError: If `recall` is out of range, or no sample has `label`.
        """
        name, scores, is_positive = self._select_class(label, "threshold_for()")
        if not 0 < recall <= 1:
            raise UsageError(f"recall={recall} is invalid. Expected a value above 0 and up to 1.")
        return find_recall_threshold(name, scores, is_positive, self.group_ids, recall)

    def compute_curves(self, label: str) -> ClassCurves:
        """Compute the ROC and the precision-recall curve of a class against the rest.

        Args:
            label: The class name.

        Returns:
            The coordinates of both curves, from the highest threshold to the lowest.

        Raises:
            UsageError: If no sample has `label`, or all have.
        """
        _, scores, is_positive = self._select_class(label, "compute_curves()")
        if is_positive.all():
            raise UsageError(f"'{label}' has no ROC curve: every {self.noun} has that label.")
        return ClassCurves(
            *compute_roc_curve(scores, is_positive),
            *compute_precision_recall_curve(scores, is_positive),
        )

    def _select_class(self, label: str, operation: str) -> tuple[str, FloatArray, BoolArray]:
        """Return the name of the class `label`, its probabilities, and which samples have it."""
        require_capability(Capability.RECALL_THRESHOLD, self.task)
        task = require_categorical(self.task, operation)
        [[class_index]] = task.get_class_indices([[label]])
        is_positive = task.to_multi_hot(self.targets)[:, class_index]
        if not is_positive.any():
            raise UsageError(
                f"The recall of '{label}' is undefined: no {self.noun} has that label."
            )
        return task.class_names[class_index], self.predictions[:, class_index], is_positive
