"""Parsing of label cells, and inference of whether a row has one label or several."""

import ast
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from hubel.config.registry import TASKS
from hubel.core.dataset import ReadOptions
from hubel.core.task import LabelFormat
from hubel.errors import DataError
from hubel.utils.logging import format_list

# The cells of each column, by its header.
Columns = Mapping[str, Sequence[str]]

# The value of each lowercase cell of a 0/1 column.
BOOLEAN_CELLS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "x"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", ""), False),
}
VERBATIM_FORMATS = (LabelFormat.STRING, LabelFormat.STRING_LIST)

_LIST_DELIMITER = "[,;|]"


class ParsedLabels(NamedTuple):
    """The labels of each row, and their requested or inferred format."""

    rows: list[tuple[str, ...]]
    label_format: LabelFormat


def get_requested_format(options: ReadOptions) -> LabelFormat | None:
    """Return the label format of the task that `options` names, if it names one."""
    return TASKS.load_class(options.task_name).label_format if options.task_name else None


def has_text_labels(options: ReadOptions) -> bool:
    """Return whether `options` names a task for which a `text` column holds the labels."""
    return options.task_name is not None and TASKS.load_class(options.task_name).has_text_labels


def parse_binary_columns(
    columns: Columns, requested_format: LabelFormat | None, table_name: str
) -> ParsedLabels:
    """Parse one 0/1 column per class. The headers are the class names."""
    for header, cells in columns.items():
        if invalid_cells := sorted({cell for cell in cells if cell.lower() not in BOOLEAN_CELLS}):
            raise DataError(
                f"In {table_name}, the column '{header}' contains {format_list(invalid_cells)}. "
                "Expected 0 or 1."
            )
    rows = [
        tuple(name for name, cell in zip(columns, row, strict=True) if BOOLEAN_CELLS[cell.lower()])
        for row in zip(*columns.values(), strict=True)
    ]
    return _resolve_format(rows, requested_format, table_name)


def parse_class_column(
    cells: Sequence[str],
    requested_format: LabelFormat | None,
    table_name: str,
    *,
    has_row_per_label: bool,
) -> ParsedLabels:
    """Parse a column whose cells hold a class name or a list of them.

    Args:
        cells: The cell of each row.
        requested_format: The format of the task that the user chose, or None to infer it.
        table_name: The name of the table in messages.
        has_row_per_label: Whether inputs repeat on several rows. A space is then part of a name.

    Raises:
        DataError: If the cells are ambiguous, or contradict `requested_format`.
    """
    unsplit_rows = [_wrap_cell(cell) for cell in cells]
    unsplit = ParsedLabels(unsplit_rows, requested_format or LabelFormat.CLASS)
    distinct_cells = set(filter(None, cells))
    lists = {cell: names for cell in distinct_cells if (names := _parse_list(cell)) is not None}
    if lists:
        rows = [lists.get(cell, row) for cell, row in zip(cells, unsplit_rows, strict=True)]
        return _resolve_format(rows, requested_format, table_name)

    has_delimiter = any(re.search(_LIST_DELIMITER, cell) for cell in distinct_cells)
    if requested_format is LabelFormat.CLASS or (has_row_per_label and not has_delimiter):
        return unsplit
    delimiter = _LIST_DELIMITER if has_delimiter else r"\s"
    parts_by_cell = {
        cell: tuple(filter(None, map(str.strip, re.split(delimiter, cell))))
        for cell in distinct_cells
    }
    are_lists = _detect_lists(set(parts_by_cell.values()), has_delimiter, requested_format)
    if are_lists is None:
        example = max(sorted(distinct_cells), key=lambda cell: len(parts_by_cell[cell]))
        raise DataError(
            f"In {table_name}, '{example}' could be one label or several. "
            "Choose with --task label or --task multilabel."
        )
    if are_lists:
        return ParsedLabels([parts_by_cell.get(cell, ()) for cell in cells], LabelFormat.CLASS_LIST)
    return unsplit


def parse_verbatim_column(cells: Sequence[str], label_format: LabelFormat) -> ParsedLabels:
    """Take each cell as one label. For `STRING_LIST`, a cell may also be a list literal."""
    rows = []
    for cell in cells:
        alternatives = _parse_list(cell) if label_format is LabelFormat.STRING_LIST else None
        rows.append(_wrap_cell(cell) if alternatives is None else alternatives)
    return ParsedLabels(rows, label_format)


def _wrap_cell(cell: str) -> tuple[str, ...]:
    return (cell,) if cell else ()


def _detect_lists(
    split_cells: set[tuple[str, ...]], has_delimiter: bool, requested_format: LabelFormat | None
) -> bool | None:
    """Return whether the parts of the distinct `split_cells` are labels, or None if ambiguous.

    Labels recur, alone or in other combinations. The parts of 'tench, Tinca tinca' do not.
    """
    part_counts = Counter(part.casefold() for parts in split_cells for part in set(parts))
    parts_recur = 2 * sum(count > 1 for count in part_counts.values()) >= len(part_counts)
    if requested_format:
        return has_delimiter or parts_recur
    single_parts = {parts[0].casefold() for parts in split_cells if len(parts) == 1}
    listed_parts = {part.casefold() for parts in split_cells if len(parts) > 1 for part in parts}
    if not listed_parts:
        return False
    if not has_delimiter:
        is_ambiguous = parts_recur and single_parts and len(split_cells) > len(part_counts)
        return None if is_ambiguous else False
    if listed_parts <= single_parts or (parts_recur and len(set(map(len, split_cells))) > 1):
        return True
    return None if parts_recur or listed_parts & single_parts else False


def _parse_list(cell: str) -> tuple[str, ...] | None:
    """Parse a list as JSON and pandas write it, `["a", "b"]`, or as NumPy does, `['a' 'b']`."""
    if cell.startswith("[") and cell.endswith("]"):
        is_numeric = cell.replace(" ", "")[1:-1].isdigit()
        missing_comma = r"(?<=\d)\s+(?=\d)" if is_numeric else r"""(?<=['"])\s+(?=['"])"""
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            elements = ast.literal_eval(re.sub(missing_comma, ",", cell))
            return tuple(filter(None, (str(element).strip() for element in elements)))
    return None


def _resolve_format(
    rows: list[tuple[str, ...]], requested_format: LabelFormat | None, table_name: str
) -> ParsedLabels:
    if requested_format is LabelFormat.CLASS and any(len(labels) > 1 for labels in rows):
        raise DataError(f"Some rows of {table_name} have several labels. Pass --task multilabel.")
    is_single_label = all(len(labels) == 1 for labels in rows)
    inferred_format = LabelFormat.CLASS if is_single_label else LabelFormat.CLASS_LIST
    return ParsedLabels(rows, requested_format or inferred_format)
