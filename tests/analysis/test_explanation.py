"""`hubel explain`."""

from pathlib import Path

import pytest
from PIL import Image
from support.commands import run_hubel

import hubel
from hubel.errors import UsageError


@pytest.fixture(scope="module")
def record(model, image_dataset, tmp_path_factory):
    path, output_path = image_dataset / "train/cross/70.png", tmp_path_factory.mktemp("x") / "x.png"
    [record] = run_hubel("explain", model.path, path, "--json", "--out", output_path).records
    return record


def test_training_sample_is_its_own_nearest_neighbor(record):
    assert Path(record["nearest"][0]["path"]).name == "70.png"


def test_neighbors_share_the_label(record):
    assert {neighbor["label"] for neighbor in record["nearest"]} == {"cross"}


def test_one_activation_is_shown_per_resolution(record):
    assert [layer["shape"][1] for layer in record["layers"]] == [48, 24, 12, 6, 3]


def test_figure_is_written(record):
    assert Image.open(record["sheet"]).width > 500


@pytest.mark.parametrize("name", ["shared", "resnet18.a1_in1k"])
def test_model_without_training_samples_has_no_neighbors(model, image_dataset, run_command, name):
    model.save("shared")
    [record] = run_command("explain", name, image_dataset / "test/disc/0.png", "--json").records
    assert record["nearest"] == []


def test_unknown_label_is_an_error(model, image_dataset, run_command):
    result = run_command("explain", model.path, image_dataset / "test/disc/0.png", "--label", "cat")
    assert "no class" in result.stderr


def test_several_inputs_are_rejected(model, image_dataset):
    with pytest.raises(UsageError, match="Expected one image"):
        hubel.explain(model, image_dataset / "test/disc")
