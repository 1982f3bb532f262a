import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubel.utils.files import format_csv, format_json, unescape_cell, write_atomically
from hubel.utils.paths import derive_dataset_name, find_unused_path, sanitize_file_name

CELL_TEXT = st.text("'=+-@\t\r\n ,\"aé1", min_size=1)


def read_first_cell(content):
    return list(csv.reader(io.StringIO(content.decode(), newline="")))[1][0]


@given(CELL_TEXT)
def test_a_csv_cell_survives_a_round_trip(text):
    assert unescape_cell(read_first_cell(format_csv(["name"], [[text]]))) == text


@given(CELL_TEXT)
def test_a_csv_cell_never_starts_a_formula(text):
    assert read_first_cell(format_csv(["name"], [[text]]))[0] not in "=+-@\t\r"


def test_non_finite_numbers_become_null():
    text = format_json({"values": [float("nan"), float("inf"), 1.5]})
    assert json.loads(text) == {"values": [None, None, 1.5]}


def test_a_failed_write_keeps_the_previous_file():
    path = Path("result.txt")
    path.write_text("previous")
    with pytest.raises(RuntimeError), write_atomically(path, "utf-8") as stream:
        stream.write("partial")
        raise RuntimeError
    assert [file.read_text() for file in Path().iterdir()] == ["previous"]


@given(st.text())
def test_a_sanitized_name_stays_inside_its_directory(text):
    directory = Path("/output")
    assert (directory / sanitize_file_name(text)).resolve().parent == directory


def test_an_unused_path_gets_the_next_number():
    Path("a.csv").touch()
    Path("a-2.csv").touch()
    assert find_unused_path(Path("a.csv")) == Path("a-3.csv")


@pytest.mark.parametrize("source", ["flowers.zip", "flowers/train", "flowers-{000..009}.tar"])
def test_the_dataset_name_omits_suffixes_splits_and_patterns(source):
    assert derive_dataset_name(source) == "flowers"
