import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from hubel.config.recipe import Recipe
from hubel.errors import UsageError
from hubel.nn.backbones.sequential import PatchWhitening, build_sequential


@given(st.integers(1, 20), st.integers(1, 6), st.integers(1, 4), st.integers(0, 3), st.booleans())
def test_layer_is_rejected_exactly_when_pytorch_would_fail(size, kernel, stride, padding, is_conv):
    layer = {"type": "conv", "channels": 2} if is_conv else {"type": "maxpool"}
    window = {"kernel": kernel, "stride": stride, "padding": padding}
    layers = Recipe.create(layers=[layer | window, {"type": "linear", "units": 3}]).layers
    images = torch.zeros(1, 2, size, size + 1)
    reference = nn.Conv2d(2, 2, *window.values()) if is_conv else nn.MaxPool2d(*window.values())
    try:
        reference(images)
    except RuntimeError:
        with pytest.raises(UsageError, match="layer 1"):
            build_sequential(layers, images.shape[1:])
    else:
        assert nn.Sequential(*build_sequential(layers, images.shape[1:]))(images).shape == (1, 3)


@pytest.fixture(scope="module")
def whitened_channels():
    noise = torch.randn(200, 3, 9, 9, generator=torch.Generator().manual_seed(0))
    images = noise.cumsum(2) + noise.sum(1, keepdim=True)
    layer = PatchWhitening(3, 2)
    layer.fit(images)
    return layer(images).transpose(0, 1).flatten(1)


def test_whitened_patches_are_uncorrelated(whitened_channels):
    assert np.cov(whitened_channels[:12]) == pytest.approx(np.eye(12), abs=0.02)


def test_whitening_filters_are_paired_with_their_negations(whitened_channels):
    assert torch.equal(whitened_channels[12:], -whitened_channels[:12])


def test_whitening_layer_has_no_parameters():
    assert not list(PatchWhitening(3, 2).parameters())
