from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat
from support.readers import load, write_images

from hubel.errors import DataError

# The labels of the validation images 1 and 2.
SYNSETS = ["n01443537", "n01440764"]
STEMS = ["ILSVRC2012_val_00000001", "ILSVRC2012_val_00000002"]


def write_imagenet_images(layout):
    root = "i/ILSVRC/Data/CLS-LOC" if layout == "kaggle" else "i"
    for stem, synset in zip(STEMS, SYNSETS, strict=True):
        write_images(*(f"{root}/train/{synset}/{index}.png" for index in range(3)))
        subdirectory = {"class directories": synset, "tiny": "images"}.get(layout, "")
        write_images(Path(root, "val", subdirectory, f"{stem}.JPEG"))


def write_validation_labels(layout):
    rows = list(zip(STEMS, SYNSETS, strict=True))
    if layout == "kaggle":
        lines = [f"{stem},{synset} 1 2 3 4 " for stem, synset in rows]
        Path("i/LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *lines]))
    elif layout == "tiny":
        lines = [f"{stem}.JPEG\t{synset}\t0" for stem, synset in rows]
        Path("i/val/val_annotations.txt").write_text("\n".join(lines))
    elif layout == "devkit":
        directory = Path("i/ILSVRC2012_devkit_t12/data")
        directory.mkdir(parents=True)
        (directory / "ILSVRC2012_validation_ground_truth.txt").write_text("2\n1\n")
        dtype = [("ILSVRC2012_ID", "i4"), ("WNID", "O")]
        records = np.array([(1, SYNSETS[1]), (2, SYNSETS[0])], dtype)
        savemat(directory / "meta.mat", {"synsets": records})


@pytest.mark.parametrize("layout", ["kaggle", "devkit", "tiny", "class directories"])
def test_layouts(layout):
    write_imagenet_images(layout)
    write_validation_labels(layout)
    dataset = load("i")
    validation_samples = sorted(
        dataset.get_split("valid"), key=lambda sample: sample.source.origin.name
    )
    assert [sample.labels[0] for sample in validation_samples] == SYNSETS
    class_counts = Counter(sample.labels[0] for sample in dataset.get_split("train"))
    assert class_counts == dict.fromkeys(SYNSETS, 3)


@pytest.mark.parametrize("layout", ["kaggle", "devkit", "tiny"])
def test_missing_validation_labels_are_named(layout):
    write_imagenet_images(layout)
    with pytest.raises(DataError, match="LOC_val_solution"):
        load("i")
