import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from playwright.sync_api import expect
from support.servers import serve_app
from support.surfaces import STAIN_SIZE, draw_surface, write_surfaces

import hubel
from hubel.config.recipe import Recipe
from hubel.core.dataset import ReadOptions, Sample
from hubel.core.input_source import InputSource
from hubel.core.plan import PlanRequest
from hubel.data.loading import load_dataset
from hubel.deploy.app import make_app
from hubel.errors import DataError, UsageError
from hubel.modalities.image import ImageModality
from hubel.tasks.anomaly import AnomalyTask

SETTINGS = {"task": "anomaly", "arch": "resnet18.a1_in1k", "size": 96}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("surfaces"), np.random.default_rng(0)
    write_surfaces(root / "train/good", 30, rng)
    write_surfaces(root / "test/good", 12, rng)
    masks = root / "ground_truth/stain"
    write_surfaces(root / "test/stain", 6, rng, has_stain=True, mask_directory=masks)
    return root


@pytest.fixture(scope="module")
def detector(dataset, tmp_path_factory):
    return hubel.load(hubel.train(dataset, tmp_path_factory.mktemp("detector"), **SETTINGS).path)


def assert_box_covers_stain(box, left, top):
    assert box.left <= left + STAIN_SIZE / 2 <= box.right <= box.left + 4 * STAIN_SIZE
    assert box.top <= top + STAIN_SIZE / 2 <= box.bottom <= box.top + 4 * STAIN_SIZE


def create_plan(width, height, sample_count=1, **fields):
    samples = [Sample(InputSource("#0", Image.new("L", (width, height))), ("good",))] * sample_count
    recipe = Recipe.create(arch=SETTINGS["arch"], **fields)
    request = PlanRequest(recipe=recipe, samples=samples, is_cpu=True)
    return AnomalyTask.create_plan(ImageModality(), request)


@pytest.mark.parametrize("subdirectory", ["", "test"])
def test_the_mvtec_layout_is_evaluated_with_its_masks(detector, dataset, subdirectory):
    scores = detector.evaluate(dataset / subdirectory).scores
    assert (scores["count"], scores["auroc"], scores["recall"]) == (18, 1, 1)
    assert scores["false_positive_rate"] < 0.2
    assert scores["pixel_auroc"] > 0.95


def test_normal_images_alone_give_only_a_false_positive_rate(detector):
    assert (detector.scores["auroc"], detector.scores["recall"]) == (None, None)
    assert (detector.scores["count"], detector.scores["false_positive_rate"]) == (30, 0)


def test_a_typical_normal_image_scores_one(detector, dataset):
    scores = [prediction.score for prediction in detector.predict(dataset / "test/good")]
    assert np.median(scores) == pytest.approx(1, abs=0.15)


def test_the_box_is_in_pixels_of_the_original_image(detector):
    pixels, _ = draw_surface(np.random.default_rng(1), 110, 90, stain_corner=(80, 10))
    [prediction] = detector.predict([pixels])
    assert prediction.label == "anomalous"
    assert_box_covers_stain(prediction.box, 80, 10)


def test_a_blank_image_is_anomalous(detector):
    [prediction] = detector.predict([np.zeros((96, 96, 3), np.uint8)])
    assert prediction.label == "anomalous"


def test_five_arrays_suffice_with_the_default_backbone():
    rng = np.random.default_rng(0)
    model = hubel.train(np.stack([draw_surface(rng)[0] for _ in range(5)]), task="anomaly", size=84)
    images = [draw_surface(rng, stain_corner=corner)[0] for corner in (None, (30, 30))]
    assert [prediction.label for prediction in model.predict(images)] == ["normal", "anomalous"]


def test_tiles_locate_a_stain_in_a_large_image():
    rng = np.random.default_rng(0)
    images = [draw_surface(rng, 288, 192)[0] for _ in range(5)]
    model = hubel.train(images, tile=96, **SETTINGS)
    [prediction] = model.predict([draw_surface(rng, 288, 192, stain_corner=(230, 130))[0]])
    assert (prediction.label, prediction.heat_map.shape) == ("anomalous", (12, 18))
    assert_box_covers_stain(prediction.box, 230, 130)


