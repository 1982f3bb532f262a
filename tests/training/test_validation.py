import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.images import create_image_arrays, write_class_directories
from support.training import train_quickly

import hubel


def test_duplicates_do_not_inflate_the_score_of_random_labels():
    images, _ = create_image_arrays({"disc": 70})
    labels = np.random.default_rng(0).permutation(70) % 2
    model = hubel.train((np.tile(images, (3, 1, 1, 1)), np.tile(labels, 3)), effort="fast")
    assert model.scores["accuracy"] < 0.75


def test_each_group_stays_in_one_fold():
    paths = write_class_directories(Path("d"), {"disc": 30, "cross": 30})
    labels = [path.parent.name for path in paths]
    table = pd.DataFrame({"path": paths, "label": labels, "group": np.arange(60) % 9})
    train_quickly(table, "m")
    table["fold"] = pd.read_csv("m/split.csv")["split"]
    assert table["fold"].nunique() > 1
    assert table.groupby("group")["fold"].nunique().max() == 1


@pytest.fixture
def leaking_dataset():
    """A predefined split whose classes differ, with one training image copied to validation."""
    paths = write_class_directories(Path("d/train"), {"bars": 8, "cross": 8, "disc": 8})
    write_class_directories(Path("d/val"), {"disc": 5, "left": 2}, seed=1)
    shutil.copy(paths[-1], "d/val/disc/copy.png")
    return Path("d")


def test_classes_that_one_split_lacks_are_reported(leaking_dataset, capsys):
    train_quickly(leaking_dataset)
    stderr = capsys.readouterr().err
    assert "no validation image of bars, cross" in stderr
    assert "no training image of left" in stderr


def test_leaked_validation_samples_are_neither_scored_nor_trained_on(leaking_dataset, capsys):
    model = train_quickly(leaking_dataset)
    assert "leaks: 1 validation image" in capsys.readouterr().err
    assert model.scores["count"] == 7
    assert model.scores["per_class"]["disc"]["count"] == 5
    assert model.card.training.sample_count == 24


def test_valid_argument_equals_a_validation_directory(leaking_dataset):
    train_quickly(leaking_dataset, "first")
    train_quickly(leaking_dataset / "train", "second", valid=leaking_dataset / "val")
    first, second = (Path(name, "model.safetensors").read_bytes() for name in ("first", "second"))
    assert first == second


def test_fully_leaked_split_is_replaced(capsys):
    data = create_image_arrays({"disc": 4, "cross": 4})
    model = train_quickly(data, valid=data)
    assert "Making a new split" in capsys.readouterr().err
    assert model.scores["method"] == "cross-validation"


def test_samples_that_trained_the_initial_backbone_are_not_scored():
    write_class_directories(Path("d"), {"disc": 20, "cross": 20})
    train_quickly("d", "initial")
    write_class_directories(Path("d"), {"bars": 12})
    assert hubel.train("d", arch="initial", epochs=0).scores["count"] == 12
