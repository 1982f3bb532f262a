"""NumPy `.npz` files, with keys such as `images` and `labels`, or `x_train` and `y_train`."""

import re
import zipfile
from pathlib import Path
from typing import override

import numpy as np

from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, ReadOptions
from hubel.data.readers.arrays import ArrayPair, check_array_size, read_array_pairs
from hubel.data.readers.base import PathReader
from hubel.data.tabular.parsing import format_cell
from hubel.errors import NoLabelsError
from hubel.utils.logging import format_list

# A word in the key of the inputs, and the word that replaces it in the key of their labels.
_LABEL_WORDS = {"images": "labels", "x": "y", "X": "y", "data": "labels"}


class NpzReader(PathReader):
    """Reads each pair of input and label arrays, with class names from any `classes` array."""

    suffixes = (".npz",)

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        with zipfile.ZipFile(path) as archive:
            check_array_size(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path, allow_pickle=False) as arrays:
            pairs = [
                ArrayPair(key, arrays[key], arrays[label_key])
                for key in arrays.files
                for label_key in _derive_label_keys(key)
                if label_key != key and label_key in arrays
            ]
            if not pairs and options.label_column == NO_LABEL_COLUMN:
                pairs = [
                    ArrayPair(key, array, np.zeros(len(array), int))
                    for key, array in arrays.items()
                    if array.ndim > 2
                ]
            if not pairs:
                raise NoLabelsError(
                    f"{path} contains the arrays {format_list(arrays.files)}. "
                    "Expected images and labels, or x_train and y_train."
                )
            class_names = list(map(format_cell, arrays.get("classes", ())))
        return read_array_pairs(str(path), pairs, options, class_names)


def _derive_label_keys(input_key: str) -> list[str]:
    # The lookarounds match a whole word between underscores.
    return [
        re.sub(f"(?<![^_]){input_word}(?![^_])", label_word, input_key)
        for input_word, label_word in _LABEL_WORDS.items()
    ]
