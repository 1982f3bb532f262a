"""The CSV file of `hubel label`, which `train` reads like any other table."""

import csv
import json
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from hubel.core.dataset import ReadOptions, Sample
from hubel.core.task import LabelFormat
from hubel.data.split_names import parse_split
from hubel.data.tabular.label_sources import (
    LABEL_SOURCE_COLUMN,
    SUGGESTION_SOURCE,
    USER_SOURCE,
    pop_suggestion_flags,
)
from hubel.data.tabular.labels import ERROR_CELLS, parse_class_column
from hubel.data.tabular.parsing import parse_sheets
from hubel.errors import DataError
from hubel.labeling.annotations import Annotation, Labels
from hubel.utils.files import write_csv
from hubel.utils.logging import format_list

_CONTAINER_COLUMN = "inside"
COLUMNS = ("path", "label", LABEL_SOURCE_COLUMN, "split", "group", _CONTAINER_COLUMN)


class RowMetadata(NamedTuple):
    """The cells of a row besides its annotation.

    Attributes:
        path: The file, or the image's name within `container`.
        split: The split name.
        group_id: The user's group, or an empty string.
        container: The archive or array file that holds the image, or an empty string.
    """

    path: str
    split: str
    group_id: str
    container: str


def create_row_metadata(sample: Sample, dataset_name: str, table_path: Path) -> RowMetadata:
    """Locate `sample` for a table at `table_path`."""
    source = sample.source
    if isinstance(source.origin, Path):
        path = _format_path(os.path.abspath(source.origin), table_path)  # noqa: PTH100
        return RowMetadata(path, sample.split, sample.group_id, "")
    member_name = source.name.removeprefix(dataset_name)
    container = str(Path(dataset_name).absolute())
    return RowMetadata(member_name, sample.split, sample.group_id, container)


def write_table(
    path: Path, rows: Sequence[tuple[RowMetadata, Annotation]], is_multilabel: bool
) -> None:
    """Replace the file at `path` atomically. Each of `rows` must have labels."""
    cells = _format_labels({item.labels or () for _, item in rows}, is_multilabel)
    column_count = len(COLUMNS) - (not any(metadata.container for metadata, _ in rows))
    cell_rows = (
        [
            *(metadata.path, cells[item.labels or ()]),
            *(SUGGESTION_SOURCE if item.is_suggestion else USER_SOURCE, *metadata[1:]),
        ][:column_count]
        for metadata, item in rows
    )
    write_csv(path, COLUMNS[:column_count], cell_rows)


def read_table(path: Path, is_multilabel: bool) -> list[tuple[RowMetadata, Annotation]]:
    """Read a file from `write_table`, which a person may have edited since.

    Raises:
        DataError: If the file is invalid, or has a column that `write_table` would discard.
    """
    columns = _read_columns(path)
    suggestion_flags = pop_suggestion_flags(columns, ReadOptions(), str(path)) or []
    empty_cells = [""] * len(suggestion_flags)
    paths, cells, _, splits, group_ids, containers = (
        columns.get(header, empty_cells) for header in COLUMNS
    )
    label_rows = _parse_labels(cells, is_multilabel, str(path))
    rows = []
    for index, (cell, labels) in enumerate(zip(cells, label_rows, strict=True)):
        if not (paths[index] and cell) or cell in ERROR_CELLS:
            continue
        location = paths[index]
        if not containers[index]:
            location = _format_path(os.path.abspath(path.parent / location), path)  # noqa: PTH100
        split = parse_split(splits[index]) or "train"
        metadata = RowMetadata(location, split, group_ids[index], containers[index])
        rows.append((metadata, Annotation(labels, is_suggestion=suggestion_flags[index])))
    return rows


def _read_columns(path: Path) -> dict[str, list[str]]:
    try:
        [sheet] = parse_sheets(path, ReadOptions())
    except (ValueError, csv.Error) as error:
        raise DataError(f"Cannot read {path}: {error}.") from error
    cell_rows = [row.cells for row in sheet.rows] or [list(COLUMNS)]
    columns = [column for column in zip_longest(*cell_rows, fillvalue="") if any(column)]
    headers = [header.casefold() for header, *_ in columns]
    is_known = {"path", "label", LABEL_SOURCE_COLUMN} <= set(headers) <= set(COLUMNS)
    if not is_known or len(set(headers)) < len(headers):
        raise DataError(
            f"{path} has the columns {format_list(map(repr, headers), 8)}, but `hubel label` "
            f"writes {', '.join(COLUMNS[:-1])}. To keep the file unchanged, choose another --out."
        )
    return {header: list(column[1:]) for header, column in zip(headers, columns, strict=True)}


def _format_path(absolute_path: str, table_path: Path) -> str:
    """A file below the table gets a relative path, so that both can be moved together."""
    relative_path = absolute_path.removeprefix(f"{table_path.parent}{os.sep}")
    # A reader strips each cell.
    return absolute_path if relative_path[:1].isspace() else relative_path


def _format_labels(label_rows: Collection[Labels], is_multilabel: bool) -> dict[Labels, str]:
    """Return plain names if `train` cannot misread them, and otherwise JSON lists."""
    if not is_multilabel:
        names = [name for (name,) in label_rows]
        with suppress(DataError):
            parsed = parse_class_column(
                names, None, "", has_row_per_label=False, has_decimal_comma=False
            )
            if parsed.rows == list(label_rows) and ERROR_CELLS.isdisjoint(names):
                return dict(zip(label_rows, names, strict=True))
    return {labels: json.dumps(labels, ensure_ascii=False) for labels in label_rows}


def _parse_labels(cells: Iterable[str], is_multilabel: bool, table_name: str) -> list[Labels]:
    cells = list(cells)
    has_lists = is_multilabel or any(cell.startswith(('["', "[]")) for cell in cells)
    label_format = LabelFormat.CLASS_LIST if has_lists else LabelFormat.CLASS
    return parse_class_column(
        cells, label_format, table_name, has_row_per_label=True, has_decimal_comma=False
    ).rows
