"""The tables and annotation files that lie among the inputs of a directory or an archive."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from logging import LogRecord
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, ReadOptions, Sample, Split
from hubel.core.input_source import InputSource
from hubel.core.modality import get_modalities
from hubel.core.task import LabelFormat
from hubel.data.discovery import get_suffix
from hubel.data.loading import read_location
from hubel.data.merging import merge_datasets
from hubel.data.readers.file_tree import FileEntry, FileTree, is_text_file
from hubel.data.readers.unsupported import find_detection_format
from hubel.data.split_names import count_common_directories, find_split, parse_split
from hubel.data.tabular import parsing
from hubel.errors import DataError, UnreadableError
from hubel.utils.logging import capture_log_records, format_list, logger

# Most files with these suffixes are READMEs, metadata or annotations of one input.
_GENERIC_SUFFIXES = (".txt", ".json", ".xml", ".lst", ".list")
_SUFFIXES = {*parsing.SUFFIXES, *_GENERIC_SUFFIXES, ".parquet"}
# A directory with more files of one suffix has one per input, and so has a tree with more in all.
_MAX_TABLES_PER_DIRECTORY = 32
_MAX_TABLE_COUNT = 1000
_SNIFFED_BYTES = 2**20


@dataclass
class LabelTable:
    """The result of reading one annotation file of a tree.

    Attributes:
        entry: The file.
        dataset: Its samples. If `error` is set, they have no labels, or there are none.
        split: The split that the name of the file or of a directory above it gives.
        error: Why its labels cannot be read.
        log_records: What reading it has logged, which matters only if it is used.
    """

    entry: FileEntry
    dataset: Dataset
    split: Split | None = None
    error: DataError | None = None
    log_records: list[LogRecord] = field(default_factory=list)

    @property
    def is_held_out(self) -> bool:
        """Whether the table describes a validation or test split."""
        return self.split in ("valid", "test")

    @property
    def is_generic(self) -> bool:
        """Whether the file may well be something other than a table."""
        return get_suffix(self.entry.file_name) in _GENERIC_SUFFIXES


def read_label_tables(tree: FileTree, options: ReadOptions) -> list[LabelTable]:
    """Read each file in `tree` that may be a table, with the reader of its format."""
    entries = _find_candidates(tree)
    if not entries:
        return []
    if not tree.archive_format:
        tables = _read_tables(tree, entries, Path(tree.name), options)
    else:
        tables = _read_archive_tables(tree, entries, options)
    depth = count_common_directories({entry.directories for entry in (*tree.inputs, *entries)})
    for table in tables:
        names = (table.entry.stem, *reversed(table.entry.directories[depth:]))
        table.split = next(filter(None, map(find_split, names)), None)
    return tables


def _read_archive_tables(
    tree: FileTree, entries: list[FileEntry], options: ReadOptions
) -> list[LabelTable]:
    with _mirror_archive(tree, entries) as root:
        tables = _read_tables(tree, entries, root, options)
        sources = {str(root / entry.relative_path): entry.source for entry in tree.inputs}
    for table in tables:
        _restore_members(table, sources, str(root), tree.name)
    return tables


def merge_label_tables(name: str, tables: Sequence[LabelTable]) -> tuple[Dataset, list[LabelTable]]:
    """Join the table of the training split with those of the other splits.

    Returns:
        The samples, and the tables that they come from.

    Raises:
        DataError: If a table that is needed is invalid, or several could give the training labels.
    """
    if (
        len(tables) == 1
        and not parse_split(tables[0].entry.stem)
        and not tables[0].entry.directories
    ):
        tables = [replace(tables[0], split=None)]  # As in `blood_test.csv`.
    held_out = [table for table in tables if table.is_held_out]
    training = _select_training_tables(name, [table for table in tables if not table.is_held_out])
    datasets = [table.dataset for table in training]
    if not any(table.split for table in training):
        # A table of all inputs also has the rows of those that the other tables hold out.
        splits = {
            sample.source.name: table.split
            for table in held_out
            for sample in table.dataset.samples
        }
        datasets = [_hold_out(dataset, splits) for dataset in datasets]
    used = list(training)
    for table in held_out:
        names = {sample.source.name for sample in table.dataset.samples}
        is_listed = any(
            sample.split == table.split and sample.source.name in names
            for dataset in datasets[: len(training)]
            for sample in dataset.samples
        )
        if is_listed:
            used.append(table)
        elif table.error and (table.split == "valid" or len(tables) == 1):
            raise table.error
        elif not (table.error or _has_placeholder_labels(table, datasets)):
            samples = [sample._replace(split=table.split) for sample in table.dataset.samples]  # type: ignore[arg-type]
            skipped = table.dataset.skipped if table.split == "valid" else []
            datasets.append(replace(table.dataset, samples=samples, skipped=skipped))
            used.append(table)
    if not datasets:
        raise cast(DataError, tables[0].error)
    return merge_datasets(name, datasets), used


def log_used_tables(tables: Sequence[LabelTable], content: str) -> None:
    """Log that `tables` give `content`, and what reading them has logged."""
    logger.info(
        f"Reading {content} from {format_list(table.entry.source.name for table in tables)}."
    )
    records = chain.from_iterable(table.log_records for table in tables)
    for record in {record.getMessage(): record for record in records}.values():
        logger.handle(record)


def _find_candidates(tree: FileTree) -> list[FileEntry]:
    texts = list(filter(is_text_file, tree.inputs))
    if len(texts) == len(tree.inputs):
        texts = [entry for entry in texts if not entry.directories and parse_split(entry.stem)]
    # A Parquet file is read lazily, so it cannot come from a temporary directory.
    suffixes = _SUFFIXES - {".parquet"} if tree.archive_format else _SUFFIXES
    entries = [
        entry
        for entry in chain(tree.other_files, texts)
        if get_suffix(entry.source.name) in suffixes
        # A competition's sample submission has placeholders for labels.
        if not re.search("submission|readme|licen[sc]e", entry.stem, re.IGNORECASE)
    ]
    counts = Counter((entry.directories, get_suffix(entry.source.name)) for entry in entries)
    entries = [
        entry
        for entry in entries
        if counts[entry.directories, get_suffix(entry.source.name)] <= _MAX_TABLES_PER_DIRECTORY
    ]
    entries.sort(key=lambda entry: len(entry.directories))
    return list(filter(_may_be_table, entries[:_MAX_TABLE_COUNT]))


def _may_be_table(entry: FileEntry) -> bool:
    suffix = get_suffix(entry.file_name)
    if suffix not in _GENERIC_SUFFIXES:
        # Roboflow exports bounding boxes as a table in each split directory.
        return not (entry.directories and find_detection_format(entry))
    if find_split(entry.stem) or re.search("label|annot", entry.stem, re.IGNORECASE):
        return True
    # Reading a table searches the whole tree, which is not worth it if it names no input.
    head = entry.read_head(_SNIFFED_BYTES).lower().replace(b"\0", b"")
    suffixes = chain.from_iterable(modality.file_suffixes for modality in get_modalities())
    return any(suffix.encode() in head for suffix in suffixes)


def _read_tables(
    tree: FileTree, entries: list[FileEntry], root: Path, options: ReadOptions
) -> list[LabelTable]:
    """Read `entries` below `root`. The paths in `meta/train.csv` may start above `meta`."""
    paths = {entry.directories for entry in tree.inputs if not is_text_file(entry)}
    ancestors = {path[:depth] for path in paths for depth in range(len(path) + 1)}
    tables = []
    for entry in entries:
        location = str(root / entry.relative_path)
        table = _read_table(entry, location, options)
        if ancestors and not table.dataset.samples and entry.directories not in ancestors:
            directories = entry.directories
            while directories not in ancestors:
                directories = directories[:-1]
            root_directory = root.joinpath(*directories)
            table = _read_table(entry, location, replace(options, root_directory=root_directory))
        tables.append(table)
    return tables


def _read_table(entry: FileEntry, location: str, options: ReadOptions) -> LabelTable:
    table = LabelTable(entry, Dataset(entry.source.name, []))
    with capture_log_records(table.log_records):
        try:
            table.dataset = read_location(location, options)
        except DataError as error:
            table.error = error
    if table.error:
        # Without its labels, a table still tells which inputs it describes, and their splits.
        with capture_log_records([]), suppress(DataError):
            table.dataset = read_location(location, replace(options, label_column=NO_LABEL_COLUMN))
    return table


@contextmanager
def _mirror_archive(tree: FileTree, tables: Sequence[FileEntry]) -> Iterator[Path]:
    """Yield a temporary directory with `tables`, and an empty file for each input of `tree`.

    The readers of tables then resolve paths exactly as they do in the extracted archive.
    """
    with TemporaryDirectory() as directory:
        for directories in dict.fromkeys(entry.directories for entry in chain(tree.inputs, tables)):
            Path(directory, *directories).mkdir(parents=True, exist_ok=True)
        for entry in tree.inputs:
            os.close(os.open(f"{directory}/{entry.relative_path}", os.O_CREAT | os.O_WRONLY))
        for entry in tables:
            content = cast(bytes, entry.source.load_content())
            Path(directory, entry.relative_path).write_bytes(content)
        yield Path(directory)


def _restore_members(
    table: LabelTable, sources: dict[str, InputSource], root: str, archive_name: str
) -> None:
    """Replace the paths below the temporary directory `root` with the archive's members."""
    dataset = table.dataset
    dataset.name = table.entry.source.name
    skipped = [
        UnreadableError(error.name.replace(root, archive_name), error.reason)
        for error in dataset.skipped
    ]
    samples = []
    for sample in dataset.samples:
        name = sample.source.name.replace(root, archive_name)
        if sample.source.text is not None:
            samples.append(sample._replace(source=replace(sample.source, name=name)))
        elif source := sources.get(sample.source.name):
            samples.append(sample._replace(source=source))
        else:
            skipped.append(UnreadableError(name, f"not an input in {archive_name}"))
    dataset.samples, dataset.skipped = samples, skipped
    if table.error:
        table.error.args = (str(table.error).replace(root, archive_name),)
    for record in table.log_records:
        record.msg = str(record.msg).replace(root, archive_name)


