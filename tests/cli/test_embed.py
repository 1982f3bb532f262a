"""`hubel embed`, and the other output of inference that is an input: the CSV of `predict`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.images import write_class_directories
from support.training import train_quickly


@pytest.fixture
def paths():
    return sorted(write_class_directories(Path("new"), {"bars": 3, "disc": 3}))


def test_embed_saves_the_embedding_of_each_path(model, paths, run_command):
    result = run_command("embed", model.path, "new", "--out", "e.npz", "--precision", "float32")
    assert result.exit_code == 0, result.stderr
    arrays = np.load("e.npz")
    assert arrays["paths"].tolist() == list(map(str, paths))
    assert arrays["embeddings"] == pytest.approx(model.embed(paths), abs=1e-4)


def test_embed_omits_an_unreadable_input_and_fails(model, paths, run_command):
    paths[0].write_bytes(b"")
    result = run_command("embed", model.path, "new", "--out", "e.npz", "--json")
    assert result.exit_code == 1
    assert [row["path"] for row in result.records[0]["unreadable"]] == [str(paths[0])]
    assert len(np.load("e.npz")["embeddings"]) == 5


def test_embed_keeps_a_file_that_it_did_not_write(model, paths, run_command):
    Path("e.npz").write_bytes(b"mine")
    assert run_command("embed", model.path, "new", "--out", "e.npz").exit_code == 2
    assert Path("e.npz").read_bytes() == b"mine"


@pytest.mark.parametrize("name", ["predictions.csv", "results/predictions.csv"])
def test_predictions_train_a_model_from_another_directory(
    model, paths, run_command, monkeypatch, name
):
    table_path = Path(name).absolute()
    run_command("predict", model.path, "new", "--top", 2, "--out", name)
    table = pd.read_csv(table_path)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    retrained = train_quickly(table_path)
    assert set(table["label_source"]) == {"suggestion"}
    assert (retrained.classes, retrained.card.training.sample_count) == (["bars", "disc"], 6)
