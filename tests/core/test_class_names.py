import unicodedata

import pytest

from hubel.core.class_names import find_class_names


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["10", "2", "1", "007", "7", "None"], ["1", "2", "007", "7", "10", "None"]),
        (["é", unicodedata.normalize("NFD", "é"), "猫"], ["é", "猫"]),
        (["a", "A"], ["A", "a"]),
    ],
    ids=["natural order", "Unicode forms", "single letters"],
)
def test_distinct_classes_are_sorted_without_a_notice(labels, expected, capsys):
    assert find_class_names(labels) == expected
    assert not capsys.readouterr().err


def test_spellings_are_merged_into_the_most_frequent_with_a_notice(capsys):
    assert find_class_names(["Cat", "cat", "cat ", "dog"]) == ["cat", "dog"]
    assert "one class" in capsys.readouterr().err
