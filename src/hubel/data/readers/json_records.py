"""A JSON file of records, or of another arrangement of a table."""

import json
from pathlib import Path
from typing import Any, override

from hubel.core.dataset import Dataset, ReadOptions
from hubel.data.readers.base import PathReader
from hubel.data.readers.table import read_annotation_table
from hubel.data.split_names import parse_split
from hubel.data.tabular.input_columns import PREVIEW_ROW_COUNT, has_file_names
from hubel.data.tabular.parsing import convert_records, format_cell, parse_json_lines
from hubel.data.tabular.structured_cells import create_detection_error
from hubel.data.tabular.tables import Table, create_table
from hubel.data.tabular.text_files import read_table_text
from hubel.errors import DataError

Records = list[dict[str, Any]]


class JsonRecordsReader(PathReader):
    """Reads any `.json` file. Register readers of specific JSON formats before this one."""

    suffixes = (".json",)

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        document = load_json(path, options)
        if isinstance(document, dict) and {"shapes", "imagePath"} <= document.keys():
            raise create_detection_error(path, "a LabelMe file of shapes")
        try:
            table = create_record_table(path, _find_records(document))
        except RecursionError as error:
            raise DataError(f"{path} is nested too deeply. Expected flat records.") from error
        return read_annotation_table(path, table, options, "JSON records")


def load_json(path: Path, options: ReadOptions) -> Any:
    """Parse the file at `path`, or raise `DataError`. JSON Lines gives a list."""
    text = read_table_text(path, options.encoding)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # The Hub's `to_json` writes JSON Lines.
            return parse_json_lines(text)
        raise DataError(f"{path} is not valid JSON: {error}.") from error
    except RecursionError as error:
        raise DataError(f"{path} is nested too deeply. Expected flat records.") from error


def create_record_table(path: Path, records: Records) -> Table:
    """Return a table with one column per key of `records`, or raise `DataError` if it is empty."""
    sheet = convert_records(path, records)
    if not sheet.rows:
        raise DataError(
            f"{path} has no records. Expected a list of objects such as "
            '{"image": "a.jpg", "label": "cat"}, a Label Studio export or COCO captions.'
        )
    return create_table(str(path), sheet, ReadOptions())


def _find_records(document: Any) -> Records:
    if isinstance(document, list):
        # A row that is a list has numbered columns.
        rows = [row for row in document if isinstance(row, dict | list)]
        return [row if isinstance(row, dict) else _number_cells(row) for row in rows]
    if not isinstance(document, dict) or not document:
        return []
    if _are_file_names(list(document)):
        return [
            {"path": name, **(value if isinstance(value, dict) else {"label": value})}
            for name, value in document.items()
        ]
    if splits := {key: value for key, value in document.items() if parse_split(key)}:
        split_records = [
            {**record, "split": key} for key in splits for record in _find_records(splits[key])
        ]
        if split_records:
            return split_records
    # pandas writes this with `orient="split"`.
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        headers = list(map(format_cell, document["columns"]))
        rows = [row for row in document["data"] if isinstance(row, list)]
        return [dict(zip(headers, row, strict=False)) for row in rows]
    return _find_nested_records(document)


def _find_nested_records(document: dict[str, Any]) -> Records:
    values = list(document.values())
    if all(isinstance(value, list) and _are_file_names(value) for value in values):
        return [{"path": name, "label": label} for label in document for name in document[label]]
    if len(values) > 1 and all(isinstance(value, dict) for value in values):
        # pandas writes `{column: {row index: cell}}`. Otherwise, the outer keys are row IDs.
        row_keys = dict.fromkeys(key for value in values for key in value)
        if all(map(str.isdigit, row_keys)):
            return [{header: document[header].get(key) for header in document} for key in row_keys]
        return [{"id": key, **value} for key, value in document.items()]
    are_lists = len(values) > 1 and all(isinstance(value, list) for value in values)
    are_columns = are_lists and len(set(map(len, values))) == 1
    if are_columns and not any(isinstance(cell, dict) for value in values for cell in value):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    # The records may be wrapped, as in `{"version": 1, "data": [...]}`.
    containers = [value for value in values if isinstance(value, list | dict)]
    if not containers:
        return [{"id": key, "label": value} for key, value in document.items()]
    return _find_records(max(containers, key=lambda value: (isinstance(value, list), len(value))))


def _number_cells(row: list[Any]) -> dict[str, Any]:
    return {str(column_number): cell for column_number, cell in enumerate(row, 1)}


def _are_file_names(values: list[Any]) -> bool:
    return has_file_names([str(value) for value in values[:PREVIEW_ROW_COUNT]])
