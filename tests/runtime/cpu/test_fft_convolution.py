from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from hubel.runtime.cpu import fft_convolution


@given(st.integers(1, 8), st.integers(1, 8))
def test_fft_convolution_matches_direct_values_and_gradients(height, width):
    generator = torch.Generator().manual_seed(0)
    x, weight = (
        torch.randn(shape, generator=generator, dtype=torch.float64, requires_grad=True)
        for shape in [(2, 3, height, width), (4, 3, 3, 3)]
    )
    actual = fft_convolution.convolve_fft(x, weight)
    expected = functional.conv2d(x, weight, padding=1)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual.sin().sum(), [x, weight]),
        torch.autograd.grad(expected.sin().sum(), [x, weight]),
    )


@pytest.mark.parametrize(
    ("shape", "uses_fft"),
    [((64, 96, 5, 5), True), ((2, 96, 5, 5), False), ((64, 96, 16, 16), False)],
)
def test_only_large_batches_of_small_feature_maps_use_the_fft(shape, uses_fft, monkeypatch):
    convolve_fft = Mock(wraps=fft_convolution.convolve_fft)
    monkeypatch.setattr(fft_convolution, "convolve_fft", convolve_fft)
    layer = fft_convolution.Convolution(96, 96, 3, padding=1)
    x = torch.randn(shape)
    expected = functional.conv2d(x, layer.weight, layer.bias, padding=1)
    torch.testing.assert_close(layer(x), expected, atol=1e-4, rtol=0)
    assert convolve_fft.called == uses_fft
