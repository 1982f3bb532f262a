"""A directory, which may hold shards, IDX files, class directories, or tables of labels."""

from dataclasses import replace
from pathlib import Path
from typing import override

from hubel.core.dataset import Dataset, ReadOptions
from hubel.core.modality import Modality
from hubel.core.task import LabelFormat
from hubel.data.discovery import (
    detect_file_modality,
    get_requested_modality,
    get_suffix,
    walk_files,
)
from hubel.data.readers.base import PathReader
from hubel.data.readers.class_directories import create_file_entries, read_class_directories
from hubel.data.readers.idx import is_idx_images, read_idx_files
from hubel.data.readers.shard_files import create_local_shards, is_shard
from hubel.data.readers.shards import read_shards
from hubel.data.readers.table import TableReader
from hubel.data.split_names import infer_split, parse_split
from hubel.data.tabular import parsing
from hubel.data.tabular.labels import VERBATIM_FORMATS, get_requested_format
from hubel.errors import DataError
from hubel.utils.logging import format_count, format_list, logger

# In a directory, a `.txt` file is an input or a README rather than a table.
_TABLE_SUFFIXES = set(parsing.SUFFIXES) - {".txt"}


class DirectoryReader(PathReader):
    """Reads any directory. Register readers of specific directory layouts before this one."""

    @override
    def accepts_path(self, path: Path) -> bool:
        return path.is_dir()

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        files = list(walk_files(path))
        inputs = {file: modality for file in files if (modality := detect_file_modality(file))}
        if all(modality.has_text_inputs for modality in inputs.values()):
            if shard_files := [file for file in files if is_shard(file.name)]:
                return read_shards(str(path), create_local_shards(path, shard_files), options)
            if idx_files := list(filter(is_idx_images, files)):
                return read_idx_files(path, idx_files, options)

        tables = [
            file
            for file in files
            if get_suffix(file.name) in _TABLE_SUFFIXES and file.parent == path
        ]
        entries = create_file_entries(path, inputs)
        try:
            dataset = read_class_directories(path, entries, get_requested_modality(options))
        except DataError:
            if not tables:
                raise
            return _read_label_tables(path, tables, options)
        if tables:
            has_classes = len({sample.labels for sample in dataset.samples}) > 1
            if not has_classes or get_requested_format(options) in VERBATIM_FORMATS:
                return _read_label_tables(path, tables, options)
            logger.info(
                f"Using the directory names as classes. To use {tables[0]}, pass it as the data."
            )
        _log_ignored_files(path, files, inputs, dataset)
        return dataset


def _log_ignored_files(
    directory: Path, files: list[Path], inputs: dict[Path, Modality], dataset: Dataset
) -> None:
    """Report the files in class directories that have no modality, or are texts among others."""
    if len(files) <= len(dataset.samples):
        return
    ignores_texts = not dataset.modality.has_text_inputs
    ignored_files = [
        file
        for file in files
        if file not in inputs or (ignores_texts and inputs[file].has_text_inputs)
        if file.parent != directory
    ]
    if ignored_files:
        description = format_count(len(ignored_files), "other file")
        logger.info(f"Ignored {description}, such as {min(ignored_files)}.")


def _read_label_tables(directory: Path, tables: list[Path], options: ReadOptions) -> Dataset:
    """Read the only table, or one table per split."""
    train_tables = [table for table in tables if infer_split(table.stem) == "train"] or tables
    if len(train_tables) > 1:
        raise DataError(
            f"{directory} has no class directories, but the tables {format_list(train_tables)}. "
            "Pass one of them as the data."
        )
    logger.info(f"Reading the labels from {train_tables[0]}.")
    reader = TableReader()
    dataset = reader.read_path(train_tables[0], options)
    options = replace(options, task_name=dataset.task_name)
    for table in tables:
        split = parse_split(table.stem)
        if table in train_tables or split is None:
            continue
        try:
            held_out = reader.read_path(table, options)
        except DataError:
            if split == "test":  # Competitions publish their test split without labels.
                continue
            raise
        if split == "test" and _has_mostly_unknown_classes(held_out, dataset):
            continue  # The column that was taken for its labels holds row IDs.
        dataset.samples += [sample._replace(split=split) for sample in held_out.samples]
        if split == "valid":
            dataset.skipped += held_out.skipped
    return dataset


def _has_mostly_unknown_classes(held_out: Dataset, dataset: Dataset) -> bool:
    if dataset.task_type.label_format is not LabelFormat.CLASS:
        return False
    known_labels = {sample.labels for sample in dataset.samples}
    unknown_count = sum(sample.labels not in known_labels for sample in held_out.samples)
    return 2 * unknown_count > len(held_out.samples)
