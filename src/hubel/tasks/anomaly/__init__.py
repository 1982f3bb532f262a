"""Anomaly detection: learns what normal images look like, and scores how far others deviate."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, override

import numpy as np
from pydantic import Field

from hubel.config.network import NetworkConfig
from hubel.config.recipe import Recipe
from hubel.core.anomaly import (
    ANOMALOUS_LABEL,
    NORMAL_LABEL,
    AnomalyScoringTask,
    is_defect_name,
    is_normal_name,
)
from hubel.core.bounds import compute_min_sample_count
from hubel.core.capabilities import Capability
from hubel.core.class_names import find_class_names, get_class_key
from hubel.core.dataset import Sample
from hubel.core.decision_rule import GUARANTEE_CONFIDENCE, Guarantees, HeldOutPredictions
from hubel.core.metrics import Metrics
from hubel.core.modality import Modality, require_spatial
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.task import Calibration, DecodedOutput, LabelFormat, LabelLists
from hubel.core.types import Array, FloatArray, Targets
from hubel.errors import DataError
from hubel.tasks.anomaly.planning import MemoryBankHeadConfig, create_anomaly_plan
from hubel.tasks.anomaly.thresholds import (
    MIN_DEFECT_COUNT,
    estimate_selected_recall,
    fit_threshold,
    select_threshold,
)
from hubel.tasks.metrics import compute_auroc
from hubel.utils.logging import format_count, format_list, logger

if TYPE_CHECKING:
    from hubel.nn.heads import Head
    from hubel.nn.losses import Criterion
    from hubel.nn.network import Network


class AnomalyTask(AnomalyScoringTask):
    """Flags the images whose patches are far from those of the normal training images.

    Attributes:
        normal_labels: The training labels that mean normal. So does any name such as `good`.
    """

    capabilities: ClassVar = AnomalyScoringTask.capabilities | {
        Capability.EXPLANATION,
        Capability.CALIBRATION,
        Capability.FALSE_POSITIVE_THRESHOLD,
    }
    model_description: ClassVar = "an anomaly detector"
    headline_metrics: ClassVar = {
        "auroc": "AUROC",
        "pixel_auroc": "pixel AUROC",
        "recall": "recall",
        "false_positive_rate": "false positive rate",
    }
    label_format: ClassVar = LabelFormat.CLASS
    label_noun: ClassVar = "class"
    head_config_type: ClassVar = MemoryBankHeadConfig

    name: str = "anomaly"
    normal_labels: list[str] = Field(default_factory=list)

    # Labels.

    @classmethod
    @override
    def from_samples(cls, samples: Sequence[Sample], recipe: Recipe, dataset_name: str) -> Self:
        training_samples = [sample for sample in samples if sample.split == "train"]
        names = find_class_names(label for sample in training_samples for label in sample.labels)
        is_only_class = len(names) == 1 and not is_defect_name(names[0])
        task = cls(normal_labels=names if is_only_class else list(filter(is_normal_name, names)))
        if not task.normal_labels:
            raise DataError(
                f"{dataset_name} has no readable normal image among the classes "
                f"[{format_list(names)}]. Name the normal class 'good' or 'normal', or pass only "
                "its directory."
            )
        task._log_classes([sample.labels for sample in samples])
        return task

    @property
    @override
    def output_count(self) -> int:
        return 1

    @override
    def encode_targets(self, labels: LabelLists) -> Targets:
        if any(len(sample_labels) != 1 for sample_labels in labels):
            raise DataError("--task anomaly expects one label per image, such as good or scratch.")
        return np.array([not self._is_normal(label) for [label] in labels], np.intp)

    @override
    def decode_target(self, target: Targets) -> list[str]:
        return [ANOMALOUS_LABEL if target else NORMAL_LABEL]

    @override
    def get_strata(self, targets: Targets) -> Array:
        return targets

    @override
    def extend_to_labels(
        self, labels: LabelLists, predictions: FloatArray
    ) -> tuple[Self, FloatArray]:
        self._log_classes(labels)
        return self, predictions

    def _is_normal(self, label: str) -> bool:
        return get_class_key(label) in map(get_class_key, self.normal_labels) or is_normal_name(
            label
        )

    def _log_classes(self, labels: LabelLists) -> None:
        names = find_class_names(label for sample_labels in labels for label in sample_labels)
        if defects := [name for name in names if not self._is_normal(name)]:
            normal_names = format_list(name for name in names if name not in defects) or "none"
            logger.info(f"Normal classes: {normal_names}. Anomalous: {format_list(defects)}.")

    # Network.

    @classmethod
    @override
    def get_recipe_fields(cls, modality: Modality) -> frozenset[str]:
        return frozenset({"size", "bands", "tile"})

    @classmethod
    @override
    def create_plan(cls, modality: Modality, request: PlanRequest) -> TrainingPlan:
        return create_anomaly_plan(require_spatial(modality, "--task anomaly"), request)

    @classmethod
    @override
    def build_network(cls, modality: Modality, request: NetworkRequest) -> "Network":
        from hubel.tasks.anomaly.network import build_anomaly_network

        height, width, _ = request.plan.preprocessor.shape
        return build_anomaly_network(modality.build_network(request), height, width)

    @classmethod
    @override
    def create_head(cls, config: NetworkConfig, output_count: int) -> "Head":
        from hubel.tasks.anomaly.network import create_memory_bank_head

        return create_memory_bank_head(config)

    @override
    def adapt_to_network(self, config: NetworkConfig) -> Self:
        assert isinstance(config.head, MemoryBankHeadConfig)
        return self.model_copy(update={"map_size": config.head.map_size})

    @override
    def create_criterion(self, label_smoothing: float = 0.0) -> "Criterion":
        from hubel.nn.losses import Criterion

        return Criterion()  # Nothing is trained by gradient descent, and there is no activation.

    # Predictions.

    @override
    def fit_calibration(self, outputs: FloatArray, targets: Targets) -> Calibration:
        normal_scores = self.get_scores(outputs)[targets == 0]
        median = float(np.median(normal_scores)) if len(normal_scores) else 0
        return Calibration.from_slope(1 / median if median > 1e-4 else 1, 1)

    @override
    def fit_default_rule(self, held_out: HeldOutPredictions) -> Self:
        return self.calibrate_decision_rule(held_out, Guarantees())

    @override
    def calibrate_decision_rule(self, held_out: HeldOutPredictions, guarantees: Guarantees) -> Self:
        scores, is_normal = self.get_scores(held_out.predictions), held_out.targets == 0
        if not is_normal.any():
            raise DataError("The threshold requires normal images, but all are anomalous.")
        normal_scores, group_ids = scores[is_normal], held_out.group_ids[is_normal]
        if (rate := guarantees.false_positive_rate) is None:
            rule = select_threshold(normal_scores, group_ids, scores[~is_normal])
        elif not (rule := fit_threshold(normal_scores, group_ids, rate)).is_guaranteed:
            raise DataError(
                f"A false positive rate of {rate:g} cannot be guaranteed from "
                f"{format_count(len(normal_scores), 'held-out normal image')} in "
                f"{format_count(len(set(group_ids.tolist())), 'group')}. At "
                f"{GUARANTEE_CONFIDENCE:.0%} confidence it takes at least "
                f"{compute_min_sample_count(rate):,} independent images. Add normal images, or "
                "raise --false-positive-rate."
            )
        is_selected = rate is None and (~is_normal).sum() >= MIN_DEFECT_COUNT
        return self.model_copy(
            update=rule._asdict() | {"is_selected_by_defects": bool(is_selected)}
        )

    @override
    def decode_predictions(self, predictions: FloatArray, top_k: int) -> list[DecodedOutput]:
        pairs = zip(self.get_scores(predictions), self.find_anomalies(predictions), strict=True)
        return [
            DecodedOutput(
                labels=self.decode_target(is_anomalous),
                json_fields={"score": float(score), "threshold": self.threshold},
            )
            for score, is_anomalous in pairs
        ]

    @override
    def describe_uncertainty(self, json_fields: Mapping[str, Any]) -> str:
        return f"score {json_fields['score']:.2f}, threshold {self.threshold:.2f}"

    @override
    def get_decision_rule(self) -> dict[str, Any]:
        return {"threshold": self.threshold, "false_positive_rate": self.false_positive_rate}

    @override
    def get_onnx_metadata(self) -> dict[str, str]:
        return super().get_onnx_metadata() | {"map_size": str(list(self.map_size))}

    # Scores.

    @override
    def compute_error(self, predictions: FloatArray, targets: Targets) -> float:
        auroc = compute_auroc(self.get_scores(predictions), targets == 1)
        return 0 if auroc is None else 1 - auroc

    @override
    def compute_metrics(self, predictions: FloatArray, targets: Targets) -> Metrics:
        is_flagged, is_anomalous = self.find_anomalies(predictions), targets == 1
        return {
            "count": len(targets),
            "anomalous_count": int(is_anomalous.sum()),
            "auroc": compute_auroc(self.get_scores(predictions), is_anomalous),
            "recall": _compute_fraction(is_flagged[is_anomalous]),
            "false_positive_rate": _compute_fraction(is_flagged[~is_anomalous]),
            "threshold": self.threshold,
        }

    @override
    def compute_validation_metrics(self, predictions: FloatArray, targets: Targets) -> Metrics:
        metrics = self.compute_metrics(predictions, targets)
        if self.is_selected_by_defects:
            scores = self.get_scores(predictions)
            normal_scores, defect_scores = scores[targets == 0], scores[targets == 1]
            recall = estimate_selected_recall(
                normal_scores, np.arange(len(normal_scores)), defect_scores
            )
            metrics["recall"] = min(recall, metrics["recall"] or 0)
        return metrics

    @override
    def format_headline_metrics(self, metrics: Metrics) -> dict[str, str]:
        values: Mapping[str, Any] = metrics
        return {
            name: f"{values[key]:.1%}"
            for key, name in self.headline_metrics.items()
            if values.get(key) is not None
        }


def _compute_fraction(flags: Array) -> float | None:
    return float(flags.mean()) if len(flags) else None
