"""Data augmentation, sampled per input and applied to a whole batch on its device.

Random parameters are sampled for the global batch and then sliced for the local rank, so that a
run does not depend on the world size.
"""

import math
from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.config.trainer import AugmentationConfig

_ALL_SAMPLES = slice(None)


class Augmentation(nn.Module):
    """The base of random batch transforms, with the magnitudes in `config`. It is the identity."""

    def __init__(self, config: AugmentationConfig) -> None:
        super().__init__()
        self.config = config

    def forward(
        self,
        inputs: Tensor,
        flip_signs: Tensor,
        local_slice: slice = _ALL_SAMPLES,
        resize_factor: float = 1,
    ) -> Tensor:
        """Return the augmented batch.

        Args:
            inputs: This rank's samples, before normalization.
            flip_signs: For each sample of the global batch, -1 to flip it horizontally, or else 1.
            local_slice: The position of `inputs` in the global batch.
            resize_factor: The factor on the output's height and width, for progressive resizing.
        """
        return inputs


class ImageAugmentation(Augmentation):
    """An affine transform and resizing in one resampling step, followed by color jitter."""

    @override
    def forward(
        self,
        inputs: Tensor,
        flip_signs: Tensor,
        local_slice: slice = _ALL_SAMPLES,
        resize_factor: float = 1,
    ) -> Tensor:
        batch_size, channels, height, width = inputs.shape
        parameters = sample_parameters(self.config, flip_signs, height, width)
        parameters = parameters.select_samples(local_slice)
        shape = [batch_size, channels, round(height * resize_factor), round(width * resize_factor)]
        grid = functional.affine_grid(parameters.affine, shape, align_corners=False)
        x = functional.grid_sample(inputs, grid, padding_mode="reflection", align_corners=False)
        x = adjust_colors(x, self.config, parameters)
        return x.contiguous(memory_format=torch.channels_last)


class TransformParameters(NamedTuple):
    """The random parameters of each image. The color factors broadcast over a batch of images."""

    # Maps output coordinates to input coordinates, both in -1..1, as batch x 2 x 3.
    affine: Tensor
    brightness: Tensor
    contrast: Tensor
    saturation: Tensor
    channel_gains: Tensor

    def select_samples(self, local_slice: slice) -> "TransformParameters":
        """Return the parameters of the samples in `local_slice`."""
        return TransformParameters(*(values[local_slice] for values in self))


def sample_uniform(flip_signs: Tensor, local_slice: slice, *shape: int) -> Tensor:
    """Return values in 0..1 of `shape` per local sample. See `Augmentation.forward`."""
    return torch.rand(len(flip_signs), *shape, device=flip_signs.device)[local_slice]


def sample_parameters(
    config: AugmentationConfig, flip_signs: Tensor, height: int, width: int
) -> TransformParameters:
    """Sample one transform within `config` per entry of `flip_signs`, for images of this size."""
    noise = torch.rand(15, len(flip_signs), device=flip_signs.device) * 2 - 1
    affine_noise, color_noise, gain_noise, crop_noise = noise.split([5, 3, 3, 4])
    affine = _create_affine(config, affine_noise, flip_signs, height, width)
    if config.min_crop_area:
        affine = _apply_resized_crop(affine, config.min_crop_area, crop_noise)
    brightness, contrast, saturation = color_noise
    return TransformParameters(
        affine=affine,
        brightness=(1 + brightness * config.brightness).view(-1, 1, 1, 1),
        contrast=(1 + contrast * config.brightness).view(-1, 1, 1, 1),
        saturation=(1 + saturation * config.saturation).view(-1, 1, 1, 1),
        channel_gains=(1 + gain_noise.T * config.saturation / 2).reshape(-1, 3, 1, 1),
    )


def _create_affine(
    config: AugmentationConfig, noise: Tensor, flip_signs: Tensor, height: int, width: int
) -> Tensor:
    rotation, zoom, shift_x, shift_y, vertical_flip = noise
    # An elongated image rotates less, so that its ends stay in the frame.
    angle = rotation * math.radians(config.rotation_degrees) * min(height, width)
    angle = angle / max(height, width)
    scale = 1 + zoom * config.scale
    cos, sin = angle.cos() * scale, angle.sin() * scale
    vertical_signs = torch.where(vertical_flip < 0, -1, 1) if config.vertical_flip else 1
    shift_x = _round_translation(shift_x, config.translation, width)
    shift_y = _round_translation(shift_y, config.translation, height)
    x_row = torch.stack([cos * flip_signs, -sin * vertical_signs * height / width, shift_x], 1)
    y_row = torch.stack([sin * flip_signs * width / height, cos * vertical_signs, shift_y], 1)
    return torch.stack([x_row, y_row], 1)


def _round_translation(noise: Tensor, max_fraction: float, size: int) -> Tensor:
    """Shift by whole pixels, because a subpixel shift would blur the image."""
    max_pixels = max(round(max_fraction * size), 1) if max_fraction else 0
    return (noise * (max_pixels + 0.499)).round() * 2 / size


def _apply_resized_crop(affine: Tensor, min_area: float, noise: Tensor) -> Tensor:
    """Crop at any position, with an area in `min_area`..1 and an aspect ratio in 3/4..4/3."""
    area_noise, ratio_noise, position_noise = noise[0], noise[1], noise[2:]
    area = min_area + (1 - min_area) * (area_noise + 1) / 2
    aspect_ratio = (4 / 3) ** ratio_noise
    crop_size = torch.stack([area * aspect_ratio, area / aspect_ratio], 1).sqrt().clamp(max=1)
    cropped = affine * crop_size[:, :, None]
    cropped[:, :, 2] += position_noise.T * (1 - crop_size)
    return cropped


def warp_images(images: Tensor, affine: Tensor, displacement: Tensor | float = 0) -> Tensor:
    """Resample `images` with border padding, because reflection would duplicate their content.

    Args:
        images: Batch x channels x height x width.
        affine: As `TransformParameters.affine`.
        displacement: An elastic offset of the sampling grid, as batch x height x width x 2.
    """
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False) + displacement
    # Equivalent to `padding_mode="border"`, which MPS lacks before PyTorch 2.13.
    max_x = 1 - 1 / images.shape[3]
    max_y = 1 - 1 / images.shape[2]
    grid = torch.stack([grid[..., 0].clamp(-max_x, max_x), grid[..., 1].clamp(-max_y, max_y)], 3)
    return functional.grid_sample(images, grid, align_corners=False)


def adjust_colors(
    images: Tensor, config: AugmentationConfig, parameters: TransformParameters
) -> Tensor:
    """Apply those color factors of `parameters` that `config` enables to `images` in 0..1."""
    if config.saturation:
        grayscale = images.mean(1, keepdim=True)
        images = grayscale.lerp(images, parameters.saturation) * parameters.channel_gains
        images = images.clamp(0, 1)
    if config.brightness:
        mean = images.mean((1, 2, 3), keepdim=True)
        images = (mean.lerp(images, parameters.contrast) * parameters.brightness).clamp(0, 1)
    return images
