"""The entry points that turn a data source into a `Dataset`."""

import csv
import lzma
import os
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hubel.config.registry import READERS, TASKS
from hubel.core.anomaly import NORMAL_LABEL, AnomalyScoringTask
from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, ReadOptions, Sample, Split
from hubel.core.input_source import InputSource
from hubel.core.task import find_unlabeled_task_name
from hubel.data.discovery import (
    can_read_file,
    detect_modality,
    get_default_modality,
    get_suffix_modality,
)
from hubel.data.merging import merge_datasets, merge_sources
from hubel.data.normal_images import label_by_directory
from hubel.data.readers.class_directories import MASK_REASON
from hubel.data.readers.file_tree import FileEntry, list_directory
from hubel.data.readers.shard_files import is_pattern, is_url
from hubel.data.readers.unsupported import reject_pickles
from hubel.data.split_names import find_split
from hubel.data.suggestions import remove_suggestions
from hubel.errors import DataError, HubelError, NoLabelsError, UnreadableError, UsageError
from hubel.utils.logging import format_count, format_list, logger
from hubel.utils.paths import redact_credentials

# A path, a URL, a DataFrame, `(inputs, labels)`, anything else that a registered reader accepts,
# or a list of these.
DataSource = Any

_MAX_LOGGED_ERRORS = 20
_MAX_LOGGED_UNUSED_FILES = 3
# What the parsers raise for a corrupt file.
_READ_ERRORS = (
    *(OSError, ValueError, EOFError, RecursionError, NotImplementedError),
    *(csv.Error, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


def load_dataset(source: DataSource, options: ReadOptions) -> Dataset:
    """List the labeled samples in `source` with the first registered reader that accepts it.

    Args:
        source: The data, or a list of sources. A reader receives a URL or a file pattern as a
            `str`, any other path as a `Path` that exists, and an in-memory object unchanged.
        options: What the user has specified about the columns, the modality and the task.

    Returns:
        The samples of all splits, not yet decoded.

    Raises:
        DataError: If `source` is unreadable or ambiguous, or contains no labeled sample.
        UsageError: If no reader accepts the type of `source`.
    """
    if _accepts_normal_images(options) and _is_image_list(source):
        source = source, [NORMAL_LABEL] * len(source)
    sources = list_sources(source)
    load_source = _load_anomaly_source if _accepts_normal_images(options) else _load_source
    datasets = [load_source(single_source, options) for single_source in sources]
    dataset = datasets[0]
    if len(datasets) > 1:
        names = list(map(str, source) if isinstance(source, Mapping) else map(_get_name, sources))
        dataset = merge_sources(datasets, names)
    if options.label_column != NO_LABEL_COLUMN:
        _log_unused_files(dataset)
    return dataset


def list_sources(source: DataSource) -> list[DataSource]:
    """Return the sources in a list or in a mapping of splits, or else only `source` itself."""
    if isinstance(source, Mapping) and source and all(map(is_map_style_dataset, source.values())):
        return list(source.values())
    if not isinstance(source, list | tuple) or not source:
        return [source]
    # Neither part of `(inputs, labels)` is a path, and at most one of them is a DataFrame.
    has_path = any(isinstance(element, str | os.PathLike) for element in source)
    has_datasets = all(
        hasattr(element, "columns") or is_map_style_dataset(element) for element in source
    )
    has_pairs = isinstance(source, list) and all(map(_is_array_pair, source))
    return list(source) if has_path or has_datasets or has_pairs else [source]


def is_map_style_dataset(source: object) -> bool:
    """Return whether `source` has a length and items, but is no container, array or DataFrame."""
    is_other = isinstance(source, str | bytes | list | tuple | range | Mapping) or any(
        hasattr(source, name) for name in ("__array__", "columns")
    )
    return isinstance(source, Sized) and hasattr(source, "__getitem__") and not is_other


def read_location(location: str, options: ReadOptions) -> Dataset:
    """Read a path, a pattern or a URL with its reader, or raise `DataError`."""
    with _wrap_read_errors(location):
        if is_url(location):
            return _read_source(location, options)
        path = Path(location).expanduser()
        if is_pattern(str(path)):
            return _read_source(location, options)
        if not path.exists():
            raise DataError(
                f"{redact_credentials(location)} does not exist. Expected a directory with one "
                "subdirectory per class, a zip file or a table."
            )
        return _read_source(path, options)


def load_held_out_dataset(
    source: DataSource, options: ReadOptions, preferred_splits: tuple[Split, ...]
) -> Dataset:
    """Like `load_dataset`, but of a source with several splits keep one of `preferred_splits`.

    Samples whose label is a suggestion are omitted.

    Raises:
        DataError: If `source` has several splits, but none of `preferred_splits`, or if all of
            its labels are suggestions.
    """
    dataset = load_dataset(source, options)
    splits = {sample.split for sample in dataset.samples}
    if len(splits) > 1:
        split = next((split for split in preferred_splits if split in splits), None)
        if split is None:
            raise DataError(
                f"{dataset.name} has splits, but no '{preferred_splits[0]}' split. "
                "Pass the directory or table of the split to use."
            )
        logger.info(f"Using the '{split}' split of {dataset.name}.")
        dataset.samples = dataset.get_split(split)
    return remove_suggestions(dataset)


def load_unlabeled_dataset(
    source: DataSource, path_column: str | None = None, excluded_locations: Collection[str] = ()
) -> Dataset:
    """List the inputs of the default modality outside any test split, and ignore their labels.

    Args:
        source: What `load_dataset` takes, a directory or zip file of any layout, or an array.
        path_column: The table column that holds file paths.
        excluded_locations: The `InputSource.location` of further inputs that are held out.

    Returns:
        A dataset for the task without labels. Each sample has that task's name as a placeholder.

    Raises:
        DataError: If `source` is unreadable, or all of its inputs are held out.
    """
    task_name = find_unlabeled_task_name()
    # A list of files is one source, like an array of images.
    is_file_list = isinstance(source, list) and not all(map(_is_container, source))
    parts = [source] if is_file_list else list_sources(source)
    datasets = [_list_unlabeled_inputs(part, path_column, task_name) for part in parts]
    dataset = merge_datasets(", ".join(part.name for part in datasets), datasets)
    sources = [sample.source for sample in dataset.samples]
    dataset.samples = [
        Sample(input_source, (task_name,))
        for input_source in sources
        if input_source.location not in excluded_locations
    ]
    if not dataset.samples:
        raise DataError(
            f"{dataset.name} has only a test split. To train on it, pass that split's directory."
        )
    return dataset


def log_skipped(errors: Sequence[UnreadableError], noun: str) -> None:
    """Warn about the inputs that were skipped. `noun` is what messages call one input."""
    if not errors:
        return
    logger.warning(f"Skipped {format_count(len(errors), noun)}:")
    for error in errors[:_MAX_LOGGED_ERRORS]:
        logger.warning(f"  {error}")
    if len(errors) > _MAX_LOGGED_ERRORS:
        logger.warning(f"  and {len(errors) - _MAX_LOGGED_ERRORS} more. `hubel audit` lists all.")


def _load_source(source: DataSource, options: ReadOptions) -> Dataset:
    if isinstance(source, str | os.PathLike):
        dataset = read_location(os.fspath(source), options)
    else:
        dataset = _read_source(source, options)
    if not dataset.samples:
        detail = f" The first error was: {dataset.skipped[0]}." if dataset.skipped else ""
        raise DataError(f"Found no labeled sample in {dataset.name}.{detail}")
    _check_label_encoding(dataset)
    dataset.task_name = options.task_name or dataset.task_name
    dataset.modality_name = (
        options.modality_name or detect_modality([sample.source for sample in dataset.samples]).name
    )
    return dataset


def _accepts_normal_images(options: ReadOptions) -> bool:
    return issubclass(TASKS.load_class(options.task_name or next(iter(TASKS))), AnomalyScoringTask)


def _is_image_list(source: DataSource) -> bool:
    if not isinstance(source, list):
        return isinstance(source, np.ndarray)
    return all(
        isinstance(element, str | os.PathLike | bytes | Image.Image | np.ndarray)
        and not _is_container(element)
        for element in source
    )


def _load_anomaly_source(source: DataSource, options: ReadOptions) -> Dataset:
    """Like `_load_source`, but a source of normal images needs no labels."""
    try:
        dataset = _load_source(source, options)
    except NoLabelsError:
        dataset = _load_source(source, replace(options, label_column=NO_LABEL_COLUMN))
        label_by_directory(dataset, source)
    dataset.unused_files.pop(MASK_REASON, None)  # Evaluation uses the masks.
    return dataset


def _get_name(source: DataSource) -> str:
    return Path(source).name if isinstance(source, str | os.PathLike) else ""


def _is_array_pair(source: object) -> bool:
    """Return whether `source` is `(inputs, labels)`, rather than one part of such a pair."""
    if not isinstance(source, tuple) or len(source) != 2:
        return False
    has_sequences = all(isinstance(part, list | np.ndarray) for part in source)
    return has_sequences and len(source[0]) == len(source[1]) and np.ndim(source[1][:1]) == 1


def _is_container(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and not get_suffix_modality(os.fspath(source))


def _check_label_encoding(dataset: Dataset) -> None:
    """Reject a name whose bytes are not UTF-8, because a model could not store it."""
    for labels in {sample.labels for sample in dataset.samples}:
        try:
            "".join(labels).encode()
        except UnicodeEncodeError as error:
            name = error.object.encode(errors="surrogateescape").decode(errors="backslashreplace")
            raise DataError(
                f"In {dataset.name}, the class name '{name}' is not valid UTF-8. "
                "Rename its directory or file."
            ) from error


def _log_unused_files(dataset: Dataset) -> None:
    for reason, names in dataset.unused_files.items():
        examples = format_list(names, _MAX_LOGGED_UNUSED_FILES)
        logger.info(f"Ignored {format_count(len(names), 'file')} {reason}: {examples}")


@contextmanager
def _wrap_read_errors(location: str) -> Iterator[None]:
    try:
        yield
    except HubelError:
        raise
    except _READ_ERRORS as error:
        raise DataError(redact_credentials(f"Cannot read {location}: {error}.")) from error


def _read_source(source: object, options: ReadOptions) -> Dataset:
    for reader_type in READERS.load_classes():
        reader = reader_type()
        if reader.accepts_source(source):
            return reader.read_dataset(source, options)
    if isinstance(source, Path):
        reject_pickles([FileEntry((), InputSource(str(source), source))])
        raise DataError(
            f"Cannot read labeled samples from {source}. Expected a directory with one "
            "subdirectory per class, or a .zip, .tar, .csv, .tsv, .xlsx, .jsonl, .parquet, .npz, "
            "IDX images or COCO captions file."
        )
    raise UsageError(
        f"The data has type {type(source).__name__}. "
        "Expected a path, a DataFrame, a map-style dataset, (inputs, labels), or a list of these."
    )


def _list_unlabeled_inputs(source: DataSource, path_column: str | None, task_name: str) -> Dataset:
    """List the inputs of the default modality in one source, without its test split."""
    modality = get_default_modality()
    if isinstance(source, np.ndarray | list):
        source = source, [task_name] * len(source)
    elif isinstance(source, str | os.PathLike) and os.path.isdir(os.path.expanduser(source)):  # noqa: PTH111, PTH112
        tree = list_directory(Path(source).expanduser())
        entries = [entry for entry in tree.inputs if can_read_file(modality, entry.source.name)]
        if entries:
            samples = [
                Sample(entry.source, ())
                for entry in entries
                if "test" not in map(find_split, entry.directories)
            ]
            return Dataset(tree.name, samples, task_name)
    options = ReadOptions(
        modality_name=modality.name, path_column=path_column, label_column=NO_LABEL_COLUMN
    )
    loaded = _load_source(source, options)
    samples = loaded.get_split("train", "valid")
    return Dataset(loaded.name, samples, task_name, skipped=loaded.skipped)
