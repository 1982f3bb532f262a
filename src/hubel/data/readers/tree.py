"""The choice between a tree's directories and its tables as the source of the labels."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, ReadOptions, Sample
from hubel.core.task import LabelFormat
from hubel.data.discovery import detect_modality, get_requested_modality, get_suffix_modality
from hubel.data.readers.class_directories import (
    OTHER_TYPE_REASON,
    UNLABELED_TEST_REASON,
    add_unused_files,
    are_storage_directories,
    read_class_directories,
    select_inputs,
)
from hubel.data.readers.file_tree import FileEntry, FileTree, is_text_file
from hubel.data.readers.label_tables import (
    LabelTable,
    log_used_tables,
    merge_label_tables,
    read_label_tables,
)
from hubel.data.readers.layout import AmbiguousLayoutError, join_layout
from hubel.data.readers.unsupported import reject_detection_export, reject_pickles
from hubel.data.split_names import (
    count_common_directories,
    find_directory_split,
    find_split,
    parse_split,
)
from hubel.data.tabular.labels import get_requested_format
from hubel.errors import DataError
from hubel.utils.logging import format_list, logger

_MAX_RECOVERED_BYTES = 2**26


def read_file_tree(
    tree: FileTree, options: ReadOptions, read_fallback: Callable[[], Dataset] | None = None
) -> Dataset:
    """List the samples of a directory or an archive.

    Args:
        tree: Its files.
        options: What the user has specified.
        read_fallback: Reads the data if neither directories nor tables label the inputs.

    Raises:
        DataError: If the labels are missing or ambiguous.
    """
    if options.label_column == NO_LABEL_COLUMN and not all(map(is_text_file, tree.inputs)):
        return _list_without_labels(tree, options)
    if options.layout:
        dataset = read_class_directories(tree, options)
    else:
        dataset = _infer_labels(tree, options, read_fallback)
    if tree.archive_format:
        dataset.source_format += f" in {tree.archive_format}"
    return dataset


def _list_without_labels(tree: FileTree, options: ReadOptions) -> Dataset:
    dataset = Dataset(tree.name, [])
    entries = select_inputs(tree, dataset, get_requested_modality(options))
    paths = {entry.directories for entry in entries}
    depth = count_common_directories(paths)
    splits = {path: find_directory_split(path[depth:]) for path in paths}
    dataset.samples = [Sample(source, (), splits[path]) for path, source in entries]
    return dataset


def _infer_labels(
    tree: FileTree, options: ReadOptions, read_fallback: Callable[[], Dataset] | None
) -> Dataset:
    outcome: Dataset | DataError
    try:
        outcome = read_class_directories(tree, options)
    except DataError as error:
        outcome = error
    tables = read_label_tables(tree, options)
    file_tables = _select_file_tables(tree, tables)
    class_names = _list_labels(outcome.samples) if isinstance(outcome, Dataset) else []
    if isinstance(outcome, Dataset) and len(class_names) > 1:
        return _compare_readings(tree, outcome, file_tables, options) if file_tables else outcome

    has_labels = any(not table.error for table in file_tables)
    if isinstance(outcome, AmbiguousLayoutError) and not has_labels:
        raise outcome
    if not has_labels and read_fallback:
        return read_fallback()
    if not has_labels and are_storage_directories(class_names):
        reject_detection_export(tree)
    if selected := file_tables or _select_standalone_tables(tree, tables):
        return _use_tables(tree, *merge_label_tables(tree.name, selected))
    if isinstance(outcome, Dataset):
        return outcome
    if all(map(is_text_file, tree.inputs)):
        reject_pickles(tree.other_files)
    raise outcome


def _list_labels(samples: Sequence[Sample]) -> list[str]:
    distinct = dict.fromkeys(sample.labels for sample in samples)
    return list(dict.fromkeys(label for labels in distinct for label in labels))


def _select_file_tables(tree: FileTree, tables: list[LabelTable]) -> list[LabelTable]:
    """Return the tables that name inputs of `tree`, with those inputs under the tree's names."""
    tables = [table for table in tables if table.dataset.samples]
    sources = {entry.source.name: entry.source for entry in tree.inputs} if tables else {}
    root = os.path.abspath(tree.name).rstrip("/") + "/"  # noqa: PTH100
    selected = []
    for table in tables:
        samples = table.dataset.samples
        for index, sample in enumerate(samples):
            if sample.source.name not in sources and isinstance(sample.source.origin, Path):
                # The table or the user may have written the path in another way.
                relative_path = os.path.abspath(sample.source.name).removeprefix(root)  # noqa: PTH100
                if source := sources.get(str(Path(tree.name, relative_path))):
                    samples[index] = sample._replace(source=source)
        if any(sample.source.name in sources for sample in samples):
            selected.append(table)
    return selected


