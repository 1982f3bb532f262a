"""Detection of segmentation masks that are stored among the images of a dataset."""

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image

from hubel.core.input_source import MAX_FILE_BYTES
from hubel.data.readers.file_tree import Directories, FileEntry

_MASK_DIRECTORY = re.compile(
    r"mask|segment|ground.?truth|annotation|trimap|^(gt|seg|label)s?$", re.IGNORECASE
)
_MASK_FILE_NAME = re.compile(r"[\W_](mask|segmentation)(_\d+)?\.\w+$")
_MAX_PROBE_COUNT = 3
_MAX_PROBE_PIXELS = 2**26
_MAX_MASK_COLORS = 32
# JPEG compression and anti-aliasing leave this fraction of a binary mask near black or white.
_MIN_BINARY_FRACTION = 0.95


def separate_masks(entries: list[FileEntry]) -> tuple[list[FileEntry], list[FileEntry]]:
    """Return the entries that are not masks, and those that are.

    A name only makes a file a candidate, because `mask` is also a class of face photographs. The
    candidates must have the pixels of masks, and the remaining files must not.
    """
    find_directory = cache(_find_mask_directory)
    candidates: dict[str, list[FileEntry]] = defaultdict(list)
    images: list[FileEntry] = []
    for entry in entries:
        name = entry.source.name
        key = find_directory(entry.directories)
        if not key and ("mask" in name or "segmentation" in name) and _MASK_FILE_NAME.search(name):
            key = "file name"
        (candidates[key] if key else images).append(entry)
    masks = [entry for group in candidates.values() if _are_masks(group) for entry in group]
    if not masks or _are_masks(images):
        return entries, []
    mask_names = {entry.source.name for entry in masks}
    return [entry for entry in entries if entry.source.name not in mask_names], masks


def _find_mask_directory(directories: Directories) -> str | None:
    # The last match, because the directory of a whole dataset may be called `face-masks`.
    return next(filter(_MASK_DIRECTORY.search, reversed(directories)), None)


def _are_masks(entries: Sequence[FileEntry]) -> bool:
    return all(map(_has_mask_pixels, entries[:: len(entries) // _MAX_PROBE_COUNT + 1]))


def _has_mask_pixels(entry: FileEntry) -> bool:
    try:
        with Image.open(io.BytesIO(entry.read_head(MAX_FILE_BYTES))) as image:
            if image.width * image.height > _MAX_PROBE_PIXELS:
                return False
            if image.mode.startswith(("I", "F")):  # Converting these to RGB would clip them.
                return len(np.unique(np.asarray(image))) <= _MAX_MASK_COLORS
            if image.convert("RGB").getcolors(_MAX_MASK_COLORS):
                return True
            histogram = image.convert("L").histogram()
    except Exception:  # Pillow's decoders share no base exception.
        return False
    return sum(histogram[:32] + histogram[-32:]) >= _MIN_BINARY_FRACTION * sum(histogram)
