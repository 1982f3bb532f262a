"""Inputs and labels as parallel sequences, in memory or loaded from a file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, override

import numpy as np

from hubel.core.dataset import Dataset, DatasetReader, ReadOptions
from hubel.core.input_source import InputSource, create_input_source
from hubel.core.task import LabelFormat, find_task_name
from hubel.data.discovery import get_requested_modality, get_suffix_modality
from hubel.data.split_names import infer_split
from hubel.data.tabular.columns import build_dataset
from hubel.data.tabular.input_columns import PREVIEW_ROW_COUNT
from hubel.data.tabular.parsing import format_cell
from hubel.errors import DataError

MAX_ARRAY_BYTES = 8 * 2**30


class ArrayPair(NamedTuple):
    """Inputs and their labels. `name` may be empty, and determines the split, as `x_test` does."""

    name: str
    inputs: Any
    labels: Any


class ArrayReader(DatasetReader):
    """Reads `(inputs, labels)`."""

    @override
    def accepts_source(self, source: object) -> bool:
        return isinstance(source, tuple | list) and len(source) == 2

    @override
    def read_dataset(self, source: Any, options: ReadOptions) -> Dataset:
        return read_array_pairs("the arrays", [ArrayPair("", *source)], options)


def read_array_pairs(
    dataset_name: str,
    pairs: Iterable[ArrayPair],
    options: ReadOptions,
    class_names: Sequence[str] = (),
) -> Dataset:
    """Concatenate `pairs` into one dataset. Numeric labels are indices into any `class_names`."""
    sources: list[InputSource] = []
    columns: dict[str, list[str]] = {"label": [], "split": []}
    task_name = options.task_name
    for pair in pairs:
        if len(pair.inputs) != len(pair.labels):
            raise DataError(
                f"{dataset_name} has {len(pair.inputs)} inputs but {len(pair.labels)} labels."
            )
        sources += _create_sources(dataset_name, pair, options)
        labels = _convert_labels(dataset_name, pair.labels, class_names)
        has_floats = all(isinstance(label, float | np.floating) for label in labels)
        if not (task_name or has_floats or any(map(_is_collection, labels))):
            # Unlike a table's cell, a string is one label even if it contains commas.
            task_name = find_task_name(LabelFormat.CLASS)
        columns["label"] += map(format_cell, labels)
        columns["split"] += [infer_split(pair.name)] * len(labels)
    if not sources:
        raise DataError(f"There are no inputs in {dataset_name}.")
    options = replace(options, task_name=task_name, label_column="label", group_column=None)
    return build_dataset(dataset_name, sources, columns, options)


def check_array_size(path: Path, byte_count: int) -> None:
    """Raise `DataError` if `byte_count` exceeds `MAX_ARRAY_BYTES`."""
    if byte_count > MAX_ARRAY_BYTES:
        raise DataError(
            f"{path} would expand to {byte_count / 2**30:.0f} GB, which exceeds the limit of "
            f"{MAX_ARRAY_BYTES >> 30} GB for arrays. Save the images as files or as Parquet."
        )


def _create_sources(
    dataset_name: str, pair: ArrayPair, options: ReadOptions
) -> Iterator[InputSource]:
    modality = get_requested_modality(options)
    has_texts = modality.has_text_inputs if modality else _has_texts(pair.inputs)
    for index, value in enumerate(pair.inputs):
        if has_texts and isinstance(value, str):
            source = InputSource(f"#{index}", str(value))
        else:
            source = create_input_source(value, index)
        if pair.name and not isinstance(source.origin, Path):
            source = replace(source, name=f"{dataset_name}/{pair.name}{source.name}")
        yield source


def _has_texts(inputs: Iterable[object]) -> bool:
    """Return whether most `inputs` are strings that do not look like paths."""
    preview = list(islice(inputs, PREVIEW_ROW_COUNT))
    text_count = sum(
        isinstance(value, str) and not get_suffix_modality(value) and not os.path.isfile(value)  # noqa: PTH113
        for value in preview
    )
    return 2 * text_count > len(preview)


def _is_collection(value: object) -> bool:
    return isinstance(value, list | tuple | set)


def _convert_labels(dataset_name: str, labels: Any, class_names: Sequence[str]) -> list[Any]:
    """Return one label, or one list of labels, per input."""
    if hasattr(labels, "columns") and labels.shape[1] > 1:
        class_names = list(map(str, labels.columns))
    if all(map(_is_collection, labels)):
        is_ragged = len(set(map(len, labels))) > 1
        if is_ragged or any(value not in (0, 1) for row in labels for value in row):
            return list(labels)
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] > 1:
        if array.dtype.kind not in "biuf" or not np.isin(array, (0, 1)).all():
            raise DataError(
                f"The labels of {dataset_name} have {array.shape[1]} columns, but are not all "
                "0 or 1."
            )
        names = np.asarray(class_names or range(array.shape[1]))
        return [names[multi_hot == 1].tolist() for multi_hot in array]
    array = array.reshape(len(array))
    if not class_names or array.dtype.kind not in "iuf":
        return list(array)
    if not np.isin(array, range(len(class_names))).all():
        raise DataError(
            f"{dataset_name} names {len(class_names)} classes, but its labels are not all "
            f"integers from 0 to {len(class_names) - 1}."
        )
    return [class_names[int(class_index)] for class_index in array]
