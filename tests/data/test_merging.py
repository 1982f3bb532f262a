from pathlib import Path

import numpy as np
import pytest
from support.readers import load, load_summary, write_images

from hubel.api.arguments import check_outside_data
from hubel.errors import DataError, UsageError


@pytest.fixture(autouse=True)
def old_directory(working_directory):
    write_images("old/cat/1.png", "old/dog/2.png", "3.png")


def test_last_source_gives_the_label_of_a_repeated_file():
    Path("new.csv").write_text("path,label\nold/dog/2.png,fox\n3.png,cat\n")
    assert load_summary(["old", Path("new.csv").absolute()]) == [
        ("1", ("cat",), "train"),
        ("2", ("fox",), "train"),
        ("3", ("cat",), "train"),
    ]


def test_source_that_is_named_as_a_split_is_held_out():
    write_images("test/cat/4.png")
    assert load_summary(["old", "test"])[-1] == ("4", ("cat",), "test")


def test_multilabel_source_makes_the_result_multilabel():
    assert load(["old", (["3.png"], [["cat", "dog"]])]).task_name == "multilabel"


def test_sources_must_have_one_modality():
    Path("t.csv").write_text("text,label\ngood,cat\nbad,dog\n")
    with pytest.raises(DataError, match="same medium"):
        load(["old", "t.csv"])


@pytest.mark.parametrize("container", [tuple, list])
def test_inputs_and_labels_are_one_source(container):
    source = container([container(["old/cat/1.png", "3.png"]), container(["a", "b"])])
    assert load_summary(source) == [("1", ("a",), "train"), ("3", ("b",), "train")]


def test_list_of_array_pairs():
    pair = np.zeros((2, 4, 4), np.uint8), ["a", "b"]
    assert len(load([pair, pair]).samples) == 4


def test_output_must_be_outside_every_source():
    with pytest.raises(UsageError, match="inside the dataset old"):
        check_outside_data(Path("old/model"), ["new.csv", "old"])
