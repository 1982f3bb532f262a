"""The counts and receptive fields of the layer table."""

from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models import resnet18

import hubel


@pytest.fixture(scope="module")
def resnet_layers():
    return hubel.inspect("resnet18").layers


def test_convolution_has_the_textbook_counts(run_command):
    Path("r.toml").write_text('layers = [{type = "conv", channels = 5, kernel = 5}]')
    [record] = run_command("inspect", "r.toml", "--json").records
    layer = record["layers"][0]
    assert (layer["shape"], layer["neurons"]) == ([5, 28, 28], 3920)
    assert (layer["connections"], layer["parameters"]) == (294_000, 375 + 5)
    assert layer["receptive_field"] == [5, 5]


def test_preset_parameter_count_is_printed(run_command):
    assert "29,034" in run_command("inspect", "convnet").stdout


def test_operation_count_matches_pytorch(resnet_layers):
    with FlopCounterMode(display=False) as counter:
        resnet18()(torch.zeros(1, 3, 224, 224))
    actual = sum(layer.operation_count for layer in resnet_layers if layer.connection_count)
    assert actual == counter.get_total_flops()


def test_resnet_receptive_fields_match_the_published_values(resnet_layers):
    """The values are from Araujo, Norris and Sim (2019)."""
    sizes = {layer.name: layer.receptive_field[0] for layer in resnet_layers}
    assert (sizes["conv1"], sizes["layer4.1.act2"], sizes["classifier"]) == (7, 435, 224)


@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 2), st.booleans()), min_size=1, max_size=3)
)
def test_receptive_field_is_the_support_of_the_gradient(windows):
    module = nn.Sequential(
        *(
            nn.Conv2d(3, 3, size, stride, dilation=size % 2 + 1)
            if is_convolution
            else nn.AvgPool2d(size, stride)
            for size, stride, is_convolution in windows
        )
    )
    x = torch.ones(1, 3, 40, 40, requires_grad=True)
    module(x)[0, 0, 0, 0].backward()
    expected = x.grad.abs().sum((0, 1, 3)).nonzero().max().item() + 1
    layer = hubel.inspect(module, size=40).layers[len(windows) - 1]
    assert layer.receptive_field == (expected, expected)
