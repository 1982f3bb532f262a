"""Sparse coding: the pooled codes of an image's patches in a learned dictionary."""

from typing import override

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hubel.classic.baseline import FeatureExtractor
from hubel.core.types import FloatArray, PixelArray
from hubel.nn.normalization import compute_principal_components

PATCH_SIZE = 6
ATOM_COUNT = 400
# Codes are averaged over this many cells along each side.
POOLED_SIZE = 3
SOFT_THRESHOLD = 0.5
FIT_PATCH_COUNT = 60_000
# These keep the noise in uniform patches and low-variance components from being amplified.
CONTRAST_EPSILON = 10
WHITENING_EPSILON = 0.1


class SparseCodingExtractor(FeatureExtractor):
    """Encodes by soft thresholding, which Coates and Ng (2011) found as good as exact codes."""

    min_image_size = 24
    max_image_size = 48

    # ZCA whitening and the projection onto the atoms, fused into one affine map.
    weight: Tensor
    bias: Tensor

    @override
    def fit(self, images: PixelArray, rng: np.random.Generator) -> None:
        count_per_image = FIT_PATCH_COUNT // len(images) + 1
        patches = torch.cat(
            [
                image_patches[rng.integers(len(image_patches), size=count_per_image).tolist()]
                for image_patches in map(extract_patches, images)
            ]
        )
        variances, components = compute_principal_components(patches)
        whitening = components.T * torch.rsqrt(variances + WHITENING_EPSILON) @ components
        center = patches.mean(0)
        self.dictionary = learn_dictionary((patches - center) @ whitening, ATOM_COUNT, rng)
        self.register_buffer("weight", whitening @ self.dictionary.T)
        self.register_buffer("bias", -center @ self.weight)

    @override
    def forward(self, images: PixelArray) -> Tensor:
        height, width = (side - PATCH_SIZE + 1 for side in images.shape[1:3])
        pooling = torch.kron(_create_pooling_matrix(height), _create_pooling_matrix(width))
        features = []
        # One image at a time, so that `codes` fits into the CPU cache.
        for image in images:
            responses = torch.addmm(self.bias, extract_patches(image), self.weight)
            codes = functional.softshrink(responses, SOFT_THRESHOLD)
            # Positive and negative codes are separate features.
            signed = pooling @ codes
            positive = pooling @ codes.relu_()
            features.append(torch.cat([positive, positive - signed]).flatten())
        return torch.stack(features).clamp(min=0).sqrt()

    @override
    def render_visualizations(self) -> dict[str, FloatArray]:
        atoms = self.dictionary / (2 * self.dictionary.abs().amax(1, keepdim=True) + 1e-12) + 0.5
        return {"dictionary": atoms.view(-1, 3, PATCH_SIZE, PATCH_SIZE).movedim(1, 3).numpy()}


def extract_patches(image: PixelArray) -> Tensor:
    """Return every patch of `image` as a row, normalized in brightness and contrast."""
    windows = torch.from_numpy(image).float().unfold(0, PATCH_SIZE, 1).unfold(1, PATCH_SIZE, 1)
    patches = windows.flatten(2).flatten(0, 1)
    return functional.layer_norm(patches, patches.shape[1:], eps=CONTRAST_EPSILON)


def learn_dictionary(patches: Tensor, atom_count: int, rng: np.random.Generator) -> Tensor:
    """Return `atom_count` unit vectors, such that a multiple of one approximates each patch.

    This is orthogonal matching pursuit with one atom per code (OMP-1). scikit-learn's dictionary
    learning solves for each patch in turn, and is much slower.
    """
    atoms = torch.from_numpy(rng.standard_normal((atom_count, patches.shape[1]), np.float32))
    for _ in range(12):
        atoms = functional.normalize(atoms)
        responses = patches @ atoms.T
        best_indices = responses.abs().argmax(1)
        codes = responses.gather(1, best_indices[:, None])
        atoms = atoms.index_add(0, best_indices, patches * codes)
    return functional.normalize(atoms)


def _create_pooling_matrix(length: int) -> Tensor:
    """Return the weight of each of `length` positions in each cell, as cells x positions."""
    return functional.adaptive_avg_pool1d(torch.eye(length), POOLED_SIZE).T.contiguous()
