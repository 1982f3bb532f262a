"""Multi-label classification."""

from typing import TYPE_CHECKING, Any, ClassVar, Self, override

import numpy as np
from pydantic import Field

from hubel.core.capabilities import Capability
from hubel.core.categorical import CategoricalTask
from hubel.core.decision_rule import Guarantees, HeldOutPredictions
from hubel.core.metrics import Metrics
from hubel.core.task import Calibration, LabelFormat, LabelLists
from hubel.core.types import BoolArray, FloatArray, Targets
from hubel.tasks.calibration import compute_log_probabilities, fit_temperature
from hubel.tasks.guarantees import find_recall_bound, fit_abstention, resolve_recalls
from hubel.tasks.metrics import (
    add_curve_areas,
    compute_accuracy_metrics,
    compute_average_precision,
    compute_class_metrics,
    compute_macro_average,
    compute_threshold_curve,
)

if TYPE_CHECKING:
    from hubel.nn.losses import Criterion

DEFAULT_THRESHOLD = 0.5
# With fewer positive samples than this, tuning a label's threshold would fit noise.
MIN_POSITIVES_TO_TUNE = 5
_THRESHOLD_FOLD_COUNT = 5
# A weak Gaussian prior, centered on the slope and offset that are typical for a linear probe,
# regularizes the calibration of rare labels.
_PRIOR_MEAN = (8.0, -4.0)
_PRIOR_PRECISION = 0.01


