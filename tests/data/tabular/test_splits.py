from pathlib import Path

import pytest
from support.readers import load, write_images

from hubel.errors import DataError

LABELS = ["cat", "dog", "cat", "dog"]
PATHS = ["a.png", "b.png", "c.png", "d.png"]
SPLITS = ["train", "train", "valid", "test"]


def load_splits(header, *columns, paths=PATHS, files=None, labels=LABELS):
    write_images(*(files or paths))
    rows = map(",".join, zip(paths, labels, *columns, strict=True))
    Path("t.csv").write_text("\n".join([header, *rows]))
    return [sample.split for sample in load("t.csv").samples]


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("path,label,data set", [["train", "train", "valid", "test"]]),
        ("Bild,Art,Phase", [["TRAIN", "", "dev", "Test"]]),
        ("", [["train", "train", "val", "test"]]),
        ("path,label,Usage", [["Training", "Training", "eval", "PrivateTest"]]),
        ("path,label,is_val,is_test", [list("0010"), list("0001")]),
    ],
)
def test_split_column_is_found_by_its_values(header, columns):
    assert load_splits(header, *columns) == SPLITS


@pytest.mark.parametrize(
    "cells", [["valid"] * 4, ["valid", "invalid"] * 2, ["train", "bus", "car", "bus"]]
)
def test_other_column_with_a_split_name_is_ignored(cells):
    assert load_splits("path,label,status", cells) == ["train"] * 4


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("path,label,use", [["train", "test", "later", "train"]], "'use' contains later"),
        ("path,label,partition", [list("0012")], "'partition' contains 0, 1, 2"),
        ("path,label,a,b", [SPLITS, SPLITS[::-1]], "any of the columns a, b"),
    ],
)
def test_unclear_splits_are_rejected(header, columns, message):
    with pytest.raises(DataError, match=message):
        load_splits(header, *columns)


def test_split_column_is_not_the_label():
    with pytest.raises(DataError, match="no label column"):
        load_splits("path,phase", labels=SPLITS)


@pytest.mark.parametrize("template", ["{}/{}", "images/{}2019/x/{}", "{}_{}"])
def test_split_in_the_paths(template):
    assert load_splits("path,label", paths=list(map(template.format, SPLITS, PATHS))) == SPLITS


def test_split_in_paths_from_another_machine():
    paths = list(map("/nowhere/test/{}/{}".format, SPLITS, PATHS))
    assert load_splits("path,label", paths=paths, files=PATHS) == SPLITS


def test_class_directory_with_a_split_name_is_not_a_split():
    paths = ["valid/a.png", "invalid/b.png", "valid/c.png", "invalid/d.png"]
    assert load_splits("path,label", paths=paths) == ["train"] * 4


def test_split_column_selects_among_files_with_the_same_name():
    files = ["train/1.png", "train/2.png", "val/1.png", "test/1.png"]
    assert load_splits("id,label,use", SPLITS, paths=list("1211"), files=files) == SPLITS
    assert [sample.source.name for sample in load("t.csv").samples] == files
