import numpy as np
import pytest

from hubel.tasks.text_recognition import TextRecognitionTask
from hubel.tasks.text_recognition.labels import compute_edit_distance


@pytest.mark.parametrize(
    ("source", "target", "expected"), [("kitten", "sitting", 3), ("", "07", 2), ("07", "07", 0)]
)
def test_edit_distance(source, target, expected):
    assert compute_edit_distance(source, target) == expected


def test_random_codes_resemble_sequences():
    numbers = np.random.default_rng(0).integers(10**5, size=300)
    assert TextRecognitionTask.resembles_labels([f"{number:05}" for number in numbers])


@pytest.mark.parametrize(
    "labels",
    [list(map(str, range(1000))) * 3, [f"kind {letter}" for letter in map(chr, range(65, 125))]],
    ids=["consecutive_ids", "names"],
)
def test_class_names_do_not_resemble_sequences(labels):
    assert not TextRecognitionTask.resembles_labels(labels)
