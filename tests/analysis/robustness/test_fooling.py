"""`hubel fool`."""

from pathlib import Path

import numpy as np
import pytest
from support.commands import run_hubel

import hubel
from hubel.errors import UsageError

pytestmark = pytest.mark.xdist_group("robustness")


@pytest.fixture(scope="module")
def record(digit_model, tmp_path_factory):
    flags = "--out", tmp_path_factory.mktemp("fool"), "--tries", 5000, "--json"
    [record] = run_hubel("fool", digit_model.path, *flags).records
    return record


@pytest.mark.parametrize("method", ["gradient", "pixels", "cppn"])
def test_every_class_gets_a_confident_image(record, method):
    confidences = [image["confidence"] for image in record["images"] if image["method"] == method]
    assert len(confidences) == 10
    assert np.median(confidences) > 0.99


def test_saved_images_have_the_reported_confidence(record, digit_model):
    predictions = digit_model.predict([image["path"] for image in record["images"]])
    for image, prediction in zip(record["images"], predictions, strict=True):
        probability = prediction.probabilities[int(image["label"])]
        assert probability == pytest.approx(image["confidence"], abs=0.02)


def test_gallery_shows_every_image(record):
    assert Path(record["gallery"]).read_text().count("<small") == 30


def test_unknown_method_is_a_usage_error(digit_model):
    with pytest.raises(UsageError, match=r"magic.*gradient, pixels, cppn"):
        hubel.fool(digit_model, methods="magic")


def measure_fooling_confidence(model):
    return np.mean([image.confidence for image in hubel.fool(model, methods="pixels", tries=1000)])


def test_training_on_fooling_images_lowers_their_confidence(digits, digit_model):
    model = hubel.train(digits.train, arch="convnet", epochs=4, fooling=0.5, **digits.recipe)
    assert measure_fooling_confidence(model) < measure_fooling_confidence(digit_model) - 0.1
    assert model.evaluate(digits.test).accuracy > 0.9
