"""`hubel audit`: duplicates, train-test leaks, label errors and outliers in a dataset."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hubel.analysis.label_check import (
    Estimator,
    LabelCheck,
    add_placeholder_labels,
    check_labels,
    create_audit_folds,
)
from hubel.analysis.label_errors import SuspectLabel, can_check_labels
from hubel.config.recipe import Recipe
from hubel.core.anomaly import AnomalyScoringTask
from hubel.core.capabilities import Capability, has_capability
from hubel.core.categorical import CategoricalTask
from hubel.core.dataset import Dataset, Sample
from hubel.core.plan import TrainingMode
from hubel.core.preprocessor import Preprocessor
from hubel.core.task import LabelFormat, Task
from hubel.core.types import IndexArray
from hubel.data.array_store import ArrayStore
from hubel.data.duplicates import list_group_members
from hubel.data.splitting import Fold
from hubel.data.tabular.label_sources import (
    LABEL_SOURCE_COLUMN,
    SUGGESTED_COLUMN,
    SUGGESTION_SOURCE,
    USER_SOURCE,
)
from hubel.errors import UnreadableError, UsageError
from hubel.nn.backbones.presets import PRESET_NAMES
from hubel.nn.ood import OodDetector
from hubel.training.blocked_folds import create_blocked_folds
from hubel.training.candidate import Candidate
from hubel.training.ood import compute_ood_distances, fit_ood_detector
from hubel.training.pipeline import TrainingResult
from hubel.training.preparation import prepare_run
from hubel.training.prepared import PreparedRun, TrainingData
from hubel.training.selection import fit_candidates
from hubel.training.strategies.linear_probe import fit_linear_probe
from hubel.training.strategies.ridge import MAX_OUTPUT_COUNT
from hubel.utils.files import format_csv
from hubel.utils.outputs import write_output
from hubel.utils.paths import PathArgument

# Label errors are detectable at a lower resolution than training needs.
MAX_IMAGE_SIZE = 128
# An outlier's distance exceeds the median by this many times as much as the 90th percentile does.
OUTLIER_FACTOR = 2.2
MIN_SAMPLE_COUNT = 30


@dataclass(frozen=True, kw_only=True, repr=False)
class AuditResult:
    """The result of `hubel.audit`. Integers are indices into `samples`.

    Attributes:
        dataset_name: The name of the source.
        samples: The readable samples.
        labels: Each sample's label as text.
        unlabeled: The samples that have no label.
        unreadable: The inputs that could not be read.
        duplicates: The groups of duplicates.
        conflicts: The groups of duplicates whose labels differ.
        leaks: The groups of duplicates, near-duplicates or named groups that span several splits.
        suspect_labels: The probable label errors, most probable first.
        suggestions: A prediction for each sample that the user has not labeled.
        outliers: The samples that are far from all others, farthest first.
        class_counts: The sample count of each class. It is empty for a task without classes.
        has_label_check: Whether the labels were checked, which needs enough classes or values.
        task: The task, fitted to the labels.
        preprocessor: The preprocessor that produced `arrays`.
        arrays: The decoded samples.
    """

    dataset_name: str
    samples: Sequence[Sample]
    labels: list[str]
    unlabeled: list[int]
    unreadable: list[UnreadableError]
    duplicates: list[IndexArray]
    conflicts: list[IndexArray]
    leaks: list[IndexArray]
    suspect_labels: list[SuspectLabel]
    suggestions: list[SuspectLabel]
    outliers: list[int]
    class_counts: dict[str, int]
    has_label_check: bool
    task: Task
    preprocessor: Preprocessor
    arrays: ArrayStore

    def __repr__(self) -> str:
        counts = {
            key: len(value) for key, value in self.to_json().items() if isinstance(value, list)
        }
        return f"<AuditResult {counts}>"

    @property
    def imbalance(self) -> float:
        """The size of the largest class divided by that of the smallest."""
        counts = self.class_counts.values() or [1]
        return max(counts) / max(min(counts), 1)

    def to_json(self) -> dict[str, Any]:
        """Return the object that `hubel audit --json` prints, which identifies samples by path."""
        paths = np.array([sample.source.name for sample in self.samples], object)
        return {
            "count": len(self.samples),
            "unreadable": [
                {"path": error.name, "error": error.reason} for error in self.unreadable
            ],
            "duplicates": [paths[group].tolist() for group in self.duplicates],
            "conflicts": [paths[group].tolist() for group in self.conflicts],
            "leaks": [paths[group].tolist() for group in self.leaks],
            "suspect_labels": [
                {
                    "path": paths[suspect.sample_index],
                    "label": suspect.label,
                    "suggested": suspect.suggested,
                    "confidence": suspect.confidence,
                }
                for suspect in self.suspect_labels
            ],
            "unlabeled": paths[self.unlabeled].tolist(),
            "suggestions": [
                {"path": paths[index], "suggested": suggested, "confidence": confidence}
                for index, _, suggested, confidence in self.suggestions
            ],
            "outliers": paths[self.outliers].tolist(),
            "classes": self.class_counts,
            "imbalance": self.imbalance,
        }

    def write_labels(self, path: PathArgument, overwrite: bool = False) -> None:
        """Write a CSV file that `train` accepts, with the samples that have a finding first.

        Args:
            path: The file to write.
            overwrite: Whether to replace a modified or unrelated file.

        Raises:
            UsageError: If `path` is protected.
        """
        input_column = "path" if self.samples[0].source.text is None else "text"
        label_column = "caption" if self._has_row_per_label else "label"
        header = (
            *(input_column, label_column, SUGGESTED_COLUMN, "finding"),
            *("split", "group", "inside", LABEL_SOURCE_COLUMN),
        )
        content = format_csv(header, self._create_rows())
        write_output(Path(path).expanduser(), content, "audit", overwrite=overwrite)

    @property
    def _has_row_per_label(self) -> bool:
        return self.task.label_format is LabelFormat.STRING_LIST

    def _create_rows(self) -> Iterator[list[object]]:
        findings = self._describe_findings()
        corrections = {
            suspect.sample_index: suspect.suggested
            for suspect in (*self.suspect_labels, *self.suggestions)
            if suspect.is_confident
        }
        # Among several labels, an empty cell would mean that none applies.
        is_multilabel = self.task.label_format is LabelFormat.CLASS_LIST
        unknown_labels = dict.fromkeys(self.unlabeled, "#N/A" if is_multilabel else "")
        # An input that is neither a file nor a text is located through its archive or shard.
        is_contained = not isinstance(self.samples[0].source.origin, Path | str)
        container = str(Path(self.dataset_name).absolute()) if is_contained else ""
        for index in dict.fromkeys([*findings, *range(len(self.samples))]):
            source, labels, split, group_id, is_suggestion = self.samples[index]
            location = (
                source.name.removeprefix(self.dataset_name) if is_contained else source.location
            )
            cell = location if source.text is None else source.text
            finding = "; ".join(findings.get(index, ()))
            label_source = SUGGESTION_SOURCE if is_suggestion else USER_SOURCE
            text = unknown_labels.get(index, self.labels[index])
            for label in (self._has_row_per_label and labels) or [text]:
                suggested = label if self._has_row_per_label else corrections.get(index, label)
                yield [cell, label, suggested, finding, split, group_id, container, label_source]

    def _describe_findings(self) -> dict[int, list[str]]:
        """Return the findings by sample index, most important samples first."""
        findings = {
            row.sample_index: [f"looks like {row.suggested or 'no label'}{row.confidence_suffix}"]
            for row in (*self.suspect_labels, *self.suggestions)
        }
        for description, groups in [
            ("has a duplicate with another label", self.conflicts),
            ("leaks across the split", self.leaks),
            ("outlier", [np.array(self.outliers, int)]),
            ("has a duplicate", self.duplicates),
        ]:
            for group in groups:
                for index in group.tolist():
                    findings.setdefault(index, []).append(description)
        return findings


def audit_dataset(dataset: Dataset, recipe: Recipe) -> AuditResult:
    """Audit `dataset` with a linear probe if there is one, and otherwise by cross-validation.

    Its `unlabeled_samples` are audited too, and get suggestions.

    Raises:
        UsageError: If `recipe` names a network without pretrained weights.
        DataError: If `dataset` has too few readable samples or classes.
    """
    if recipe.layers or recipe.arch in PRESET_NAMES:
        setting = "`layers`" if recipe.layers else f"arch='{recipe.arch}'"
        raise UsageError(
            f"An audit needs pretrained weights, which {setting} lacks. "
            "Remove it, or set `arch` to a timm model."
        )
    max_image_size = MAX_IMAGE_SIZE if recipe.effort == "default" else math.inf
    original, dataset = dataset, add_placeholder_labels(dataset)
    components = [dataset.task_type] if dataset.task_type.has_labels else []
    if has_capability(Capability.LINEAR_PROBE, dataset.modality, *components):
        recipe = Recipe.create(recipe, epochs=0, scratch=False)
    elif "effort" not in recipe.model_fields_set:
        recipe = Recipe.create(recipe, effort="fast")
    if "class_weight" in dataset.task_type.get_recipe_fields(dataset.modality):
        # A label must not become suspect merely because its class is rare.
        recipe = Recipe.create(recipe, class_weight=recipe.class_weight or "balanced")
    prepared = prepare_run(dataset, recipe, max_image_size=max_image_size)
    return _audit_data(prepared.data, _fit_estimator(prepared), original)


def audit_training_result(result: TrainingResult) -> AuditResult:
    """Audit the data of a finished run, reusing its linear probe if it has one."""
    if isinstance(result.model.card.task, AnomalyScoringTask):
        return _audit_data(result.best_candidate.prepared.data, result.best_candidate)
    probe = result.linear_probe
    data = (probe or result.best_candidate).prepared.data
    fits_in_memory = len(data.targets) * data.task.output_count <= MAX_OUTPUT_COUNT
    return _audit_data(data, probe.results[0] if probe and fits_in_memory else None)


def _fit_estimator(prepared: PreparedRun) -> Estimator | None:
    data, plan = prepared.data, prepared.model.plan
    if plan.mode is TrainingMode.MEMORY_BANK:
        if (data.targets == 0).sum() < MIN_SAMPLE_COUNT:
            return None
        return fit_candidates(prepared, create_blocked_folds(data))[0]
    user_indices = np.flatnonzero(~data.is_suggestion)
    if not len(user_indices):
        return None
    if not (plan.mode.trains_head or plan.ensemble_member):
        return fit_linear_probe(prepared, user_indices)
    if not data.task.has_labels:  # Only pretrained features are meaningful without training.
        has_features = prepared.model.features is not None
        return fit_linear_probe(prepared, user_indices) if has_features else None
    folds = create_audit_folds(data)
    # A categorical task without class counts, such as captioning, has no single correct label.
    is_open_ended = isinstance(data.task, CategoricalTask) and not data.task.get_class_counts(
        data.targets
    )
    if len(user_indices) < MIN_SAMPLE_COUNT or not folds or is_open_ended:
        return None
    return fit_candidates(prepared, folds)[0]


def _audit_data(
    data: TrainingData, estimator: Estimator | None, original: Dataset | None = None
) -> AuditResult:
    """Collect the findings. `original` is the dataset before it was given placeholder labels."""
    task, samples = data.task, data.decoded.samples
    unlabeled_ids = set()
    if original:
        originals = {id(s.source): s for s in (*original.samples, *original.unlabeled_samples)}
        samples = [originals[id(sample.source)] for sample in samples]
        unlabeled_ids = {id(sample.source) for sample in original.unlabeled_samples}
    unlabeled = [
        index for index, sample in enumerate(samples) if id(sample.source) in unlabeled_ids
    ]
    # A float32 target would round a long number.
    keeps_spelling = task.label_format is LabelFormat.NUMBER or not task.has_labels
    labels = [
        "; ".join(sample.labels) if keeps_spelling or not sample.labels else task.format_target(row)
        for sample, row in zip(samples, data.targets, strict=True)
    ]
    duplicates = list_group_members(data.groups.duplicate_ids)
    related_groups = list_group_members(data.groups.related_ids)
    check = None
    if estimator and can_check_labels(task) and not data.is_suggestion.all():
        check = check_labels(data, estimator)
    outliers = []
    if estimator and len(samples) >= MIN_SAMPLE_COUNT:
        outliers = _find_outliers(_replace_placeholders(data, check), estimator)
    user_targets = data.targets[~data.is_suggestion]
    return AuditResult(
        dataset_name=data.name,
        samples=samples,
        labels=labels,
        unlabeled=unlabeled,
        unreadable=data.skipped,
        duplicates=duplicates,
        conflicts=[
            group
            for group in duplicates
            if len({labels[i] for i in group if id(samples[i].source) not in unlabeled_ids}) > 1
        ],
        leaks=[group for group in related_groups if len({samples[i].split for i in group}) > 1],
        suspect_labels=check.suspect_labels if check else [],
        suggestions=check.suggestions if check else [],
        outliers=outliers,
        class_counts=task.get_class_counts(user_targets) if task.has_labels else {},
        has_label_check=check is not None,
        task=task,
        preprocessor=data.decoded.preprocessor,
        arrays=data.decoded.arrays,
    )


def _replace_placeholders(data: TrainingData, check: LabelCheck | None) -> TrainingData:
    """Give each suggestion's sample its predicted class, because outliers are found by class."""
    if not (check and check.suggestions and data.task.label_format is LabelFormat.CLASS):
        return data
    targets = data.targets.copy()
    indices = [suggestion.sample_index for suggestion in check.suggestions]
    targets[indices] = data.task.encode_targets([[row.suggested] for row in check.suggestions])
    return replace(data, targets=targets)


