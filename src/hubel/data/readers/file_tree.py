"""The files of a directory or an archive, listed in one form for the readers of layouts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hubel.core.input_source import MAX_FILE_BYTES, InputSource
from hubel.data.discovery import (
    detect_file_modality,
    detect_signature_modality,
    get_suffix_modality,
    has_suffix,
    walk_directory,
)

# The names of the directories between a dataset's root and a file.
Directories = tuple[str, ...]

_SHARD_PREFIX = re.compile(r"^.*?\.t[\w.]+#", re.IGNORECASE)


class FileEntry(NamedTuple):
    """A file, and the names of the directories between the dataset's root and it."""

    directories: Directories
    source: InputSource

    @property
    def file_name(self) -> str:
        """The last component of the path. In a tar file, it may follow `shard#`."""
        name = self.source.name.rpartition("/")[2]
        is_member = not (self.directories or isinstance(self.source.origin, Path))
        return _SHARD_PREFIX.sub("", name) if is_member else name

    @property
    def stem(self) -> str:
        """`file_name` without its suffix."""
        return self.file_name.rsplit(".", 1)[0]

    @property
    def relative_path(self) -> str:
        """The path below the dataset's root."""
        return "/".join((*self.directories, self.file_name))

    def read_head(self, byte_count: int) -> bytes:
        """Return the first `byte_count` bytes, or none if this is not a readable regular file."""
        origin = self.source.origin
        try:
            if callable(origin):
                return origin()[:byte_count]
            if isinstance(origin, Path) and origin.is_file():
                with origin.open("rb") as stream:
                    return stream.read(byte_count)
        except Exception:  # Archive and file system libraries share no base exception.
            return b""
        return b""


@dataclass
class FileTree:
    """The files below a directory or inside an archive.

    Attributes:
        name: The path or URL of the root in messages.
        archive_format: A few words such as `a zip file`, or nothing for a directory.
        inputs: The files that have a modality.
        other_files: The remaining files.
        unused_files: The files that are in neither list, as in `Dataset.unused_files`.
    """

    name: str
    archive_format: str = ""
    inputs: list[FileEntry] = field(default_factory=list)
    other_files: list[FileEntry] = field(default_factory=list)
    unused_files: dict[str, list[str]] = field(default_factory=dict)


def list_directory(root: Path) -> FileTree:
    """List the files below `root` in natural order."""
    tree = FileTree(str(root))
    for directories, name in walk_directory(root, tree.unused_files):
        path = Path(name)
        entry = FileEntry(directories, InputSource(name, path))
        is_input = get_suffix_modality(name) or detect_file_modality(path)
        (tree.inputs if is_input else tree.other_files).append(entry)
    return tree


def create_archive_tree(name: str, archive_format: str, entries: Iterable[FileEntry]) -> FileTree:
    """Return the tree of an archive's members. Only those without a suffix are read."""
    tree = FileTree(name, archive_format)
    for entry in entries:
        modality = get_suffix_modality(entry.source.name)
        if not (modality or has_suffix(entry.file_name)):
            modality = detect_signature_modality(entry.read_head(MAX_FILE_BYTES))
        (tree.inputs if modality else tree.other_files).append(entry)
    return tree


def is_text_file(entry: FileEntry) -> bool:
    """Return whether `entry` has the suffix of a text, which may also be a README or a list."""
    modality = get_suffix_modality(entry.source.name)
    return modality is not None and modality.has_text_inputs
