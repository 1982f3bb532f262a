"""Regression: one number per sample, with a conformal prediction interval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self, override

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat

from hubel.config.recipe import Recipe
from hubel.core.capabilities import Capability
from hubel.core.dataset import Sample
from hubel.core.decision_rule import Guarantees, HeldOutPredictions
from hubel.core.metrics import Metrics
from hubel.core.modality import Modality
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.regression import INTERVAL_PERCENT, NumericTask, RegressionMetrics
from hubel.core.task import Calibration, DecodedOutput, LabelLists
from hubel.core.types import Array, FloatArray, Targets
from hubel.data.tabular.numbers import format_quantity, get_unit_key, parse_quantities
from hubel.errors import DataError
from hubel.tasks.regression.metrics import (
    compute_regression_metrics,
    find_conformal_radius,
)
from hubel.tasks.regression.transform import TargetTransform

if TYPE_CHECKING:
    from hubel.nn.losses import Criterion
    from hubel.nn.network import Network

# The limits of the calibration's slope. Outputs without signal would get a negative one.
_SLOPE_RANGE = (0.05, 5.0)
# Float32 must resolve the standard deviation of the values into at least this many steps.
_MIN_RESOLUTION = 100
# A value may measure a size, a position, an angle, a color or a tempo, which these would change.
_AUGMENTATION_OFF = {"rotation": 0, "scale": 0, "crop": 0, "light": 0, "colour": 0, "mirror": False}


class RegressionTask(NumericTask):
    """Predicts a number. Targets and predictions are samples x 1, in the unit of the labels.

    Attributes:
        deviation: The standard deviation of the training values.
        transform: Maps a value to the logit that the head is fitted to.
        interval_radius: Half the width of the prediction interval, in logits, or None if too few
            samples were held out.
    """

    capabilities: ClassVar = frozenset(
        {
            *(Capability.EVALUATION, Capability.CALIBRATION, Capability.EXPLANATION),
            *(Capability.INSPECTION, Capability.EXPORT, Capability.LINEAR_PROBE),
        }
    )
    model_description: ClassVar = "a regression model"
    headline_metrics: ClassVar = {
        "mae": "mean absolute error",
        "rmse": "RMSE",
        "r2": "R\N{SUPERSCRIPT TWO}",
        "spearman": "Spearman correlation",
        "interval_coverage": f"coverage of the {INTERVAL_PERCENT}% intervals",
    }

    name: str = "regression"
    deviation: PositiveFloat
    transform: TargetTransform
    interval_radius: NonNegativeFloat | None = None

    @classmethod
    @override
    def from_samples(cls, samples: Sequence[Sample], recipe: Recipe, dataset_name: str) -> Self:
        values, unit = _parse_labels([sample.labels for sample in samples], dataset_name)
        if len(np.unique(values)) < 2:
            raise DataError(
                f"The readable samples in {dataset_name} have fewer than 2 distinct values. "
                "Choose the column to predict with --label-column."
            )
        if values.std() < _MIN_RESOLUTION * np.spacing(np.float32(np.abs(values).max())):
            raise DataError(
                f"The values in {dataset_name} range only from {values.min()} to {values.max()}, "
                "which 7 significant digits cannot resolve. Subtract a constant from them."
            )
        transform = TargetTransform.fit_alternatives(values)[0]
        return cls(unit=unit, deviation=float(values.std()), transform=transform)

    @override
    def list_variants(self, targets: Targets) -> list[Self]:
        if not np.ptp(targets):
            return [self]
        transforms = TargetTransform.fit_alternatives(targets)
        return [
            self.model_copy(update={"transform": transform})
            for transform in transforms
            # `targets` may lack the only negative values.
            if transform.is_nonnegative == self.transform.is_nonnegative
        ] or [self]

    @property
    @override
    def output_count(self) -> int:
        return 1

    @override
    def encode_targets(self, labels: LabelLists) -> Targets:
        values, unit = _parse_labels(labels, "the data")
        if unit and self.unit and get_unit_key(unit) != get_unit_key(self.unit):
            raise DataError(
                f"The values are in '{unit}', but the model predicts '{self.unit}'. Convert them."
            )
        return values.astype(np.float32)[:, None]

    @override
    def decode_target(self, target: Targets) -> list[str]:
        return [format_quantity(np.format_float_positional(target[0], trim="-"), self.unit)]

    @override
    def format_value(self, value: float, *, has_unit: bool = True) -> str:
        """Return `value` with the decimals that resolve a hundredth of the standard deviation."""
        decimal_count = max(2 - math.floor(math.log10(self.deviation)), 0)
        return format_quantity(f"{value:z.{decimal_count}f}", self.unit if has_unit else "")

    @override
    def get_dense_targets(self, targets: Targets) -> Array:
        return self.transform.encode_values(targets)

    @classmethod
    @override
    def create_plan(cls, modality: Modality, request: PlanRequest) -> TrainingPlan:
        recipe = request.recipe
        if not recipe.augment:
            defaults = {
                name: value
                for name, value in _AUGMENTATION_OFF.items()
                if getattr(recipe, name) is None
            }
            request = replace(request, recipe=recipe.model_copy(update=defaults))
        return modality.create_plan(request)

    @classmethod
    @override
    def build_network(cls, modality: Modality, request: NetworkRequest) -> "Network":
        network = modality.build_network(request)
        # Only a solved head on a pretrained image backbone has this kind of pooling.
        return network.with_color_histogram() if network.config.pools_deviations else network

    @override
    def create_criterion(self, label_smoothing: float = 0.0) -> "Criterion":
        from hubel.tasks.regression.criterion import HuberCriterion

        return HuberCriterion(self.transform)

    @override
    def fit_calibration(self, outputs: FloatArray, targets: Targets) -> Calibration:
        """Undo the shrinkage of the outputs, and center them on the median of the targets."""
        outputs, logits = outputs.astype(np.float64), self.get_dense_targets(targets)
        variance = outputs.var()
        covariance = ((outputs - outputs.mean()) * (logits - logits.mean())).mean()
        slope = np.clip(covariance / variance, *_SLOPE_RANGE) if variance > 1e-12 else 1
        offset = np.median(logits - slope * outputs)
        return Calibration(np.array([slope], np.float32), np.array([offset], np.float32))

    @override
    def activate_logits(self, logits: FloatArray) -> FloatArray:
        return self.transform.decode_logits(logits)

    @override
    def compute_residuals(self, predictions: FloatArray, targets: Targets) -> FloatArray:
        actual, predicted = (values[:, 0].astype(float) for values in (targets, predictions))
        return self.transform.encode_values(actual) - self.transform.encode_values(predicted)

    @override
    def fit_decision_rule(self, predictions: FloatArray, targets: Targets) -> Self:
        radius = find_conformal_radius(self.compute_residuals(predictions, targets))
        return self.model_copy(update={"interval_radius": radius})

    @override
    def calibrate_decision_rule(self, held_out: HeldOutPredictions, guarantees: Guarantees) -> Self:
        task = self.fit_decision_rule(held_out.predictions, held_out.targets)
        if task.interval_radius is None:
            raise DataError(
                f"{len(held_out.targets)} samples are too few for a {INTERVAL_PERCENT}% interval. "
                "Pass at least 9."
            )
        return task

    @override
    def get_decision_rule(self) -> dict[str, Any]:
        radius = self.interval_radius
        return {
            "interval_radius": None if radius is None else radius * self.transform.scale,
            "exponent": self.transform.exponent,
            "is_nonnegative": self.transform.is_nonnegative,
            "unit": self.unit,
        }

    def compute_intervals(self, predictions: FloatArray) -> FloatArray | None:
        """Return the lower and upper bound for each of `predictions`, if there is an interval."""
        if self.interval_radius is None:
            return None
        logits = self.transform.encode_values(predictions.astype(float))
        return self.transform.decode_logits(logits + np.array([-1, 1]) * self.interval_radius)

    @override
    def decode_predictions(self, predictions: FloatArray, top_k: int) -> list[DecodedOutput]:
        intervals = self.compute_intervals(predictions)
        rows = [None] * len(predictions) if intervals is None else intervals.tolist()
        return [
            DecodedOutput(
                labels=[self.format_value(value)],
                confidence=INTERVAL_PERCENT / 100 if interval else 0,
                json_fields={"value": value, "interval": interval},
            )
            for value, interval in zip(predictions[:, 0].tolist(), rows, strict=True)
        ]

    @override
    def describe_uncertainty(self, json_fields: Mapping[str, Any]) -> str:
        interval = json_fields["interval"]
        return f"{INTERVAL_PERCENT}% interval {self.format_range(*interval)}" if interval else ""

    @override
    def compute_error(self, predictions: FloatArray, targets: Targets) -> float:
        """Return the fraction of the variance that `predictions` leave unexplained."""
        errors = (predictions.astype(float) - targets) / self.deviation
        return min(float((errors**2).mean()), 1)

    @override
    def compute_loss(self, predictions: FloatArray, targets: Targets) -> float:
        return float(np.abs(predictions.astype(float) - targets).mean()) / self.deviation

    @override
    def compute_metrics(self, predictions: FloatArray, targets: Targets) -> RegressionMetrics:
        metrics = compute_regression_metrics(predictions[:, 0], targets[:, 0])
        metrics["interval_coverage"] = metrics["interval_width"] = None
        if (intervals := self.compute_intervals(predictions)) is not None:
            # A bound that rounds to the target covers it.
            low, high = intervals.astype(np.float32).T
            is_covered = (low <= targets[:, 0]) & (targets[:, 0] <= high)
            metrics["interval_coverage"] = float(is_covered.mean())
            metrics["interval_width"] = float((high - low).mean())
        return metrics

    @override
    def format_headline_metrics(self, metrics: Metrics) -> dict[str, str]:
        values: Mapping[str, Any] = metrics
        formatters = {
            **dict.fromkeys(("mae", "rmse"), self.format_value),
            **dict.fromkeys(("r2", "spearman"), "{:z.3f}".format),
            "interval_coverage": "{:.1%}".format,
        }
        return {
            name: formatters[key](values[key])
            for key, name in self.headline_metrics.items()
            if values[key] is not None
        }


def _parse_labels(labels: LabelLists, dataset_name: str) -> tuple[FloatArray, str]:
    """Return the number in each of `labels`, and their unit."""
    if any(len(sample_labels) != 1 for sample_labels in labels):
        raise DataError(
            f"Expected one number per sample in {dataset_name}, but some have several or none."
        )
    numbers, unit = parse_quantities([label for [label] in labels], dataset_name)
    return np.array([numbers[label] for [label] in labels], np.float64), unit
