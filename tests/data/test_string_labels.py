"""A task with `LabelFormat.STRING`, such as regression, receives its label cells verbatim."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.readers import load, load_labels, write_image_table, write_images

from hubel.config.registry import TASKS
from hubel.core.task import Task
from hubel.errors import DataError

VALUES = ["-1.5", "1,5", "[2]", "0"]
EXPECTED_LABELS = [(value,) for value in VALUES]


class StringTask(Task):
    """Readers only use a task's class attributes."""


@pytest.fixture(autouse=True)
def register_task(monkeypatch):
    monkeypatch.setitem(TASKS, "string", f"{__name__}:StringTask")


@pytest.mark.parametrize(
    ("header", "inputs", "modality_name"),
    [
        ("path", ["a.png", "b.png", "c.png", "d.png"], "image"),
        ("path", ["a.wav", "b.wav", "c.wav", "d.wav"], "audio"),
        ("text", ["one", "two", "three", "four"], "text"),
        ("headline", [f"Sentence number {index}" for index in range(4)], "text"),
    ],
)
def test_table_of_any_modality(header, inputs, modality_name):
    if header == "path":
        write_images(*inputs)
    pd.DataFrame({header: inputs, "score": VALUES}).to_csv("t.csv", index=False)
    dataset = load("t.csv", task_name="string")
    assert [sample.labels for sample in dataset.samples] == EXPECTED_LABELS
    assert (dataset.task_name, dataset.modality_name) == ("string", modality_name)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (VALUES, VALUES),
        (np.array([-1.5, 0.1, 2, 0], np.float32), ["-1.5", "0.1", "2", "0"]),
        (np.array([[-1.5], [0.1], [2], [0]]), ["-1.5", "0.1", "2", "0"]),
    ],
)
def test_arrays(labels, expected):
    source = np.zeros((4, 4, 4), np.uint8), labels
    assert load_labels(source, task_name="string") == [(value,) for value in expected]


def test_table_is_preferred_to_class_directories():
    write_images("d/x/1.png", "d/y/2.png")
    Path("d/t.csv").write_text("path,age\nx/1.png,31\ny/2.png,4.5\n")
    assert load_labels("d", task_name="string") == [("31",), ("4.5",)]


def test_text_column_holds_labels_only_for_a_task_with_text_labels():
    table = write_image_table("path,text,score\nimg/a.png,AB 1,3\nimg/b.png,C,4\n")
    assert load_labels(table, task_name="sequence") == [("AB 1",), ("C",)]
    with pytest.raises(DataError, match="--label-column"):
        load(table, task_name="string")
