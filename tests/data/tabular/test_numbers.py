import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.datasets import write_table
from support.readers import load

from hubel.api.arguments import announce_dataset
from hubel.config.recipe import Recipe
from hubel.data.tabular.numbers import parse_quantities
from hubel.errors import DataError

DECIMALS = [f"{index * 1.37:.2f}" for index in range(30)]


def parse_column(cells, **options):
    numbers, unit = parse_quantities(cells, "t.csv", **options)
    return [float(numbers[cell]) for cell in cells], unit


def load_column(header, cells, **options):
    rows = [(f"This is text {index}", cell) for index, cell in enumerate(cells)]
    return load(write_table("t.csv", ["text", header], rows), **options)


@pytest.mark.parametrize(
    ("cells", "expected", "unit"),
    [
        (["1,5", "1,250", "3"], [1.5, 1.25, 3], ""),
        (["1.5", "1,250", "1,000,000"], [1.5, 1250, 1e6], ""),
        (["1.234,5", "2.000"], [1234.5, 2000], ""),
        (["1\N{NO-BREAK SPACE}234,5", "1'000", "12,34,567.5"], [1234.5, 1000, 1234567.5], ""),
        (["\N{MINUS SIGN}2", "+.5", "1E-3", "(4.5)"], [-2, 0.5, 0.001, -4.5], ""),
        (["12.5%", "7 %", "0"], [12.5, 7, 0], "%"),
        (["-$1,200.50", "$3"], [-1200.5, 3], "$"),
        (["1 year", "2 years"], [1, 2], "years"),
        (["21,5 °C", "-3°C"], [21.5, -3], "°C"),
    ],
)
def test_numbers_are_read_as_people_type_them(cells, expected, unit):
    assert parse_column(cells) == (expected, unit)


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,"]))
def test_grouped_digits_are_read_in_any_locale(cents, marks):
    cells = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    assert parse_column(cells)[0] == [value / 100 for value in cents]


def test_a_semicolon_table_has_decimal_commas():
    assert parse_column(["1,250"], has_decimal_comma=True)[0] == [1.25]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,250", "980"], "could be 1250 or 1.250"),
        (["1.5 kg", "900 g"], "different units"),
        (["15%", "0.2"], "different units"),
        *((["1", cell], "not a number") for cell in ("<0.5", "3-4", "1.2.3", "inf", "1e99", "1 2")),
    ],
)
def test_an_ambiguous_or_invalid_cell_is_an_error(cells, message):
    with pytest.raises(DataError, match=message):
        parse_column(cells)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("label", DECIMALS, "regression"),
        ("value", [cell.replace(".", ",") for cell in DECIMALS], "regression"),
        ("age", [*range(18, 60)] * 3, "regression"),
        ("label", [f"{index} mm" for index in range(30)], "regression"),
        ("grade", [1, 2, 3, 4, 5] * 6, "label"),
        ("grade", [1, 1.5, 2, 2.5, 3] * 6, "label"),
        ("label", [*range(100)] * 3, "label"),
        ("species", [*range(0, 300, 7)] * 3, "label"),
        ("class", DECIMALS, "label"),
        ("size", [f"{index:03}" for index in range(30)], "label"),
    ],
)
def test_only_measurements_select_regression(header, cells, expected):
    assert load_column(header, cells).task_name == expected


def test_a_few_integers_get_a_notice_that_names_the_flag(capsys):
    announce_dataset(load_column("grade", [1, 2, 3] * 4), Recipe())
    assert "pass --task regression" in capsys.readouterr().err


def test_rows_without_a_value_are_skipped():
    dataset = load_column("value", [*DECIMALS, "", "n/a", "-", "#DIV/0!"])
    assert (len(dataset.samples), len(dataset.skipped)) == (30, 4)


def test_a_typing_error_among_measurements_is_named():
    with pytest.raises(DataError, match=r"'3\.\.5' is not a number"):
        load_column("value", [*DECIMALS, "3..5"])


def test_the_value_column_is_found_beside_an_index_and_a_category():
    rows = [(index, f"Text number {index}", "AB"[index % 2], index % 4) for index in range(8)]
    dataset = load(
        write_table("t.csv", ["", "text", "site", "stars"], rows), task_name="regression"
    )
    assert [sample.labels for sample in dataset.samples[2:4]] == [("2",), ("3",)]


def test_an_array_of_floats_selects_regression_unless_it_holds_class_ids():
    images = np.zeros((30, 8, 8), np.uint8)
    assert load((images, np.linspace(0, 1, 30, dtype=np.float32))).task_name == "regression"
    assert load((images, np.arange(30.0) % 3)).task_name == "label"
