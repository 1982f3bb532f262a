"""`Table`, and the separation of a sheet's title, header and summary rows from its data."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hubel.core.dataset import NO_LABEL_COLUMN, ReadOptions
from hubel.data.discovery import get_suffix_modality
from hubel.data.tabular.headers import ColumnRole, has_role, normalize_header
from hubel.data.tabular.labels import Columns
from hubel.data.tabular.parsing import Row, Sheet
from hubel.errors import DataError
from hubel.utils.logging import format_list

_HEADER_ROLES: tuple[ColumnRole, ...] = ("path", "text", "label", "caption")
_INSPECTED_ROW_COUNT = 1000
_MAX_TITLE_ROW_COUNT = 50
_MAX_SUMMARY_ROW_COUNT = 5
# A cell with more words than this is a sentence rather than the name of a column.
_MAX_HEADER_WORD_COUNT = 3
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?%?", re.IGNORECASE)
_UNIT = re.compile(r"\(.*\)|\[[^'\"]*\]|-+|%|units?|str(ing)?|text|int(eger)?|float|categor.*")
_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|somme|gesamt|count|average|mean|合计|合計)"
    r"( rows)?:?( \d+)?"
)


@dataclass(frozen=True)
class Table:
    """A table of strings.

    Attributes:
        name: The name of the table in messages.
        columns: The cells of each column, by its header.
        row_numbers: The number of each row in messages.
        is_in_memory: Whether texts are named `#row` rather than `name#row`.
        has_decimal_comma: Whether `1,5` is one number.
        excluded_rows: The reason why a row is no sample, by the row's index.
    """

    name: str
    columns: Columns
    row_numbers: Sequence[int]
    is_in_memory: bool = False
    has_decimal_comma: bool = False
    excluded_rows: Mapping[int, str] = field(default_factory=dict)


def create_table(name: str, sheet: Sheet, options: ReadOptions) -> Table:
    """Return the columns of a non-empty `sheet`. Without a header, they are named by number.

    Raises:
        DataError: If the first row could be a header or data.
        ValueError: If a row has more cells than the header.
    """
    rows = sheet.rows
    header_index = 0 if sheet.has_header else None
    if sheet.has_header is None:
        header_index = _HeaderDetector(name, rows, options).find_header()
    header: list[str] = []
    if header_index is not None:
        header = rows[header_index].cells
        rows = rows[header_index + 1 :]
    if header and not sheet.has_header:
        # The header recurs in tables that were concatenated.
        rows = [row for row in rows if row.cells != header] if len(header) > 1 else rows
        header = _align_header(header, rows)
    cell_rows = [row.cells for row in rows]
    columns = {
        column_name: [cells[index] if index < len(cells) else "" for cells in cell_rows]
        for index, column_name in enumerate(_name_columns(header, cell_rows))
    }
    # For prediction, each row gets an answer.
    keeps_all_rows = sheet.has_header or options.label_column == NO_LABEL_COLUMN
    return Table(
        name,
        columns,
        [row.number for row in rows],
        has_decimal_comma=sheet.has_decimal_comma,
        excluded_rows={} if keeps_all_rows else _find_summary_rows(cell_rows, columns),
    )


class _HeaderDetector:
    """Tells the header from titles and data by comparing a row with the rows below it."""

    def __init__(self, table_name: str, rows: list[Row], options: ReadOptions) -> None:
        self._table_name = table_name
        self._rows = rows[:_INSPECTED_ROW_COUNT]
        requested_columns = (options.path_column, options.text_column, options.label_column)
        # A number is the name of a column in a table without a header.
        self._requested_names = {normalize_header(name) for name in requested_columns if name}
        self._has_numbered_columns = any(map(str.isdigit, self._requested_names))
        self._is_single_column = max(_count_filled_cells(row.cells) for row in self._rows) == 1

    def find_header(self) -> int | None:
        """Return the index of the header, or None if the table has none."""
        first_file_index = self._find_first_file_row()
        indices = [
            index
            for index, row in enumerate(self._rows[:first_file_index][:_MAX_TITLE_ROW_COUNT])
            if _count_named_columns(row.cells) > 1 or (self._is_single_column and index == 0)
        ]
        if first_file_index is None:
            indices = self._remove_data_rows(indices)
        return max(indices, key=self._score_header, default=None)

    def _find_first_file_row(self) -> int | None:
        """Return the first row of a column of file names. A few texts may also end in `.png`."""
        first_indices = []
        for column_index in range(max(len(row.cells) for row in self._rows)):
            cells = [_get_cell(row, column_index) for row in self._rows]
            indices = [index for index, cell in enumerate(cells) if get_suffix_modality(cell)]
            if indices and 2 * len(indices) > _count_filled_cells(cells[indices[0] :]):
                # The last text of a table is not a column of one file.
                is_below_texts = indices[0] > len(indices) and self._is_data(indices[0] - 1)
                if not is_below_texts:
                    first_indices.append(indices[0])
        return min(first_indices, default=None)

    def _remove_data_rows(self, indices: list[int]) -> list[int]:
        for index in indices:
            if self._count_known_names(index) > 1:
                return [index]
            if self._has_recurring_cell(index) and not self._is_title(index):
                break
        candidates: list[int] = []
        for index in indices:
            if self._is_title(index):
                candidates += [] if self._is_data(index) else [index]
            elif self._is_header(index):
                return [*candidates, index]
            elif self._is_data(index):
                if not candidates:
                    self._check_unambiguous(index)
                break
            else:
                candidates.append(index)
        return candidates

    def _score_header(self, index: int) -> tuple[int, bool, int]:
        """Of rows with equal scores, the first is the header."""
        known_count = self._count_known_names(index)
        column_count = _count_named_columns(self._rows[index].cells)
        # One known name is no evidence: `question` and `category` are also labels.
        return known_count if known_count > 1 else 0, not self._is_title(index), column_count

    def _pair_with_columns(self, index: int) -> list[tuple[str, list[str]]]:
        """Return each filled cell of a row with the filled cells below it."""
        cells = self._rows[index].cells
        other_rows = [row for row in self._rows[index + 1 :] if row.cells != cells]
        return [
            (cell, [other for row in other_rows if (other := _get_cell(row, column_index))])
            for column_index, cell in enumerate(cells)
            if cell
        ]

    def _count_known_names(self, index: int) -> int:
        names = [cell for cell, column in self._pair_with_columns(index) if cell not in column]
        requested_names = self._requested_names.intersection(map(normalize_header, names))
        role_count = sum(any(has_role(name, role) for name in names) for role in _HEADER_ROLES)
        return role_count + 2 * sum(not name.isdigit() for name in requested_names)

    def _has_recurring_cell(self, index: int) -> bool:
        return any(cell in column for cell, column in self._pair_with_columns(index))

    def _is_title(self, index: int) -> bool:
        """Return whether a row is `Date:,May`, a comment, or above the only blank lines."""
        row, *next_rows = self._rows[index : index + 3]
        if row.cells[0].endswith(":") or re.match("#(?!$)|sep=", row.cells[0]):
            return not self._has_recurring_cell(index)
        numbers = [next_row.number - row.number for next_row in next_rows]
        is_above_gap = len(numbers) == 2 and numbers[0] > 1 and numbers[1] == numbers[0] + 1
        return is_above_gap and not self._is_data(index + 1)

    def _is_header(self, index: int) -> bool:
        cells = self._rows[index].cells
        pairs = self._pair_with_columns(index)
        has_words = not all(_are_numbers(column) for _, column in pairs)
        # pandas numbers the columns of a DataFrame that has no names.
        if (
            has_words
            and len(pairs) > 1
            and [cell for cell, _ in pairs] == list(map(str, range(len(pairs))))
        ):
            return True
        if self._has_numbered_columns and self._requested_names.isdisjoint(cells):
            return False
        if self._count_known_names(index) and not any(map(_is_sentence, cells)):
            return True
        # Every class recurs, so the only value that does not is the name of the column.
        if not self._has_recurring_cell(index) and any(_all_recur(column) for _, column in pairs):
            return True
        return any(
            _are_numbers(column) and not _are_numbers([cell]) and cell not in column
            for cell, column in pairs
        )

    def _is_data(self, index: int) -> bool:
        pairs = self._pair_with_columns(index)
        if self._is_single_column:
            # Only one word above sentences is recognizable as a header.
            return not any(
                cell.isidentifier() and _are_longer_texts(column, cell) for cell, column in pairs
            )
        return any(
            cell in column or _is_sentence(cell) or (_are_numbers([cell]) and _are_numbers(column))
            for cell, column in pairs
        )

    def _check_unambiguous(self, index: int) -> None:
        """Reject `post,answer` above sentences with the labels `question` and `answer`."""
        pairs = self._pair_with_columns(index)
        if self._has_numbered_columns or not all(cell.isidentifier() for cell, _ in pairs):
            return
        for cell, column in pairs:
            if cell.isascii() and all(" " in other for other in column) and len(column) > 1:
                cells = self._rows[index].cells
                raise DataError(
                    f"In {self._table_name}, the row '{format_list(cells)}' could be the header or "
                    f"data. If it is the header, pass --text-column {cell}. Otherwise, pass "
                    f"--text-column {cells.index(cell) + 1}."
                )


def _get_cell(row: Row, column_index: int) -> str:
    return row.cells[column_index] if column_index < len(row.cells) else ""


def _count_filled_cells(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _count_named_columns(cells: list[str]) -> int:
    # The first cell always counts, because pandas leaves the header of its index empty.
    return 1 + _count_filled_cells(cells[1:])


def _is_sentence(cell: str) -> bool:
    """A survey's header is a question, so a question is no evidence of a data row."""
    return len(cell.split()) > _MAX_HEADER_WORD_COUNT and not cell.endswith("?")


