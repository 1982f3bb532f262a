import csv
import json
import shutil
from pathlib import Path

import pytest
from support.images import write_class_directories
from support.toy_task import ToyRegressionTask

from hubel.cli.predictions import PredictionWriter
from hubel.inference.predictor import Prediction
from hubel.utils.outputs import OutputWriter


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.fixture
def two_images():
    return write_class_directories(Path("data"), {"cross": 1, "disc": 1}, seed=2)


@pytest.fixture
def model_with_special_names(model):
    """Write `model/`, and `data/` with one image per class and a second file named `0.png`."""
    shutil.copytree(model.path, "model")
    card = json.loads(Path("model/model.json").read_text())
    card["target"]["classes"] = ["../../out", "=cmd()", "[red]\x1b[2J猫"]
    Path("model/model.json").write_text(json.dumps(card))
    write_class_directories(Path("data"), {"bars": 1, "cross": 1, "disc": 1}, seed=2)
    Path("data/more").mkdir()
    Path("data/more/0.png").write_bytes(Path("data/bars/0.png").read_bytes() + b"another file")


def test_unreadable_inputs_are_reported_in_order(model, run_command):
    class_counts = {"cross": 2, "disc": 1}
    first, second, third = write_class_directories(Path("data/deep"), class_counts, seed=2)
    Path("data/notes.txt").write_text("ignored")
    Path("bad.jpg").write_text("<html>")
    inputs = [third, "bad.jpg", "data", "data/**/1.*", "*.gif"]
    result = run_command("predict", model.path, *inputs, "--json")
    assert result.exit_code == 1
    expected_paths = [third, "bad.jpg", first, second, third, second, "*.gif"]
    assert [record["path"] for record in result.records] == list(map(str, expected_paths))
    expected_error = "a web page or other markup, not an image"
    assert result.records[1] == {"path": "bad.jpg", "error": expected_error}


def test_top_lists_the_most_probable_classes(model, run_command, two_images):
    [record] = run_command("predict", model.path, two_images[1], "--json", "--top", 2).records
    assert record["label"] == "disc"
    assert len(record["top"]) == 2
    assert record["top"][0] == {"label": "disc", "confidence": record["confidence"]}


def test_csv_has_columns_for_the_top_classes(model, run_command, two_images):
    assert run_command("predict", model.path, "data", "--out", "out.csv", "--top", 2).exit_code == 0
    labels = [(row["label"], row["label_1"]) for row in read_csv_rows("out.csv")]
    assert labels == [("cross", "cross"), ("disc", "disc")]


def test_an_earlier_result_is_replaced(model, run_command, two_images):
    run_command("predict", model.path, "data", "--out", "out.csv", "--top", 2)
    assert run_command("predict", model.path, "data", "--out", "out.csv").exit_code == 0


def test_the_model_abstains_below_min_confidence(model, run_command, two_images):
    run_command("predict", model.path, "data", "--out", "out.jsonl", "--min-confidence", 1)
    lines = Path("out.jsonl").read_text().splitlines()
    assert [json.loads(line)["label"] for line in lines] == [None, None]


@pytest.mark.parametrize(
    ("file_name", "content"),
    [("labels.csv", "path,label\n"), ("labels.jsonl", '{"path": "a", "label": 1}')],
)
def test_an_unrelated_file_is_kept(model, run_command, two_images, file_name, content):
    Path(file_name).write_text(content)
    assert run_command("predict", model.path, "data", "--out", file_name).exit_code == 2
    assert Path(file_name).read_text() == content


@pytest.mark.usefixtures("model_with_special_names")
class TestSpecialClassNames:
    def test_control_characters_are_escaped(self, run_command):
        assert "[red]\\x1b[2J猫" in run_command("predict", "model", "data").stdout

    def test_sorting_twice_copies_each_file_once_inside_the_directory(self, run_command):
        for _ in range(2):
            run_command("predict", "model", "data", "--sort-into", "a/b/sorted")
        file_names = sorted(path.name for path in Path("a/b/sorted").glob("*/*"))
        assert file_names == ["0-2.png", "0.png", "1.png", "2.png"]
        assert len(list(Path("a").rglob("*.png"))) == 4
        assert len(list(Path("data").rglob("*.png"))) == 4

    def test_a_formula_is_escaped_in_csv(self, run_command):
        run_command("predict", "model", "data", "--out", "out.csv")
        assert read_csv_rows("out.csv")[1]["label"] == "'=cmd()"

    def test_sorting_into_the_dataset_is_refused(self, run_command):
        assert run_command("predict", "model", "data", "--sort-into", "data/sorted").exit_code == 2


def write_regression_predictions(output_path):
    predictions = [
        Prediction("bad.png", error="corrupt"),
        Prediction("a.png", "0.5", ["0.5"], 1, json_fields={"value": 0.5, "interval": [0, 1]}),
    ]
    writer = PredictionWriter(
        output_path=output_path,
        sort_directory=None,
        top_k=0,
        as_json=False,
        writer=OutputWriter("predict"),
    )
    writer.write_predictions(predictions, ToyRegressionTask(), input_columns=[])


def test_csv_has_the_tasks_own_columns_even_after_an_error():
    write_regression_predictions(Path("out.csv"))
    cells = [(row["path"], row["value"], row["interval"]) for row in read_csv_rows("out.csv")]
    assert cells == [("bad.png", "", ""), ("a.png", "0.5", "[0, 1]")]


def test_text_has_no_confidence_for_a_task_without_classes(capsys):
    write_regression_predictions(None)
    assert capsys.readouterr().out.split() == ["0.5", "a.png"]
