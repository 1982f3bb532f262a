"""A task without classes works through every stage, given only its module and a registry line."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from support.commands import run_hubel
from support.datasets import write_regression_dataset

import hubel
from hubel.config.registry import TASKS
from hubel.core.task import Task
from hubel.deploy.app import make_app

# The targets are uniform in 0..1, so a constant prediction has an error of 0.25.
MAX_ERROR = 0.12

pytestmark = pytest.mark.xdist_group("new task")


@pytest.fixture(scope="module", autouse=True)
def registered_task():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(TASKS, "toy", "support.toy_task:ToyRegressionTask")
        yield


@pytest.fixture(scope="module")
def trained(registered_task, tmp_path_factory):
    root = tmp_path_factory.mktemp("toy")
    train_table, _ = write_regression_dataset(root / "train", 220, np.random.default_rng(0))
    test_table, _ = write_regression_dataset(root / "test", 30, np.random.default_rng(1))
    flags = "--task", "toy", "--effort", "fast", "--out", root / "model"
    result = run_hubel("train", train_table, *flags)
    assert result.exit_code == 0, result.stderr
    model, image = hubel.load(root / "model", precision="float32"), root / "test/0.png"
    return SimpleNamespace(
        summary=result.stdout,
        model=model,
        train_table=train_table,
        test_table=test_table,
        image=image,
        value=model.predict(image)[0].to_json()["value"],
    )


def test_the_toy_task_shares_no_code_with_the_built_in_regression(trained):
    assert type(trained.model.card.task).__bases__ == (Task,)
    assert "interval" not in trained.model.predict(trained.image)[0].to_json()


def test_train_reports_the_tasks_own_metric(trained):
    assert "mean absolute error" in trained.summary
    assert "mean absolute error" in (trained.model.path / "report.html").read_text().lower()


def test_evaluate_scores_new_data(trained):
    flags = "--json", "--report", "report.html"
    [scores] = run_hubel("evaluate", trained.model.path, trained.test_table, *flags).records
    assert scores["mae"] < MAX_ERROR
    assert Path("report.html").is_file()


def test_predict_prints_the_tasks_own_field(trained):
    flags = "--json", "--precision", "float32"
    [prediction] = run_hubel("predict", trained.model.path, trained.image, *flags).records
    assert prediction["value"] == pytest.approx(trained.value, abs=1e-4)


@pytest.mark.slow
def test_the_export_predicts_the_same_value(trained):
    result = run_hubel("export", trained.model.path, "--out", "toy.onnx")
    assert result.exit_code == 0, result.stderr
    [prediction] = hubel.load("toy.onnx").predict(trained.image)
    assert prediction.to_json()["value"] == pytest.approx(trained.value, abs=3e-3)


def test_the_server_returns_the_same_value(trained):
    with TestClient(make_app(trained.model), base_url="http://localhost") as client:
        response = client.post("/predict", content=trained.image.read_bytes())
        assert response.json()["value"] == pytest.approx(trained.value, abs=1e-3)
        assert client.get("/model").json()["task"] == "toy"


@pytest.mark.parametrize(
    "fields",
    [{"effort": "fast", "epochs": 1}, {"scratch": True, "size": 16, "epochs": 12}],
    ids=["fine-tuning", "from scratch"],
)
def test_gradient_descent_uses_the_tasks_own_loss(trained, fields):
    model = hubel.train(trained.train_table, task="toy", **fields)
    assert model.evaluate(trained.test_table)["mae"] < MAX_ERROR


def test_a_command_that_needs_classes_is_refused(trained):
    result = run_hubel("attack", trained.model.path, trained.test_table)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "not supported for a regression model" in result.stderr
