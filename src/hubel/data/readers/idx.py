"""MNIST's IDX files, plain or compressed with gzip."""

import gzip
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import override

import numpy as np

from hubel.core.dataset import Dataset, ReadOptions
from hubel.core.types import Array
from hubel.data.readers.arrays import ArrayPair, check_array_size, read_array_pairs
from hubel.data.readers.base import PathReader
from hubel.errors import DataError

_IMAGES_NAME = re.compile(r"images([-.]idx)[34](-ubyte(\.gz)?)$")
# Two zero bytes and the type code of uint8. The fourth byte is the number of dimensions.
_UINT8_MAGIC = b"\0\0\x08"


class IdxReader(PathReader):
    """Reads a file of images, with the file of labels beside it."""

    @override
    def accepts_path(self, path: Path) -> bool:
        return is_idx_images(path)

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        return read_idx_files(path, [path], options)


def is_idx_images(path: Path) -> bool:
    """Return whether `path` is named like `train-images-idx3-ubyte.gz`."""
    return bool(_IMAGES_NAME.search(path.name))


def read_idx_files(root: Path, image_files: Sequence[Path], options: ReadOptions) -> Dataset:
    """Read `image_files`. Their names determine the splits, unless `root` is the file itself."""
    pairs = []
    for image_file in image_files:
        label_file = image_file.with_name(_IMAGES_NAME.sub(r"labels\g<1>1\2", image_file.name))
        if not label_file.is_file():
            raise DataError(
                f"Found {image_file}, but not its labels, {label_file.name}, beside it."
            )
        name = "images" if image_file == root else image_file.name
        pairs.append(ArrayPair(name, _load_array(image_file), _load_array(label_file)))
    return read_array_pairs(str(root), pairs, options)


def _load_array(path: Path) -> Array:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        magic = stream.read(4)
        if len(magic) < 4 or not magic.startswith(_UINT8_MAGIC):
            raise ValueError(f"{path.name} is not an IDX file of unsigned bytes")
        shape = np.frombuffer(stream.read(4 * magic[3]), ">u4").tolist()
        byte_count = math.prod(shape)
        check_array_size(path, byte_count)
        data = stream.read(byte_count)
    if len(data) < byte_count:
        raise ValueError(f"{path.name} is truncated")
    return np.frombuffer(data, np.uint8).reshape(shape)