def _select_standalone_tables(tree: FileTree, tables: list[LabelTable]) -> list[LabelTable]:
    """Return the tables that hold texts, name files elsewhere, or are invalid."""
    has_media = not all(map(is_text_file, tree.inputs))
    candidates = [
        table
        for table in tables
        if not table.is_generic or (not has_media and table.dataset.samples)
        if not (has_media and table.entry.directories) or table.split
    ]
    min_depth = min((len(table.entry.directories) for table in candidates), default=0)
    return [table for table in candidates if len(table.entry.directories) == min_depth]


def _use_tables(tree: FileTree, dataset: Dataset, tables: list[LabelTable]) -> Dataset:
    """Record in `dataset` the files of `tree` that `tables` do not name."""
    log_used_tables(tables, "the labels")
    dataset.source_format = dataset.source_format or "a table"
    dataset.unused_files = dict(tree.unused_files)
    used_names = {table.entry.source.name for table in tables}
    used_names.update(sample.source.name for sample in dataset.samples)
    used_names.update(error.name for error in dataset.skipped)
    modality = detect_modality([sample.source for sample in dataset.samples[:100]])
    unlisted_reason = f"with no row in {format_list(table.entry.file_name for table in tables)}"
    for entry in (*tree.inputs, *tree.other_files):
        if entry.source.name in used_names:
            continue
        if get_suffix_modality(entry.source.name) is not modality or modality.has_text_inputs:
            reason = OTHER_TYPE_REASON
        elif find_directory_split(entry.directories) == "test":
            reason = UNLABELED_TEST_REASON
        else:
            reason = unlisted_reason
        add_unused_files(dataset, reason, [entry])
    return dataset


def _compare_readings(
    tree: FileTree, classes: Dataset, tables: list[LabelTable], options: ReadOptions
) -> Dataset:
    """Choose between `classes`, which the directories give, and the labels of `tables`."""
    directories = {sample.source.name: sample.labels[0] for sample in classes.samples}
    described = {
        directory
        for table in tables
        for sample in table.dataset.samples
        if (directory := directories.get(sample.source.name))
    }
    needs_table = get_requested_format(options) not in (
        None,
        LabelFormat.CLASS,
        LabelFormat.CLASS_LIST,
    )
    needs_table |= bool(described) and are_storage_directories(described)
    needs_table |= set(map(parse_split, described)) - {"valid", "test"} == {"train"}
    try:
        annotated, used_tables = merge_label_tables(tree.name, tables)
    except DataError:
        if needs_table:
            raise
        return _add_table_metadata(tree, classes, tables)

    pairs = Counter(
        (directory, sample.labels)
        for sample in annotated.samples
        if (directory := directories.get(sample.source.name))
    )
    label_count = len({labels for _, labels in pairs})
    agrees = len(pairs) == label_count == len({directory for directory, _ in pairs})
    is_requested = options.label_column or (
        not agrees and get_requested_format(options) is LabelFormat.CLASS_LIST
    )
    if needs_table or (is_requested and pairs):
        return _use_tables(tree, annotated, used_tables)
    # A column in which few values repeat holds IDs or descriptions rather than classes.
    is_descriptive = 10 * label_count > 9 * pairs.total()
    training_count = sum(sample.labels[0] in described for sample in classes.get_split("train"))
    if agrees or is_descriptive or 2 * pairs.total() < training_count:
        return _add_table_metadata(tree, classes, tables)
    if all(table.is_held_out for table in used_tables):
        return _add_table_metadata(tree, classes, tables)
    table_labels = format_list(_list_labels(annotated.samples))
    table_name = used_tables[0].entry.source.name
    raise AmbiguousLayoutError(
        f"In {tree.name}, the directories and a table give different labels. Pass {table_name} as "
        f"the data, or --label-column, for the labels {table_labels}, "
        f"or --layout '{_describe_layout(tree, classes)}' for the classes "
        f"{format_list(_list_labels(classes.samples))}."
    )


