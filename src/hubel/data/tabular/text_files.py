"""Reading of a table or an annotation file as text."""

import io
import re
from collections import Counter
from itertools import filterfalse, islice
from pathlib import Path

from hubel.errors import DataError, UsageError
from hubel.utils.logging import logger
from hubel.utils.text import detect_encoding

MAX_TABLE_BYTES = 2**30

# A few labels cannot tell these code pages from Windows-1252, which is far more common: the
# bytes of `año` are `ańo` in Windows-1250.
_AMBIGUOUS_ENCODINGS = ("cp1250", "cp1257", "cp1258")
_EXAMPLE_LINE_COUNT = 200
_MAX_EXAMPLE_LENGTH = 60


def check_table_size(path: Path, byte_count: int) -> None:
    """Raise `DataError` if `byte_count` exceeds `MAX_TABLE_BYTES`."""
    if byte_count > MAX_TABLE_BYTES:
        raise DataError(
            f"{path} exceeds the limit of {MAX_TABLE_BYTES >> 30} GB per table. Use a subset of it."
        )


def read_table_text(path: Path, requested_encoding: str | None) -> str:
    """Decode the file at `path`. Log a detected encoding that is not Unicode, with an example.

    Raises:
        DataError: If the file is too large, is binary, or is invalid in its encoding.
        UsageError: If `requested_encoding` is unknown.
    """
    check_table_size(path, path.stat().st_size)
    data = path.read_bytes()
    encoding = requested_encoding or detect_encoding(data, _AMBIGUOUS_ENCODINGS)
    if encoding is None:
        raise DataError(f"{path} is not a text file. Save it in UTF-8, or pass --encoding.")
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except LookupError as error:
        raise UsageError(
            f"--encoding is '{encoding}'. Expected a text encoding such as utf-8 or cp1252."
        ) from error
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"Line {line_number} of {path} is not valid {encoding}. Pass its --encoding."
        ) from error
    if not (requested_encoding or encoding.startswith("utf") or text.isascii()):
        logger.warning(
            f"{path} is not Unicode. Reading it as {encoding} gives '{_find_example(text)}'. "
            "If that is wrong, pass --encoding, such as cp1250, cp1251, cp932 or mac_roman."
        )
    return text


def find_json_keys(path: Path, *keys: str) -> set[str]:
    """Return those of `keys` that a `.json` file has at any depth, without parsing it."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return set()
    check_table_size(path, path.stat().st_size)
    # Without null bytes, ASCII keys are the same in every encoding, UTF-16 included.
    data = path.read_bytes().replace(b"\0", b"")
    return {key for key in keys if re.search(rb'"%b"\s*:' % key.encode(), data)}


def _find_example(text: str) -> str:
    """Return the most frequent cell that is not ASCII, which is usually a label."""
    lines = islice(filterfalse(str.isascii, io.StringIO(text, newline=None)), _EXAMPLE_LINE_COUNT)
    counts = Counter(filterfalse(str.isascii, re.split('[,;\t|"\n]', "".join(lines))))
    example = max(counts, key=lambda cell: (counts[cell], -len(cell)))
    start = next(index for index, character in enumerate(example) if not character.isascii())
    return example[max(0, start - _MAX_EXAMPLE_LENGTH // 2) :][:_MAX_EXAMPLE_LENGTH].strip()
