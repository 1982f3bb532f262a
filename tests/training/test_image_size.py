import math
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from support.images import create_background

import hubel
from hubel.config.effort import SMALL_BACKBONE
from hubel.config.recipe import Recipe
from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset
from hubel.training import image_size
from hubel.training.image_size import REDUCED_IMAGE_SIZE, select_max_image_size

SIZE = 192
SAMPLE_COUNT = 96
LABELS = ["a", "b"] * (SAMPLE_COUNT // 2)


@pytest.fixture(autouse=True)
def small_subset(monkeypatch):
    monkeypatch.setattr(image_size, "MIN_SUBSET_SIZE", SAMPLE_COUNT // 4)


def create_images(pattern, size=SIZE):
    """Return smooth backgrounds, with `pattern` added to those of class `b`."""
    rng = np.random.default_rng(0)
    images = np.stack([create_background(rng, (size, size)) for _ in LABELS])
    images[1::2] += np.asarray(pattern, np.uint8)
    return images


def select_size(images, **fields):
    recipe = Recipe.create(None, arch=SMALL_BACKBONE, device="cpu", **fields)
    return select_max_image_size(load_dataset((images, LABELS), ReadOptions()), recipe)


def test_classes_that_differ_in_color_train_at_the_reduced_size():
    data = create_images([140, 0, 0]), LABELS
    model = hubel.train(data, arch=SMALL_BACKBONE, device="cpu", report=False)
    assert model.card.preprocessing.shape == (REDUCED_IMAGE_SIZE, REDUCED_IMAGE_SIZE, 3)
    assert model.scores["accuracy"] == 1


def test_classes_that_differ_in_fine_texture_keep_the_full_size():
    checkerboard = np.indices((224, 224)).sum(0)[..., None] % 2
    images = create_images(checkerboard * 40, 224)
    images[::2] += 20
    reduced = np.asarray(Image.fromarray(images[1]).resize((128, 128)), float)
    assert np.abs(np.diff(reduced, 2, axis=0)).max() < 8
    assert select_size(images) == math.inf


def test_both_sizes_are_scored_with_the_same_groups():
    with mock.patch.object(
        image_size, "fit_linear_probe", wraps=image_size.fit_linear_probe
    ) as fit_probe:
        select_size(create_images([140, 0, 0]))
    full, reduced = (call.args[0].data for call in fit_probe.call_args_list)
    assert reduced.decoded.arrays.shape < full.decoded.arrays.shape
    assert reduced.groups is full.groups


def test_an_uninformative_subset_keeps_the_full_size():
    assert select_size(create_images(0)) == math.inf


@pytest.mark.parametrize(
    ("size", "fields"),
    [(SIZE, {"size": 224}), (SIZE, {"effort": "best"}), (SIZE, {"epochs": 1}), (100, {})],
)
def test_no_subset_is_tested_if_the_size_is_fixed_or_small(size, fields):
    with mock.patch.object(image_size, "prepare_run") as prepare_run:
        assert select_size(create_images([140, 0, 0], size), **fields) == math.inf
    prepare_run.assert_not_called()
