"""Models written by release 0.1.0 load, predict and save as they did in that release."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import hubel

# This import path works in every pytest import mode, whether or not `tests` is a package.
sys.path.append(str(Path(__file__).parent))

from release_fixtures import (
    CPU_OPTIONS,
    FIXTURE_DIRECTORY,
    collect_key_paths,
    extract_data,
    extract_model,
    read_fixture_json,
    record_predictions,
)

FIXTURE_NAMES = sorted(path.stem for path in FIXTURE_DIRECTORY.glob("models/*.zip"))
ONNX_NAMES = [name for name in FIXTURE_NAMES if name.startswith("onnx_")]
DIRECTORY_NAMES = [name for name in FIXTURE_NAMES if name not in ONNX_NAMES]
# Float32 kernels of different CPUs differ by about 1e-5.
TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return extract_data(tmp_path_factory.mktemp("release_data"))


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HUBEL_CACHE", str(tmp_path / "cache"))


def check_predictions(name, model_path, data_directory):
    """Assert that the model predicts the values of fixture `name`, and return the model."""
    expected = read_fixture_json(name, "expected.json")
    model, predictions = record_predictions(model_path, expected["inputs"], data_directory)
    assert model.classes == expected["classes"]
    for actual, released in zip(predictions, expected["predictions"], strict=True):
        for key in ("error", "label", "labels", "unfamiliar"):
            assert actual[key] == released[key], key
        for key in ("confidence", "probabilities"):
            np.testing.assert_allclose(actual[key], released[key], atol=TOLERANCE, err_msg=key)
        for key, value in released["embedding"].items():
            np.testing.assert_allclose(
                actual["embedding"][key], value, rtol=TOLERANCE, atol=TOLERANCE, err_msg=key
            )
    return model


def assert_json_contains(actual, expected, path):
    """Assert that `actual` equals `expected`, apart from additional object keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key}"
            assert_json_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_json_contains(actual[index], value, f"{path}[{index}]")
    else:
        assert actual == expected, path


def test_no_fixture_is_missing():
    assert (len(DIRECTORY_NAMES), len(ONNX_NAMES)) == (32, 5)


@pytest.mark.parametrize("name", DIRECTORY_NAMES)
def test_model_predicts_and_saves_as_released(name, data_directory, tmp_path):
    directory, copy_directory = extract_model(name, tmp_path), tmp_path / "copy"
    model = check_predictions(name, directory, data_directory)

    model.save(copy_directory)

    expected_tensors = safetensors.numpy.load_file(directory / "model.safetensors")
    with safetensors.safe_open(copy_directory / "model.safetensors", "numpy") as file:
        assert sorted(file.keys()) == sorted(expected_tensors)
        for tensor_name, expected in expected_tensors.items():
            np.testing.assert_array_equal(
                file.get_tensor(tensor_name), expected, strict=True, err_msg=tensor_name
            )
        embedded_card = json.loads(file.metadata()["model.json"])
    expected_card = read_fixture_json(name, "model.json")
    del expected_card["hubel"]  # the version that wrote the file may change
    for card in (json.loads((copy_directory / "model.json").read_bytes()), embedded_card):
        assert "hubel" in card
        assert_json_contains(card, expected_card, "model.json")


@pytest.mark.parametrize("name", ONNX_NAMES)
def test_onnx_export_predicts_as_released(name, data_directory, tmp_path):
    check_predictions(name, extract_model(name, tmp_path) / "model.onnx", data_directory)


def test_released_split_manifest_identifies_training_samples(data_directory, tmp_path):
    model = hubel.load(extract_model("pca", tmp_path), **CPU_OPTIONS)
    assert model.evaluate(data_directory / "images" / "train")["learnt"] == 36


@pytest.mark.parametrize(
    ("name", "effort"), [("pretrained_convnext", "default"), ("pretrained_mobilenet", "fast")]
)
def test_default_backbone_stores_released_tensor_names(name, effort, data_directory, tmp_path):
    backbone = read_fixture_json(name, "backbone.json")
    released_directory, directory = extract_model(name, tmp_path), tmp_path / "trained"
    options = {"arch": backbone["arch"], "effort": effort, "size": 32, "epochs": 0}

    hubel.train(data_directory / "images", directory, report=False, **options, **CPU_OPTIONS)

    tensors = safetensors.numpy.load_file(directory / "model.safetensors")
    released_tensors = safetensors.numpy.load_file(released_directory / "model.safetensors")
    assert {key: value.shape for key, value in tensors.items()} == {
        key: value.shape for key, value in released_tensors.items()
    }
    for key in backbone["tensors"]:
        assert np.array_equal(tensors[key], released_tensors[key]), key
    card = json.loads((directory / "model.json").read_bytes())
    released_card = read_fixture_json(name, "model.json")
    assert_json_contains(card["network"], released_card["network"], "network")
    assert collect_key_paths(released_card) - collect_key_paths(card) == set()