def _find_outliers(data: TrainingData, estimator: Estimator) -> list[int]:
    if isinstance(data.task, AnomalyScoringTask) and isinstance(estimator, Candidate):
        # These are probable defects among the samples that are labeled as normal.
        is_normal = data.targets[estimator.validation_indices] == 0
        scores = data.task.get_scores(estimator.validation_outputs[is_normal])
        outliers = _select_outliers(torch.from_numpy(scores))
        return list(estimator.validation_indices[is_normal][outliers].tolist())
    indices = np.arange(len(data.targets))
    if isinstance(estimator, Candidate):
        results, folds = estimator.results, estimator.folds
    else:
        even, odd = indices[::2], indices[1::2]
        results, folds = [estimator, estimator], [Fold(even, odd), Fold(odd, even)]
    feature_widths = results[0].network.config.feature_widths
    # With more components, several outliers of one kind would explain each other.
    detector = OodDetector(feature_widths, data.task.output_count, component_count=8)
    held_out_distances = torch.empty(len(indices), len(detector.scorers))
    for result, (train_indices, validation_indices) in zip(results, folds, strict=True):
        fit_ood_detector(detector, data, result, train_indices)
        held_out_distances[validation_indices] = compute_ood_distances(
            detector, result, validation_indices
        )
    detector.fit_threshold(held_out_distances)
    return _select_outliers(detector.combine_distances(held_out_distances))


def _select_outliers(distances: torch.Tensor) -> list[int]:
    median, percentile_90 = distances.quantile(torch.tensor([0.5, 0.9]))
    threshold = median + OUTLIER_FACTOR * (percentile_90 - median)
    order = distances.argsort(descending=True, stable=True)
    return list(order[distances[order] > threshold].tolist())
