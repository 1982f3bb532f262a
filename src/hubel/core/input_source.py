"""One input, whether it is a file, a member of an archive, or already in memory."""

import hashlib
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hubel.errors import DataError, UnreadableError, UsageError

MAX_FILE_BYTES = 2**30

# A `str` is a text input. A `Path` is a file that is streamed while it is decoded.
Content = bytes | NDArray[Any] | Image.Image | str | Path


@dataclass(frozen=True, slots=True)
class InputSource:
    """A named input whose content is loaded on demand.

    Attributes:
        name: The name in messages and results.
        origin: A file path, a function that returns the bytes, or the content itself.
        timestamp: For a frame of a video, its time in seconds.
    """

    name: str
    origin: Callable[[], bytes] | Content
    timestamp: float | None = None

    def load_content(self, streaming: bool = False) -> Content:
        """Return the content. With `streaming`, a file is only checked, and its path is returned.

        Raises:
            UnreadableError: If this input cannot be read.
            DataError: If the whole shard that holds it cannot be read.
        """
        try:
            if isinstance(self.origin, Path):
                return _check_file(self.origin) if streaming else _read_file(self.origin)
            if isinstance(self.origin, Image.Image):
                self.origin.load()
            return self.origin() if callable(self.origin) else self.origin
        except UnreadableError as error:
            raise UnreadableError(self.name, error.reason) from error
        except DataError:
            raise
        except Exception as error:  # Archive and file system libraries share no base exception.
            reason = getattr(error, "strerror", None) or str(error)
            raise UnreadableError(self.name, reason) from error

    @property
    def location(self) -> str:
        """The name as an absolute path if it is on disk, so it is valid in any directory."""
        if isinstance(self.origin, Path):
            return str(self.origin.absolute())
        is_on_disk = not self.name.startswith("#") and "://" not in self.name
        return str(Path(self.name).absolute()) if is_on_disk else self.name

    @property
    def text(self) -> str | None:
        """The content, if this input is a string."""
        return self.origin if isinstance(self.origin, str) else None


InputLike = str | os.PathLike[str] | Content | InputSource


def create_input_source(value: InputLike, index: int = 0) -> InputSource:
    """Wrap a path, bytes, a PIL image or an array. In-memory content is named `#index`.

    Raises:
        UsageError: If `value` has any other type.
    """
    if isinstance(value, InputSource):
        return value
    if isinstance(value, str | os.PathLike):
        return InputSource(os.fspath(value), Path(value))
    if isinstance(value, bytes | Image.Image):
        return InputSource(f"#{index}", value)
    if hasattr(value, "__array__"):
        return InputSource(f"#{index}", np.asarray(value))
    raise UsageError(
        f"Input #{index} has type {type(value).__name__}. Expected a path, a PIL image or an array."
    )


def compute_digest(content: Content) -> bytes:
    """Return a 16-byte hash of `content` that does not depend on a file's name or date."""
    if isinstance(content, Path):
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()[:16]
    if isinstance(content, str):
        content = content.encode(errors="replace")
    elif isinstance(content, Image.Image):
        header = content.mode, content.size, content.getpalette(), content.info
        content = ascii(header).encode() + content.tobytes()
    elif not isinstance(content, bytes):
        array = np.asarray(content)
        content = f"{array.dtype}{array.shape}".encode() + array.tobytes()
    return hashlib.sha256(content).digest()[:16]


def _check_file(path: Path) -> Path:
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError("not a regular file")
    with path.open("rb") as file:
        if not file.read(1):
            raise ValueError("the file is empty")
    return path


def _read_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"larger than the limit of {MAX_FILE_BYTES >> 30} GB")
    if not path.is_file():
        raise ValueError("not a regular file")
    return path.read_bytes()
