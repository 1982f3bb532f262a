"""What a column's name indicates about its role."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from hubel.errors import DataError
from hubel.utils.logging import format_list

ColumnRole = Literal["path", "text", "label", "caption", "group", "split"]

_MAX_LISTED_COLUMNS = 12
# These match the result of `normalize_header`.
_ROLE_PATTERNS: dict[ColumnRole, str] = {
    "path": "(image|img|picture|photo|audio|clip|file)s?(file)?(name|path|id)?|(rel)?paths?"
    "|video(file)?(name|path)|fname|name|id",
    "text": "(review|message|comment|full|tweet)?texts?|sentence|review|message|comment|body"
    "|content|question|tweet|document|utterance",
    "label": "(label|class|category|target|tag)(s|es|name|id)?|categories|y|sentiment|intent",
    "caption": "captions?(text)?",
    "group": "(group|patient|subject|video|speaker)(id)?",
    "split": "split|set|subset|partition",
}


class MissingColumnError(DataError):
    """A table lacks the column that the user named."""


def normalize_header(header: str) -> str:
    """Return `header` in lowercase, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", header).casefold()


def has_role(header: str, role: ColumnRole) -> bool:
    """Return whether `header` is a conventional name for a column of `role`."""
    return bool(re.fullmatch(_ROLE_PATTERNS[role], normalize_header(header)))


def filter_by_role(headers: Iterable[str], role: ColumnRole) -> list[str]:
    """Return the `headers` that are conventional names for a column of `role`."""
    return [header for header in headers if has_role(header, role)]


def resolve_column(requested: str, headers: Iterable[str], table_name: str) -> str:
    """Return the header that equals `requested`, or else the first that does when normalized."""
    headers = list(headers)
    if requested in headers:
        return requested
    for header in headers:
        if normalize_header(header) == normalize_header(requested):
            return header
    raise MissingColumnError(
        f"{table_name} has no column '{requested}'. "
        f"Its columns are {format_list(headers, _MAX_LISTED_COLUMNS)}."
    )


def require_single_column(
    candidates: Sequence[str], role: ColumnRole, table_name: str, hint: str = ""
) -> str:
    """Return the only candidate, or raise a `DataError` that names the option for `role`."""
    if len(candidates) > 1:
        raise DataError(
            f"In {table_name}, the {role} column could be any of "
            f"{format_list(candidates, _MAX_LISTED_COLUMNS)}. Choose with --{role}-column.{hint}"
        )
    return candidates[0]