class MultilabelTask(CategoricalTask):
    """Predicts any number of classes per sample. A target is a multi-hot row.

    Attributes:
        thresholds: The minimum probability at which each class is predicted. A class without an
            entry uses `DEFAULT_THRESHOLD`.
    """

    capabilities: ClassVar = frozenset(
        {
            *(Capability.EVALUATION, Capability.RECALL_THRESHOLD, Capability.MISTAKE_EXPORT),
            *(Capability.EXPLANATION, Capability.CLASS_EXPLANATION, Capability.INSPECTION),
            *(Capability.EXPORT, Capability.QUANTIZATION, Capability.DISTILLATION),
            *(Capability.SORTING, Capability.CUSTOM_NETWORK, Capability.LINEAR_PROBE),
            *(Capability.CALIBRATION, Capability.ACCURACY_THRESHOLD),
        }
    )
    model_description: ClassVar = "a multi-label classifier"
    headline_metrics: ClassVar = {
        "map": "mean average precision",
        "f1": "macro F1",
        "accuracy": "exact-match accuracy",
    }
    label_format: ClassVar = LabelFormat.CLASS_LIST
    label_noun: ClassVar = "label"
    class_noun: ClassVar = "label"

    name: str = "multilabel"
    thresholds: dict[str, float] = Field(default_factory=dict)

    @override
    def encode_targets(self, labels: LabelLists) -> Targets:
        targets = np.zeros((len(labels), len(self.class_names)), bool)
        for row, class_indices in zip(targets, self.get_class_indices(labels), strict=True):
            row[class_indices] = True
        return targets

    @override
    def to_multi_hot(self, targets: Targets) -> BoolArray:
        return targets

    @override
    def create_criterion(self, label_smoothing: float = 0.0) -> "Criterion":
        from hubel.nn.losses import BinaryCrossEntropyCriterion

        return BinaryCrossEntropyCriterion(label_smoothing)

    @override
    def fit_calibration(self, outputs: FloatArray, targets: Targets) -> Calibration:
        """Fit Platt scaling to each label by Newton's method."""
        positive_counts, negative_counts = targets.sum(0), (~targets).sum(0)
        soft_targets = np.where(
            targets, (positive_counts + 1) / (positive_counts + 2), 1 / (negative_counts + 2)
        )
        # In the subscripts, i and j index the slope and the offset, n samples and c classes.
        design = np.stack([outputs, np.ones_like(outputs)]).astype(float)
        parameters = np.tile(_PRIOR_MEAN, (len(self.class_names), 1))
        # These are views, so they follow the updates of `parameters`.
        slopes, offsets = parameters.T
        for _ in range(30):
            probabilities = self.activate_logits(outputs * slopes + offsets)
            gradient = np.einsum("inc,nc->ci", design, probabilities - soft_targets)
            gradient += _PRIOR_PRECISION * (parameters - _PRIOR_MEAN)
            weighted_design = design * probabilities * (1 - probabilities)
            hessian = np.einsum("inc,jnc->cij", weighted_design, design)
            hessian += _PRIOR_PRECISION * np.eye(2)
            step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
            # No parameter moves by more than 2, because a full Newton step can overshoot.
            parameters -= step / np.maximum(np.abs(step).max(1, keepdims=True) / 2, 1)
            if np.abs(step).max() < 1e-3:
                break
        return Calibration(slopes.clip(0.1).astype(np.float32), offsets.astype(np.float32))

    @override
    def activate_logits(self, logits: FloatArray) -> FloatArray:
        # This form of the sigmoid does not overflow.
        return np.asarray(np.exp(-np.logaddexp(0, -logits)))

    @override
    def refit_temperature(
        self, predictions: FloatArray, targets: Targets
    ) -> tuple[float, FloatArray]:
        # A sigmoid is the softmax of two outputs. All labels share the temperature.
        pairs = compute_log_probabilities(np.stack([1 - predictions, predictions], -1))
        slope = fit_temperature(pairs.reshape(-1, 2), targets.astype(np.intp).ravel()).slope[0]
        return float(slope), self.activate_logits(slope * (pairs[..., 1] - pairs[..., 0]))

    @override
    def fit_decision_rule(self, predictions: FloatArray, targets: Targets) -> Self:
        """Give each label without a guaranteed recall the threshold with the best F1 score."""
        thresholds = {name: self._get_threshold(name) for name in self.recall_classes}
        for name, scores, is_positive in zip(
            self.class_names, predictions.T, targets.T, strict=True
        ):
            positive_count = is_positive.sum()
            if positive_count >= MIN_POSITIVES_TO_TUNE and name not in thresholds:
                curve = compute_threshold_curve(scores, is_positive)
                half_f1 = curve.true_positive_counts / (curve.selected_counts + positive_count)
                best_index = int(np.argmax(half_f1))
                # The midpoint to the next lower score has the largest margin.
                thresholds[name] = float(curve.thresholds[best_index : best_index + 2].mean())
        return self.model_copy(update={"thresholds": thresholds})

    @override
    def calibrate_decision_rule(self, held_out: HeldOutPredictions, guarantees: Guarantees) -> Self:
        """Lower the threshold of each label as far as its guaranteed recall requires."""
        task = self.model_copy(update={"recall_classes": []})
        task = task.fit_decision_rule(held_out.predictions, held_out.targets)
        thresholds = dict(task.thresholds)
        for name, recall in resolve_recalls(self, guarantees).items():
            scores = held_out.predictions[:, self.class_names.index(name)]
            bound = find_recall_bound(self, held_out, scores, name, recall)
            thresholds[name] = min(task._get_threshold(name), bound)
        task = task.model_copy(update={"thresholds": thresholds})
        return fit_abstention(task, held_out, guarantees)

    @override
    def get_decision_rule(self) -> dict[str, Any]:
        thresholds = list(map(self._get_threshold, self.class_names))
        return {"thresholds": thresholds, **super().get_decision_rule()}

    def _get_threshold(self, class_name: str) -> float:
        return self.thresholds.get(class_name, DEFAULT_THRESHOLD)

    @override
    def predict_targets(self, probabilities: FloatArray) -> Targets:
        return probabilities >= np.array(list(map(self._get_threshold, self.class_names)))

    @override
    def compute_likelihoods(self, probabilities: FloatArray, targets: Targets) -> FloatArray:
        return np.asarray(np.where(targets, probabilities, 1 - probabilities).prod(1))

    @override
    def compute_error(self, predictions: FloatArray, targets: Targets) -> float:
        precisions = [
            compute_average_precision(predictions[:, class_index], targets[:, class_index])
            for class_index in np.flatnonzero(targets.any(0))
        ]
        return 1 - float(np.mean(precisions)) if precisions else 1.0

    @override
    def compute_metrics(self, predictions: FloatArray, targets: Targets) -> Metrics:
        return self._score_decisions(predictions, self.predict_targets(predictions), targets)

    @override
    def compute_validation_metrics(self, predictions: FloatArray, targets: Targets) -> Metrics:
        """Cross-validate the thresholds, so that no sample is scored with ones fitted to it."""
        predicted = np.zeros_like(targets)
        fold_indices = np.arange(len(targets)) % _THRESHOLD_FOLD_COUNT
        for fold_index in range(_THRESHOLD_FOLD_COUNT):
            is_held_out = fold_indices == fold_index
            task = self.fit_decision_rule(predictions[~is_held_out], targets[~is_held_out])
            predicted[is_held_out] = task.predict_targets(predictions[is_held_out])
        return self._score_decisions(predictions, predicted, targets)

    def _score_decisions(
        self, probabilities: FloatArray, predicted: Targets, targets: Targets
    ) -> Metrics:
        per_class = compute_class_metrics(self.class_names, predicted, targets)
        top5_indices = np.argsort(-probabilities, axis=1)[:, :5]
        are_all_in_top5 = np.take_along_axis(targets, top5_indices, 1).sum(1) == targets.sum(1)
        confidences = self.compute_likelihoods(probabilities, predicted)
        true_positive_count = (predicted & targets).sum()
        return {
            **compute_accuracy_metrics(confidences, (predicted == targets).all(1)),
            "top5": float(are_all_in_top5.mean()),
            **add_curve_areas(per_class, probabilities, targets),
            "f1": compute_macro_average(per_class, "f1"),
            "micro_f1": float(2 * true_positive_count / max(predicted.sum() + targets.sum(), 1)),
            "per_class": per_class,
        }
