import csv
from pathlib import Path

import pytest
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score
from support.images import write_class_directories

import hubel


@pytest.fixture(autouse=True)
def dataset_with_one_wrong_label():
    paths = write_class_directories(Path("data"), {"cross": 5, "disc": 5}, seed=2)
    paths[0].rename("data/disc/really-a-cross.png")


def test_json_has_the_metrics(model, run_command):
    [scores] = run_command("evaluate", model.path, "data", "--json").records
    assert (scores["count"], scores["accuracy"], scores["top5"]) == (10, 0.9, 1)
    expected = {"count": 4, "precision": 0.8, "recall": 1, "f1": 8 / 9}
    assert {key: scores["per_class"]["cross"][key] for key in expected} == pytest.approx(expected)
    assert 0 < scores["ece"] < 0.2


def test_reencoded_copies_do_not_narrow_the_interval(model):
    expected = model.evaluate("data")["interval"]
    for path in list(Path("data").glob("*/*.png")):
        Image.open(path).save(path.with_suffix(".bmp"))
    evaluation = model.evaluate("data")
    assert (evaluation["count"], evaluation["interval"]) == (20, pytest.approx(expected))


def test_recall_accepts_a_percentage(model, run_command):
    result = run_command("evaluate", model.path, "data", "--json", "--recall", "cross=100%")
    assert result.records[0]["at_recall"]["recall"] == 1


def test_too_few_samples_guarantee_no_recall(model, run_command):
    stdout = run_command("evaluate", model.path, "data", "--recall", "cross=0.95").stdout
    assert "cannot guarantee a recall of 95% on new images, which takes at least 45" in stdout


def test_json_has_the_areas_of_each_class(model):
    evaluation = model.evaluate("data")
    index = model.classes.index("disc")
    arguments = evaluation.targets == index, evaluation.predictions[:, index]
    per_class = evaluation["per_class"]
    assert per_class["disc"]["auroc"] == pytest.approx(roc_auc_score(*arguments))
    assert per_class["disc"]["average_precision"] == pytest.approx(
        average_precision_score(*arguments)
    )
    assert per_class["bars"]["auroc"] is None


def test_baseline_lists_the_samples_on_which_the_models_differ(model, run_command):
    swapped = model.card.task.model_copy(update={"class_names": ["cross", "bars", "disc"]})
    hubel.Model(model.card.model_copy(update={"task": swapped}), model.engine).save("swapped")
    result = run_command("evaluate", model.path, "data", "--baseline", "swapped", "--json")
    comparison = result.records[0]["baseline"]
    assert (comparison["value"], comparison["baseline_value"]) == (0.9, 0.5)
    assert (comparison["only_model_correct"], comparison["only_baseline_correct"]) == (4, 0)
    assert comparison["p_value"] == pytest.approx(2 / 2**4)
    disagreements = {Path(row["path"]).name: row for row in comparison["disagreements"]}
    assert len(disagreements) == 5
    assert disagreements["really-a-cross.png"]["baseline_predicted"] == "bars"


def test_a_model_does_not_differ_from_itself(model, run_command):
    stdout = run_command("evaluate", model.path, "data", "--baseline", model.path).stdout
    assert "do not show that either is better (paired test, p = 1)" in stdout


def test_mistakes_are_written_as_csv(model, run_command):
    run_command("evaluate", model.path, "data", "--mistakes", "mistakes.csv")
    [mistake] = csv.DictReader(Path("mistakes.csv").read_text().splitlines())
    assert (Path(mistake["path"]).name, mistake["predicted"]) == ("really-a-cross.png", "cross")


def test_text_has_the_accuracy_and_a_row_per_class(model, run_command):
    stdout = run_command("evaluate", model.path, "data").stdout
    assert "accuracy 90.0%" in stdout
    assert stdout.splitlines()[-2].split()[:5] == ["cross", "4", "80.0%", "100.0%", "88.9%"]


def test_mistakes_and_report_need_different_paths(model, run_command):
    result = run_command("evaluate", model.path, "data", "--mistakes", "out", "--report", "out")
    assert result.exit_code == 2
    assert "Use different paths" in result.stderr
