"""The NumPy filters against SciPy and PyTorch."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, signal
from torch.nn import functional

from hubel.classic import filters

KERNEL_SIDES = st.integers(1, 6)
LOW_FREQUENCY_WAVE = np.cos(2 * np.pi * np.arange(32) / 16)[:, None]
TWO_WAVES = LOW_FREQUENCY_WAVE + np.cos(2 * np.pi * np.arange(32) / 4)


@pytest.mark.parametrize(
    ("function", "expected"), [(filters.convolve, 123456789), (filters.correlate, 987654321)]
)
def test_only_convolution_flips_the_kernel(function, expected):
    powers_of_ten = 10.0 ** np.arange(9).reshape(3, 3)
    kernel = filters.parse_kernel("1 2 3; 4 5 6; 7 8 9")
    assert function(powers_of_ten, kernel, padding=0).item() == expected


@pytest.mark.parametrize(
    ("function", "reference"),
    [(filters.convolve, signal.convolve2d), (filters.correlate, signal.correlate2d)],
)
@pytest.mark.parametrize(("padding", "mode"), [(None, "same"), (0, "valid")])
@given(height=KERNEL_SIDES, width=KERNEL_SIDES, stride=st.integers(1, 3), seed=st.integers(0, 99))
def test_filtering_matches_scipy(function, reference, padding, mode, height, width, stride, seed):
    rng = np.random.default_rng(seed)
    image, kernel = rng.random((9, 12, 3)), rng.normal(size=(height, width))
    expected = reference(image[..., 1], kernel, mode)[::stride, ::stride]
    assert function(image, kernel, stride, padding)[..., 1] == pytest.approx(expected)


@given(KERNEL_SIDES, KERNEL_SIDES, st.integers(0, 99))
def test_fourier_convolution_matches_direct_convolution(height, width, seed):
    rng = np.random.default_rng(seed)
    image, kernel = rng.random((9, 12, 3)), rng.normal(size=(height, width))
    expected = filters.convolve(image, kernel)
    assert filters.convolve_by_transform(image, kernel) == pytest.approx(expected)


def test_gaussian_kernel_has_the_textbook_values():
    assert filters.KERNELS["gaussian"].diagonal()[:2].round(4).tolist() == [0.0113, 0.6193]


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("box", lambda x: ndimage.uniform_filter(x, 3, mode="constant")),
        ("gaussian", lambda x: ndimage.gaussian_filter(x, 0.5, mode="constant", radius=1)),
        ("sobel", lambda x: ndimage.sobel(x, 1, mode="constant")),
        ("Sobel_Horizontal", lambda x: ndimage.sobel(x, 0, mode="constant")),
        ("shift", lambda x: ndimage.shift(x, (0, 1), order=0)),
        ("contrast", lambda x: x - ndimage.laplace(x, mode="constant")),
    ],
)
def test_named_kernel_matches_scipy(name, reference):
    image = np.random.default_rng(0).random((8, 8))
    assert filters.convolve(image, filters.parse_kernel(name)) == pytest.approx(reference(image))


@pytest.mark.parametrize(
    ("kind", "reference"), [("max", functional.max_pool2d), ("average", functional.avg_pool2d)]
)
@given(window=st.integers(2, 5), stride=st.integers(1, 4), padding=st.integers(0, 1))
def test_pooling_matches_pytorch(kind, reference, window, stride, padding):
    image = np.random.default_rng(0).random((7, 10, 3))
    expected = reference(torch.from_numpy(image).permute(2, 0, 1), window, stride, padding)
    actual = filters.pool(image, kind, window, stride, padding)
    assert actual == pytest.approx(expected.permute(1, 2, 0).numpy())


def test_low_pass_keeps_only_the_low_frequency():
    expected = np.broadcast_to(LOW_FREQUENCY_WAVE, TWO_WAVES.shape)
    assert filters.apply_low_pass(TWO_WAVES, 0.25) == pytest.approx(expected)


def test_spectrum_peaks_at_both_frequencies():
    magnitude, _ = filters.compute_spectrum(TWO_WAVES)
    assert (np.argwhere(magnitude > 1) - 16).tolist() == [[-2, 0], [0, -8], [0, 8], [2, 0]]


def test_spectrum_is_invertible():
    spectrum = filters.compute_spectrum(TWO_WAVES)
    assert filters.invert_spectrum(*spectrum) == pytest.approx(TWO_WAVES)


@pytest.mark.parametrize(
    "text",
    ["0.5 -1; 2 3", "[[1/2, -1], [2, 3]]", " .5,\N{MINUS SIGN}1\n2,3;\n", "5e-1\t-1 ; +2 3."],
)
def test_kernel_notations_are_parsed(text):
    assert filters.parse_kernel(text).tolist() == [[0.5, -1], [2, 3]]
