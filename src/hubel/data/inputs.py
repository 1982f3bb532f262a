"""Expansion of the arguments of `predict` into a stream of single inputs."""

import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hubel.core.dataset import NO_LABEL_COLUMN, ReadOptions
from hubel.core.input_source import InputLike, InputSource, create_input_source
from hubel.core.modality import Modality, get_modalities
from hubel.core.preprocessor import Preprocessor
from hubel.data.discovery import (
    can_read_file,
    detect_file_modality,
    get_suffix,
    is_ignored_file,
    walk_files,
)
from hubel.data.loading import DataSource, load_dataset
from hubel.data.tabular import parsing
from hubel.data.tabular.headers import MissingColumnError
from hubel.errors import DataError, UnreadableError

Inputs = InputLike | Iterable[InputLike]

# A `.txt` file is one text rather than a table.
TABLE_SUFFIXES = {*parsing.SUFFIXES, ".parquet"} - {".txt"}


def expand_inputs(
    inputs: Inputs,
    preprocessor: Preprocessor,
    interval_seconds: float = 1,
    text_column: str | None = None,
) -> Iterator[InputSource | UnreadableError]:
    """Expand directories, glob patterns, videos and tables of texts into single inputs.

    Args:
        inputs: One input or several. For a text model a string is a text, unless it is the only
            input and names an existing text file or table.
        preprocessor: The model's preprocessor, which determines the files that are inputs.
        interval_seconds: The time between the frames that an image model takes from a video.
        text_column: The preferred column of a table of texts.

    Yields:
        Each input in order, or the error for one that cannot be listed.
    """
    modality = preprocessor.modality
    is_text = modality.has_text_inputs
    if is_text and hasattr(inputs, "columns"):
        yield from _read_texts(inputs, modality, text_column)
        return
    if is_text and isinstance(inputs, str) and is_text_file_name(inputs) and os.path.isfile(inputs):  # noqa: PTH113
        inputs = Path(inputs)
    values: Any = [inputs] if _is_single_input(inputs) else inputs
    for index, value in enumerate(values):
        if is_text and isinstance(value, str):
            yield InputSource(f"#{index}", str(value))
        elif not isinstance(value, str | os.PathLike):
            yield create_input_source(value, index)
        elif is_text and get_suffix(os.fspath(value)) in TABLE_SUFFIXES:
            yield from _read_texts(value, modality, text_column)
        else:
            yield from _expand_path(os.fspath(value), modality, preprocessor, interval_seconds)


def is_text_file_name(name: str) -> bool:
    """Return whether `name` has the suffix of a text file or a table."""
    return get_suffix(name) in {*TABLE_SUFFIXES, ".txt"}


def _is_single_input(inputs: Inputs) -> bool:
    if not hasattr(inputs, "shape"):
        return isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable)
    shape = np.shape(inputs)  # type: ignore[arg-type]
    if len(shape) == 1:
        # Numbers are one waveform. Anything else is a list of paths or texts.
        return np.asarray(inputs).dtype.kind in "iuf"
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))


def _read_texts(
    table: DataSource, modality: Modality, text_column: str | None
) -> Iterator[InputSource | UnreadableError]:
    options = ReadOptions(modality_name=modality.name, label_column=NO_LABEL_COLUMN)
    try:
        try:
            dataset = load_dataset(table, replace(options, text_column=text_column))
        except MissingColumnError:
            dataset = load_dataset(table, options)
    except DataError as error:
        if not isinstance(table, os.PathLike):
            raise
        yield UnreadableError(os.fspath(table), str(error))
        return
    yield from (sample.source for sample in dataset.samples)
    yield from dataset.skipped


def _expand_path(
    name: str, modality: Modality, preprocessor: Preprocessor, interval_seconds: float
) -> Iterator[InputSource | UnreadableError]:
    is_empty = True
    for path in _find_files(name, modality):
        is_empty = False
        source = InputSource(name if path == Path(name) else str(path), path)
        if modality.can_expand(path.name):
            yield from modality.expand_source(source, preprocessor, interval_seconds)
        else:
            yield source
    if is_empty:
        yield UnreadableError(name, f"found no {modality.noun}s at this path")


def _find_files(name: str, modality: Modality) -> Iterator[Path]:
    # Unlike the methods of `Path`, these functions never raise for an invalid file name.
    if os.path.isdir(name):  # noqa: PTH112
        yield from (path for path in walk_files(Path(name)) if _is_input_file(path, modality))
    elif os.path.lexists(name) or not glob.has_magic(name):
        yield Path(name)
    else:
        # A pattern such as `*.mp4` requests videos, which are otherwise not an image model's input.
        is_explicit = any(candidate.can_expand(name) for candidate in get_modalities())
        for path in map(Path, sorted(glob.glob(name, recursive=True))):  # noqa: PTH207
            if path.is_dir() and "**" not in name:
                yield from _find_files(str(path), modality)
            elif not is_ignored_file(path.name) and (is_explicit or _is_input_file(path, modality)):
                yield path


def _is_input_file(path: Path, modality: Modality) -> bool:
    return detect_file_modality(path) is not None and can_read_file(modality, path.name)
