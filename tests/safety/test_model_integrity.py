"""Saving keeps a model's history, corrupt models are refused, and JSON output is standard."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image

import hubel
from hubel.deploy.app import make_app
from hubel.errors import HubelError, ModelError
from hubel.inference.engines.onnx_runtime import CHECKSUM_KEY
from hubel.utils.files import format_json

pytestmark = pytest.mark.usefixtures("data_and_model")

IMAGE_PATH = "data/disc/0.png"
HISTORY_FILES = ("split.csv", "report.html")


@pytest.fixture(scope="module")
def small_onnx_path(template_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    return hubel.export(template_directory / "model", path).path


def parse_standard_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def read_history(directory):
    return {
        name: path.read_bytes()
        for name in HISTORY_FILES
        if (path := Path(directory, name)).exists()
    }


def corrupt_file(path, fill_byte, byte_count=256):
    content = bytearray(Path(path).read_bytes())
    offset = len(content) * 3 // 4
    content[offset : offset + byte_count] = fill_byte * byte_count
    Path(path).write_bytes(content)


def edit_card(edit):
    path = Path("model/model.json")
    card = json.loads(path.read_text())
    edit(card)
    path.write_text(json.dumps(card))


@pytest.mark.parametrize("destination", ["model", "copy"])
def test_saving_over_the_same_model_keeps_its_history(destination):
    shutil.copytree("model", "copy")
    expected = read_history(destination)
    assert len(expected) == 2
    model = hubel.load("model")
    model.predict(IMAGE_PATH)
    model.save(destination, overwrite=True)
    assert read_history(destination) == expected


@pytest.mark.parametrize("file_name", ["model.json", "model.safetensors"])
def test_repairing_a_model_keeps_its_history(file_name):
    model, expected = hubel.load("model"), read_history("model")
    Path("model", file_name).write_bytes(b"corrupt")
    model.save("model", overwrite=True)
    assert read_history("model") == expected


def test_saving_a_modified_network_removes_the_stale_history():
    model = hubel.load("model")
    with torch.no_grad():
        next(model.network.parameters()).add_(1)
    model.save("model", overwrite=True)
    assert read_history("model") == {}
    assert hubel.load("model").classes == model.classes


def test_saving_over_other_class_names_removes_the_stale_history():
    shutil.copytree("model", "copy")
    edit_card(lambda card: card["target"].update(classes=["a", "b"]))
    hubel.load("model").save("copy", overwrite=True)
    assert read_history("copy") == {}


@pytest.mark.parametrize("fill_byte", [b"\x00", b"\xff"])
@pytest.mark.parametrize(
    "command_line",
    [f"predict model {IMAGE_PATH} --json", "export model", "train data --arch model --epochs 1"],
)
def test_corrupt_weights_are_refused(run_command, command_line, fill_byte):
    corrupt_file("model/model.safetensors", fill_byte)
    result = run_command(*command_line.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert "model.safetensors is corrupt" in result.stderr


def test_corrupt_format_1_weights_are_refused():
    with zipfile.ZipFile(Path(__file__).parents[1] / "storage" / "format-1.zip") as archive:
        archive.extractall("released")
    hubel.load("released")
    corrupt_file("released/model.safetensors", b"\xff")
    with pytest.raises(ModelError, match="corrupt"):
        hubel.load("released")


@pytest.mark.parametrize("fill_byte", [b"\x00", b"\xff"])
def test_a_corrupt_export_is_refused(small_onnx_path, fill_byte):
    tensors = onnx.load(small_onnx_path).graph.initializer
    tensor_bytes = max((tensor.raw_data for tensor in tensors), key=len)
    content = small_onnx_path.read_bytes().replace(tensor_bytes, fill_byte * len(tensor_bytes))
    Path("corrupt.onnx").write_bytes(content)
    with pytest.raises(ModelError, match="corrupt: its content does not match its checksum"):
        hubel.load("corrupt.onnx")


def test_exports_load_without_a_checksum_or_after_a_rewrite(small_onnx_path):
    expected = hubel.load(small_onnx_path).predict(IMAGE_PATH)
    graph = onnx.load(small_onnx_path)
    onnx.checker.check_model(graph)
    graph.doc_string = "rewritten by another tool"
    onnx.save(graph, "rewritten.onnx")
    assert graph.metadata_props.pop().key == CHECKSUM_KEY
    onnx.save(graph, "older.onnx")
    assert hubel.load("rewritten.onnx").predict(IMAGE_PATH) == expected
    assert hubel.load("older.onnx").predict(IMAGE_PATH) == expected


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_outputs_are_errors(run_command, value):
    model = hubel.load("model")
    with torch.no_grad():
        for parameter in model.network.head.parameters():
            parameter.fill_(value)
    model.save("broken")

    result = run_command("predict", "broken", IMAGE_PATH, "--json")
    assert result.exit_code == 1
    assert "NaN or infinite" in parse_standard_json(result.stdout)["error"]
    assert run_command("evaluate", "broken", "data").exit_code == 1
    with pytest.raises(HubelError, match="NaN or infinite"):
        model.embed(Image.open(IMAGE_PATH))
    with TestClient(make_app(model), base_url="http://localhost") as client:
        response = client.post("/predict", content=Path(IMAGE_PATH).read_bytes())
    assert "NaN or infinite" in parse_standard_json(response.text)["detail"]


def test_non_finite_numbers_are_encoded_as_null():
    value = {"a": [np.nan, (np.float64("inf"), 0.5)], "b": "NaN"}
    assert parse_standard_json(format_json(value)) == {"a": [None, [None, 0.5]], "b": "NaN"}


def test_non_finite_numbers_in_a_card_are_served_and_saved_as_null():
    edit_card(lambda card: card.update(scores={"ece": np.nan}, calibration={"scale": [np.inf]}))
    model = hubel.load("model")
    with TestClient(make_app(model), base_url="http://localhost") as client:
        assert parse_standard_json(client.get("/model").text)["scores"] == {"ece": None}
    model.save("copy")
    assert parse_standard_json(Path("copy/model.json").read_text())["scores"] == {"ece": None}
    assert hubel.load("copy").card.calibration == {"scale": [None]}


@pytest.mark.parametrize(
    ("section", "fields"),
    [
        ("recipe", {"future_key": 1}),
        ("recipe", {"optimiser": "future"}),
        ("recipe", {"normalise": "future", "components": 8}),
        ("recipe", {"layers": [{"type": "future"}]}),
        ("recipe", {"frames": 100_000}),
        ("training", {"future_key": 1}),
        ("scores", {"future_key": 1}),
        ("calibration", {"future_key": "text"}),
    ],
)
def test_unknown_informational_fields_do_not_prevent_loading(section, fields):
    expected = hubel.load("model").predict(IMAGE_PATH)
    edit_card(lambda card: card[section].update(fields))
    model = hubel.load("model")
    assert model.predict(IMAGE_PATH) == expected
    assert model.card.recipe.size == 8


@pytest.mark.parametrize(
    "edit",
    [
        lambda card: card.update(future_key=1),
        lambda card: card["network"].update(future_key=1),
        lambda card: card["network"]["whole"].update(layers=[{"type": "future"}]),
        lambda card: card["target"].update(task="future"),
        lambda card: card["preprocessing"].update(interpolation="future"),
        lambda card: card.update(hubel="99.0.0", network={**card["network"], "taps": [0] * 9}),
    ],
)
def test_unknown_fields_that_may_affect_predictions_require_a_newer_release(edit):
    edit_card(edit)
    with pytest.raises(ModelError, match="from a newer Hubel"):
        hubel.load("model")
