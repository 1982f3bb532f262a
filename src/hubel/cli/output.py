"""Prints results to stdout, as text or as JSON."""

import shlex
from collections.abc import Sequence

from hubel.utils.files import format_json
from hubel.utils.logging import escape_control_characters

_MAX_LIST_LENGTH = 10


def print_lines(*lines: str) -> None:
    """Print each of `lines`, with control characters in file and class names escaped."""
    for line in lines:
        print(escape_control_characters(line))


def print_json(value: object) -> None:
    """Print `value` as one line of standard JSON, and flush it for a reader on a pipe."""
    print(format_json(value), flush=True)


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], text_column_count: int = 1
) -> None:
    """Print a table whose first `text_column_count` columns align left, and the rest right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in [header, *rows]:
        cells = [
            cell.ljust(width) if index < text_column_count else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        print_lines("  ".join(cells).rstrip())


def print_list(title: str, items: Sequence[str]) -> None:
    """Print `title` with the number of `items`, and the first few of them indented."""
    print_lines(f"{title}: {len(items) or 'none'}")
    print_lines(*(f"  {item}" for item in items[:_MAX_LIST_LENGTH]))
    if len(items) > _MAX_LIST_LENGTH:
        print_lines(f"  and {len(items) - _MAX_LIST_LENGTH} more")


def format_command(*arguments: object) -> str:
    """Return a `hubel` command line that is quoted for a POSIX shell."""
    return shlex.join(["hubel", *map(str, arguments)])


def format_shape(shape: Sequence[int]) -> str:
    """Return `shape` as in '3 x 224 x 224'."""
    return " x ".join(map(str, shape))
