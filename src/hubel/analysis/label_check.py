"""Predicts each sample of an audit without its own label, to check that label or to suggest one."""

from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from hubel.analysis.label_errors import (
    SuspectLabel,
    find_suspect_labels,
    refit_without_outliers,
    suggest_labels,
)
from hubel.core.dataset import Dataset
from hubel.core.task import LabelFormat, find_unlabeled_task_name
from hubel.core.types import BoolArray, FloatArray, IndexArray
from hubel.data.splitting import Fold
from hubel.training.candidate import Candidate, FoldResult
from hubel.training.prepared import TrainingData

FOLD_COUNT = 3

# A source of held-out predictions: a linear probe on all of the user's labels, whose leave-one-out
# outputs are known, or a cross-validated candidate.
Estimator = FoldResult | Candidate


class LabelCheck(NamedTuple):
    """The user's labels that are probably wrong, and a prediction for each other sample."""

    suspect_labels: list[SuspectLabel]
    suggestions: list[SuspectLabel]


def add_placeholder_labels(dataset: Dataset) -> Dataset:
    """Return a dataset in which every sample has a label, so that one run can decode them all.

    A placeholder is marked as a suggestion, and so is never fitted. If the user's labels do not
    differ, the task becomes the one without labels.
    """
    user_labels = [sample.labels for sample in dataset.samples if not sample.is_suggestion]
    is_single_class = len(set(user_labels)) == 1 and dataset.task_type.label_noun == "class"
    if is_single_class or not user_labels:
        task_name = find_unlabeled_task_name()
        samples = [
            sample._replace(labels=(task_name,), is_suggestion=False)
            for sample in (*dataset.samples, *dataset.unlabeled_samples)
        ]
        return replace(dataset, samples=samples, unlabeled_samples=[], task_name=task_name)
    # Values keep their distribution. Classes are equal, so that they never separate duplicates.
    is_numeric = dataset.task_type.label_format is LabelFormat.NUMBER
    placeholders = cycle(user_labels if is_numeric else user_labels[:1])
    samples = [
        sample._replace(labels=next(placeholders), is_suggestion=True)
        for sample in dataset.unlabeled_samples
    ]
    return replace(dataset, samples=dataset.samples + samples, unlabeled_samples=[])


def create_audit_folds(data: TrainingData) -> list[Fold]:
    """Return folds that hold out every sample once, and train only on the user's labels."""
    group_ids = data.groups.similar_ids
    fold_ids = np.random.default_rng(0).permutation(group_ids.max() + 1) % FOLD_COUNT
    if data.is_suggestion.any():
        # The first fold makes the suggestions.
        fold_ids[group_ids[~_find_training_split(data)]] = 0
    fold_ids = np.where(data.is_suggestion, 0, fold_ids[group_ids])
    folds = [
        Fold(
            np.flatnonzero((fold_ids != fold_id) & ~data.is_suggestion),
            np.flatnonzero(fold_ids == fold_id),
        )
        for fold_id in np.unique(fold_ids)
    ]
    return folds if len(folds) == FOLD_COUNT else []


def check_labels(data: TrainingData, estimator: Estimator) -> LabelCheck:
    """Compare the user's labels with held-out predictions, and predict the other samples."""
    task = data.task
    user_indices = np.flatnonzero(~data.is_suggestion)
    other_indices = np.flatnonzero(data.is_suggestion)
    targets = data.targets[user_indices]
    if isinstance(estimator, Candidate):
        outputs = estimator.validation_outputs[np.argsort(estimator.validation_indices)]
        user_outputs = outputs[user_indices]
        other_logits = task.fit_calibration(user_outputs, targets)(outputs[other_indices])
    else:
        solution = estimator.ridge_solution
        solution = refit_without_outliers(
            solution.problem.solve_head(user_indices, solution.config)
        )
        user_outputs = solution.compute_leave_one_out_outputs()
        other_logits = _compute_suggestion_logits(data, estimator, other_indices)
    suspects = find_suspect_labels(task, task.calibrate_outputs(user_outputs, targets), targets)
    suggestions = []
    if len(other_logits):
        suggestions = suggest_labels(task, task.activate_logits(other_logits))
    return LabelCheck(_reindex(suspects, user_indices), _reindex(suggestions, other_indices))


def _find_training_split(data: TrainingData) -> BoolArray:
    """A suggestion that depends on a validation or test label would leak it into training."""
    return np.array([sample.split == "train" for sample in data.decoded.samples])


def _compute_suggestion_logits(
    data: TrainingData, probe: FoldResult, indices: IndexArray
) -> FloatArray:
    train_indices = np.flatnonzero(_find_training_split(data) & ~data.is_suggestion)
    if not (len(indices) and len(train_indices)):
        return np.empty((0, data.task.output_count), np.float32)
    solution = probe.ridge_solution
    solution = refit_without_outliers(solution.problem.solve_head(train_indices, solution.config))
    calibration = data.task.fit_calibration(
        solution.compute_leave_one_out_outputs(), data.targets[train_indices]
    )
    return calibration(solution.compute_outputs(indices))


def _reindex(labels: list[SuspectLabel], indices: IndexArray) -> list[SuspectLabel]:
    return [label._replace(sample_index=int(indices[label.sample_index])) for label in labels]
