"""Validation and loading of the arguments that several public functions take."""

import os
import sys
from collections import Counter
from dataclasses import replace
from itertools import chain
from pathlib import Path

from hubel.config.recipe import SELF_SUPERVISED_ARCHS, Recipe
from hubel.config.registry import TASKS
from hubel.core.class_names import get_class_key, get_natural_sort_key
from hubel.core.dataset import Dataset, ReadOptions, Split
from hubel.core.modality import SpatialModality
from hubel.core.task import LabelFormat, find_task_name
from hubel.data.loading import (
    DataSource,
    list_sources,
    load_dataset,
    load_held_out_dataset,
    load_unlabeled_dataset,
)
from hubel.data.readers.layout import UnmatchedLayoutError
from hubel.data.suggestions import remove_leaking_suggestions
from hubel.data.tabular.numbers import parse_quantity
from hubel.errors import DataError, NoLabelsError, UsageError
from hubel.utils.logging import format_count, format_list, logger

_MAX_LISTED_CLASSES = 12
_SPLIT_DESCRIPTIONS: dict[Split, str] = {"train": "training", "valid": "validation", "test": "test"}


def is_torch_module(value: object) -> bool:
    """Return whether `value` is a `torch.nn.Module`, without importing torch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def find_enclosing_data_directory(path: Path, *sources: DataSource) -> Path | None:
    """Return the first of `sources` that is a directory containing `path`."""
    for source in chain.from_iterable(map(list_sources, sources)):
        if isinstance(source, str | os.PathLike):
            directory = Path(source).expanduser()
            if path.resolve().is_relative_to(directory.resolve()) and directory.is_dir():
                return directory
    return None


def check_outside_data(path: Path, *sources: DataSource) -> None:
    """Raise `UsageError` if the output `path` lies inside one of `sources`."""
    if directory := find_enclosing_data_directory(path, *sources):
        raise UsageError(
            f"The output path {path} is inside the dataset {directory}, and Hubel never writes "
            "into a dataset. Choose a path outside it."
        )


def load_training_dataset(
    data: DataSource, valid: DataSource | None, recipe: Recipe, unlabelled: DataSource | None = None
) -> Dataset:
    """Load the samples that `hubel.train` may use. Any test split is removed.

    Args:
        data: The training data, which may include a validation and a test split.
        valid: Validation data that replaces the validation split of `data`.
        recipe: Supplies the read options.
        unlabelled: Additional images for self-supervised pretraining.

    Raises:
        DataError: If there are no training samples.
        UsageError: If `data` has no labels, and `valid` or `recipe` requires them.
    """
    dataset = _load_labeled_dataset(data, recipe)
    test_locations: set[str] = set()
    if dataset is None:
        _check_unlabeled_arguments(valid, recipe)
        dataset = load_unlabeled_dataset(data, recipe.path_column)
        sample_count = format_count(len(dataset.samples), dataset.modality.noun)
        logger.info(f"Found {sample_count} for training without labels.")
    else:
        if unlabelled is not None:
            test_locations = {sample.source.location for sample in dataset.get_split("test")}
        _select_training_splits(dataset, valid, recipe)
        remove_leaking_suggestions(dataset)
        announce_dataset(dataset, recipe)
    if unlabelled is not None:
        extra = load_unlabeled_dataset(unlabelled, recipe.path_column, test_locations)
        dataset.unlabeled_samples = extra.samples
        dataset.skipped += extra.skipped
    return dataset


def announce_dataset(dataset: Dataset, recipe: Recipe) -> None:
    """Log what was found, or raise `DataError` if the labels could belong to another task."""
    task_type, modality = dataset.task_type, dataset.modality
    labels = [label for sample in dataset.samples for label in sample.labels]
    distinct = list({get_class_key(label): label for label in dict.fromkeys(labels)}.values())
    is_inferred = recipe.task is None and task_type.label_format is LabelFormat.CLASS
    regression_name = find_task_name(LabelFormat.NUMBER)
    may_be_values = is_inferred and len(distinct) > 2 and all(map(parse_quantity, distinct))
    for name in TASKS if is_inferred and isinstance(modality, SpatialModality) else ():
        if TASKS.load_class(name).resembles_labels(labels):
            alternative = f"--task {regression_name} to predict a number, " if may_be_values else ""
            raise DataError(
                f"The labels in {dataset.name}, such as {format_list(distinct, 3)}, are ambiguous. "
                f"Pass --task {name} to train {TASKS.load_class(name).model_description}, "
                f"{alternative}or --task {dataset.task_name} for {len(distinct):,} classes."
            )
    examples = format_list(distinct, 1 if task_type.label_format is LabelFormat.STRING_LIST else 5)
    if task_type.label_format in (LabelFormat.CLASS, LabelFormat.CLASS_LIST):
        examples = _format_class_counts(labels, distinct)
    logger.info(
        f"Found {format_count(len(dataset.samples), modality.noun)} and "
        f"{format_count(len(distinct), task_type.label_noun)} in {dataset.name}: "
        f"{examples}"
    )
    split_counts = Counter(sample.split for sample in dataset.samples)
    splits = [
        f"{split_counts[split]:,} {description}"
        for split, description in _SPLIT_DESCRIPTIONS.items()
        if split in split_counts
    ]
    logger.info(
        f"Format: {dataset.source_format or 'arrays or a table'}. Task: {dataset.task_name}. "
        f"Splits: {', '.join(splits) if len(splits) > 1 else 'none in the data'}."
    )
    if may_be_values:
        logger.info(
            "The labels are numbers, and are treated as unordered classes. If they are grades or "
            f"measurements, pass --task {regression_name}."
        )
    elif recipe.task is None and task_type.label_format is LabelFormat.NUMBER:
        logger.info(
            "The labels are many distinct numbers, so the model predicts a value. If they are "
            f"classes, pass --task {find_task_name(LabelFormat.CLASS)}."
        )


def _format_class_counts(labels: list[str], class_names: list[str]) -> str:
    counts: Counter[str] = Counter()
    for label, count in Counter(labels).items():
        counts[get_class_key(label)] += count
    names = sorted(class_names, key=get_natural_sort_key)
    text = format_list(
        (f"{name} ({counts[get_class_key(name)]:,})" for name in names), _MAX_LISTED_CLASSES
    )
    if len(names) > _MAX_LISTED_CLASSES:
        text += f" ({min(counts.values()):,} to {max(counts.values()):,} each)"
    return text


def _load_labeled_dataset(data: DataSource, recipe: Recipe) -> Dataset | None:
    """Return None if the network is to be trained without labels."""
    if recipe.task and not TASKS.load_class(recipe.task).has_labels:
        return None
    requires_labels = recipe.arch not in SELF_SUPERVISED_ARCHS or recipe.task is not None
    try:
        dataset = load_dataset(data, ReadOptions.from_recipe(recipe))
    except NoLabelsError:
        if requires_labels:
            raise
        return None
    has_labels = requires_labels or len({sample.labels for sample in dataset.samples}) > 1
    return dataset if has_labels else None


def _check_unlabeled_arguments(valid: DataSource | None, recipe: Recipe) -> None:
    if valid is not None:
        raise UsageError("--valid cannot be scored, because the data has no labels. Remove it.")
    if 0 in (recipe.pretraining_epochs, recipe.epochs):
        raise UsageError(
            "Without labels, pretraining is the only phase: `epochs` and `pretraining_epochs` "
            "must be at least 1."
        )


def _select_training_splits(dataset: Dataset, valid: DataSource | None, recipe: Recipe) -> None:
    noun = dataset.modality.noun
    if test_count := len(dataset.get_split("test")):
        logger.info(f"The test split of {format_count(test_count, noun)} is not used in training.")
    dataset.samples = dataset.get_split("train", "valid")
    if not dataset.get_split("train"):
        raise DataError(
            f"{dataset.name} has validation or test {noun}s, but no training split. "
            "Add a train split, or pass another split's own directory as the data."
        )
    if valid is not None:
        options = replace(
            ReadOptions.from_recipe(recipe),
            task_name=dataset.task_name,
            modality_name=dataset.modality_name,
        )
        try:
            validation = load_held_out_dataset(valid, options, ("valid",))
        except UnmatchedLayoutError:  # The layout describes the training data.
            validation = load_held_out_dataset(valid, replace(options, layout=None), ("valid",))
        dataset.samples = dataset.get_split("train")
        dataset.samples += [sample._replace(split="valid") for sample in validation.samples]
        dataset.skipped += validation.skipped