def _are_longer_texts(cells: list[str], word: str) -> bool:
    """Return whether most `cells` have several words or, in a script without spaces, are longer."""
    long_count = sum(" " in cell or len(cell) > 3 * len(word) for cell in cells)
    return 2 * long_count > len(cells)


def _all_recur(cells: list[str]) -> bool:
    counts = Counter(cells)
    return len(counts) > 1 and min(counts.values()) > 1


def _are_numbers(cells: list[str]) -> bool:
    """Return whether nearly all `cells` are numbers: a summary row may contain a word."""
    return bool(cells) and 5 * sum(map(bool, map(_NUMBER.fullmatch, cells))) >= 4 * len(cells)


def _align_header(header: list[str], rows: list[Row]) -> list[str]:
    """Return a header that is as wide as `rows`. R omits the name of the column of row names."""
    long_rows = [row for row in rows if len(row.cells) > len(header)]
    long_rows = [row for row in long_rows if any(row.cells[len(header) :])]
    if not long_rows:
        return header
    has_row_names = len(long_rows) == len(rows) > 1 and not has_role(header[0], "path")
    if has_row_names and all(len(row.cells) == len(header) + 1 for row in rows):
        first_cells = {row.cells[0] for row in rows}
        is_index = all(map(str.isdigit, first_cells)) and len(first_cells) == len(rows)
        if is_index or (len(header) > 2 and all(map(get_suffix_modality, first_cells))):
            return ["", *header]
    raise ValueError(
        f"row {long_rows[0].number} has more cells than the header. Put quotes around a cell that "
        "contains the delimiter"
    )


