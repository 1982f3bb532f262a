"""A new modality works through every stage, given only its module and a registry line."""

from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support.commands import run_hubel
from support.toy_modality import READING_COUNT

import hubel
from hubel.config.registry import MODALITIES
from hubel.deploy.app import make_app


@pytest.fixture(scope="module", autouse=True)
def registered_modality():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(MODALITIES, "sensor", "support.toy_modality:SensorModality")
        yield


def write_signals(directory, count, seed):
    """Write sine waves whose class is their frequency."""
    rng = np.random.default_rng(seed)
    for label, frequency in [("slow", 0.2), ("fast", 2)]:
        (directory / label).mkdir(parents=True)
        for index in range(count):
            wave = np.sin(frequency * np.arange(READING_COUNT) + rng.uniform(0, 7))
            readings = 128 + 80 * wave + rng.uniform(-40, 40, READING_COUNT)
            (directory / label / f"{index}.sensor").write_bytes(readings.astype("u1").tobytes())


@pytest.fixture(scope="module")
def trained(registered_modality, tmp_path_factory):
    root = tmp_path_factory.mktemp("sensor")
    write_signals(root / "train", 110, seed=0)
    write_signals(root / "test", 10, seed=1)
    result = run_hubel("train", root / "train", "--out", root / "model")
    assert result.exit_code == 0, result.stderr
    return SimpleNamespace(
        directory=root / "model", test_data=root / "test", signal=root / "test/fast/0.sensor"
    )


def test_evaluate_scores_new_data(trained):
    [scores] = run_hubel("evaluate", trained.directory, trained.test_data, "--json").records
    assert scores["accuracy"] == 1


def test_explain_prints_the_modalitys_own_summary(trained):
    [explanation] = run_hubel("explain", trained.directory, trained.signal, "--json").records
    assert explanation["reading"] in range(READING_COUNT)


def test_the_export_predicts(trained):
    result = run_hubel("export", trained.directory, "--out", "sensor.onnx")
    assert result.exit_code == 0, result.stderr
    assert hubel.load("sensor.onnx").predict(trained.signal)[0].label == "fast"


def test_the_server_predicts(trained):
    with TestClient(make_app(hubel.load(trained.directory)), base_url="http://localhost") as client:
        assert (
            client.post("/predict", content=trained.signal.read_bytes()).json()["label"] == "fast"
        )
