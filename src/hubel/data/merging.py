"""Concatenation of the datasets of several sources."""

import os
from collections.abc import Sequence
from dataclasses import replace

from hubel.core.dataset import Dataset, Sample, Split
from hubel.core.task import LabelFormat
from hubel.data.split_names import find_split
from hubel.errors import DataError
from hubel.utils.logging import format_count, logger

# The formats whose labels resemble class names in a small part of a dataset.
_GENERAL_FORMATS = (LabelFormat.CLASS_LIST, LabelFormat.NUMBER)


def merge_datasets(name: str, datasets: Sequence[Dataset]) -> Dataset:
    """Concatenate `datasets`. If one of them is multi-label or has measurements, so has the result.

    Raises:
        DataError: If their tasks are incompatible.
    """
    main = next(
        (data for data in datasets if data.task_type.label_format in _GENERAL_FORMATS),
        datasets[0],
    )
    merged = Dataset(name, [], main.task_name, main.modality_name)
    for dataset in datasets:
        is_special_case = (
            dataset.task_type.label_format is LabelFormat.CLASS
            and main.task_type.label_format in _GENERAL_FORMATS
        )
        if dataset.task_name != main.task_name and not is_special_case:
            raise DataError(
                f"{main.name} has labels for the task '{main.task_name}', but {dataset.name} for "
                f"'{dataset.task_name}'. Choose one with --task."
            )
        merged.samples += dataset.samples
        merged.skipped += dataset.skipped
        merged.masks += dataset.masks
        for reason, names in dataset.unused_files.items():
            merged.unused_files.setdefault(reason, []).extend(names)
    source_formats = dict.fromkeys(dataset.source_format for dataset in datasets)
    merged.source_format = " and ".join(filter(None, source_formats))
    return merged


def merge_sources(datasets: Sequence[Dataset], source_names: Sequence[str]) -> Dataset:
    """Merge the datasets that the user has passed together.

    A source whose name, such as `val` or `test.csv`, gives a split is held out. If several sources
    have the same file, the last one gives its labels, and it is held out if any holds it out.

    Raises:
        DataError: If the modalities or the tasks are incompatible.
    """
    for dataset in datasets:
        if dataset.modality_name != datasets[0].modality_name:
            raise DataError(
                f"{datasets[0].name} has {datasets[0].modality.noun}s, but {dataset.name} has "
                f"{dataset.modality.noun}s. All sources must have the same medium."
            )
    splits = [find_split(name) or "train" for name in source_names]
    if "train" in splits:
        datasets = list(map(_hold_out, datasets, splits))
    merged = merge_datasets(", ".join(dataset.name for dataset in datasets), datasets)

    merged.samples = []
    indices: dict[str, int] = {}
    repeated_count = 0
    for dataset in datasets:
        earlier_count = len(merged.samples)
        for sample in dataset.samples:
            key = _get_file_key(sample)
            index = indices.setdefault(key, len(merged.samples)) if key else earlier_count
            if index >= earlier_count:
                merged.samples.append(sample)
                continue
            repeated_count += 1
            earlier = merged.samples[index]
            split = sample.split if earlier.split == "train" else earlier.split
            group_id = sample.group_id or earlier.group_id
            merged.samples[index] = sample._replace(split=split, group_id=group_id)
    if repeated_count:
        logger.info(
            f"Found {format_count(repeated_count, 'input')} in several sources. "
            "The last source gives the label."
        )
    # A file that one source does not use may be a sample of another.
    merged.unused_files = {
        reason: remaining
        for reason, names in merged.unused_files.items()
        if (remaining := [name for name in names if os.path.abspath(name) not in indices])  # noqa: PTH100
    }
    return merged


def _hold_out(dataset: Dataset, split: Split) -> Dataset:
    if split == "train" or any(sample.split != "train" for sample in dataset.samples):
        return dataset
    logger.info(f"Using {dataset.name} as the '{split}' split.")
    return replace(dataset, samples=[sample._replace(split=split) for sample in dataset.samples])


def _get_file_key(sample: Sample) -> str | None:
    """Return the absolute path of an input, or None if it is in memory."""
    name = sample.source.name
    return None if name.startswith("#") else os.path.abspath(name)  # noqa: PTH100
