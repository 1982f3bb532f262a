import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support.images import write_class_directories

import hubel
from hubel.deploy.app import make_app
from hubel.errors import DataError, ModelError, UsageError

FLOAT32 = "--precision", "float32"


@pytest.fixture(scope="module")
def new_images(tmp_path_factory):
    """Images of the model's classes, so small that it makes mistakes."""
    directory = tmp_path_factory.mktemp("new-camera")
    class_counts = dict.fromkeys(["disc", "cross", "bars"], 25)
    write_class_directories(directory, class_counts, seed=5, size=(9, 9))
    return directory


@pytest.fixture(scope="module")
def paths(new_images):
    return sorted(new_images.glob("*/*.png"))


@pytest.fixture(scope="module")
def calibrated(model, new_images, tmp_path_factory):
    """A model with a guaranteed recall, which also abstains."""
    directory = tmp_path_factory.mktemp("calibrated")
    hubel.calibrate(model, new_images, recall={"disc": 0.8}, out=directory)
    # These images are too few to guarantee an accuracy as well.
    card = json.loads((directory / "model.json").read_text())
    card["target"]["min_confidence"] = 0.9
    (directory / "model.json").write_text(json.dumps(card))
    return hubel.load(directory, precision="float32")


@pytest.fixture(scope="module")
def expected_labels(calibrated, paths):
    return [prediction.label for prediction in calibrated.predict(paths)]


def test_the_rule_changes_labels_and_abstains(model, paths, expected_labels):
    original_labels = [prediction.label for prediction in model.predict(paths)]
    assert original_labels[-25:].count("disc") < 20 < expected_labels[-25:].count("disc")
    assert None in expected_labels


def test_evaluate_applies_the_rule(calibrated, new_images, expected_labels):
    scores = calibrated.evaluate(new_images)
    assert scores["per_class"]["disc"]["recall"] == expected_labels[-25:].count("disc") / 25
    assert scores["answered"]["count"] == 75 - expected_labels.count(None)


def test_the_server_applies_the_rule(calibrated, paths, expected_labels):
    files = [("files", (path.name, path.read_bytes())) for path in paths]
    with TestClient(make_app(calibrated), base_url="http://localhost:8000") as client:
        assert [
            row["label"] for row in client.post("/predict", files=files).json()
        ] == expected_labels
        assert client.get("/model").json()["guarantees"] == {"recall": {"disc": 0.8}}


@pytest.mark.slow
def test_the_export_and_its_metadata_apply_the_rule(calibrated, paths, expected_labels):
    import onnx

    predictions = hubel.load(hubel.export(calibrated, "m.onnx").path).predict(paths)
    assert [prediction.label for prediction in predictions] == expected_labels
    metadata = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    keys = "classes", "class_weights", "min_confidence", "recall_classes"
    names, weights, min_confidence, recall_classes = (json.loads(metadata[key]) for key in keys)
    for prediction in predictions:
        index = np.argmax(prediction.probabilities * weights)
        answers = (
            prediction.probabilities[index] >= min_confidence or names[index] in recall_classes
        )
        assert prediction.label == (names[index] if answers else None)


def test_new_data_calibrates_the_confidence_in_the_weights(model, calibrated, new_images):
    evaluation = calibrated.evaluate(new_images)
    original = model.evaluate(new_images)
    losses = [
        model.card.task.compute_loss(e.predictions, e.targets) for e in (evaluation, original)
    ]
    assert losses[0] < losses[1]
    assert evaluation["ece"] == pytest.approx(calibrated.scores["ece"], abs=1e-4)


def test_new_data_alone_fits_the_stored_guarantees_again(model, new_images):
    recalibrated = hubel.calibrate(hubel.calibrate(model, recall={"disc": 0.9}), new_images)
    assert recalibrated.scores["per_class"]["disc"]["recall"] == 1


def test_command_uses_the_held_out_predictions_and_keeps_the_original(model, run_command):
    shutil.copytree(model.path, "m")
    [result] = run_command("calibrate", "m", "--recall", "disc=95%", "--json", *FLOAT32).records
    assert (result["path"], result["scores"]["count"]) == ("m-calibrated", 210)
    assert hubel.load("m-calibrated").card.calibration["guarantees"] == {"recall": {"disc": 0.95}}
    assert Path("m/model.json").read_bytes() == (model.path / "model.json").read_bytes()


def test_overwrite_keeps_the_history(model, run_command):
    shutil.copytree(model.path, "m")
    result = run_command("calibrate", "m", "--accuracy", "0.95", "--overwrite", *FLOAT32)
    assert "the accuracy of the answers is at least 95%, with 90% confidence" in result.stdout
    assert hubel.load("m").card.calibration["guarantees"] == {"accuracy": 0.95}
    assert Path("m/split.csv").read_bytes() == (model.path / "split.csv").read_bytes()


def test_another_model_is_not_replaced(model, calibrated):
    with pytest.raises(ModelError, match="already contains a model"):
        hubel.calibrate(model, accuracy=0.9, out=calibrated.path)


def test_predictions_of_other_weights_are_ignored(model, calibrated):
    model.save("m")
    shutil.copy(calibrated.path / "held_out.safetensors", "m")
    with pytest.raises(ModelError, match="has no held-out predictions"):
        hubel.calibrate("m", accuracy=0.9)


def test_training_images_are_rejected(model, image_dataset):
    for name in ("disc", "bars"):
        Path("data", name).mkdir(parents=True)
        shutil.copy(next((image_dataset / "train" / name).iterdir()), Path("data", name))
    with pytest.raises(DataError, match="was trained on 2 of the 2 images"):
        hubel.calibrate(model, "data", recall={"disc": 0.9})


def test_distillation_does_not_drop_a_calibration_on_new_data(calibrated):
    with pytest.raises(UsageError, match="calibration on new data would not hold"):
        hubel.export(calibrated, "m.onnx", shrink=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to calibrate"),
        ({"false_positive_rate": 0.05}, "--false-positive-rate is not supported"),
        ({"recall": {"ring": 0.9}}, "no class 'ring'"),
    ],
)
def test_invalid_request_is_explained(model, arguments, message):
    with pytest.raises(UsageError, match=message):
        hubel.calibrate(model, **arguments)
