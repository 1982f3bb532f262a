"""HiResCAM evidence and saliency maps."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from support.datasets import write_audio_dataset
from support.images import create_background, paint_shape

import hubel
from hubel.analysis.saliency import compute_class_evidence, compute_saliency
from hubel.utils.process import override_attribute

SHAPE_CENTERS = {"disc": (32, 34), "bars": (96, 92)}


@pytest.fixture
def batch(model, image_dataset):
    content = (image_dataset / "test/disc/0.png").read_bytes()
    return model.card.preprocessing("", content)[None].copy()


@pytest.mark.parametrize("label", SHAPE_CENTERS)
def test_salient_box_contains_the_shape_of_the_label(model, label):
    rng = np.random.default_rng(0)
    image = create_background(rng, (128, 128))
    for shape, center in SHAPE_CENTERS.items():
        paint_shape(image, shape, rng, center, 26)
    left, top, right, bottom = hubel.explain(model, image, label).box
    x, y = SHAPE_CENTERS[label]
    assert left <= x <= right
    assert top <= y <= bottom
    assert (right - left) * (bottom - top) < 128**2 / 2


def test_evidence_sums_to_the_logit(model, batch):
    network = copy.deepcopy(model.engine.source_network)
    logit = network(torch.from_numpy(batch).permute(0, 3, 1, 2) / 255)[0, 2]
    baseline = network.head(torch.zeros_like(network.head.center))[2]
    evidence = sum(maps.sum() for maps in compute_class_evidence(model, batch, [2]))
    assert evidence.item() == pytest.approx((logit - baseline).item(), abs=0.01)


def test_saliency_keeps_the_fused_network(model, batch):
    loaded = hubel.load(model.path, precision="float32")
    compute_saliency(loaded, batch, [0])
    assert loaded.engine.fused_network is not loaded.engine.source_network


def test_gru_is_explained_with_a_custom_cudnn_precision():
    directory, path = write_audio_dataset(Path("d"), 6, np.random.default_rng(0))
    model = hubel.train(directory, arch="gru", epochs=1, report=False)
    assert any(isinstance(module, torch.nn.GRU) for module in model.network.modules())
    with override_attribute(torch.backends.cudnn.conv, "fp32_precision", "ieee"):
        explanation = hubel.explain(model, path)
    assert explanation.saliency.shape == explanation.array.shape[:2]
