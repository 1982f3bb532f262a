import pytest

from hubel.errors import DataError
from hubel.tasks.captioning.tokenization import (
    join_words,
    select_frequent_words,
    select_public_words,
    split_words,
)


def test_only_apostrophes_in_a_word_are_kept():
    assert " ".join(split_words("The dog's ball, in a park")) == "the dog's ball in a park"


def test_each_chinese_character_is_a_token():
    assert split_words("一只狗 runs") == ["一", "只", "狗", "runs"]


def test_chinese_characters_are_joined_without_spaces():
    assert join_words(["一", "只", "狗", "runs"]) == "一只狗 runs"


@pytest.mark.parametrize(("count", "expected"), [(20, ["a", "dog"]), (2, ["a", "cat", "dog"])])
def test_rare_words_are_dropped_if_they_are_at_most_five_percent(count, expected):
    assert select_frequent_words(["a dog"] * count + ["a cat"]) == expected


def test_word_must_describe_several_groups():
    labels = [["a dog"], ["a dog"], ["a cat"], ["a cat"]]
    assert select_public_words(["a", "cat", "dog"], labels, [0, 1, 2, 2]) == ["a", "dog"]


def test_empty_vocabulary_is_rejected():
    with pytest.raises(DataError, match="2 unrelated images"):
        select_public_words(["dog"], [["dog"], ["dog"]], [0, 0])
