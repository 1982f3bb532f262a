"""Inference of each row's split from a column's values or from its path."""

import os
import re
from collections.abc import Sequence

from hubel.core.dataset import ReadOptions, Split
from hubel.data.split_names import find_split, parse_split
from hubel.data.tabular.headers import filter_by_role, has_role, normalize_header
from hubel.data.tabular.labels import BOOLEAN_CELLS
from hubel.errors import DataError
from hubel.utils.logging import format_list, logger

_MAX_SPLIT_NAME_COUNT = 12
# These names denote a split only beside `train`.
_WEAK_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("eval", "evaluation", "validate"), "valid"),
    **dict.fromkeys(("holdout", "heldout"), "test"),
}


def pop_split_column(
    columns: dict[str, list[str]], options: ReadOptions, table_name: str
) -> list[Split] | None:
    """Remove the columns whose values are split names, and return the split of each row.

    Raises:
        DataError: If such a column has an unknown value, or two of them disagree.
    """
    requested_headers = {
        normalize_header(name) for name in (options.label_column, options.group_column) if name
    }
    candidates: dict[str, list[Split]] = {}
    for header, cells in list(columns.items()):
        if normalize_header(header) in requested_headers or has_role(header, "label"):
            continue
        if splits := _map_split_names(header, set(cells), table_name):
            candidates[header] = [splits[cell] for cell in columns.pop(header)]
    if not candidates:
        return None
    if named_headers := filter_by_role(candidates, "split"):
        return candidates[named_headers[0]]
    header, *other_headers = candidates
    if all(map(_parse_flag_header, candidates)):
        rows = zip(*candidates.values(), strict=True)
        return [next((split for split in row if split != "train"), "train") for row in rows]
    if any(candidates[name] != candidates[header] for name in other_headers):
        raise DataError(
            f"In {table_name}, the split could be any of the columns {format_list(candidates)}. "
            "Rename one of them to 'split'."
        )
    logger.info(f"Reading the splits from the column '{header}'.")
    return candidates[header]


def infer_path_splits(
    paths: Sequence[str], label_rows: Sequence[tuple[str, ...]]
) -> list[Split] | None:
    """Return the splits that the directories or the file name prefixes of `paths` denote."""
    directories = [path.replace("\\", "/").rpartition("/")[0] for path in paths]
    parts = {directory: directory.split("/") for directory in set(directories)}
    depth = len(os.path.commonprefix(list(parts.values())))  # noqa: RUF071
    names = {
        directory: next(filter(find_split, names[depth:]), "") for directory, names in parts.items()
    }
    if any(names.values()):
        row_names = [names[directory] for directory in directories]
    else:
        row_names = _list_file_name_prefixes(paths)
    splits = {name: find_split(name) for name in set(row_names)}
    has_train_name = "train" in splits.values()
    if not has_train_name:  # `test_tube` is a class, unless there also is a `train_tube`.
        splits = {name: parse_split(name) for name in splits}
    if set(splits.values()) <= {"train", None}:
        return None

    row_splits = [splits[name] or "train" for name in row_names]
    labeled_splits = set(zip(row_splits, label_rows, strict=True))
    train_labels = {labels for split, labels in labeled_splits if split == "train"}
    held_out_labels = {labels for split, labels in labeled_splits if split != "train"}
    # Directories such as `valid` and `invalid` that determine the label are classes.
    are_classes = train_labels.isdisjoint(held_out_labels) and any(held_out_labels)
    has_only_splits = has_train_name and None not in splits.values()
    return row_splits if train_labels and (has_only_splits or not are_classes) else None


def _list_file_name_prefixes(paths: Sequence[str]) -> list[str]:
    """Return the first word of each file name if all are split names, as in `val_17.jpg`."""
    prefixes = []
    for path in paths:
        match = re.match("[A-Za-z]+", path.replace("\\", "/").rpartition("/")[2])
        if not match or not parse_split(match[0]):
            return []
        prefixes.append(match[0])
    return prefixes


def _parse_flag_header(header: str) -> Split | None:
    """Return the split of a Boolean column, such as fastai's `is_valid`."""
    match = re.fullmatch("is(.+?)(image|img)?", normalize_header(header))
    return parse_split(match[1]) if match else None


def _map_split_names(header: str, values: set[str], table_name: str) -> dict[str, Split] | None:
    """Return the split of each of a column's distinct `values`, or None if it has another role."""
    flag_split = _parse_flag_header(header)
    if flag_split and all(value.casefold() in BOOLEAN_CELLS for value in values):
        other_split: Split = "test" if flag_split == "train" else "train"
        return {
            value: flag_split if BOOLEAN_CELLS[value.casefold()] else other_split
            for value in values
        }
    is_named_split = has_role(header, "split")
    if len(values) > _MAX_SPLIT_NAME_COUNT and not is_named_split:
        return None
    splits = {value: parse_split(value) for value in values if value}
    loose_splits = {
        value: find_split(value) or _WEAK_SPLIT_NAMES.get(normalize_header(value))
        for value in splits
    }
    # `PublicTest` is a split beside `Training`, but `steam train` and `freight train` are classes.
    has_only_splits = all(loose_splits.values()) and set(loose_splits.values()) > {"train"}
    if has_only_splits or "train" in splits.values():
        splits = loose_splits
    found_splits = set(filter(None, splits.values()))
    invalid_values = sorted(value for value, split in splits.items() if not split)
    # Whether 0, 1 and 2 are folds or splits, and which is which, cannot be inferred.
    has_codes = {"0", "1"} <= values <= {"0", "1", "2"}
    is_coded = has_codes and normalize_header(header) in ("split", "partition")
    if invalid_values and (is_coded or len(found_splits) >= (1 if is_named_split else 2)):
        raise DataError(
            f"In {table_name}, the column '{header}' contains {format_list(invalid_values)}. "
            "Expected train, valid or test."
        )
    if invalid_values or not found_splits:
        return None
    # A status that is `valid` in every row does not hold out the whole table.
    if len(values) == 1 and found_splits != {"train"} and not is_named_split:
        return None
    return {value: splits.get(value) or "train" for value in values}
