"""Class directories inside a zip file, which is read without extracting it."""

import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import override

from hubel.core.dataset import Dataset, ReadOptions
from hubel.core.input_source import MAX_FILE_BYTES, InputSource
from hubel.data.discovery import get_requested_modality, get_suffix_modality, is_ignored_file
from hubel.data.readers.base import PathReader
from hubel.data.readers.class_directories import FileEntry, read_class_directories
from hubel.errors import DataError

# Images barely compress, so a higher ratio indicates a zip bomb. Blank bitmaps do compress well,
# so an archive whose total size is below `ALWAYS_ALLOWED_BYTES` is exempt.
MAX_COMPRESSION_RATIO = 100
ALWAYS_ALLOWED_BYTES = 4 * 2**30

_UTF8_NAME_FLAG = 0x800


class ZipReader(PathReader):
    """Reads a zip file of class directories."""

    suffixes = (".zip",)

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        return read_class_directories(path, list_zip_entries(path), get_requested_modality(options))


def list_zip_entries(path: Path) -> list[FileEntry]:
    """Return the members that have a modality's suffix, or raise `DataError` for a zip bomb."""
    archive = zipfile.ZipFile(path)
    entries = []
    sizes = []
    for member in archive.infolist():
        parts = _split_member_name(member)
        if get_suffix_modality(parts[-1]) and not any(map(is_ignored_file, parts)):
            name = "/".join([str(path), *parts])
            source = InputSource(name, partial(_read_member, archive, member))
            entries.append(FileEntry(parts[:-1], source))
            sizes.append(member.file_size)
    max_total_bytes = max(ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    if sum(sizes) > max_total_bytes or max(sizes, default=0) > MAX_FILE_BYTES:
        raise DataError(
            f"{path} would extract to {sum(sizes) / 2**30:.1f} GB. The limits are "
            f"{MAX_FILE_BYTES >> 30} GB per file and {MAX_COMPRESSION_RATIO} times the zip's size."
        )
    return entries


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as stream:
        # Only the declared size has been checked against the limits.
        return stream.read(member.file_size)


def _split_member_name(member: zipfile.ZipInfo) -> tuple[str, ...]:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 names without setting the flag.
            name = name.encode("cp437").decode()
    return tuple(name.replace("\\", "/").removeprefix("./").lstrip("/").split("/"))
