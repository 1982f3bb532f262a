"""Every modality and task works through every command that supports it."""

import shutil
import signal
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from support import datasets
from support.commands import run_hubel
from support.large_images import write_tiled_dataset
from support.surfaces import write_anomaly_dataset

import hubel
from hubel.config.registry import MODALITIES, TASKS
from hubel.core.capabilities import Capability
from hubel.deploy.app import make_app

TEST_COUNT = 24
FLOAT32 = ("--precision", "float32")
COMMON_RECIPE = (
    "effort = 'fast'\nprecision = 'float32'\nvalid_share = 0.4\nlearn_from_valid = false"
)


class Case(NamedTuple):
    write_dataset: Callable
    sample_count: int
    recipe: str
    # The key that `explain --json` adds, and how a report embeds an input.
    saliency_key: str
    preview_markup: str
    metric: str = "accuracy"


CASES = {
    "image": Case(datasets.write_image_dataset, 80, "epochs = 2", "box", "data:image/jpeg"),
    "tiles": Case(
        write_tiled_dataset, 40, "epochs = 12\ntile = 64\nsize = 64", "tile", "data:image/jpeg"
    ),
    "video": Case(
        datasets.write_video_dataset,
        75,
        "epochs = 12\nframes = 8\narch = 'resnet18.a1_in1k'",
        "frames",
        "data:image/webp",
    ),
    "audio": Case(datasets.write_audio_dataset, 90, "epochs = 10", "region", "<audio controls"),
    "text": Case(datasets.write_text_dataset, 200, "epochs = 4", "words", "<blockquote"),
    "regression": Case(
        datasets.write_regression_dataset, 80, "epochs = 2", "box", "data:image/jpeg", "mae"
    ),
    "sequence": Case(
        datasets.write_sequence_dataset,
        130,
        "epochs = 70\nsize = 16\ntask = 'sequence'",
        "parts",
        "data:image/jpeg",
    ),
    "caption": Case(
        datasets.write_caption_dataset, 80, "epochs = 8", "parts", "data:image/jpeg", "bleu4"
    ),
    "anomaly": Case(
        write_anomaly_dataset,
        32,
        "task = 'anomaly'\narch = 'resnet18.a1_in1k'\nsize = 64",
        "box",
        "data:image/jpeg",
        "auroc",
    ),
}

pytestmark = pytest.mark.slow


class Interrupt(hubel.Callback):
    def handle_step_end(self, state):
        if state.step == 3:
            signal.raise_signal(signal.SIGINT)


def run_successfully(*arguments):
    result = run_hubel(*arguments)
    assert result.exit_code == 0, result.stderr
    return result


def assert_same_answer(actual, expected):
    if "value" in expected:
        assert actual["value"] == pytest.approx(expected["value"], abs=0.01)
        assert actual["interval"] == pytest.approx(expected["interval"], abs=0.01)
    else:
        assert actual["label"] == expected["label"]
    if "score" in expected:
        assert actual["score"] == pytest.approx(expected["score"], abs=1e-3)
        assert actual["box"] == expected["box"]


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=pytest.mark.xdist_group(f"contract {name}")) for name in CASES
    ],
)
def trained(request, tmp_path_factory):
    """A model whose training was interrupted and resumed, with its data and its results."""
    case, rng = CASES[request.param], np.random.default_rng(0)
    root = tmp_path_factory.mktemp(request.param)
    train_data, _ = case.write_dataset(root / "train", case.sample_count, rng)
    test_data, test_input = case.write_dataset(root / "test", TEST_COUNT, rng)
    directory, recipe = root / "model", root / "recipe.toml"
    recipe.write_text(f"{COMMON_RECIPE}\n{case.recipe}")
    if case is not CASES["anomaly"]:  # A memory bank has no training steps to interrupt.
        with pytest.raises(KeyboardInterrupt):
            hubel.train(train_data, directory, recipe=recipe, callbacks=[Interrupt()])
    resumed = run_successfully(
        "train", train_data, "--out", directory, "--recipe", recipe, "--resume"
    )
    report = root / "evaluation.html"
    evaluated = run_successfully(
        "evaluate", directory, test_data, "--json", "--report", report, *FLOAT32
    )
    model = hubel.load(directory, precision="float32")
    return SimpleNamespace(
        case=case,
        directory=directory,
        model=model,
        training_log=resumed.stderr,
        test_data=test_data,
        test_input=test_input,
        all_inputs=[
            test_input,
            test_data if model.card.modality.has_text_inputs else root / "test",
        ],
        scores=evaluated.records[0],
        evaluation_report=report,
        prediction=run_successfully("predict", directory, test_input, "--json", *FLOAT32).records[
            0
        ],
    )


def test_the_cases_cover_every_modality_and_every_task_with_its_own_head():
    assert set(MODALITIES) | set(TASKS) - {"label", "multilabel", "unlabelled"} <= set(CASES)


def test_training_resumes_from_its_checkpoint(trained):
    has_steps = trained.case is not CASES["anomaly"]
    assert ("Resuming from step 3" in trained.training_log) == has_steps


