"""What `attack` and `fool` require of a model, and what they leave unchanged."""

import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import hubel
from hubel.errors import ModelError

pytestmark = pytest.mark.xdist_group("robustness")


@pytest.fixture
def corrupt_model(digit_model):
    model = hubel.load(digit_model.path, precision="float32")
    model.network.head.linear.bias.data.fill_(torch.nan)
    return model


def test_example_survives_the_center_crop_of_a_timm_classifier():
    model = hubel.load("resnet18.a1_in1k", precision="float32")
    data = [load_sample_image("flower.jpg")], ["mine"]
    result = hubel.attack(model, data, methods="pgd", target="teapot", damage=False)
    Image.fromarray(result.attacks["pgd"].images[0]).save("example.png")
    assert model.predict("example.png")[0].label == "teapot"


def test_attack_keeps_the_fused_network(digits, digit_model):
    model = hubel.load(digit_model.path, precision="float32")
    fused_network = model.engine.fused_network
    hubel.attack(model, digits.test, count=4, damage=False)
    assert model.engine.fused_network is fused_network


def test_attack_reports_non_finite_outputs(digits, corrupt_model):
    with pytest.raises(ModelError, match="NaN or infinite"):
        hubel.attack(corrupt_model, digits.test, count=4)


def test_attack_reports_non_finite_outputs_of_the_transfer_model(
    digits, digit_model, corrupt_model
):
    with pytest.raises(ModelError, match="NaN or infinite"):
        hubel.attack(digit_model, digits.test, count=4, transfer=corrupt_model)


@pytest.mark.parametrize("method", ["gradient", "pixels", "cppn"])
def test_fool_reports_non_finite_outputs(corrupt_model, method):
    with pytest.raises(ModelError, match="NaN or infinite"):
        hubel.fool(corrupt_model, methods=method)
