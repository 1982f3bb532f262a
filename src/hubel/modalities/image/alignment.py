"""Image registration by an affine transform, and measures of how well aligned images agree.

Images are float tensors of pairs x channels x side x side, in 0..255. A transform is a 2 x 3 matrix
that maps coordinates in a reference image to those in the other image, both scaled to -1..1.
"""

from typing import cast

import torch
from torch import Tensor
from torch.nn import functional

# The Levenberg-Marquardt damping, which keeps a step finite if an image has no gradient.
_DAMPING = 1e-3
# The energy of compression noise in squared gray levels, below which texture does not count.
_EDGE_NOISE = 0.5
_GRADIENT_NOISE = 4.0


def refine_transforms(
    references: Tensor, images: Tensor, transforms: Tensor, step_count: int
) -> Tensor:
    """Improve `transforms` by inverse compositional Lucas-Kanade steps, on grayscale images."""
    coordinates = _get_coordinates(references.shape[-1])
    vertical, horizontal = torch.gradient(references, spacing=2 / images.shape[-1], dim=(2, 3))
    gradients = torch.cat([horizontal, vertical], 1).flatten(2)
    # The derivatives of each pixel by the six parameters, as pairs x 6 x pixels.
    jacobians = (gradients[:, :, None] * coordinates.T).flatten(1, 2)
    for _ in range(step_count):
        aligned, mask = align_images(references, images, transforms)
        residuals = aligned - references
        masked_jacobians = jacobians * mask.flatten(2)
        hessians = masked_jacobians @ jacobians.mT
        damping = torch.diag_embed(_DAMPING * (hessians.diagonal(dim1=1, dim2=2) + 1))
        steps = torch.linalg.solve(hessians + damping, masked_jacobians @ residuals.flatten(2).mT)
        # To first order, the inverse of a small step is its negative.
        transforms = transforms - transforms[..., :2] @ steps.view(-1, 2, 3).clamp(-0.2, 0.2)
    return transforms


def align_images(
    references: Tensor, images: Tensor, transforms: Tensor, margin: int = 1
) -> tuple[Tensor, Tensor]:
    """Return `images` in the coordinates and exposure of `references`, and a 0/1 overlap mask.

    The mask omits `margin` pixels at each border, which may be mixed with a rotation's fill color.
    """
    side = images.shape[-1]
    coordinates = _get_coordinates(side)
    grid = transforms @ coordinates.T
    limit = 1 - 2 * margin / side
    is_inside = (grid.abs().amax(1) < limit) & (coordinates[:, :2].abs().amax(1) < limit)
    mask = is_inside.view(-1, 1, side, side).float()
    grid = grid.mT.unflatten(1, (side, side))
    warped = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    mean, std = _compute_moments(warped, mask)
    reference_mean, reference_std = _compute_moments(references, mask)
    return (warped - mean) * (reference_std / std) + reference_mean, mask


def correlate_images(left: Tensor, right: Tensor, mask: Tensor) -> Tensor:
    """Return the cosine similarity of each pair within `mask`. It is 1 if both are all zero."""
    left, right = (left * mask).flatten(1), (right * mask).flatten(1)
    pairs = (left, right), (left, left), (right, right)
    product, left_energy, right_energy = (torch.linalg.vecdot(*pair) + 1e-2 for pair in pairs)
    return cast(Tensor, product * torch.rsqrt(left_energy * right_energy))


def correlate_pixels(left: Tensor, right: Tensor, mask: Tensor) -> Tensor:
    """Return the normalized cross-correlation of each pair within `mask`."""
    left, right = (images - _compute_means(images, mask) for images in (left, right))
    return correlate_images(left, right, mask)


def compute_edges(images: Tensor) -> Tensor:
    """Apply a band-pass filter, which removes both shading and pixel noise."""
    return _blur_images(images - _blur_images(images))


def normalize_contrast(edges: Tensor) -> Tensor:
    """Give faint texture the same weight as a strong outline. Flat regions stay near zero."""
    return edges * torch.rsqrt(_blur_images(edges.square()) + _EDGE_NOISE)


def compute_gradient_directions(images: Tensor) -> Tensor:
    """Return the normalized gradient field of grayscale images."""
    vertical, horizontal = torch.gradient(images, dim=(2, 3))
    inverse_norms = torch.rsqrt(vertical.square() + horizontal.square() + _GRADIENT_NOISE)
    return torch.cat([vertical, horizontal], 1) * inverse_norms


def _blur_images(images: Tensor) -> Tensor:
    """Average over 3 x 3 pixels. On one channel, this is faster than pooling or a convolution."""
    padded = functional.pad(images, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _compute_means(images: Tensor, mask: Tensor) -> Tensor:
    return (images * mask).sum((2, 3), keepdim=True) / mask.sum((2, 3), keepdim=True).clamp(min=1)


def _compute_moments(images: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean of each channel, and one standard deviation for all channels."""
    means = _compute_means(images, mask)
    variances = _compute_means((images - means).square(), mask).sum(1, keepdim=True)
    return means, (variances + 1e-3).sqrt()


def _get_coordinates(side: int) -> Tensor:
    """Return (x, y, 1) for the center of each pixel, in row-major order."""
    centers = (torch.arange(side) + 0.5) * 2 / side - 1
    return functional.pad(torch.cartesian_prod(centers, centers).flip(1), (0, 1), value=1)
