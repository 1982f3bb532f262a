import pytest

from hubel.data.split_names import find_split, infer_split, parse_split


@pytest.mark.parametrize(
    ("name", "split"),
    [("Val", "valid"), ("training_set", "train"), (" Test Images", "test"), ("x_test", None)],
)
def test_parse_split_matches_the_whole_name(name, split):
    assert parse_split(name) == split


@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("test-00000-of-00002", "test"),
        ("x_val", "valid"),
        ("t10k-images", "test"),
        ("latest", None),
    ],
)
def test_find_split_matches_any_word(name, split):
    assert find_split(name) == split


def test_infer_split_defaults_to_train():
    assert infer_split("shard-0") == "train"
