"""Chooses the validation samples, so that the score is not inflated by data leakage."""

from functools import partial
from typing import NamedTuple

import numpy as np

from hubel import ranks
from hubel.config.hyperparameters import DEFAULT_VALIDATION_FRACTION
from hubel.config.recipe import LOCAL_WEIGHTS_ARCH
from hubel.core.plan import TrainingMode, TrainingPlan
from hubel.core.types import BoolArray, IndexArray
from hubel.data.duplicates import list_group_members
from hubel.data.splitting import Fold
from hubel.errors import DataError
from hubel.storage.directory import read_card
from hubel.storage.overlap import find_overlap
from hubel.storage.split_manifest import SplitRecord, read_split_manifest
from hubel.training.blocked_folds import create_blocked_folds
from hubel.training.prepared import PreparedRun, TrainingData
from hubel.training.suggestions import create_user_label_folds, log_suggestions
from hubel.utils.logging import format_count, format_list, logger

# A head that gradient descent trains is rarely refit, so validation samples are lost to training.
MAX_TRAINED_HEAD_VALIDATION_COUNT = 1000
MIN_VALIDATION_SAMPLES_PER_CLASS = 5


class ValidationSplit(NamedTuple):
    """How the samples are divided into training and validation samples.

    Attributes:
        folds: One fold, or several for cross-validation. If there are too few samples to hold any
            out, the only fold has no validation indices.
        is_backbone_independent: Whether the initial backbone was trained on none of the samples.
    """

    folds: list[Fold]
    is_backbone_independent: bool


def split_samples(prepared: PreparedRun) -> ValidationSplit:
    """Return the user's validation split without its leaks, or else a stratified group split.

    Raises:
        DataError: If the user's split has no readable training sample.
    """
    data = prepared.data
    log_suggestions(data)
    if prepared.model.plan.mode is TrainingMode.MEMORY_BANK:
        return ValidationSplit(create_blocked_folds(data), is_backbone_independent=True)
    fold = _read_predefined_fold(data) if data.has_predefined_split else None
    folds = [fold] if fold else _create_stratified_folds(prepared)

    is_memorized = ranks.run_on_rank_zero(
        partial(_find_memorized_samples, data, prepared.model.plan)
    )
    if is_memorized.any():
        logger.info(
            f"The initial model was trained on {is_memorized.sum():,} of these {data.noun}s, "
            "so they are excluded from validation."
        )
    folds = [_move_to_training(fold, is_memorized) for fold in folds]
    return ValidationSplit(folds, is_backbone_independent=not is_memorized.any())


def read_supervised_records(plan: TrainingPlan) -> list[SplitRecord]:
    """Return the records of the samples whose labels have trained the initial backbone."""
    directory = plan.source_model_directory
    if directory is None:
        return []
    card = read_card(directory)
    # A linear probe leaves its backbone unchanged, but local weights have an unknown history.
    is_backbone_trained = (
        card.training.uses_gradient_descent or card.recipe.arch == LOCAL_WEIGHTS_ARCH
    )
    if not (card.task.has_labels and is_backbone_trained):
        return []
    return [record for record in read_split_manifest(directory) if record.split != "valid"]


def _create_stratified_folds(prepared: PreparedRun) -> list[Fold]:
    data, recipe = prepared.data, prepared.recipe
    if duplicate_count := sum(map(len, list_group_members(data.groups.duplicate_ids))):
        logger.info(
            f"{duplicate_count:,} {data.noun}s have duplicates, which the split keeps together."
        )
    fraction = DEFAULT_VALIDATION_FRACTION
    if prepared.model.plan.mode.trains_head:
        class_count = len(data.task.get_class_counts(data.targets[:1]))
        max_count = max(
            MAX_TRAINED_HEAD_VALIDATION_COUNT, MIN_VALIDATION_SAMPLES_PER_CLASS * class_count
        )
        fraction = min(fraction, max_count / data.sample_count)
    folds = create_user_label_folds(data, recipe.valid_share or fraction, recipe.seed)
    if not folds:
        return [Fold(np.arange(data.sample_count), np.arange(0))]
    _warn_about_unscored_classes(data, np.concatenate([fold.validation_indices for fold in folds]))
    return folds


def _read_predefined_fold(data: TrainingData) -> Fold | None:
    """Return the user's split without leaked validation samples, or None if all are leaked."""
    is_validation = np.array([sample.split == "valid" for sample in data.decoded.samples])
    if is_validation.all():
        raise DataError(
            f"{data.name} has no readable {data.noun} to train on: all are in the validation "
            "split. Add a train split."
        )
    train_indices = np.flatnonzero(~is_validation)
    _warn_about_unscored_classes(data, np.flatnonzero(is_validation))
    if absent_classes := _find_absent_classes(data, train_indices):
        logger.warning(
            f"There is no training {data.noun} of {format_list(absent_classes)}, so the model "
            f"cannot learn it, and its validation {data.noun}s count as errors. Check the "
            "spelling, or add some to the train split."
        )
    related_ids = data.groups.related_ids
    is_leaked = is_validation & np.isin(related_ids, related_ids[train_indices])
    validation_indices = np.flatnonzero(is_validation & ~is_leaked & ~data.is_suggestion)
    if is_leaked.any():
        leaked_count = format_count(int(is_leaked.sum()), f"validation {data.noun}")
        example = data.decoded.samples[int(is_leaked.argmax())].source.name
        action = "These are not scored." if len(validation_indices) else "Making a new split."
        logger.warning(
            f"Your split leaks: {leaked_count} with a duplicate, a near-duplicate or a group "
            f"member in the train split, such as {example}. {action} `hubel audit` lists them."
        )
    return Fold(train_indices, validation_indices) if len(validation_indices) else None


def _warn_about_unscored_classes(data: TrainingData, validation_indices: IndexArray) -> None:
    if absent_classes := _find_absent_classes(data, validation_indices):
        logger.warning(
            f"There is no validation {data.noun} of {format_list(absent_classes)}, so the score "
            f"does not cover it. Add a few more distinct {data.noun}s."
        )


def _find_absent_classes(data: TrainingData, indices: IndexArray) -> list[str]:
    class_counts = data.task.get_class_counts(data.targets[indices])
    return [name for name, count in class_counts.items() if not count]


def _find_memorized_samples(data: TrainingData, plan: TrainingPlan) -> BoolArray:
    """Return which samples the initial backbone was trained on, or are related to such a sample."""
    records = read_supervised_records(plan)
    is_supervised = find_overlap(records, data.decoded.digests, data.decoded.fingerprints)
    return np.isin(data.groups.related_ids, data.groups.related_ids[is_supervised])


def _move_to_training(fold: Fold, should_move: BoolArray) -> Fold:
    is_moved = should_move[fold.validation_indices]
    train_indices = np.union1d(fold.train_indices, fold.validation_indices[is_moved])
    return Fold(train_indices, fold.validation_indices[~is_moved])
