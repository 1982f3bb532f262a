"""Dead and saturated units, and the gradient check."""

import pytest
import torch
from support.images import create_image_arrays
from torch import nn

import hubel


def inspect_sigmoid_layers(init):
    data = create_image_arrays({"disc": 20, "cross": 20}, size=(16, 16))
    hidden = [{"type": "linear", "units": 30}, "sigmoid"]
    return hubel.inspect(hubel.Recipe(layers=[*hidden * 4, "linear"], init=init), data).layers


def test_only_large_weights_saturate_a_sigmoid():
    assert inspect_sigmoid_layers("normal")[2].saturated_fraction > 0.7
    assert inspect_sigmoid_layers("lecun")[2].saturated_fraction < 0.02


def test_gradients_vanish_through_sigmoids():
    layers = inspect_sigmoid_layers("lecun")
    gradients = [layer.gradient_rms for layer in layers if layer.gradient_rms]
    assert len(gradients) == 5
    assert gradients[0] < gradients[-1] / 5


def test_dead_channels_are_counted():
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())
    module[0].bias.data = torch.tensor([-99.0] * 2 + [9.0] * 6)
    inspection = hubel.inspect(module, create_image_arrays({"disc": 3, "cross": 3}))
    assert inspection.layers[1].dead_fraction == 0.25
    assert inspection.sample_count == 6


@pytest.mark.parametrize("name", ["convnet", "small", "mlp"])
def test_gradient_check_passes_for_a_preset(run_command, name):
    [record] = run_command("inspect", name, "--check", "--json", "--size", 12).records
    assert record["gradient_check"]["passed"]
    assert len(record["gradient_check"]["weights"]) > 5


class SquareWithHalfGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0]


class IncorrectConvolution(nn.Conv2d):
    def forward(self, x):
        return SquareWithHalfGradient.apply(super().forward(x))


def test_gradient_check_names_an_incorrect_layer():
    module = nn.Sequential(IncorrectConvolution(3, 2, 3), nn.Conv2d(2, 2, 1))
    inspection = hubel.inspect(module, check=True)
    failed_names = [check.name for check in inspection.checks if check.error > 0.4]
    assert failed_names == ["0.weight", "0.bias"]
    assert not inspection.check_passed
