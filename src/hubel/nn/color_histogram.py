"""A histogram of an image's colors, for a head that measures quantities such as an area."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# The number of bins along each of the two chromaticity axes.
BIN_COUNT = 32
COLOR_FEATURE_COUNT = BIN_COUNT**2
# Larger images are averaged down to about this many pixels.
_MAX_PIXEL_COUNT = 128**2
# Added to the denominators, so that the noise in dark pixels does not count as color.
_DARK_OFFSET = 0.05
# Added to a bin, so that the gradient of its square root is finite if it is empty.
_EPSILON = 1e-6


def compute_color_histogram(images: Tensor) -> Tensor:
    """Return the square root of the fraction of the pixels in each chromaticity bin.

    A pretrained backbone has learned to ignore much of the color and the size of a region. The
    axes are red against green and yellow against blue, both divided by the brightness. A pixel is
    shared between its nearest bins, so the result is continuous in `images`.

    Args:
        images: Batch x 3 x height x width, as RGB in 0..1.

    Returns:
        Batch x `COLOR_FEATURE_COUNT`.
    """
    height, width = map(int, images.shape[2:])
    stride = math.ceil(math.sqrt(height * width / _MAX_PIXEL_COUNT))
    with torch.autocast(images.device.type, enabled=False):
        pixels = (
            functional.avg_pool2d(images, min(stride, height, width)).flatten(2).clamp(0.0, 1.0)
        )
        red, green, blue = pixels.unbind(1)
        counts = _assign_bins(red, green).mT @ _assign_bins((red + green) / 2, blue)
        return (counts.flatten(1) / pixels.shape[2] + _EPSILON).sqrt()


def _assign_bins(first: Tensor, second: Tensor) -> Tensor:
    """Return batch x pixels x bins weights for the contrast between two color channels."""
    contrast = (first - second) / (first + second + _DARK_OFFSET)
    positions = (contrast + 1) * (BIN_COUNT - 1) / 2
    bins = torch.arange(BIN_COUNT, dtype=positions.dtype, device=positions.device)
    return (1 - (positions[:, :, None] - bins).abs()).relu()
