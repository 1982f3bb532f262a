"""Map-style torch datasets and Hugging Face datasets, recognized without importing either."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
from PIL import Image

from hubel.core.dataset import Dataset, DatasetReader, ReadOptions
from hubel.core.task import LabelFormat, find_task_name
from hubel.data.loading import is_map_style_dataset
from hubel.data.readers.arrays import MAX_ARRAY_BYTES, ArrayPair, read_array_pairs
from hubel.data.readers.data_frame import DataFrameReader
from hubel.data.tabular.headers import filter_by_role
from hubel.errors import DataError
from hubel.utils.logging import logger

_DATASET_NAME = "the dataset"
_CHANNEL_COUNTS = (1, 3, 4)
# A longer vector is a waveform.
_MAX_LABEL_VECTOR_SIZE = 100


@dataclass
class _Frame:
    """Columns of values, with the part of a DataFrame's interface that its reader uses."""

    columns: dict[str, list[Any]]

    def __getitem__(self, header: str) -> list[Any]:
        return self.columns[header]

    def __len__(self) -> int:
        return max(map(len, self.columns.values()), default=0)


class MapStyleReader(DatasetReader):
    """Reads an object whose items are `(input, label)` pairs, or mappings of columns."""

    @override
    def accepts_source(self, source: object) -> bool:
        return is_map_style_dataset(source)

    @override
    def read_dataset(self, source: Any, options: ReadOptions) -> Dataset:
        if not len(source):
            raise DataError(f"The {type(source).__name__} has no items.")
        if isinstance(source[0], Mapping):
            dataset = _read_records(source, options)
        else:
            dataset = _read_pairs(source, options)
        return replace(dataset, name=_DATASET_NAME, source_format=type(source).__name__)


def _read_pairs(source: Any, options: ReadOptions) -> Dataset:
    base, indices = source, list(range(len(source)))
    while hasattr(base, "indices") and hasattr(base, "dataset"):  # A `torch.utils.data.Subset`.
        base, indices = base.dataset, [int(base.indices[index]) for index in indices]
    # A transformed label is no longer an index into `classes`.
    has_class_indices = getattr(base, "target_transform", None) is None
    class_names = list(map(str, getattr(base, "classes", ()))) if has_class_indices else []
    items: Iterable[Any] = (source[index] for index in range(len(source)))
    if has_class_indices and hasattr(base, "samples") and hasattr(base, "class_to_idx"):
        # torchvision's `DatasetFolder` lists its files, which need not be held in memory.
        items = (base.samples[index] for index in indices)
        if getattr(base, "transform", None) is not None:
            logger.info("Reading the dataset's files without its `transform`.")
    inputs, labels = [], []
    byte_count = 0
    for index, item in enumerate(items):
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise DataError(
                f"Item {index} of the {type(source).__name__} has type {type(item).__name__}. "
                "Expected a pair (input, label), or a mapping of column names to values."
            )
        inputs.append(_convert_value(item[0]))
        labels.append(item[1].tolist() if hasattr(item[1], "tolist") else item[1])
        byte_count = _add_size(byte_count, inputs[-1])
    return read_array_pairs(_DATASET_NAME, [ArrayPair("", inputs, labels)], options, class_names)


def _read_records(source: Any, options: ReadOptions) -> Dataset:
    features = dict(getattr(source, "features", None) or {})
    for header, feature in features.items():
        # Encoded images and recordings are smaller, and are decoded as files are.
        if getattr(feature, "decode", None) is True and hasattr(source, "cast_column"):
            source = source.cast_column(header, replace(feature, decode=False))
    columns: dict[str, list[Any]] = {header: [] for header in source[0]}
    byte_count = 0
    for index in range(len(source)):
        record = source[index]
        for header, cells in columns.items():
            cells.append(_convert_value(record.get(header)))
            byte_count = _add_size(byte_count, cells[-1])

    names_by_header = {
        header: names
        for header, feature in features.items()
        if (names := getattr(getattr(feature, "feature", feature), "names", None))
    }
    if not features and (class_names := getattr(source, "classes", None)):
        names_by_header = dict.fromkeys(filter_by_role(columns, "label"), class_names)
    for header, names in names_by_header.items():
        columns[header] = [_get_class_names(cell, names) for cell in columns[header]]
    if len(names_by_header) == 1 and options.label_column is None:
        [header] = names_by_header
        options = replace(options, label_column=header)
        if not any(isinstance(cell, list) for cell in columns[header]):
            # A class name is one label even if it contains commas.
            task_name = options.task_name or find_task_name(LabelFormat.CLASS)
            options = replace(options, task_name=task_name)
    return DataFrameReader().read_dataset(_Frame(columns), options)


def _get_class_names(cell: Any, names: list[str]) -> Any:
    """Replace class indices with `names`. Hugging Face marks a missing label with -1."""
    if isinstance(cell, list):
        return [_get_class_names(element, names) for element in cell]
    if not isinstance(cell, int):
        return cell
    if cell >= len(names):
        raise DataError(f"The dataset names {len(names)} classes, but has the label {cell}.")
    return names[cell] if cell >= 0 else None


def _convert_value(value: Any) -> Any:
    """Return a path, bytes, a PIL image, a channels-last array, or a plain Python value."""
    if isinstance(value, Mapping) and {"bytes", "path"} & value.keys():
        return value.get("bytes") or value.get("path")
    if isinstance(value, Image.Image):
        value.load()  # This closes its file.
        return value
    if not hasattr(value, "__array__"):
        return value
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.ndim < 2 and array.size <= _MAX_LABEL_VECTOR_SIZE:
        return array.tolist()
    if array.ndim == 3 and array.dtype.kind == "f" and array.min() < 0:
        raise DataError(
            "The dataset's images have negative values, so a model would not recognize ordinary "
            "image files. Remove `Normalize` from its transform: Hubel normalizes inputs itself."
        )
    if (
        array.ndim == 3
        and array.shape[0] in _CHANNEL_COUNTS
        and array.shape[2] not in _CHANNEL_COUNTS
    ):
        return np.moveaxis(array, 0, -1)
    return array


def _add_size(byte_count: int, value: Any) -> int:
    """Return `byte_count` plus the memory of `value`, or raise `DataError` above the limit."""
    if isinstance(value, Image.Image):
        byte_count += value.width * value.height * len(value.getbands())
    elif isinstance(value, bytes | np.ndarray):
        byte_count += value.nbytes if isinstance(value, np.ndarray) else len(value)
    if byte_count > MAX_ARRAY_BYTES:
        raise DataError(
            f"The dataset's inputs exceed the limit of {MAX_ARRAY_BYTES >> 30} GB in memory. "
            "Let it return file paths, or save it as files or as Parquet."
        )
    return byte_count
