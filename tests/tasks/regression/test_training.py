"""What the contract test leaves out: other modalities, the commands' text, and recalibration."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect
from support import datasets
from support.commands import run_hubel
from support.servers import serve_app

import hubel
from hubel.deploy.app import make_app


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A model of the percentage of brown pixels."""
    root, rng = tmp_path_factory.mktemp("regression"), np.random.default_rng(0)
    rows = []
    for index in range(90):
        is_brown = np.kron(rng.random((8, 8)) < rng.uniform(0, 0.5), np.ones((4, 4), bool))
        pixels = np.where(is_brown[..., None], (130, 80, 30), (40, 140, 50))
        Image.fromarray(np.uint8(pixels + rng.integers(0, 20, (32, 32, 3)))).save(
            root / f"{index}.png"
        )
        rows.append((root / f"{index}.png", 100 * is_brown.mean()))
    table = pd.DataFrame(rows, columns=["image", "area"])
    training = table[:60].assign(area=[f"{area:.2f}%" for area in table["area"][:60]])
    hubel.train(training, root / "model", effort="fast", precision="float32")
    return SimpleNamespace(model=hubel.load(root / "model"), table=table, test=table[60:])


def test_decimals_select_regression_and_an_area_is_measured_closely(trained):
    scores = trained.model.evaluate(trained.test).scores
    assert scores["mae"] < scores["baseline_mae"] / 5


def test_predict_prints_the_value_with_its_unit_and_interval(trained):
    image = trained.test["image"].iloc[0]
    [prediction] = trained.model.predict(image)
    low, high = prediction.interval
    assert low < prediction.value < high
    line = run_hubel("predict", trained.model.path, image).stdout
    assert line.startswith(f"{prediction.value:.1f}%")
    assert f"(90% interval {low:.1f} to {high:.1f}%)" in line


def test_the_report_plots_each_validation_sample(trained):
    report = (trained.model.path / "report.html").read_text()
    section = report.partition("Predicted and actual values")[2].partition("</section>")[0]
    assert section.count("<circle") == trained.model.scores["count"]


@pytest.mark.slow
def test_the_page_shows_the_value_and_its_interval(trained, page):
    image = trained.test["image"].iloc[0]
    [prediction] = trained.model.predict(image)
    with serve_app(make_app(trained.model)) as url:
        page.goto(url)
        page.locator("input[type=file]").first.set_input_files(image)
        expect(page.locator("#label")).to_have_text(prediction.label)
        low, high = prediction.interval
        expect(page.locator("#confidence")).to_have_text(f"90% interval {low:.1f} to {high:.1f}")


def test_calibrate_fits_the_interval_to_new_data(trained):
    shifted = trained.test.assign(area=trained.test["area"] + 15)
    calibrated = hubel.calibrate(trained.model, shifted[:19], out="calibrated")
    assert trained.model.evaluate(shifted[19:])["interval_coverage"] < 0.2
    assert hubel.load(calibrated.path).evaluate(shifted[19:])["interval_coverage"] > 0.7


def test_the_audit_ranks_a_mistyped_value_first(trained):
    table = trained.table.copy()
    table.loc[5, "area"] += 40
    assert hubel.audit(table, effort="fast").suspect_labels[0].sample_index == 5


def test_suggestions_alone_give_no_interval(trained):
    model = hubel.train(trained.test.assign(label_source="suggestion"), effort="fast")
    assert model.predict(trained.test["image"].iloc[0])[0].interval is None


def test_a_model_of_grayscale_images_ignores_color():
    rng = np.random.default_rng(0)
    levels = rng.uniform(40, 200, 20)
    images = np.uint8(levels[:, None, None] + rng.normal(0, 9, (20, 32, 32)))
    model = hubel.train((images, levels), effort="fast")
    tinted = np.uint8(images[0][..., None] * [1, 0.9, 0.8])
    assert model.predict(tinted)[0].value == pytest.approx(levels[0], abs=60)


def write_pitches(count, rng):
    for index, pitch in enumerate(rng.uniform(500, 2500, count)):
        datasets.write_audio(
            Path(f"{index}.wav"), datasets.create_chirp("steady", 0.2, 8000, pitch), 8000
        )
        yield f"{index}.wav", pitch


def write_speeds(count, rng):
    for index in range(count):
        frames = datasets.create_moving_bar(speed := index % 3 + 1, rng, count=8)
        datasets.write_video(Path(f"{index}.mp4"), frames, rate=12)
        yield f"{index}.mp4", speed


def create_ratings(count, rng):
    for text, label in datasets.generate_reviews(count, rng):
        yield text, rng.normal(1 if label == "praise" else -1, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("create_rows", "fields"),
    [
        (write_pitches, {"epochs": 12}),
        (write_speeds, {"epochs": 12, "frames": 6, "scratch": True}),
        (create_ratings, {"epochs": 5}),
    ],
)
def test_each_modality_learns_a_value(create_rows, fields):
    inputs, values = zip(*create_rows(100, np.random.default_rng(0)), strict=True)
    fields |= {"task": "regression", "effort": "fast", "valid_share": 0.5}
    model = hubel.train((inputs[:85], values[:85]), learn_from_valid=False, **fields)
    assert model.evaluate((inputs[85:], values[85:]))["r2"] > 0.5