def test_training_logs_validation_scores_by_epoch(trained):
    has_epochs = trained.case is not CASES["anomaly"]
    assert (f"validation {trained.case.metric}" in trained.training_log) == has_epochs


def test_reports_show_the_inputs(trained):
    assert trained.case.preview_markup in (trained.directory / "report.html").read_text()
    assert trained.case.preview_markup in trained.evaluation_report.read_text()


def test_the_model_generalizes_and_is_calibrated(trained):
    assert trained.scores["count"] == TEST_COUNT
    assert trained.scores.get("r2", trained.scores[trained.case.metric]) > 0.7
    assert trained.scores.get("ece", 0) < 0.25


def test_evaluate_prints_a_summary(trained):
    result = run_successfully("evaluate", trained.directory, trained.test_data)
    assert trained.model.card.task.headline_metrics[trained.case.metric] in result.stdout


def test_the_predicted_label_is_the_top_label(trained):
    if trained.case is CASES["regression"]:
        value = trained.prediction["value"]
        assert float(trained.prediction["label"]) == pytest.approx(value, abs=1e-3)
    elif trained.case is CASES["anomaly"]:
        assert trained.prediction["label"] == "anomalous"
        assert trained.prediction["score"] > trained.prediction["threshold"]
    else:
        assert trained.prediction["label"] == trained.prediction["top"][0]["label"]
    assert 0 < trained.prediction["confidence"] <= 1


def test_explain_locates_the_evidence_and_finds_neighbors(trained):
    arguments = trained.directory, trained.test_input, "--json", "--out", "explanation.png"
    [explanation] = run_successfully("explain", *arguments).records
    assert_same_answer(explanation, trained.prediction)
    assert explanation[trained.case.saliency_key]
    assert len(explanation["nearest"]) == 6
    assert Image.open("explanation.png").width > 500


def test_the_two_shared_files_predict_the_same_in_any_batch(trained):
    Path("shared").mkdir()
    for name in ("model.json", "model.safetensors"):
        shutil.copy(trained.directory / name, "shared")
    predictions = hubel.load("shared", precision="float32").predict(trained.all_inputs)
    assert len(predictions) == TEST_COUNT + 1
    assert_same_answer(predictions[0].to_json(), trained.prediction)
    assert predictions[0].confidence == pytest.approx(trained.prediction["confidence"], abs=1e-3)


def test_the_server_predicts_the_same(trained):
    is_text = isinstance(trained.test_input, str)
    body = trained.test_input if is_text else trained.test_input.read_bytes()
    with TestClient(make_app(trained.model), base_url="http://localhost") as client:
        response = client.post("/predict", content=body).json()
        assert_same_answer(response, trained.prediction)
        assert response["confidence"] == pytest.approx(trained.prediction["confidence"], abs=1e-3)
        assert client.post("/predict", content=b"\xff\0\x01" * 9).status_code == 422
        assert client.get("/model").json()["task"] == trained.model.card.task.name


def test_the_audit_table_is_valid_input(trained):
    flags = "--json", "--out", "audit.csv", "--effort", "fast", "--task"
    task_name, metric = trained.model.card.task.name, trained.case.metric
    [audit] = run_successfully("audit", trained.test_data, *flags, task_name).records
    assert (audit["count"], audit["unreadable"]) == (TEST_COUNT, [])
    assert trained.model.evaluate("audit.csv")[metric] == pytest.approx(trained.scores[metric])


def assert_refused(*arguments):
    result = run_hubel(*arguments)
    assert result.exit_code == 2
    assert len(result.stderr.splitlines()) == 1


def test_only_image_classifiers_can_be_attacked_fooled_and_distilled(trained):
    if trained.case is CASES["image"]:
        arguments = trained.directory, trained.test_data, "--no-damage", "--json"
        [attack] = run_successfully("attack", *arguments).records
        assert attack["clean"] == trained.scores["accuracy"]
    else:
        assert_refused("attack", trained.directory, trained.test_data)
        assert_refused("fool", trained.directory)
        assert_refused("export", trained.directory, "--shrink")


def test_inspect_measures_gradients_except_for_captions_and_anomalies(trained):
    if trained.case in (CASES["caption"], CASES["anomaly"]):
        assert_refused("inspect", trained.directory)
    else:
        arguments = trained.directory, "--data", trained.test_data, "--json"
        [inspection] = run_successfully("inspect", *arguments).records
        assert any(layer["gradient"] for layer in inspection["layers"])


def test_the_export_predicts_the_same_except_for_captions(trained):
    if trained.case is CASES["caption"]:
        assert not trained.model.card.has_capability(Capability.EXPORT)
        assert_refused("export", trained.directory)
        return
    run_successfully("export", trained.directory, "--out", "model.onnx")
    exported = hubel.load("model.onnx").predict(trained.all_inputs)
    for expected, actual in zip(trained.model.predict(trained.all_inputs), exported, strict=True):
        assert_same_answer(actual.to_json(), expected.to_json())
        assert actual.unfamiliar == expected.unfamiliar
        assert actual.confidence == pytest.approx(expected.confidence, abs=0.003)
