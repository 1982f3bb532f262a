import pytest

from hubel.utils.logging import escape_control_characters, format_count, format_list


@pytest.mark.parametrize(
    ("count", "noun", "expected"),
    [(1, "class", "1 class"), (1200, "class", "1,200 classes"), (2, "copy", "2 copies")],
)
def test_a_count_has_the_matching_plural(count, noun, expected):
    assert format_count(count, noun) == expected


def test_a_long_list_is_truncated():
    assert format_list(range(10**9), 3) == "0, 1, 2, ..."


def test_terminal_escape_sequences_are_printed_literally():
    assert escape_control_characters("a\x1b[2J\u202eb") == "a\\x1b[2J\\u202eb"