@pytest.mark.parametrize(
    ("size", "fields", "expected_grid"),
    [((800, 600), {}, None), ((1800, 900), {}, (2, 4)), ((1800, 900), {"tile": 0}, None)],
)
def test_large_images_are_tiled_by_default(size, fields, expected_grid):
    assert create_plan(*size, **fields).preprocessor.tile_grid == expected_grid


def test_a_large_dataset_is_subsampled():
    assert create_plan(224, 224, sample_count=10_000).max_sample_count == 2048


@pytest.mark.parametrize("fields", [{"epochs": 3}, {"scratch": True}])
def test_settings_that_train_the_backbone_are_refused(fields):
    with pytest.raises(UsageError, match="frozen pretrained backbone"):
        create_plan(96, 96, **fields)


def test_validation_defects_select_the_threshold_and_are_not_trained_on(dataset):
    model = hubel.train(dataset / "train", "model", valid=dataset / "test/stain", **SETTINGS)
    assert (model.scores["auroc"], model.card.task.is_selected_by_defects) == (1, True)
    with Path("model/split.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert len({(row["label"], row["learnt"]) for row in rows}) == 2
    assert len({row["learnt"] for row in rows}) == 2


def test_calibrate_stores_a_new_rate(detector):
    hubel.calibrate(detector, false_positive_rate=0.5, out="calibrated")
    task = hubel.load("calibrated").card.task
    assert (task.false_positive_rate, task.is_guaranteed) == (0.5, True)
    assert 1 < task.threshold < detector.card.task.threshold


def test_calibrate_refuses_a_rate_that_the_images_cannot_support(detector):
    with pytest.raises(DataError, match="at least 230 independent images"):
        hubel.calibrate(detector, false_positive_rate=0.01)


def test_four_distinct_images_are_refused(dataset):
    paths = sorted((dataset / "train/good").iterdir())[:4]
    copy = shutil.copyfile(paths[0], "copy.png")
    with pytest.raises(DataError, match="4 distinct normal images"):
        hubel.train([*paths, copy], **SETTINGS)


def test_classes_without_a_normal_name_are_refused():
    samples = [Sample(InputSource("#0", b""), (label,)) for label in ("cat", "dog")]
    with pytest.raises(DataError, match="Name the normal class 'good'"):
        AnomalyTask.from_samples(samples, Recipe(), "pets")


@pytest.mark.parametrize(
    ("directories", "expected_label"),
    [(["tuesday"], "normal"), (["rejects"], "rejects"), (["scratch", "good"], "scratch")],
)
def test_the_label_of_a_directory_without_classes(directories, expected_label):
    for name in directories:
        write_surfaces(Path(name), 1, np.random.default_rng(0))
    [sample] = load_dataset(directories[0], ReadOptions(task_name="anomaly")).samples
    assert sample.labels == (expected_label,)


@pytest.mark.parametrize("subdirectory", ["", "train/good"])
def test_training_a_classifier_on_one_class_names_the_task(dataset, subdirectory):
    with pytest.raises(DataError, match="--task anomaly"):
        hubel.train(dataset / subdirectory, effort="fast")


def test_the_server_returns_the_heat_map_of_the_prediction(detector, dataset):
    path = dataset / "test/stain/000.png"
    with TestClient(make_app(detector), base_url="http://localhost") as client:
        response = client.post("/predict?heat=true", content=path.read_bytes()).json()
    [prediction] = detector.predict(path)
    assert response["box"] == list(prediction.box)
    assert np.array(response["heat"]) == pytest.approx(255 * prediction.heat_map, abs=1)


@pytest.mark.slow
def test_the_page_shows_the_score_beside_the_threshold(detector, dataset, page):
    with serve_app(make_app(detector)) as url:
        page.goto(url)
        expect(page.locator("#main")).to_be_visible()
        page.locator("input[type=file]").first.set_input_files(dataset / "test/stain/000.png")
        expect(page.locator("#label")).to_have_text("anomalous")
        expect(page.locator("#bars")).to_contain_text(f"{detector.card.task.threshold:.2f}")
        expect(page.locator("#overlay")).to_be_visible()
