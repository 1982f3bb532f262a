"""Writes result files without ever discarding a user's changes to an earlier result."""

import hashlib
import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO, Any, Self

from hubel.errors import HubelError, UsageError
from hubel.utils.files import get_cache_directory, write_atomically
from hubel.utils.logging import format_list, logger
from hubel.utils.paths import find_unused_path


class OutputWriter:
    """Writes the result files of one run of `command`, and never discards a user's changes.

    The SHA-256 of each file is recorded under the cache directory, by absolute path. Without
    `overwrite`, an existing file is replaced only if it is empty, matches the record of the same
    `command`, or equals the new content.

    Call `check_paths` before the work starts, and write inside a `with` block. A file that is
    protected at the time of the rename is kept, and the new content goes to `name-2.suffix`.
    The block then ends in a `HubelError`, after all other files of the run have been written.
    """

    def __init__(self, command: str, *, overwrite: bool = False) -> None:
        self._command = command
        self._overwrite = overwrite
        self._alternate_paths: dict[Path, Path] = {}
        self._has_warned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if not self._alternate_paths:
            return
        message = (
            f"Not replaced, because modified or not written by `hubel {self._command}`: "
            f"{format_list(self._alternate_paths)}. The new result is in "
            f"{format_list(self._alternate_paths.values())}. Pass --overwrite (overwrite=True) to "
            "replace such files."
        )
        if error_type is None:
            raise HubelError(message)
        logger.warning(message)

    def check_paths(self, *paths: Path | None, content: bytes | None = None) -> None:
        """Raise `UsageError` if a path is protected. Pass the new `content` if it is known."""
        new_digest = None if content is None else hashlib.sha256(content).hexdigest()
        for path in filter(None, paths):
            if self._can_replace(path, new_digest):
                continue
            if not path.is_file():
                raise UsageError(f"{path} exists and is not a regular file. Choose another path.")
            raise UsageError(
                f"{path} was modified, or is not an earlier result of `hubel {self._command}`. "
                "Choose another path, or pass --overwrite (overwrite=True) to replace it."
            )

    def open_file(self, path: Path, encoding: str | None = None) -> AbstractContextManager[IO[Any]]:
        """Open a stream that is committed on exit. An exception leaves `path` unchanged."""
        return write_atomically(
            path, encoding, lambda temporary: self._commit_file(temporary, path)
        )

    def write_bytes(self, path: Path, content: bytes) -> Path:
        """Return the path that holds `content`."""
        with self.open_file(path) as stream:
            stream.write(content)
        return self.get_destination(path)

    def get_destination(self, path: Path) -> Path:
        """Return where the content for `path` was written: `path`, unless it was protected."""
        return self._alternate_paths.get(path, path)

    def _commit_file(self, temporary: Path, path: Path) -> None:
        digest = _hash_file(temporary)
        destination = self.get_destination(path)
        if not self._can_replace(destination, digest):
            destination = self._alternate_paths[path] = find_unused_path(path)
        temporary.replace(destination)
        try:
            record_path = _get_record_path(destination)
            record_path.parent.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            record_path.parent.mkdir(exist_ok=True, mode=0o700)
            record_path.write_bytes(self._format_record(digest))
        except OSError as error:
            if not self._has_warned:
                logger.warning(
                    f"Cannot record the checksum of {destination}, so replacing it will require "
                    f"--overwrite: {error}"
                )
            self._has_warned = True

    def _can_replace(self, path: Path, new_digest: str | None) -> bool:
        if not path.is_file():
            return not path.exists()
        if self._overwrite or path.stat().st_size == 0:
            return True
        with suppress(OSError):  # an unreadable file or a missing record protects the file
            digest = _hash_file(path)
            return digest == new_digest or (
                _get_record_path(path).read_bytes() == self._format_record(digest)
            )
        return False

    def _format_record(self, digest: str) -> bytes:
        return f"{self._command} {digest}".encode()


def _get_record_path(path: Path) -> Path:
    """One record file per output, so concurrent runs need no lock."""
    key = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return get_cache_directory() / "outputs" / key


def _hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_output(path: Path, content: bytes, command: str, *, overwrite: bool = False) -> None:
    """Write a single result, or raise `UsageError` and write nothing if `path` is protected."""
    with OutputWriter(command, overwrite=overwrite) as writer:
        writer.check_paths(path, content=content)
        writer.write_bytes(path, content)
