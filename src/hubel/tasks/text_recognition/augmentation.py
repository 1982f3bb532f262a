"""Data augmentation for images of text."""

from functools import partial
from typing import override

import torch
from torch import Tensor
from torch.nn import functional

from hubel.nn.normalization import resize_images
from hubel.nn.transforms import (
    Augmentation,
    adjust_colors,
    sample_parameters,
    sample_uniform,
    warp_images,
)

# Fractions of half an image side.
MAX_SHEAR = 0.15
ELASTIC_DISPLACEMENT = 0.03
INVERSION_PROBABILITY = 0.5
BLUR_PROBABILITY = 0.4
# Maximum strengths, as fractions of an image's contrast.
MAX_CLUTTER = 0.5
MAX_SHADING = 0.6
MAX_GRAIN = 0.18


class RecognitionAugmentation(Augmentation):
    """Adds stretching, shear, elastic distortion, inversion, clutter, blur and noise."""

    @override
    def forward(
        self,
        inputs: Tensor,
        flip_signs: Tensor,
        local_slice: slice = slice(None),
        resize_factor: float = 1,
    ) -> Tensor:
        height, width = inputs.shape[2:]
        sample_factor = partial(sample_uniform, flip_signs, local_slice, 1, 1, 1)
        sample_noise = partial(_sample_smooth_noise, flip_signs, local_slice, height, width)

        parameters = sample_parameters(self.config, flip_signs, height, width)
        parameters = parameters.select_samples(local_slice)
        # Coordinates are relative to the width, so a wide image needs smaller distortions.
        width_correction = min(1.5 * height / width, 1)
        affine = parameters.affine
        affine[:, 0, 0] *= 1 + self.config.scale * (2 * sample_factor().flatten() - 1)
        affine[:, 0, 1] += MAX_SHEAR * width_correction * (2 * sample_factor().flatten() - 1)
        displacement = sample_noise(channels=2, row_count=3).permute(0, 2, 3, 1)
        x = warp_images(inputs, affine, ELASTIC_DISPLACEMENT * width_correction * displacement)
        x = torch.where(sample_factor() < INVERSION_PROBABILITY, 1 - x, x)
        x = adjust_colors(x, self.config, parameters)

        # The previous image of the batch, upside down, adds strokes that form no characters.
        contrast = x.std((2, 3), keepdim=True).mean(1, keepdim=True) + 1e-6
        x = x + (x / contrast).roll(1, 0).flip(2) * contrast * MAX_CLUTTER * sample_factor()

        # Downsampling and upsampling again blurs the image.
        scale = 0.25 + 0.35 * float(torch.rand(()))
        small = resize_images(x, max(round(height * scale), 8), max(round(width * scale), 8))
        blurred = functional.interpolate(small, (height, width), mode="bilinear")
        x = torch.where(sample_factor() < BLUR_PROBABILITY, blurred, x)

        shading = sample_factor() * sample_noise(channels=1, row_count=3)
        grain = sample_factor() * sample_noise(channels=1, row_count=height // 2)
        return x + contrast * (MAX_SHADING * shading + MAX_GRAIN * grain)


def _sample_smooth_noise(
    flip_signs: Tensor, local_slice: slice, height: int, width: int, channels: int, row_count: int
) -> Tensor:
    """Upsample uniform noise with `row_count` rows. Its standard deviation is about 1."""
    column_count = max(row_count * width // height, 2)
    noise = sample_uniform(flip_signs, local_slice, channels, row_count, column_count)
    upsampled: Tensor = functional.interpolate(noise - 0.5, (height, width), mode="bilinear")
    return 4 * upsampled
