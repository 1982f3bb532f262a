from pathlib import Path

import pandas as pd
import pytest
from support.images import write_class_directories
from support.training import train_quickly

from hubel.errors import DataError


@pytest.fixture
def table():
    """Every fifth label is a suggestion."""
    paths = write_class_directories(Path("d"), {"disc": 15, "cross": 15})
    labels = [path.parent.name for path in paths]
    sources = ["suggestion", "user", "", "user", "user"] * 6
    return pd.DataFrame({"path": paths, "label": labels, "label_source": sources})


def test_suggestions_are_trained_on_but_never_validated(table):
    model = train_quickly(table, "m", learn_from_valid=True)
    split = pd.read_csv("m/split.csv")
    assert model.scores["count"] == 24
    assert model.card.training.sample_count == 30
    assert set(split["split"][table["label_source"] == "suggestion"]) == {"train"}


def test_suggestions_in_a_predefined_validation_split_are_not_scored(table):
    table["split"] = (["train"] * 9 + ["valid"] * 6) * 2
    assert train_quickly(table).scores["count"] == 10


def test_many_suggestions_cannot_leak_the_validation_labels(table, capsys):
    table["label_source"] = ["suggestion", "user"] * 15
    assert train_quickly(table, learn_from_valid=True).card.training.sample_count == 15
    assert "Not training on 15 images" in capsys.readouterr().err


def test_many_suggestions_are_trained_on_beside_a_validation_split(table):
    table["label_source"] = (["suggestion"] * 9 + ["user"] * 6) * 2
    table["split"] = (["train"] * 9 + ["valid"] * 6) * 2
    assert train_quickly(table).card.training.sample_count == 18


def test_a_class_that_has_only_suggestions_is_trained_on(table):
    table["label_source"] = ["suggestion"] * 15 + ["user"] * 15
    assert train_quickly(table).classes == ["cross", "disc"]


def test_evaluate_omits_suggestions(table):
    assert train_quickly(table).evaluate(table)["count"] == 24


def test_a_table_of_suggestions_trains_a_model_without_a_score(table, capsys):
    model = train_quickly(table.assign(label_source="suggestion"))
    assert model.scores == {}
    assert "Set label_source to 'user'" in capsys.readouterr().err


def test_evaluate_rejects_a_table_of_suggestions(table):
    with pytest.raises(DataError, match="were suggested by a model"):
        train_quickly(table).evaluate(table.assign(label_source="suggestion"))


def test_changed_cells_of_the_suggested_column_are_suggestions(table):
    table = table.drop(columns="label_source").assign(suggested=table["label"])
    table.loc[:3, "suggested"] = table["label"].iloc[-1]
    assert train_quickly(table, label_column="suggested").scores["count"] == 26


def test_an_unknown_label_source_is_an_error(table):
    with pytest.raises(DataError, match="'label_source' contains robot"):
        train_quickly(table.assign(label_source="robot"))
