"""Estimates the rotation or the translation between thumbnails, from their Fourier spectra.

A motion changes only the phases of its spectrum. The magnitudes therefore serve to retrieve a moved
copy, and the peak of the cross-correlation gives the motion. See `alignment` for the conventions.
"""

import math
from abc import ABC, abstractmethod
from typing import cast, override

import torch
from torch import Tensor
from torch.nn import functional

# The frequencies of a thumbnail beyond these are mostly aliasing.
HARMONIC_COUNT = 10
MAX_FREQUENCY = 4
# The largest translation, as a fraction of the side.
MAX_SHIFT = 0.125

_ANGLE_COUNT = 64
_SHIFT_COUNT = 9
# As fractions of the inscribed circle. The corners are omitted, because a rotation replaces them.
_RING_RADII = torch.linspace(0.15, 0.85, 6)


class MotionModel(ABC):
    """A family of transforms, and a spectrum whose magnitudes they leave unchanged."""

    # The size of the content in a moved image, relative to its reference.
    scale: float = 1

    def compute_spectra(self, images: Tensor, scale: float) -> Tensor:
        """Return complex images x rows x frequencies, for content of the relative size `scale`.

        Each spectrum has unit norm, so it does not depend on brightness or contrast.
        """
        spectra = self._transform_images(images, scale)
        norms = torch.view_as_real(spectra).flatten(1).norm(dim=1)
        return cast(Tensor, spectra / (norms[:, None, None] + 1e-3))

    @abstractmethod
    def estimate_transforms(self, references: Tensor, spectra: Tensor) -> tuple[Tensor, Tensor]:
        """Return the best transform for each pair of spectra, and its correlation in -1..1."""

    @abstractmethod
    def _transform_images(self, images: Tensor, scale: float) -> Tensor:
        """Return spectra that emphasize high frequencies, so that shading does not dominate."""


class Translation(MotionModel):
    """Shifts of up to `MAX_SHIFT`, as between the frames of a video."""

    def __init__(self) -> None:
        steps = torch.arange(-MAX_FREQUENCY, MAX_FREQUENCY + 1)
        # The other half-plane holds the conjugates.
        self._frequencies = torch.cartesian_prod(steps[MAX_FREQUENCY:], steps)
        shifts = torch.linspace(-MAX_SHIFT, MAX_SHIFT, _SHIFT_COUNT)
        self._shifts = torch.cartesian_prod(shifts, shifts)
        self._phases = torch.exp(2j * math.pi * (self._frequencies.float() @ self._shifts.T))

    @override
    def estimate_transforms(self, references: Tensor, spectra: Tensor) -> tuple[Tensor, Tensor]:
        products = (spectra * references.conj()).sum(1)
        correlations, indices = (products @ self._phases).real.max(1)
        identities = torch.eye(2).expand(len(indices), 2, 2)
        return torch.cat([identities, 2 * self._shifts[indices, :, None]], 2), correlations

    @override
    def _transform_images(self, images: Tensor, scale: float) -> Tensor:
        # The window hides the content that enters and leaves at the borders.
        side = images.shape[-1]
        profile = torch.sin((torch.arange(side) + 0.5) * math.pi / side)
        window = profile[:, None] * profile
        means = (images * window).sum((2, 3), keepdim=True) / window.sum()
        horizontal, vertical = self._frequencies.T
        spectra = torch.fft.rfft2((images - means) * window)[..., vertical, horizontal]
        return cast(Tensor, spectra * self._frequencies.float().norm(dim=1))


class Rotation(MotionModel):
    """Rotations about the center by any angle, with or without mirroring.

    Args:
        aspect_ratio: The width divided by the height, before the images were resized to squares.
        scale: The size of the content in a rotated image, relative to its reference.
    """

    def __init__(self, aspect_ratio: float = 1, scale: float = 1) -> None:
        self.scale = scale
        angles = torch.arange(_ANGLE_COUNT) * 2 * math.pi / _ANGLE_COUNT
        cos, sin = angles.cos(), angles.sin()
        # The horizontal and vertical radius of the inscribed circle, after resizing.
        radii = torch.tensor([1 / aspect_ratio, aspect_ratio]).clamp(max=1)
        self._grid = _RING_RADII[:, None, None] * torch.stack([cos, sin], 1) * radii
        self._phases = torch.exp(1j * torch.arange(HARMONIC_COUNT)[:, None] * angles)
        rotations = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
        matrices = torch.cat([rotations, rotations * torch.tensor([1, -1])])
        self._transforms = functional.pad(scale * matrices * radii[:, None] / radii, (0, 1))

    @override
    def estimate_transforms(self, references: Tensor, spectra: Tensor) -> tuple[Tensor, Tensor]:
        # Mirroring conjugates the harmonics.
        products = torch.stack(
            [(spectra * references.conj()).sum(1), (spectra * references).sum(1)], 1
        )
        correlations, indices = (products @ self._phases).real.flatten(1).max(1)
        return self._transforms[indices], correlations

    @override
    def _transform_images(self, images: Tensor, scale: float) -> Tensor:
        grid = (scale * self._grid).expand(len(images), -1, -1, -1)
        rings = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
        spectra = torch.fft.rfft(rings - rings.mean((2, 3), keepdim=True))[..., :HARMONIC_COUNT]
        weights = (_RING_RADII[:, None] * (1 + torch.arange(HARMONIC_COUNT))).sqrt()
        return cast(Tensor, (spectra * weights).flatten(1, 2))
