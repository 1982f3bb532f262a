"""Input layers, which make preprocessing part of the network and its exports, and `RmsNorm2d`."""

import math
from typing import cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.config.network import ProjectionConfig, RgbTriple, ScratchConfig

# Whitening adds this fraction of the mean variance to each variance, to avoid amplifying noise.
_WHITENING_EPSILON = 1e-3


def resize_images(images: Tensor, height: int, width: int) -> Tensor:
    """Resize the last two axes of `images` with antialiasing. There may be several batch axes."""
    if images.shape[-2:] == (height, width):
        return images
    resized: Tensor = functional.interpolate(
        images.flatten(0, -4), (height, width), mode="bilinear", antialias=True
    )
    return resized.reshape(*images.shape[:-2], height, width)


class Resize(nn.Module):
    """Resizes frames to `height` x `width`, for an ensemble whose members differ in resolution."""

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.size = height, width

    @override
    def forward(self, frames: Tensor) -> Tensor:
        return resize_images(frames, *self.size)


class RmsNorm2d(nn.Module):
    """Scales each position to unit RMS over the channels, so that none dominates the pooling."""

    @override
    def forward(self, feature_map: Tensor) -> Tensor:
        return feature_map * torch.rsqrt(feature_map.square().mean(1, keepdim=True) + 1e-12)


class PerImageNormalize(nn.Module):
    """Standardizes each image by its own mean color and contrast, which carry no text."""

    def __init__(self, is_grayscale: bool) -> None:
        super().__init__()
        self.is_grayscale = is_grayscale

    @override
    def forward(self, images: Tensor) -> Tensor:
        images = images.mean(1, keepdim=True) if self.is_grayscale else images
        x = images - images.mean((2, 3), keepdim=True)
        return x / ((x.square().mean((1, 2, 3), keepdim=True) + 1e-12).sqrt() + 0.02)


class Normalize(nn.Module):
    """Standardizes each channel of RGB images in 0..1, and applies any PCA projection.

    Args:
        mean: The mean of each channel.
        std: The standard deviation of each channel.
        scratch: Selects grayscale conversion and the projection, for a network from scratch.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, mean: RgbTriple, std: RgbTriple, scratch: ScratchConfig | None = None
    ) -> None:
        super().__init__()
        self.channels = scratch.input_shape[0] if scratch else 3
        # The values are stored in `NetworkConfig`, so the buffers are not persistent.
        for name, values in [("mean", mean), ("std", std)]:
            buffer = torch.tensor(values[: self.channels]).view(-1, 1, 1)
            self.register_buffer(name, buffer, persistent=False)
        self.projection: nn.Module = nn.Identity()
        if scratch and scratch.projection:
            self.projection = PcaProjection(scratch.input_shape, scratch.projection)

    @override
    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, self.projection(self.standardize(images)))

    def standardize(self, images: Tensor) -> Tensor:
        """Return the input of `projection` for `images`."""
        if self.channels == 1:
            images = images.mean(1, keepdim=True)
        return (images - self.mean) / self.std


class PcaProjection(nn.Module):
    """Subtracts the mean image, and projects onto the principal components of the images."""

    mean_image: Tensor
    components: Tensor
    gains: Tensor

    def __init__(self, input_shape: tuple[int, int, int], config: ProjectionConfig) -> None:
        super().__init__()
        self.reconstructs_image = config.reconstructs_image
        component_count = config.component_count
        self.register_buffer("mean_image", torch.zeros(input_shape))
        self.register_buffer("components", torch.zeros(component_count, math.prod(input_shape)))
        self.register_buffer("gains", torch.ones(component_count))

    @override
    def forward(self, x: Tensor) -> Tensor:
        x = x - self.mean_image
        if not len(self.gains):
            return x
        # Whitening amplifies the weakest components, and would amplify bfloat16 rounding too.
        with torch.autocast(x.device.type, enabled=False):
            coefficients = x.flatten(1) @ self.components.T * self.gains
            if self.reconstructs_image:
                return (coefficients @ self.components).view(-1, *self.mean_image.shape)
        return coefficients[:, :, None, None]

    def fit(self, images: Tensor, whiten: bool) -> None:
        """Fit to standardized `images`. With `whiten`, each component gets unit variance."""
        self.mean_image.copy_(images.mean(0))
        if component_count := len(self.gains):
            variances, components = compute_principal_components(images.flatten(1))
            self.components.copy_(components[:component_count])
            if whiten:
                epsilon = _WHITENING_EPSILON * variances.mean() + 1e-12
                self.gains.copy_(torch.rsqrt(variances[:component_count] + epsilon))


def compute_principal_components(samples: Tensor) -> tuple[Tensor, Tensor]:
    """Return the variances in decreasing order, and the components as rows, on the same device."""
    centered = (samples - samples.mean(0)).cpu()  # MPS has no `eigh`.
    variances, components = torch.linalg.eigh(centered.T @ centered / len(samples))
    device = samples.device
    return variances.flip(0).clamp(min=0).to(device), components.T.flip(0).to(device)
