"""`CategoricalTask`: the base of the tasks whose predictions are made of discrete classes."""

import operator
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, override

import numpy as np
from pydantic import Field, model_validator

from hubel.config.recipe import Recipe
from hubel.core.class_names import find_class_names, get_class_key
from hubel.core.dataset import Sample
from hubel.core.metrics import Metrics
from hubel.core.task import DecodedOutput, LabelLists, ScoredLabel, Task
from hubel.core.types import Array, BoolArray, FloatArray, IndexArray, Targets
from hubel.errors import DataError, UsageError
from hubel.utils.logging import format_count, format_list


class CategoricalTask(Task):
    """A task whose predictions are probabilities, and are either correct or wrong.

    The confusion matrix, the list of mistakes and the label audit need this interface.

    Attributes:
        class_names: The classes, or the characters or words that a sequence is made of.
        min_confidence: The model abstains from a prediction with a lower confidence.
        recall_classes: The classes with a guaranteed recall. The model never abstains from a
            prediction that has one, because that would count as a miss.
    """

    min_class_count: ClassVar[int] = 1
    # What messages call one of `class_names`.
    class_noun: ClassVar[str] = "class"

    class_names: list[str] = Field(min_length=1)
    min_confidence: float = Field(default=0, ge=0, le=1, exclude_if=operator.not_)
    recall_classes: list[str] = Field(default_factory=list, exclude_if=operator.not_)

    @model_validator(mode="after")
    def _check_recall_classes(self) -> Self:
        # Renaming a class in `model.json` must not silently remove its guarantee.
        if unknown_classes := sorted(set(self.recall_classes) - set(self.class_names)):
            raise ValueError(f"recall_classes has the unknown class {format_list(unknown_classes)}")
        return self

    @classmethod
    def find_classes(cls, samples: Sequence[Sample]) -> list[str]:
        """Return the `class_names` for the labels of `samples`."""
        return find_class_names(label for sample in samples for label in sample.labels)

    @classmethod
    @override
    def from_samples(cls, samples: Sequence[Sample], recipe: Recipe, dataset_name: str) -> Self:
        class_names = cls.find_classes(samples)
        if len(class_names) < cls.min_class_count:
            found = f"{format_count(len(class_names), 'class')} ({format_list(class_names)})"
            raise DataError(
                f"{dataset_name} has {format_count(len(samples), 'readable sample')} with "
                f"{found if class_names else 'no label'}. Expected at least "
                f"{format_count(cls.min_class_count, cls.class_noun)}. Pass the directory that "
                "contains the class directories, or set --label-column for a table. To learn "
                "from good images alone, pass --task anomaly."
            )
        return cls.model_validate({"class_names": class_names})

    @property
    @override
    def output_count(self) -> int:
        return len(self.class_names)

    @property
    @override
    def output_names(self) -> list[str]:
        return list(self.class_names)

    def get_class_indices(self, labels: LabelLists) -> list[list[int]]:
        """Match each sample's labels to classes by name, or raise `UsageError`."""
        index_by_key = {get_class_key(name): index for index, name in enumerate(self.class_names)}
        try:
            return [[index_by_key[get_class_key(label)] for label in row] for row in labels]
        except KeyError as error:
            known = format_list(self.class_names, 12)
            raise UsageError(f"The model has no class {error}. Expected one of {known}.") from error

    def find_unknown_classes(self, labels: LabelLists) -> list[str]:
        """Return the classes in `labels` that are not among `class_names`."""
        known_keys = set(map(get_class_key, self.class_names))
        return find_class_names(
            label for row in labels for label in row if get_class_key(label) not in known_keys
        )

    @override
    def extend_to_labels(
        self, labels: LabelLists, predictions: FloatArray
    ) -> tuple[Self, FloatArray]:
        unknown_classes = self.find_unknown_classes(labels)
        padding = [(0, 0)] * (predictions.ndim - 1) + [(0, len(unknown_classes))]
        extended = self.model_copy(update={"class_names": self.class_names + unknown_classes})
        return extended, np.pad(predictions, padding)

    @abstractmethod
    def to_multi_hot(self, targets: Targets) -> BoolArray:
        """Return which classes occur in each row, as samples x classes."""

    @abstractmethod
    def predict_targets(self, probabilities: FloatArray) -> Targets:
        """Apply the decision rule, and return its result in the encoding of the targets."""

    @abstractmethod
    def compute_likelihoods(self, probabilities: FloatArray, targets: Targets) -> FloatArray:
        """Return the probability of each whole row of `targets`."""

    def check_predictions(self, probabilities: FloatArray, targets: Targets) -> BoolArray:
        """Return whether each whole prediction is correct."""
        predicted = self.to_multi_hot(self.predict_targets(probabilities))
        return np.asarray((predicted == self.to_multi_hot(targets)).all(1))

    def has_recall_class(self, predicted: Targets) -> BoolArray:
        """Return whether each row of `predicted` has one of `recall_classes`."""
        is_recall_class = np.isin(self.class_names, self.recall_classes)
        return np.asarray(self.to_multi_hot(predicted)[:, is_recall_class].any(1))

    def find_abstentions(self, predicted: Targets, confidences: FloatArray) -> BoolArray:
        """Return the rows of `predicted` that the decision rule withholds."""
        is_unsure = confidences.astype(float) < self.min_confidence
        return is_unsure & ~self.has_recall_class(predicted) if is_unsure.any() else is_unsure

    def get_top_labels(self, probabilities: FloatArray, top_k: int) -> list[ScoredLabel]:
        """Return the `top_k` most probable alternatives for one sample."""
        indices = (-probabilities).argsort(kind="stable")[:top_k].tolist()
        return [
            ScoredLabel(self.class_names[index], probabilities.item(index)) for index in indices
        ]

    def count_class_samples(self, targets: Targets) -> IndexArray:
        """Return the number of samples in which each class occurs."""
        chunks = np.array_split(targets, len(targets) // 4096 + 1)
        return np.asarray(sum(self.to_multi_hot(chunk).sum(0) for chunk in chunks), np.intp)

    @override
    def decode_target(self, target: Targets) -> list[str]:
        indices = np.flatnonzero(self.to_multi_hot(target[None])[0])
        return [self.class_names[index] for index in indices]

    @override
    def get_strata(self, targets: Targets) -> Array:
        return targets

    @override
    def get_class_counts(self, targets: Targets) -> dict[str, int]:
        return dict(zip(self.class_names, self.count_class_samples(targets).tolist(), strict=True))

    @override
    def get_dense_targets(self, targets: Targets) -> Array:
        return self.to_multi_hot(targets)

    @override
    def decode_predictions(self, predictions: FloatArray, top_k: int) -> list[DecodedOutput]:
        predicted = self.predict_targets(predictions)
        confidences = self.compute_likelihoods(predictions, predicted)
        abstentions = self.find_abstentions(predicted, confidences).tolist()
        return [
            DecodedOutput(
                labels=self.decode_target(predicted[index]),
                confidence=confidence,
                top=self.get_top_labels(predictions[index], top_k),
                abstains=abstentions[index],
            )
            for index, confidence in enumerate(confidences.tolist())
        ]

    @override
    def get_decision_rule(self) -> dict[str, Any]:
        return {"min_confidence": self.min_confidence, "recall_classes": self.recall_classes}

    @override
    def compute_loss(self, predictions: FloatArray, targets: Targets) -> float:
        losses = -np.log(self.compute_likelihoods(predictions, targets) + 1e-30)
        return float(np.average(losses, weights=self.compute_sample_weights(targets)))

    @override
    def format_headline_metrics(self, metrics: Metrics) -> dict[str, str]:
        values: Mapping[str, Any] = metrics
        return {
            name: f"{values[key]:.1%}"
            for key, name in self.headline_metrics.items()
            # With five classes or fewer, top-5 accuracy is always 100%.
            if key != "top5" or len(self.class_names) > 5
        }


def require_categorical(task: Task, operation: str) -> CategoricalTask:
    """Return `task`, or raise a `UsageError` about `operation` if it has no classes."""
    if not isinstance(task, CategoricalTask):
        raise UsageError(f"{operation} is not supported for {task.model_description}.")
    return task
