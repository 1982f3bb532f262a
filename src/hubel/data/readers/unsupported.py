"""Recognition of datasets that Hubel cannot train on, so that the error says what they are."""

import re
from collections.abc import Iterable
from itertools import chain

from hubel.data.discovery import get_suffix
from hubel.data.readers.file_tree import FileEntry, FileTree, is_text_file
from hubel.errors import DataError, NoLabelsError

_HEAD_BYTES = 2**22
_MAX_PROBES_PER_SUFFIX = 8
# The name of each format of object annotations, and a pattern of its content, by suffix.
_DETECTION_FORMATS = {
    ".xml": ("Pascal VOC", re.compile(rb"<bndbox>")),
    ".json": ("JSON", re.compile(rb'"(bbox|shapes|segmentation|coordinates)"\s*:')),
    ".txt": ("YOLO", re.compile(rb"\A\s*\d+( +[01]?\.\d+(e-\d+)?| +[01]){4,}\s")),
    ".csv": ("CSV", re.compile(rb"\A.*\bx_?min\b.*\by_?min\b", re.IGNORECASE)),
}
# The PROTO opcode with a version from 2 to 5.
_PICKLE_MAGIC = re.compile(rb"\x80[\x02-\x05]")


def find_detection_format(entry: FileEntry) -> str | None:
    """Return the name of the format if `entry` holds bounding boxes or polygons."""
    name, pattern = _DETECTION_FORMATS.get(get_suffix(entry.file_name), (None, None))
    return name if pattern and pattern.search(entry.read_head(_HEAD_BYTES)) else None


def reject_detection_export(tree: FileTree) -> None:
    """Raise `NoLabelsError` if the annotations in `tree` describe objects within the images."""
    for entry in _select_probes(chain(tree.other_files, filter(is_text_file, tree.inputs))):
        if format_name := find_detection_format(entry):
            raise NoLabelsError(
                f"{tree.name} is an object detection or segmentation dataset: {entry.source.name} "
                f"holds {format_name} boxes or polygons. Hubel labels whole images. Export the "
                "dataset for classification, or crop the objects into one directory per class."
            )


def reject_pickles(entries: Iterable[FileEntry]) -> None:
    """Raise `DataError` if one of `entries` is a pickle. Only its first two bytes are read."""
    for entry in _select_probes(entries):
        if _PICKLE_MAGIC.match(entry.read_head(2)):
            raise DataError(
                f"{entry.source.name} is a pickle, as CIFAR's Python batches are. Hubel never "
                "loads pickles, because they can run code. If you trust it, load it in Python, "
                "and pass (images, labels) to `hubel.train` or save both in an .npz file."
            )


def _select_probes(entries: Iterable[FileEntry]) -> list[FileEntry]:
    """Return the first few entries of each suffix."""
    probes: dict[str, list[FileEntry]] = {}
    for entry in entries:
        suffix = get_suffix(entry.file_name) if "." in entry.file_name else ""
        if len(group := probes.setdefault(suffix, [])) < _MAX_PROBES_PER_SUFFIX:
            group.append(entry)
    return list(chain.from_iterable(probes.values()))
