from pathlib import Path

import pytest
from support.readers import (
    EXPECTED_SUMMARY,
    format_rows,
    load,
    load_summary,
    write_image_table,
    write_images,
)

from hubel.data.tabular.paths import PathResolver
from hubel.errors import DataError


def test_paths_are_relative_to_the_table(monkeypatch):
    path = Path(write_image_table("path,label\n" + format_rows("{path},{label}\n"))).absolute()
    monkeypatch.chdir("img")
    assert load_summary(path) == EXPECTED_SUMMARY
    assert load_summary(path.parent) == EXPECTED_SUMMARY


def test_ids_resolve_to_the_split_that_the_table_is_named_after():
    write_images("train/1.png", "test/1.png", "test/2.png")
    dataset = load(write_image_table("id,label\n1,cat\n2,dog\n", "train.csv"))
    assert [sample.source.name for sample in dataset.samples] == ["train/1.png"]


@pytest.mark.parametrize(
    ("table_name", "files"),
    [
        ("t.csv", ["train/1.png", "test/1.png", "test/2.png"]),
        ("labels.csv", ["images/1.png", "labels/1.png"]),
    ],
)
def test_id_that_matches_several_files_is_rejected(table_name, files):
    write_images(*files)
    with pytest.raises(DataError, match="could be"):
        load(write_image_table("id,label\n1,cat\n2,dog\n", table_name))


def test_missing_file_does_not_resolve_to_one_in_a_subdirectory():
    write_images("1.png", "old/2.png")
    assert PathResolver(Path()).resolve_paths(["1.png", "2.png"]) == [Path("1.png"), None]


def test_image_is_preferred_among_files_with_the_same_stem():
    write_images("1.txt", "1.mov", "1.png")
    assert PathResolver(Path()).resolve_paths(["1"]) == [Path("1.png")]
