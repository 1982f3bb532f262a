"""Table files that list paths or hold texts: CSV, TSV, Excel and JSON Lines."""

from pathlib import Path
from typing import override

from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, ReadOptions
from hubel.data.discovery import get_requested_modality, get_suffix_modality
from hubel.data.loading import load_dataset
from hubel.data.readers.base import PathReader
from hubel.data.tabular import parsing
from hubel.data.tabular.columns import build_dataset
from hubel.data.tabular.headers import ColumnRole, filter_by_role, has_role, normalize_header
from hubel.data.tabular.input_columns import (
    PREVIEW_ROW_COUNT,
    NoInputColumnError,
    Table,
    read_table,
)
from hubel.data.tabular.parsing import Row, read_sheets
from hubel.data.tabular.paths import PathResolver
from hubel.errors import DataError, UnreadableError

_HEADER_ROLES: tuple[ColumnRole, ...] = ("path", "text", "label", "caption")


class TableReader(PathReader):
    """Reads the first sheet that has a column of inputs."""

    suffixes = parsing.SUFFIXES

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        resolver = PathResolver(path.parent, path.stem, get_requested_modality(options))
        last_error = DataError(
            f"{path} is empty. Expected a column of files or texts, and a column of labels."
        )
        for rows in filter(None, read_sheets(path)):
            table = _create_table(str(path), rows, options)
            if container := _find_container(table):
                return _relabel_container(table, container, options)
            try:
                return read_table(table, resolver, options)
            except NoInputColumnError as error:  # A workbook may begin with a sheet of notes.
                last_error = error
        raise last_error


def _create_table(name: str, rows: list[Row], options: ReadOptions) -> Table:
    headers, data_rows = _split_header(rows, options)
    columns = {
        header: [cells[index] if index < len(cells) else "" for _, cells in data_rows]
        for index, header in enumerate(headers)
    }
    return Table(name, columns, [row.number for row in data_rows])


def _split_header(rows: list[Row], options: ReadOptions) -> tuple[list[str], list[Row]]:
    """Return the headers and the data rows, without any title rows above the header."""
    preview = [row.cells for row in rows[:PREVIEW_ROW_COUNT]]
    if max(map(_count_filled_cells, preview)) == 1 and has_role(preview[0][0], "text"):
        return preview[0][:1], rows[1:]
    first_file_index = next(
        (index for index, cells in enumerate(preview) if any(map(get_suffix_modality, cells))), None
    )
    candidate_indices = [
        index
        for index, cells in enumerate(preview[:first_file_index])
        if _count_filled_cells(cells) > 1 or (not cells[0] and has_role(cells[-1], "text"))
    ]
    if not candidate_indices:
        data_rows = rows[first_file_index:]
        return _name_columns([], data_rows), data_rows
    header_index = max(candidate_indices, key=lambda index: _score_header(preview[index], options))
    header = preview[header_index]
    # The header recurs in tables that were concatenated.
    data_rows = [row for row in rows[header_index + 1 :] if row.cells != header]
    for row in data_rows:
        if len(row.cells) > len(header) and any(row.cells[len(header) :]):
            raise ValueError(
                f"row {row.number} has more cells than the header. Put quotes around a cell that "
                "contains the delimiter"
            )
    return _name_columns(header, data_rows), data_rows


def _count_filled_cells(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _score_header(cells: list[str], options: ReadOptions) -> tuple[int, int]:
    """Return the number of recognized column names in `cells`, and the number of columns."""
    requested_columns = (options.path_column, options.text_column, options.label_column)
    requested_names = {normalize_header(name) for name in requested_columns if name}
    known_roles = [role for role in _HEADER_ROLES if filter_by_role(cells, role)]
    match_count = len(known_roles) + len(requested_names.intersection(map(normalize_header, cells)))
    # The first cell always counts, because pandas leaves the header of its index empty.
    return match_count, 1 + _count_filled_cells(cells[1:])


def _name_columns(header: list[str], data_rows: list[Row]) -> list[str]:
    """Return one distinct name per column. A missing or repeated name gets the column's number."""
    column_count = max((len(row.cells) for row in data_rows), default=0)
    names: list[str] = []
    for column_number, name in enumerate(header[:column_count] or [""] * column_count, 1):
        names.append(name if name and name not in names else f"{name} {column_number}".strip())
    return names


def _find_container(table: Table) -> Path | None:
    """Return the archive or array file that holds the inputs of a table that `audit` wrote."""
    locations = set(table.columns.get("inside", ()))
    if len(locations) != 1 or "path" not in table.columns:
        return None
    container = Path(locations.pop())
    return container if container.is_absolute() else None


def _relabel_container(table: Table, container: Path, options: ReadOptions) -> Dataset:
    if container.suffix.lower() in parsing.SUFFIXES:
        raise DataError(
            f"The column 'inside' of {table.name} names another table, {container}. "
            "Expected an archive or a file of arrays."
        )
    contents = load_dataset(container, ReadOptions(label_column=NO_LABEL_COLUMN))
    sources = {
        sample.source.name.removeprefix(contents.name): sample.source for sample in contents.samples
    }
    columns = dict(table.columns)
    inputs = [
        sources.get(name) or UnreadableError(name, f"not in {contents.name}")
        for name in columns.pop("path")
    ]
    return build_dataset(table.name, inputs, columns, options)