def _add_table_metadata(tree: FileTree, classes: Dataset, tables: list[LabelTable]) -> Dataset:
    """Keep the directories' labels, and take splits, groups and missing labels from `tables`."""
    samples = {sample.source.name: sample for sample in classes.samples}
    entries = {entry.source.name: entry for entry in tree.inputs}
    known_labels = {sample.labels for sample in classes.samples}
    used_tables = []
    for table in tables:
        is_used = False
        for row in _recover_labels(table, known_labels):
            if not (entry := entries.get(row.source.name)):
                continue
            split = table.split if table.is_held_out and table.split else row.split
            if sample := samples.get(row.source.name):
                # The numeric IDs of a test table can also match the files of the training split.
                is_final = table.error and table.is_held_out and _is_in_training_directory(entry)
                split = sample.split if sample.split != "train" or is_final else split
                updated = sample._replace(split=split, group_id=row.group_id or sample.group_id)
            elif row.labels in known_labels:
                split = find_directory_split(entry.directories) if split == "train" else split
                updated = row._replace(split=split)
            else:
                continue
            is_used |= updated != sample
            samples[row.source.name] = updated
        if is_used:
            used_tables.append(table)

    if not any(sample.split == "train" for sample in samples.values()):
        if not any(table.split == "train" for table in tables):
            return classes  # The user has passed the directory of one split.
        raise AmbiguousLayoutError(
            f"The tables in {tree.name} hold out every input, as the folds of a cross-validation "
            "do. Pass one training table as the data and another with --valid, or --layout "
            f"'{_describe_layout(tree, classes)}' to ignore the tables."
        )
    if used_tables:
        log_used_tables(used_tables, "splits, groups or missing labels")
    if other_tables := [table for table in tables if not (table.is_held_out or table.is_generic)]:
        name = other_tables[0].entry.source.name
        logger.info(f"Using the directory names as classes. To use {name}, pass it as the data.")
    used_names = {*samples, *(table.entry.source.name for table in used_tables)}
    unused_files = {
        reason: remaining
        for reason, names in classes.unused_files.items()
        if (remaining := [name for name in names if name not in used_names])
    }
    skipped = [error for error in classes.skipped if error.name not in samples]
    return replace(
        classes, samples=list(samples.values()), skipped=skipped, unused_files=unused_files
    )


def _describe_layout(tree: FileTree, classes: Dataset) -> str:
    """Return the layout that gives the labels of `classes`."""
    sample = classes.samples[0]
    directories = next(entry.directories for entry in tree.inputs if entry.source is sample.source)
    return join_layout(("*",) * directories.index(sample.labels[0]), "{label}")


def _is_in_training_directory(entry: FileEntry) -> bool:
    return "train" in map(find_split, entry.directories[:-1])


def _recover_labels(table: LabelTable, known_labels: set[tuple[str, ...]]) -> list[Sample]:
    """Return the rows of `table`. If its label column is unclear, that of known classes is used.

    Tiny ImageNet's `val_annotations.txt` has no header, and a bounding box after each label.
    """
    rows = table.dataset.samples
    if not table.is_held_out or any(row.labels in known_labels for row in rows):
        return rows
    lines = table.entry.read_head(_MAX_RECOVERED_BYTES).decode(errors="replace").splitlines()
    labels = {}
    for line in lines:
        cells = [cell.strip('" ') for cell in re.split("[\t,;]", line)]
        if len(matches := [cell for cell in cells if (cell,) in known_labels]) == 1:
            labels.update({cell.rpartition("/")[2]: (matches[0],) for cell in cells})
    return [
        row._replace(labels=labels.get(re.split("[/#]", row.source.name)[-1], ())) for row in rows
    ]