def _select_training_tables(name: str, tables: list[LabelTable]) -> list[LabelTable]:
    labeled = [table for table in tables if not table.error]
    has_label_file = any("label" in table.entry.stem.casefold() for table in labeled)
    for table in tables:
        # Beside a table of labels, `train.txt` or `train.csv` may be a list of inputs.
        is_list = has_label_file or table.is_generic
        if table.error and (not labeled or (table.split and not is_list)):
            raise table.error
    candidates = (
        [table for table in labeled if parse_split(table.entry.stem)]
        or [table for table in labeled if table.split]
        or labeled
    )
    if len(candidates) < 2:
        return candidates
    contents = [
        {sample.source.name: sample.labels for sample in table.dataset.samples}
        for table in candidates
    ]
    if all(content == contents[0] for content in contents):
        return candidates[:1]  # One export in several formats.
    are_disjoint = sum(map(len, contents)) == len(set(chain.from_iterable(contents)))
    are_numbered = len({re.sub(r"\d+", "", table.entry.stem) for table in candidates}) == 1
    has_own_directories = len({table.entry.directories for table in candidates}) == len(candidates)
    if are_disjoint and (are_numbered or has_own_directories):
        return candidates
    raise DataError(
        f"The labels of {name} could be in any of the tables "
        f"{format_list(table.entry.source.name for table in candidates)}. "
        "Pass one or several of them as the data."
    )


def _hold_out(dataset: Dataset, splits: dict[str, Split | None]) -> Dataset:
    if not splits:
        return dataset
    samples: list[Sample] = [
        sample._replace(split=splits.get(sample.source.name) or sample.split)
        for sample in dataset.samples
    ]
    return replace(dataset, samples=samples)


def _has_placeholder_labels(table: LabelTable, training: Sequence[Dataset]) -> bool:
    """Return whether a test table has no labels, so that another column was taken for them."""
    if table.split != "test" or not training:
        return False
    label_format = training[0].task_type.label_format
    if label_format not in (LabelFormat.CLASS, LabelFormat.CLASS_LIST):
        return table.dataset.task_name != training[0].task_name
    known_labels = {
        label for data in training for sample in data.samples for label in sample.labels
    }
    known_count = sum(
        not known_labels.isdisjoint(sample.labels) for sample in table.dataset.samples
    )
    return 2 * known_count < len(table.dataset.samples)
