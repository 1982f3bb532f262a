"""Inference of the column that holds a table's inputs, which are file paths or texts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, ReadOptions
from hubel.core.input_source import InputSource
from hubel.data.discovery import get_requested_modality, get_suffix_modality
from hubel.data.tabular.columns import RowInputs, build_dataset
from hubel.data.tabular.headers import (
    filter_by_role,
    has_role,
    require_single_column,
    resolve_column,
)
from hubel.data.tabular.labels import Columns, has_text_labels
from hubel.data.tabular.paths import PathResolver
from hubel.errors import DataError, UnreadableError
from hubel.utils.logging import format_list, logger

# The number of rows from which the type of a column is inferred.
PREVIEW_ROW_COUNT = 100
# The minimum mean length of the cells of a text column that has no conventional header.
_MIN_MEAN_TEXT_LENGTH = 8


class NoInputColumnError(DataError):
    """A table has no column of existing files or of texts."""


@dataclass(frozen=True)
class Table:
    """A table of strings.

    Attributes:
        name: The name of the table in messages.
        columns: The cells of each column, by its header.
        row_numbers: The number of each row in messages.
        is_in_memory: Whether texts are named `#row` rather than `name#row`.
    """

    name: str
    columns: Columns
    row_numbers: Sequence[int]
    is_in_memory: bool = False


def read_table(table: Table, resolver: PathResolver, options: ReadOptions) -> Dataset:
    """Return the samples of a `table` whose inputs are texts, or paths that `resolver` finds.

    Raises:
        NoInputColumnError: If no column holds inputs.
        DataError: If a column is ambiguous or invalid.
    """
    preview = {
        header: [cell for cell in cells[:: len(cells) // PREVIEW_ROW_COUNT + 1] if cell]
        for header, cells in table.columns.items()
        if header != options.label_column
    }
    if header := _find_text_column_by_name(preview, resolver, options, table.name):
        inputs = _read_texts(table, header, options)
    elif (header := _find_path_column(preview, resolver, options, table.name)) is not None:
        inputs = _read_paths(table, header, resolver)
    elif header := _find_text_column_by_content(preview, options, table):
        inputs = _read_texts(table, header, options)
    else:
        raise NoInputColumnError(_describe_missing_inputs(preview, resolver, table.name))
    other_columns = {name: cells for name, cells in table.columns.items() if name != header}
    return build_dataset(table.name, inputs, other_columns, options)


def has_file_names(cells: Sequence[str]) -> bool:
    """Return whether most `cells` end in the suffix of a registered modality."""
    return 2 * sum(get_suffix_modality(cell) is not None for cell in cells) > len(cells)


def _read_paths(table: Table, header: str, resolver: PathResolver) -> RowInputs:
    cells = table.columns[header]
    header_path, *paths = resolver.resolve_paths([header, *cells])
    if header_path and not has_role(header, "path"):
        raise DataError(f"{table.name} has no header. Add a first row such as: path,label")
    inputs: list[InputSource | UnreadableError] = []
    for row_number, cell, path in zip(table.row_numbers, cells, paths, strict=True):
        if path:
            inputs.append(InputSource(os.path.normpath(path), path))
        else:
            reason = f"the file '{cell}' does not exist" if cell else "the path is empty"
            inputs.append(UnreadableError(f"{table.name}, row {row_number}", reason))
    return inputs


def _find_path_column(
    preview: Columns, resolver: PathResolver, options: ReadOptions, table_name: str
) -> str | None:
    if options.path_column:
        return resolve_column(options.path_column, preview, table_name)
    for candidates in (
        _find_columns_with_suffix(preview),
        filter_by_role(preview, "path"),
        [header for header in preview if not has_role(header, "label")],
    ):
        files_by_header = {}
        for header in candidates:
            cells = preview[header]
            files = frozenset(filter(None, resolver.resolve_paths(cells)))
            # In a column of texts or numbers, a few cells can match a file name by coincidence.
            if has_file_names(cells) or 4 * len(files) > len(set(cells)):
                files_by_header[header] = files
        if max_count := max(map(len, files_by_header.values()), default=0):
            # Columns that name the same files, such as `name` and `path`, are not ambiguous.
            headers_by_files = {
                files: name for name, files in files_by_header.items() if 2 * len(files) > max_count
            }
            return require_single_column(list(headers_by_files.values()), "path", table_name)
    return None


def _find_columns_with_suffix(preview: Columns) -> list[str]:
    return [header for header, cells in preview.items() if any(map(get_suffix_modality, cells))]


def _describe_missing_inputs(preview: Columns, resolver: PathResolver, table_name: str) -> str:
    for header in _find_columns_with_suffix(preview) or filter_by_role(preview, "path"):
        if cells := preview[header]:
            return (
                f"Found none of the files that {table_name} lists, such as '{cells[0]}'. "
                f"Paths are relative to {resolver.directory.absolute()}."
            )
    return (
        f"Found no column of files or texts in {table_name}. It has "
        f"{format_list(preview) or 'no rows'}. Choose one with --path-column or --text-column."
    )


def _read_texts(table: Table, header: str, options: ReadOptions) -> RowInputs:
    # A header that recurs in its own column is a label, so the first row is data. The columns of
    # a table that is known to have no header are named by their numbers.
    if not (has_role(header, "text") or options.text_column) and any(
        name in cells and name != str(column_number)
        for column_number, (name, cells) in enumerate(table.columns.items(), 1)
    ):
        raise DataError(f"{table.name} has no header. Add a first row such as: text,label")
    prefix = "" if table.is_in_memory else table.name
    return [
        InputSource(f"{prefix}#{row_number}", text)
        for row_number, text in zip(table.row_numbers, table.columns[header], strict=True)
    ]


def _can_have_text_inputs(preview: Columns, options: ReadOptions) -> bool:
    if options.path_column:
        return False
    if modality := get_requested_modality(options):
        return modality.has_text_inputs
    return not has_text_labels(options) and not any(map(has_file_names, preview.values()))


def _find_text_column_by_name(
    preview: Columns, resolver: PathResolver, options: ReadOptions, table_name: str
) -> str | None:
    if options.text_column:
        return resolve_column(options.text_column, preview, table_name)
    candidates = [
        header
        for header in filter_by_role(preview, "text")
        if preview[header] and not has_file_names(preview[header])
    ]
    if not candidates or not _can_have_text_inputs(preview, options):
        return None
    # Beside a column of file IDs, a text column only holds comments.
    id_columns = [preview[header] for header in filter_by_role(preview, "path")]
    if not options.modality_name and any(map(resolver.has_nearby_files, id_columns)):
        return None
    return require_single_column(candidates, "text", table_name)


def _find_text_column_by_content(
    preview: Columns, options: ReadOptions, table: Table
) -> str | None:
    """Return the column whose cells are long and mostly distinct, if the table names no files."""
    if len(table.columns) <= 1 and options.label_column != NO_LABEL_COLUMN:
        return None
    if not _can_have_text_inputs(preview, options) or any(map(has_file_names, preview.values())):
        return None
    is_requested = options.modality_name is not None
    mean_lengths = {
        header: sum(map(len, cells)) / len(cells)
        for header, cells in preview.items()
        if 2 * len(set(cells)) > len(cells) and not has_role(header, "label")
        if is_requested or (_is_natural_language(cells) and not has_role(header, "path"))
    }
    max_length = max(mean_lengths.values(), default=0)
    if max_length < (1 if is_requested else _MIN_MEAN_TEXT_LENGTH):
        return None
    candidates = [header for header, length in mean_lengths.items() if 2 * length > max_length]
    header = require_single_column(candidates, "text", table.name)
    logger.info(f"Reading the texts from the column '{header}'.")
    return header


def _is_natural_language(cells: Sequence[str]) -> bool:
    """Return whether most `cells` have a space or a non-ASCII character, which IDs rarely do."""
    return 2 * sum(" " in cell or not cell.isascii() for cell in cells) > len(cells)
