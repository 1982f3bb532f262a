"""ImageNet as it is distributed: validation images in one directory, and their labels elsewhere."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import cast, override

from hubel.core.dataset import Dataset, ReadOptions, Sample
from hubel.core.input_source import InputSource
from hubel.data.discovery import get_default_modality, get_suffix_modality, walk_files
from hubel.data.readers.base import PathReader
from hubel.data.readers.class_directories import create_file_entries, read_class_directories
from hubel.data.readers.directory import DirectoryReader
from hubel.data.tabular.parsing import read_sheets
from hubel.errors import DataError, UnreadableError

# Where `train/` and `val/` can be, relative to the directory that the user passes.
_ROOT_CANDIDATES = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC", "CLS-LOC", ".")
_SYNSET = re.compile(r"n\d{8}")
_TINY_IMAGENET_LABELS = "val/val_annotations.txt"
_KAGGLE_LABELS = "LOC_val_solution.csv"
_DEVKIT_LABELS = "*devkit*/data/ILSVRC2012_validation_ground_truth.txt"


class ImageNetReader(PathReader):
    """Reads a directory whose training classes are all WordNet synset IDs."""

    @override
    def accepts_path(self, path: Path) -> bool:
        return path.is_dir() and _find_root(path) is not None

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        root = cast(Path, _find_root(path))
        validation_files = list(_find_images(root / "val")) if (root / "val").is_dir() else []
        if not validation_files or _SYNSET.fullmatch(validation_files[0].parent.name):
            # All images are in class directories, so no table of labels is needed.
            return (
                DirectoryReader().read_path(path, options) if root == path else _read_images(root)
            )
        labels = _load_validation_labels(root)
        dataset = _read_images(root / "train")
        dataset.name = str(path)
        for file in validation_files:
            if label := labels.get(file.stem):
                dataset.samples.append(Sample(InputSource(str(file), file), (label,), "valid"))
            else:
                reason = "not listed in ImageNet's validation labels"
                dataset.skipped.append(UnreadableError(str(file), reason))
        return dataset


def _find_root(directory: Path) -> Path | None:
    for root in (directory / name for name in _ROOT_CANDIDATES):
        class_names = [path.name for path in root.glob("train/[!.]*/")]
        if class_names and all(map(_SYNSET.fullmatch, class_names)):
            return root
    return None


def _find_images(directory: Path) -> Iterator[Path]:
    modality = get_default_modality()
    return (path for path in walk_files(directory) if get_suffix_modality(path.name) is modality)


def _read_images(directory: Path) -> Dataset:
    entries = create_file_entries(directory, _find_images(directory))
    return read_class_directories(directory, entries, get_default_modality())


def _load_validation_labels(root: Path) -> dict[str, str]:
    """Return the synset of each validation image, by the stem of its file name."""
    if (table := root / _TINY_IMAGENET_LABELS).is_file():
        return _read_label_table(table)
    for directory in [root, *root.resolve().parents[:3]]:
        if (table := directory / _KAGGLE_LABELS).is_file():
            return _read_label_table(table)
        if ground_truth := next(directory.glob(_DEVKIT_LABELS), None):
            return _read_devkit_labels(ground_truth)
    raise DataError(
        f"{root / 'val'} has no class directories. Put {_KAGGLE_LABELS}, or the extracted "
        "development kit, beside it."
    )


def _read_label_table(table: Path) -> dict[str, str]:
    """Each row contains a synset, and its first other cell is the image's name."""
    labels = {}
    for row in chain.from_iterable(read_sheets(table)):
        names = [cell for cell in row.cells if cell and not _SYNSET.search(cell)]
        if names and (synset := _SYNSET.search(" ".join(row.cells))):
            labels[Path(names[0]).stem] = synset[0]
    return labels


def _read_devkit_labels(ground_truth: Path) -> dict[str, str]:
    from scipy.io import loadmat

    records = loadmat(ground_truth.with_name("meta.mat"), squeeze_me=True)["synsets"]
    synsets = {str(record["ILSVRC2012_ID"]): str(record["WNID"]) for record in records}
    return {
        f"ILSVRC2012_val_{image_number:08}": synsets.get(class_id, "")
        for image_number, class_id in enumerate(ground_truth.read_text().split(), 1)
    }
