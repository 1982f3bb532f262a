import json

import numpy as np
import onnxruntime
import pytest
from sklearn.metrics import roc_auc_score
from support.images import create_image_arrays

import hubel
from hubel.inference.engines.base import OOD_SCORES

KNOWN_IMAGES, _ = create_image_arrays({"disc": 15, "cross": 15, "bars": 15}, seed=1)
NEW_IMAGES, _ = create_image_arrays({"right": 30}, seed=2)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    data = create_image_arrays({"disc": 50, "cross": 50, "bars": 50})
    return hubel.train(data, tmp_path_factory.mktemp("model"), effort="fast", size=64, report=False)


def compute_scores(model, images):
    return model.engine.run_batch(images)[OOD_SCORES]


def test_held_out_class_gets_higher_scores_than_the_known_ones(model):
    scores = compute_scores(model, np.r_[KNOWN_IMAGES, NEW_IMAGES])
    assert roc_auc_score(np.arange(len(scores)) >= len(KNOWN_IMAGES), scores) > 0.9


def test_saved_model_keeps_its_output_scorer(model):
    assert json.loads((model.path / "model.json").read_text())["network"]["scores_outputs"]
    actual = compute_scores(hubel.load(model.path), NEW_IMAGES)
    np.testing.assert_allclose(actual, compute_scores(model, NEW_IMAGES), atol=0.01)


@pytest.mark.slow
def test_export_gives_the_same_scores(model):
    hubel.export(model.path, "model.onnx")
    images = np.r_[KNOWN_IMAGES[::5], NEW_IMAGES[::5]]
    [scores] = onnxruntime.InferenceSession("model.onnx").run(["unfamiliar"], {"pictures": images})
    expected = compute_scores(hubel.load(model.path, precision="float32"), images)
    np.testing.assert_allclose(scores, expected, atol=0.02)


def test_small_run_from_a_model_does_not_inherit_its_output_scorer(model):
    data = create_image_arrays({"disc": 6, "cross": 6}, seed=3)
    student = hubel.train(data, arch=str(model.path), effort="fast")
    assert not student.card.network.scores_outputs


def test_new_temperature_does_not_change_the_scores(model):
    actual = model.engine.with_scaled_logits(0.5).run_batch(NEW_IMAGES)[OOD_SCORES]
    np.testing.assert_allclose(actual, compute_scores(model, NEW_IMAGES), atol=0.01)
