"""`hubel.train` from data to a scored model, with the default settings where possible."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.images import (
    create_background,
    create_image_arrays,
    paint_shape,
    write_class_directories,
)
from support.training import QUICK_FLAGS, train_quickly

import hubel
from hubel.errors import DataError, TrainingError


def read_split_rows(model_directory):
    return list(csv.DictReader(Path(model_directory, "split.csv").read_text().splitlines()))


def test_classes_are_sorted_by_name(model):
    assert model.classes == ["bars", "cross", "disc"]


def test_model_is_scored_on_a_validation_split(model):
    assert model.scores["method"] == "validation"


def test_linear_probe_is_refit_on_all_samples(model):
    assert model.card.training.refit_on_validation
    assert model.card.training.sample_count == 210


def test_model_generalizes_to_the_test_split(model, image_dataset):
    assert model.evaluate(image_dataset).accuracy >= 0.95


def test_model_directory_has_only_the_documented_files(model):
    file_names = sorted(path.name for path in model.path.iterdir())
    assert file_names == [
        "held_out.safetensors",
        "model.json",
        "model.safetensors",
        "report.html",
        "split.csv",
    ]


def test_split_manifest_omits_the_test_split(model):
    assert not any("/test/" in row["path"] for row in read_split_rows(model.path))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("class_counts", "size"),
    [
        ({"left": 120, "right": 120}, (64, 64)),
        ({"disc": 60, "cross": 60}, (384, 48)),
        ({"disc": 200, "cross": 10}, (64, 64)),
    ],
    ids=["mirrored classes", "wide images", "imbalanced classes"],
)
def test_defaults_suit_unusual_datasets(class_counts, size):
    model = hubel.train(create_image_arrays(class_counts, size=size))
    test_data = create_image_arrays(dict.fromkeys(class_counts, 30), 1, size)
    assert model.evaluate(test_data)["balanced_accuracy"] >= 0.95


def write_dark_images(directory, count):
    rng = np.random.default_rng(count)
    for class_name, gain in [("dim", 2), ("lit", 4)]:
        Path(directory, class_name).mkdir(parents=True)
        for index in range(count):
            background = np.asarray(create_background(rng, (48, 48)).convert("L"), np.uint16)
            pixels = (background + 40) * gain
            pixels[3, 5] = 65535  # A hot pixel.
            Image.fromarray(pixels).save(f"{directory}/{class_name}/{index}.png")


@pytest.mark.slow
def test_dark_16_bit_images_keep_their_relative_brightness():
    write_dark_images("train", 30)
    write_dark_images("test", 15)
    hubel.train("train", "m", report=False)
    model = hubel.load("m")
    assert model.card.preprocessing.scales == {"integer": (0, 1023)}
    assert model.evaluate("test")["balanced_accuracy"] >= 0.95


@pytest.fixture(scope="module")
def multilabel_table(tmp_path_factory):
    directory = tmp_path_factory.mktemp("multilabel")
    rng = np.random.default_rng(0)
    rows = []
    for index in range(260):
        image = create_background(rng, (96, 64))
        shapes = [shape for shape in ("disc", "cross") if rng.random() < 0.5]
        for shape, center_x in zip(shapes, rng.permutation([24, 72]), strict=False):
            paint_shape(image, shape, rng, (center_x, 32), 20)
        image.save(directory / f"{index}.png")
        rows.append((f"{index}.png", ";".join(shapes), "train" if index < 220 else "test"))
    path = directory / "labels.csv"
    pd.DataFrame(rows, columns=["path", "labels", "split"]).to_csv(path, index=False)
    return path


@pytest.mark.xdist_group("multilabel_table")
def test_multilabel_probe_trains_evaluates_and_predicts(multilabel_table, run_command):
    assert run_command("train", multilabel_table, "--effort", "fast", "--out", "m").exit_code == 0
    assert set(hubel.load("m").card.task.thresholds) == {"cross", "disc"}
    [scores] = run_command(
        "evaluate", "m", multilabel_table, "--json", "--report", "r.html"
    ).records
    assert scores["count"] == 40
    assert scores["map"] > 0.97
    assert scores["f1"] > 0.9
    file_name = pd.read_csv(multilabel_table).query("labels == 'disc;cross'")["path"].iloc[0]
    [prediction] = run_command(
        "predict", "m", multilabel_table.parent / file_name, "--json"
    ).records
    assert prediction["labels"] == ["cross", "disc"]


@pytest.mark.xdist_group("multilabel_table")
def test_multilabel_network_trains_from_scratch(multilabel_table):
    assert hubel.train(multilabel_table, scratch=True, size=16, epochs=12).scores["map"] > 0.7


@pytest.mark.parametrize("counts", [(1, 1), (2, 2), (1, 2, 30), (17, 16)])
def test_tiny_dataset_trains_on_all_samples_with_a_caveat(counts, run_command):
    write_class_directories(Path("d"), dict(zip(["disc", "cross", "bars"], counts, strict=False)))
    result = run_command("train", "d", *QUICK_FLAGS)
    assert result.exit_code == 0
    assert "too few" in result.stdout
    assert {row["learnt"] for row in read_split_rows("d-model")} == {"1"}
    assert len(hubel.load("d-model").classes) == len(counts)


def test_single_class_is_rejected():
    with pytest.raises(DataError, match=r"1 class \(disc\)"):
        train_quickly(create_image_arrays({"disc": 3}), "m")


def test_test_split_and_unreadable_files_do_not_affect_the_model(capsys):
    write_class_directories(Path("d/train"), {"cross": 8, "disc": 8})
    train_quickly("d", "first")
    write_class_directories(Path("d/test"), {"bars": 8, "disc": 8}, seed=1)
    Path("d/train/disc/0.jpg").write_bytes(b"")
    model = train_quickly("d", "second")
    assert "0.jpg: the file is empty" in capsys.readouterr().err
    assert model.card.training.skipped_count == 1
    assert hubel.load("first").predict("d/test") == hubel.load("second").predict("d/test")


@pytest.mark.slow
def test_thousand_classes_train_with_a_small_report():
    rng = np.random.default_rng(0)
    prototypes = rng.integers(0, 216, (1000, 8, 8, 3))
    images = (prototypes.repeat(4, 0) + rng.integers(0, 40, (4000, 8, 8, 3))).astype(np.uint8)
    labels = np.arange(1000).repeat(4)
    model = train_quickly((images, labels), "m", report=True, arch="mlp", epochs=6)
    assert model.classes[:3] == ["0", "1", "2"]
    assert len(model.classes) == 1000
    assert model.scores["accuracy"] > 0.5
    assert Path("m/report.html").stat().st_size < 5e6


def test_saved_model_transfers_to_other_classes(model):
    class_counts = {"disc": 20, "left": 20}
    new_model = hubel.train(create_image_arrays(class_counts), "m", arch=model.path, effort="fast")
    assert new_model.classes == ["disc", "left"]
    assert new_model.evaluate(create_image_arrays(class_counts, 1)).accuracy >= 0.95
    assert model.path.name not in Path("m/model.json").read_text()


def test_evaluation_prefers_the_label_column_of_training():
    paths = write_class_directories(Path("d"), {"disc": 4, "cross": 4})
    table = pd.DataFrame({"path": paths, "label": list("abababab"), "shape": list("ddddcccc")})
    model = train_quickly(table, label_column="shape")
    assert list(model.evaluate(table)["per_class"]) == ["c", "d"]
    assert model.evaluate(table.drop(columns="shape"))["unknown_classes"] == ["a", "b"]


def test_pil_images_are_distinguished_by_palette_and_skipped_if_truncated():
    [path] = write_class_directories(Path("d"), {"disc": 1})
    path.write_bytes(path.read_bytes()[:200])
    images = [Image.new("P", (8, 8), (red, 0, 0)) for red in (0, 60, 120, 180)]
    model = train_quickly(([*images, Image.open(path)], list("aabbb")), "m")
    assert model.card.training.skipped_count == 1
    assert len({row["digest"] for row in read_split_rows("m")}) == 4


def test_diverged_run_saves_nothing():
    data = create_image_arrays({"disc": 40, "cross": 40})
    with pytest.raises(TrainingError, match="learning_rate"):
        train_quickly(data, "m", learning_rate=1e30, epochs=3)
    assert not Path("m").exists()
