"""Single-label classification."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, override

import numpy as np
from pydantic import Field, PositiveFloat

from hubel.config.recipe import ClassWeight, Recipe
from hubel.core.capabilities import Capability
from hubel.core.categorical import CategoricalTask
from hubel.core.dataset import Sample
from hubel.core.decision_rule import Guarantees, HeldOutPredictions
from hubel.core.metrics import Metrics
from hubel.core.modality import Modality
from hubel.core.task import Calibration, LabelFormat, LabelLists, ScoredLabel
from hubel.core.types import BoolArray, FloatArray, IndexArray, Targets
from hubel.errors import DataError
from hubel.tasks.calibration import (
    compute_log_probabilities,
    fit_temperature,
    fit_temperature_and_prior,
)
from hubel.tasks.class_weights import compute_balanced_weights, compute_default_weights
from hubel.tasks.guarantees import find_recall_bound, fit_abstention, resolve_recalls
from hubel.tasks.metrics import (
    add_curve_areas,
    compute_accuracy_metrics,
    compute_class_metrics,
    compute_macro_average,
    compute_softmax,
)
from hubel.utils.logging import format_list

if TYPE_CHECKING:
    from hubel.nn.losses import Criterion

_MAX_WEIGHT_ITERATIONS = 200
# A weight exceeds the bound by this factor, so that the sample at the bound is not a tie.
_WEIGHT_MARGIN = 1.0001
_MIN_PROBABILITY = 1e-37


class ClassificationTask(CategoricalTask):
    """Predicts one class per sample. A target is a class index.

    Attributes:
        class_weight: As in `Recipe`.
        decision_weights: The predicted class has the highest probability x weight. A class that
            is not listed has weight 1.
        training_counts: The number of training samples of each class. It is not stored.
    """

    capabilities: ClassVar = frozenset(Capability) - {Capability.FALSE_POSITIVE_THRESHOLD}
    model_description: ClassVar = "a classifier"
    headline_metrics: ClassVar = {
        "accuracy": "accuracy",
        "balanced_accuracy": "balanced accuracy",
        "top5": "top-5 accuracy",
    }
    label_format: ClassVar = LabelFormat.CLASS
    label_noun: ClassVar = "class"
    min_class_count: ClassVar = 2

    name: str = "label"
    class_weight: ClassWeight | None = Field(default=None, exclude_if=operator.not_)
    decision_weights: dict[str, PositiveFloat] = Field(
        default_factory=dict, exclude_if=operator.not_
    )
    training_counts: list[int] = Field(default_factory=list, exclude=True)

    @classmethod
    @override
    def get_recipe_fields(cls, modality: Modality) -> frozenset[str]:
        return modality.recipe_fields | {"class_weight"}

    @classmethod
    @override
    def from_samples(cls, samples: Sequence[Sample], recipe: Recipe, dataset_name: str) -> Self:
        task = super().from_samples(samples, recipe, dataset_name)
        # Under attack, predicting the most frequent class would be the most accurate strategy.
        class_weight = recipe.class_weight or ("balanced" if recipe.adversarial else None)
        if isinstance(class_weight, dict):
            [indices] = task.get_class_indices([list(class_weight)])
            names = [task.class_names[index] for index in indices]
            class_weight = dict(zip(names, class_weight.values(), strict=True))
        targets = task.encode_targets([sample.labels for sample in samples])
        is_training = np.array([sample.split == "train" for sample in samples], bool)
        counts = task.count_class_samples(targets[is_training]).tolist()
        return task.model_copy(update={"class_weight": class_weight, "training_counts": counts})

    @override
    def encode_targets(self, labels: LabelLists) -> Targets:
        if any(len(sample_labels) != 1 for sample_labels in labels):
            raise DataError(
                "Expected one label per sample, but some samples have several or none. "
                "Give each sample one label, or train with --task multilabel."
            )
        return np.array(self.get_class_indices(labels), np.intp).reshape(-1)

    @override
    def decode_target(self, target: Targets) -> list[str]:
        return [self.class_names[int(target)]]

    @override
    def to_multi_hot(self, targets: Targets) -> BoolArray:
        return np.asarray(targets[:, None] == np.arange(len(self.class_names)))

    @override
    def count_class_samples(self, targets: Targets) -> IndexArray:
        return np.bincount(targets, minlength=len(self.class_names))

    @override
    def compute_sample_weights(self, targets: Targets) -> FloatArray:
        weights = self._compute_class_weights(targets)[targets]
        return np.asarray(weights / weights.mean(), np.float32)

    def _compute_class_weights(self, targets: Targets) -> FloatArray:
        match self.class_weight:
            case None:
                return compute_default_weights(self.count_class_samples(targets))
            case "balanced":
                return compute_balanced_weights(self.count_class_samples(targets))
            case "none":
                return np.ones(len(self.class_names))
            case weights:
                return np.array([weights.get(name, 1.0) for name in self.class_names])

    @override
    def create_criterion(self, label_smoothing: float = 0.0) -> "Criterion":
        from hubel.nn.losses import CrossEntropyCriterion

        return CrossEntropyCriterion(label_smoothing)

    @override
    def fit_calibration(self, outputs: FloatArray, targets: Targets) -> Calibration:
        class_counts = np.array(self.training_counts or self.count_class_samples(targets))
        is_balanced = np.ptp(compute_default_weights(class_counts)) == 0
        # Weights that the user chose shift the probabilities, as in scikit-learn.
        if is_balanced or self.class_weight not in (None, "none"):
            return fit_temperature(outputs, targets)
        return fit_temperature_and_prior(outputs, targets, class_counts)

    @override
    def activate_logits(self, logits: FloatArray) -> FloatArray:
        return compute_softmax(logits)

    @override
    def refit_temperature(
        self, predictions: FloatArray, targets: Targets
    ) -> tuple[float, FloatArray]:
        logits = compute_log_probabilities(predictions)
        calibration = fit_temperature(logits, targets)
        return float(calibration.slope[0]), self.activate_logits(calibration(logits))

    @override
    def predict_targets(self, probabilities: FloatArray) -> Targets:
        return np.asarray(self._weight_probabilities(probabilities).argmax(1))

    @override
    def get_top_labels(self, probabilities: FloatArray, top_k: int) -> list[ScoredLabel]:
        indices = np.argsort(-self._weight_probabilities(probabilities), kind="stable")[:top_k]
        return [ScoredLabel(self.class_names[i], float(probabilities[i])) for i in indices]

    def _weight_probabilities(self, probabilities: FloatArray) -> FloatArray:
        if not self.decision_weights:
            return probabilities
        return probabilities * [self.decision_weights.get(name, 1) for name in self.class_names]

    @override
    def fit_decision_rule(self, predictions: FloatArray, targets: Targets) -> Self:
        """Favor rare classes, unless that loses more accuracy than it gains balanced accuracy."""
        unweighted = self.model_copy(update={"decision_weights": {}})
        weights = self._compute_class_weights(targets)
        if self.class_weight is not None or np.ptp(weights) == 0:
            return unweighted
        decision_weights = dict(zip(self.class_names, weights.round(4).tolist(), strict=True))
        weighted = self.model_copy(update={"decision_weights": decision_weights})
        gains = weighted.check_predictions(predictions, targets).astype(float)
        gains -= unweighted.check_predictions(predictions, targets)
        balanced_gain = np.average(gains, weights=1 / self.count_class_samples(targets)[targets])
        return weighted if gains.mean() + balanced_gain >= 0 else unweighted

    @override
    def calibrate_decision_rule(self, held_out: HeldOutPredictions, guarantees: Guarantees) -> Self:
        """Raise the decision weight of each class as far as its guaranteed recall requires."""
        recalls = resolve_recalls(self, guarantees)
        task = self.fit_decision_rule(held_out.predictions, held_out.targets)
        # A higher weight takes samples from the other classes, so theirs may have to follow.
        for _ in range(_MAX_WEIGHT_ITERATIONS):
            previous_task = task
            for name, recall in recalls.items():
                task = task._raise_decision_weight(held_out, name, recall)
            if task is previous_task:
                return fit_abstention(task, held_out, guarantees)
            if max(task.decision_weights.values()) > 1 / _MIN_PROBABILITY:
                break
        raise DataError(
            f"No decision rule guarantees the recall of {format_list(recalls)}: the model confuses "
            "them with other classes too often. Lower --recall, or improve the model."
        )

    def _raise_decision_weight(
        self, held_out: HeldOutPredictions, class_name: str, recall: float
    ) -> Self:
        class_index = self.class_names.index(class_name)
        weighted = self._weight_probabilities(held_out.predictions.astype(float))
        weighted = weighted.clip(_MIN_PROBABILITY**2)
        # The class is predicted where this exceeds 1.
        ratios = weighted[:, class_index] / np.delete(weighted, class_index, 1).max(1)
        bound = find_recall_bound(self, held_out, ratios, class_name, recall)
        if bound > 1:
            return self
        weight = self.decision_weights.get(class_name, 1) * _WEIGHT_MARGIN / bound
        weights = self.decision_weights | {class_name: weight}
        return self.model_copy(update={"decision_weights": weights})

    @override
    def get_decision_rule(self) -> dict[str, Any]:
        weights = [self.decision_weights.get(name, 1.0) for name in self.class_names]
        return {"class_weights": weights, **super().get_decision_rule()}

    @override
    def compute_likelihoods(self, probabilities: FloatArray, targets: Targets) -> FloatArray:
        return probabilities[np.arange(len(targets)), targets]

    @override
    def check_predictions(self, probabilities: FloatArray, targets: Targets) -> BoolArray:
        return np.asarray(self.predict_targets(probabilities) == targets)

    @override
    def compute_error(self, predictions: FloatArray, targets: Targets) -> float:
        is_wrong = self.predict_targets(predictions) != targets
        return float(np.average(is_wrong, weights=self.compute_sample_weights(targets)))

    @override
    def compute_metrics(self, predictions: FloatArray, targets: Targets) -> Metrics:
        predicted = self.predict_targets(predictions)
        confidences = self.compute_likelihoods(predictions, predicted)
        likelihoods = self.compute_likelihoods(predictions, targets)
        # A class that the model lacks has probability 0, and is never among the top five.
        is_in_top5 = ((predictions > likelihoods[:, None]).sum(1) < 5) & (likelihoods > 0)
        expected = self.to_multi_hot(targets)
        per_class = compute_class_metrics(self.class_names, self.to_multi_hot(predicted), expected)
        return {
            **compute_accuracy_metrics(confidences, predicted == targets),
            **add_curve_areas(per_class, predictions, expected),
            "top5": float(is_in_top5.mean()),
            "balanced_accuracy": compute_macro_average(per_class, "recall"),
            "per_class": per_class,
        }
