"""Listing and opening of the files of a sharded dataset, by path or by fsspec URL."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hubel.core.class_names import get_natural_sort_key
from hubel.errors import DataError, HubelError, UsageError
from hubel.utils.paths import redact_credentials

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_SHARD_COUNT = 100_000

_BRACE_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})\}")


@dataclass(frozen=True)
class Shard:
    """One tar or Parquet file.

    Attributes:
        name: The path or URL in messages, without any password or signature.
        relative_name: The part of `name` below the dataset's root, which may name a split.
        path: The path on `file_system`.
        file_system: An fsspec file system, or None for the local one.
    """

    name: str
    relative_name: str
    path: str
    file_system: Any = None

    @contextmanager
    def open_stream(self, **options: Any) -> Iterator[IO[bytes]]:
        """Open the file with fsspec `options`. An error in the block becomes a `DataError`."""
        try:
            with (
                self.file_system.open(self.path, **options)
                if self.file_system
                else Path(self.path).open("rb") as stream
            ):
                yield stream
        except HubelError:
            raise
        except Exception as error:  # Parsers and file systems share no base exception.
            reason = "no such file" if isinstance(error, FileNotFoundError) else str(error)
            message = f"Cannot read the shard {self.name}: {redact_credentials(reason)}."
            if "range" in reason and is_url(self.name):
                message += " Put simplecache:: before the URL to download whole files."
            raise DataError(message) from error


def is_url(location: str) -> bool:
    """Return whether `location` starts with a protocol, as in `s3://` or `simplecache::`."""
    return bool(re.match(r"[a-zA-Z][\w+.-]+(://|::)", location))


def is_pattern(location: str) -> bool:
    """Return whether `location` is a glob or has a brace range, and is not an existing path."""
    has_wildcards = bool(_BRACE_RANGE.search(location)) or glob.has_magic(location)
    return has_wildcards and not os.path.lexists(location)


def is_shard(name: str) -> bool:
    """Return whether `name` has the suffix of a tar or Parquet file."""
    return name.lower().endswith((*TAR_SUFFIXES, ".parquet"))


def create_local_shards(root: Path, files: list[Path]) -> list[Shard]:
    """Return a shard for each of `files`, which are `root` itself or below it."""
    return [
        Shard(str(file), "" if file == root else str(file.relative_to(root)), str(file))
        for file in files
    ]


def find_shards(location: str) -> list[Shard]:
    """List the shards at a file, a directory, a glob, or a range as in `train-{0000..0146}.tar`.

    Raises:
        DataError: If `location` cannot be listed, or has no shards.
        UsageError: If a range exceeds `MAX_SHARD_COUNT`.
    """
    import fsspec

    display_name = redact_credentials(location)
    try:
        file_system, pattern = fsspec.url_to_fs(location)
        paths = _expand_pattern(file_system, pattern, display_name)
    except HubelError:
        raise
    except Exception as error:  # File systems share no base exception.
        raise DataError(f"Cannot read {display_name}: {redact_credentials(str(error))}.") from error
    paths = [path for path in paths if is_shard(redact_credentials(path))]
    if not paths:
        raise DataError(f"Found no .tar or .parquet file at {display_name}.")
    root_length = os.path.commonprefix(list(map(redact_credentials, paths))).rfind("/") + 1  # noqa: RUF071
    return [
        Shard(
            redact_credentials(file_system.unstrip_protocol(path)) if is_url(location) else path,
            redact_credentials(path)[root_length:],
            path,
            file_system,
        )
        for path in paths
    ]


def _expand_pattern(file_system: Any, pattern: str, display_name: str) -> list[str]:
    if match := _BRACE_RANGE.search(pattern):
        first, last = match.groups()
        numbers = range(int(first), int(last) + 1)
        if len(numbers) > MAX_SHARD_COUNT:
            raise UsageError(f"{display_name} names more than {MAX_SHARD_COUNT:,} shards.")
        prefix, suffix = pattern[: match.start()], pattern[match.end() :]
        return [f"{prefix}{number:0{len(first)}}{suffix}" for number in numbers]
    # A URL's query string starts with `?`, which is not a wildcard there.
    redacted_pattern = redact_credentials(pattern)
    if glob.has_magic(redacted_pattern):
        return sorted(file_system.glob(pattern), key=get_natural_sort_key)
    if is_shard(redacted_pattern):
        return [pattern]
    return sorted(file_system.find(pattern), key=get_natural_sort_key)
