"""Atomic file writes, and the CSV and JSON encodings of all outputs."""

import csv
import io
import json
import math
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from platformdirs import user_cache_path

# The start of a cell that a spreadsheet would evaluate, after any quotes that escape it.
_FORMULA_PREFIX = re.compile(r"'*[=+\-@\t\r]")


def get_cache_directory() -> Path:
    """Return `$HUBEL_CACHE`, or the platform's cache directory for Hubel."""
    return Path(os.environ.get("HUBEL_CACHE") or user_cache_path("hubel"))


@contextmanager
def write_atomically(
    path: Path, encoding: str | None = None, commit: Callable[[Path], object] | None = None
) -> Iterator[IO[Any]]:
    """Yield a stream that replaces `path` only if the block completes.

    An existing file is not protected: write results for users through `OutputWriter`.

    Args:
        path: The destination. Missing parent directories are created.
        encoding: The text encoding, or None for a binary stream.
        commit: Receives the complete temporary file, in place of the rename.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with (
            temporary_path.open("x", encoding=encoding, errors="backslashreplace", newline="")
            if encoding
            else temporary_path.open("xb")
        ) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if commit:
            commit(temporary_path)
        else:
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def format_json(value: object, **options: Any) -> str:
    """Encode standard JSON, with null for NaN and infinity. `options` go to `json.dumps`."""
    return json.dumps(_replace_non_finite(value), allow_nan=False, **options)


def _replace_non_finite(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return value


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file atomically, replacing any file at `path`."""
    with write_atomically(path, "utf-8") as stream:
        write_csv_rows(stream, header, rows)


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return the content of a CSV file in UTF-8."""
    stream = io.StringIO(newline="")
    write_csv_rows(stream, header, rows)
    return stream.getvalue().encode(errors="backslashreplace")


def write_csv_rows(
    stream: IO[str], header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write CSV to `stream`, escaping each cell that a spreadsheet would run as a formula."""
    writer = csv.writer(stream)
    writer.writerow(header)
    writer.writerows([_escape_cell(cell) for cell in row] for row in rows)


def _escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA_PREFIX.match(cell) else cell


def unescape_cell(cell: str) -> str:
    """Remove the quote that `write_csv_rows` puts before text that resembles a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA_PREFIX.match(cell) else cell
