"""Names of files and datasets."""

import os
import re
from collections.abc import Callable
from pathlib import Path

PathArgument = str | os.PathLike[str]


def sanitize_file_name(text: str) -> str:
    """Percent-encode `text` so that it is a single, portable path component."""
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", text)
    return name.encode(errors="replace")[:200].decode(errors="ignore") or "_"


def find_unused_path(path: Path, is_reusable: Callable[[Path], bool] = lambda path: False) -> Path:
    """Return the first of `path`, `name-2`, `name-3`, ... that is absent or `is_reusable`."""
    candidate, suffix_number = path, 1
    while os.path.lexists(candidate) and not is_reusable(candidate):
        suffix_number += 1
        candidate = path.with_stem(f"{path.stem}-{suffix_number}")
    return candidate


def derive_sibling_path(directory: Path, suffix: str) -> Path:
    """Return the path beside `directory` whose name is that of `directory` plus `suffix`."""
    directory = directory.expanduser()
    if directory.name in ("", ".."):
        directory = directory.resolve()
    return directory.with_name(directory.name + suffix)


def redact_credentials(text: str) -> str:
    """Remove the user information and the query string from each URL in `text`."""
    text = re.sub(r"://(?:[^/\s:]+:(?!\d+/)\S*|[^/\s]*)@", "://", text)
    return re.sub(r"(://[^\s?]*)\?[^\s']*=[^\s']*", r"\1", text)


def derive_dataset_name(source: str | Path) -> str:
    """Return `flowers` for `flowers.zip`, `flowers/train` and `flowers-{0..9}.tar`."""
    location = redact_credentials(str(source))
    if not os.path.lexists(location):
        location = re.sub(r"[-_]*[{*?].*", "", location)
    path = Path(location).expanduser().resolve()
    name = path.name if path.is_dir() else path.stem
    return path.parent.name if name.lower() == "train" else name
