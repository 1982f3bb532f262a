"""A small vision transformer with random weights, through the public interface."""

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from support.datasets import write_caption_dataset, write_video_dataset
from support.images import write_class_directories

import hubel
from hubel.analysis.saliency import compute_class_evidence
from hubel.core.modality import ImageSize
from hubel.core.plan import PlanRequest
from hubel.modalities.image.planning import create_image_plan, propose_cheaper_plans

RECIPE = {"epochs": 1, "precision": "float32", "report": False}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vit")
    write_class_directories(directory / "images", {"disc": 12, "cross": 12}, size=(96, 48))
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), directory / "test_vit.safetensors")
    return directory


@pytest.fixture(scope="module")
def trained_model(directory):
    arch = str(directory / "test_vit.safetensors")
    return hubel.train(directory / "images", directory / "model", arch=arch, size=70, **RECIPE)


@pytest.fixture(scope="module")
def image_paths(directory):
    return sorted((directory / "images").glob("*/*"))[::6]


def predict_probabilities(model, inputs):
    return np.stack([prediction.probabilities for prediction in model.predict(inputs)])


@pytest.mark.parametrize("fields", [{}, {"size": 100}, {"scratch": True}])
@pytest.mark.parametrize("aspect_ratio", [1, 2.5])
def test_planned_sizes_are_multiples_of_the_patch_size(fields, aspect_ratio):
    recipe = hubel.Recipe(arch="vit_small_patch14_dinov2", **fields)
    request = PlanRequest(recipe=recipe, samples=[], is_cpu=True, assumed_sample_count=900)
    plan = create_image_plan(request, ImageSize(500, aspect_ratio))
    for option in [plan, *propose_cheaper_plans(plan, recipe)]:
        assert option.preprocessor.height % 14 == option.preprocessor.width % 14 == 0


def test_saved_model_predicts_the_same(trained_model, directory, image_paths):
    loaded = hubel.load(directory / "model", precision="float32")
    assert loaded.card.preprocessing.shape == (48, 96, 3)
    expected = predict_probabilities(trained_model, image_paths)
    assert predict_probabilities(loaded, image_paths) == pytest.approx(expected, abs=1e-5)


def test_export_predicts_the_same(trained_model, image_paths):
    exported = hubel.load(hubel.export(trained_model, "model.onnx").path)
    expected = predict_probabilities(trained_model, image_paths)
    assert predict_probabilities(exported, image_paths) == pytest.approx(expected, abs=1e-3)


@pytest.mark.usefixtures("trained_model")
def test_training_continues_at_another_size(directory):
    model = hubel.train(directory / "images", arch=str(directory / "model"), size=40, **RECIPE)
    assert model.card.preprocessing.shape == (32, 64, 3)


def test_class_token_evidence_follows_the_patch_that_it_attends_to(directory):
    model = hubel.train(directory / "images", arch="test_vit", scratch=True, size=70, **RECIPE)
    vit = model.network.single_stage.spatial_layers.model
    vit.pos_embed.data.zero_()  # All gray patches then have the same evidence.
    pixels = np.full((1, 48, 96, 3), 128, np.uint8)
    pixels[0, 32:, 80:] = 255, 0, 0
    evidence = sum(compute_class_evidence(model, pixels, [0]))[0]
    assert evidence.shape == (3, 6)
    assert (evidence - evidence[0, 0]).abs().argmax() == evidence.numel() - 1


def test_explanation_shows_only_the_patch_grid(trained_model, image_paths):
    explanation = hubel.explain(trained_model, image_paths[0])
    assert explanation.saliency.max() == 1
    assert [layer.shape[1:] for layer in explanation.layers] == [(3, 6)]


@pytest.mark.parametrize(
    ("write_dataset", "fields"),
    [(write_video_dataset, {}), (write_caption_dataset, {"task": "caption"})],
)
def test_other_models_take_a_vit_backbone(write_dataset, fields, directory, tmp_path, monkeypatch):
    weights_path = str(directory / "test_vit.safetensors")
    monkeypatch.setattr("hubel.nn.backbones.timm_cnn.download_timm_weights", lambda _: weights_path)
    write_dataset(tmp_path / "data", 12, np.random.default_rng(0))
    model = hubel.train("data", "model", arch="test_vit", **RECIPE | fields)
    inputs = list((tmp_path / "data").rglob("0.*"))
    expected = predict_probabilities(model, inputs)
    loaded = hubel.load("model", precision="float32")
    assert predict_probabilities(loaded, inputs) == pytest.approx(expected, abs=1e-5)