def _name_columns(header: list[str], cell_rows: list[list[str]]) -> list[str]:
    """Return one distinct name per column. A missing or repeated name gets the column's number."""
    column_count = max(map(len, cell_rows), default=0)
    names: dict[str, None] = {}
    for column_number, name in enumerate(header[:column_count] or [""] * column_count, 1):
        is_usable = name and name not in names
        names[name if is_usable else f"{name} {column_number}".strip()] = None
    return list(names)


def _find_summary_rows(cell_rows: list[list[str]], columns: Columns) -> dict[int, str]:
    """Return a row of units below the header, and rows of totals at the end."""
    reasons: dict[int, str] = {}
    if len(columns) < 2 or len(cell_rows) < 2:
        return reasons
    last_indices = range(max(0, len(cell_rows) - _MAX_SUMMARY_ROW_COUNT), len(cell_rows))
    for index in dict.fromkeys([0, *last_indices]):
        cells = [cell.casefold() for cell in cell_rows[index] if cell]
        has_units = index == 0 and all(map(_UNIT.fullmatch, cells))
        words = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
        has_totals = len(words) == 1 and bool(_TOTAL.fullmatch(words[0]))
        # The text `total` with a label that other rows also have is data.
        if (has_units or has_totals) and not any(
            column[index] and column.count(column[index]) > 1 for column in columns.values()
        ):
            reasons[index] = f"it is a row of {'units' if has_units else 'totals'}"
    return reasons
