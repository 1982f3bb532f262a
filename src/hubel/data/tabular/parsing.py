"""Parsing of delimited text, JSON Lines and Excel files into rows of strings."""

import csv
import io
import json
import math
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hubel.data.tabular.headers import has_role
from hubel.errors import DataError
from hubel.utils.files import unescape_cell
from hubel.utils.process import SharedOverride
from hubel.utils.text import decode_text

if TYPE_CHECKING:
    from _csv import Reader

MAX_TABLE_BYTES = 2**30
MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".jsonl", ".ndjson")

_DELIMITERS = ",;\t|"
# The ASCII unit separator does not occur in text, so it makes each line one cell.
_NO_DELIMITER = "\x1f"
_SNIFFED_CHARACTER_COUNT = 65536
_SNIFFED_ROW_COUNT = 200


class Row(NamedTuple):
    """A row's number in its file, for messages, and its cells."""

    number: int
    cells: list[str]


@contextmanager
def _raise_field_size_limit() -> Iterator[None]:
    previous_limit = csv.field_size_limit(MAX_TABLE_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


# A context in which the `csv` module accepts cells of any length.
LARGE_CSV_FIELDS = SharedOverride(_raise_field_size_limit)


def read_sheets(path: Path) -> Iterator[list[Row]]:
    """Yield the non-blank rows of each sheet of a workbook, or once those of a text file."""
    check_table_size(path, path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        yield from (_collect_rows(path, sheet) for sheet in _parse_workbook(path))
        return
    text = decode_text(path.read_bytes())
    if text is None:
        raise DataError(f"{path} is not a text file. Save it as CSV in UTF-8.")
    if "json" in suffix:
        # The header is not a line of the file, so the first record is row 1.
        yield _collect_rows(path, _parse_json_lines(text), first_number=0)
        return
    with LARGE_CSV_FIELDS:
        rows = _collect_rows(path, _parse_delimited(text))
    yield rows


def format_cell(value: Any) -> str:
    """Return `value` as a user would type it: `7` for 7.0, and an empty string if it is missing."""
    if isinstance(value, str):
        return value.replace("\0", "").strip()
    if isinstance(value, list | tuple | set | np.ndarray):
        return json.dumps([format_cell(element) for element in value], ensure_ascii=False)
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value) if value % 1 == 0 else value)
    if value is None:
        return ""
    return format_cell(value.decode() if type(value) is bytes else str(value))


def check_table_size(path: Path, byte_count: int) -> None:
    """Raise `DataError` if `byte_count` exceeds `MAX_TABLE_BYTES`."""
    if byte_count > MAX_TABLE_BYTES:
        raise DataError(
            f"{path} exceeds the limit of {MAX_TABLE_BYTES >> 30} GB per table. Use a subset of it."
        )


def _collect_rows(path: Path, sheet: Iterable[Iterable[Any]], first_number: int = 1) -> list[Row]:
    rows = []
    cell_count = 0
    for row_number, values in enumerate(sheet, first_number):
        cells = [unescape_cell(format_cell(value)) for value in values]
        cell_count += len(cells)
        if row_number > MAX_ROWS or cell_count > MAX_CELLS:
            raise DataError(
                f"{path} exceeds the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells. "
                "Use a subset of it."
            )
        if any(cells):
            rows.append(Row(row_number, cells))
    return rows


def _parse_delimited(text: str) -> Iterator[list[str]]:
    delimiter = _detect_delimiter(text)
    if '"' in text and (line_number := _find_unbalanced_quote(text, delimiter)):
        # Tab-separated and single-column files often use quotes as ordinary characters.
        if delimiter in ("\t", _NO_DELIMITER):
            return _create_csv_reader(text, delimiter, quoting=csv.QUOTE_NONE)
        if any("\n" in cell for row in _create_csv_reader(text, delimiter) for cell in row):
            raise ValueError(
                f'the quotes from line {line_number} on are unbalanced. Write "" for a quote'
            )
    return _create_csv_reader(text, delimiter)


def _create_csv_reader(text: str, delimiter: str, **options: Any) -> "Reader":
    stream = io.StringIO(text, newline="")
    return csv.reader(stream, delimiter=delimiter, skipinitialspace=True, **options)


def _detect_delimiter(text: str) -> str:
    # A single column of texts has no delimiter, whatever punctuation the texts contain.
    first_line = text.lstrip(" \r\n").partition("\n")[0]
    if has_role(first_line, "text") and set(first_line).isdisjoint(_DELIMITERS):
        return _NO_DELIMITER
    return max(_DELIMITERS, key=partial(_score_delimiter, text[:_SNIFFED_CHARACTER_COUNT]))


def _score_delimiter(text: str, delimiter: str) -> tuple[int, int]:
    """Return the largest number of rows with equally many cells, and that cell count.

    Unlike `csv.Sniffer`, this is robust to title rows and to lists inside cells.
    """
    widths = Counter(map(len, islice(_create_csv_reader(text, delimiter), _SNIFFED_ROW_COUNT)))
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))


def _find_unbalanced_quote(text: str, delimiter: str) -> int | None:
    """Return the line of a quote that is not closed, and would merge the following rows."""
    reader = _create_csv_reader(text, delimiter, strict=True)
    line_number = 0
    try:
        for _ in reader:
            line_number = reader.line_num
    except csv.Error:
        return line_number + 1
    return None


def _parse_json_lines(text: str) -> Iterator[Iterable[Any]]:
    records: list[dict[str, Any]] = []
    for line_number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            records.append({**json.loads(line)} if line.strip() else {})
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"line {line_number} is not one JSON object") from error
    header = list(dict.fromkeys(key for record in records for key in record))
    yield header
    yield from ([record.get(key) for key in header] for record in records)


def _parse_workbook(path: Path) -> Iterator[Iterable[Iterable[Any]]]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        check_table_size(path, sum(member.file_size for member in archive.infolist()))
    with path.open("rb") as stream:
        for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs store wrong dimensions.
            yield ([_get_displayed_value(cell) for cell in row] for row in sheet.iter_rows())


def _get_displayed_value(cell: Any) -> Any:
    """Restore leading zeros: Excel stores 007 as the number 7 with the format `000`."""
    is_padded = isinstance(cell.value, int) and set(cell.number_format or "") == {"0"}
    return str(cell.value).zfill(len(cell.number_format)) if is_padded else cell.value
