"""Tiled training: forced with `tile`, and selected on validation data."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.large_images import create_surface, write_tiled_dataset

import hubel
from hubel.config.effort import EFFORT_PRESETS
from hubel.errors import UsageError
from hubel.training import resolution

LARGE_SIZE = 504, 504
SETTINGS = {"effort": "fast", "precision": "float32", "report": False}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def small_input_size():
    """With an input of 96 pixels, images of `LARGE_SIZE` count as large."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(EFFORT_PRESETS, "fast", replace(EFFORT_PRESETS["fast"], max_image_size=96))
        yield


@pytest.fixture(scope="module")
def large_images(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    return write_tiled_dataset(directory, 32, np.random.default_rng(0), LARGE_SIZE)[0]


@pytest.fixture(scope="module")
def tiled_model(large_images, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hubel.modalities.image.tiling.STEP_COUNT", 40)
        patch.setattr("hubel.training.whitening.SAMPLED_PIXEL_COUNT", 1)
        return hubel.train(
            large_images, tmp_path_factory.mktemp("model"), **SETTINGS | {"report": True}
        )


def test_tiles_are_selected_if_resizing_removes_the_evidence(tiled_model):
    errors = tiled_model.card.training.validation_errors
    assert tiled_model.card.training.method == "tiles"
    assert errors["tiles"] < 0.1 < errors["frozen backbone"]


def test_the_report_ignores_the_probe_on_whole_images(tiled_model):
    report = (tiled_model.path / "report.html").read_text()
    assert "Training loss (tiles)" in report
    assert "Validation error of the linear probe" not in report


@pytest.mark.parametrize("seed", range(2))
def test_explain_finds_the_defect_and_its_tile(tiled_model, seed):
    image, defect = create_surface(np.random.default_rng(seed), LARGE_SIZE, has_defect=True)
    fields = hubel.explain(tiled_model, image).to_json()
    assert fields["label"] == "defective"
    center_x, center_y = (defect.left + defect.right) / 2, (defect.top + defect.bottom) / 2
    for left, top, right, bottom in (fields["box"], fields["tile"]):
        assert left <= center_x <= right
        assert top <= center_y <= bottom
        assert right - left <= LARGE_SIZE[0] / 3


def test_a_tiled_model_cannot_be_trained_further(tiled_model, large_images):
    with pytest.raises(UsageError, match="is a tiled model"):
        hubel.train(large_images, arch=tiled_model.path, **SETTINGS)


def test_tile_0_disables_the_test(large_images):
    model = hubel.train(large_images, tile=0, **SETTINGS)
    assert list(model.card.training.validation_errors) == ["frozen backbone"]


def test_tiles_are_only_suggested_for_too_many_pixels(large_images, monkeypatch, run_command):
    monkeypatch.setattr(resolution, "MAX_AUTOMATIC_PIXELS", 1)
    result = run_command("train", large_images, "--out", "model", "--effort", "fast")
    assert "Not trying tiles" in result.stderr
    assert "--tile 192" in result.stderr


def test_tiles_are_not_tried_if_whole_images_suffice():
    rng = np.random.default_rng(0)
    colors = [(200, 30, 30), (30, 30, 200)] * 8
    images = [
        Image.fromarray((rng.integers(-30, 30, (9, 9, 3)) + color).astype(np.uint8)).resize(
            LARGE_SIZE
        )
        for color in colors
    ]
    model = hubel.train((images, ["red", "blue"] * 8), **SETTINGS)
    assert list(model.card.training.validation_errors) == ["frozen backbone"]
