"""`PatchHead`: multiple-instance learning, for labels that a small part of an image decides.

A *patch* is one position of a feature map. Of an image's thousands of patches, the head keeps the
few that are least typical of the dataset. Linear detectors score each of them, and an output is a
soft maximum over its detectors and the patches. Only the images need labels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast, override

import torch
from torch import Tensor, nn

from hubel.nn.heads import FlipSigns, Head
from hubel.nn.normalization import RmsNorm2d

DETECTORS_PER_OUTPUT = 16
# With many outputs, each has fewer detectors.
MAX_DETECTOR_COUNT = 1024
# The standard deviation of the noise on the whitened patches in training. Without it, detectors
# memorize one arbitrary patch of each image.
TRAINING_NOISE = 4.0
# Added to the eigenvalues of the correlation matrix, so that whitening does not amplify noise.
_SHRINKAGE = 0.05
_INITIAL_DETECTOR_NORM = 0.1
_MIN_PATCH_WEIGHT = 1e-6


class SelectedPatches(NamedTuple):
    """The least typical patches of each image.

    Attributes:
        features: Their whitened features, as batch x patches x channels.
        weights: Their weights in 0..1, as batch x patches.
        positions: Their indices into the flattened feature map.
    """

    features: Tensor
    weights: Tensor
    positions: Tensor


class Whitening(nn.Module):
    """Gives vectors of `width` channels a mean of 0, and nearly the identity as covariance."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("matrix", torch.eye(width))

    @override
    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors - self.mean) @ self.matrix

    def fit(self, vectors: Tensor) -> None:
        """Estimate the mean and the covariance from the rows of `vectors`."""
        vectors = vectors.cpu()
        std, mean = torch.std_mean(vectors, 0, correction=0)
        std = std + 0.01 * std.mean() + 1e-6
        standardized = (vectors - mean) / std
        correlation = (standardized.T @ standardized).double() / len(vectors)
        eigenvalues, eigenvectors = torch.linalg.eigh(correlation)
        # Unlike the eigenvectors alone, this symmetric form is unique.
        inverse_root = eigenvectors * (eigenvalues + _SHRINKAGE).rsqrt() @ eigenvectors.T
        self.mean.copy_(mean)
        self.matrix.copy_(inverse_root / std[:, None])


class PatchHead(Head):
    """Its pooled features are the feature map's mean, and the selected patches with their weights.

    Args:
        width: The channels of the feature map.
        patch_count: The number of patches to select, which must be fewer than all.
        output_count: The number of logits.
        rms_normalize: Whether to apply `RmsNorm2d` to the feature map.
    """

    def __init__(
        self, width: int, patch_count: int, output_count: int, rms_normalize: bool
    ) -> None:
        super().__init__([width], width, output_count, linear_in_features=output_count)
        self.patch_count = patch_count
        self.block_ends.append(width + patch_count * (1 + width))
        self.rms_norm = RmsNorm2d() if rms_normalize else nn.Identity()
        self.whitening = Whitening(width)
        count = min(max(MAX_DETECTOR_COUNT // output_count, 1), DETECTORS_PER_OUTPUT)
        self.detectors = nn.Linear(width, output_count * count, bias=False)
        nn.init.normal_(self.detectors.weight, std=_INITIAL_DETECTOR_NORM / math.sqrt(width))
        nn.init.eye_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    @override
    def get_pooling_layers(self) -> list[nn.Module]:
        return [self.whitening]

    @torch.no_grad()
    def fit_whitening(self, feature_map: Tensor) -> None:
        """Take the patches of a batch from `normalize_feature_maps` as typical of the dataset."""
        self.whitening.fit(feature_map.movedim(1, -1).flatten(0, -2))
        self.center.copy_(self.whitening.mean)

    @override
    def normalize_feature_maps(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        return list(map(self.rms_norm, super().normalize_feature_maps(feature_maps)))

    def select_patches(self, feature_map: Tensor) -> SelectedPatches:
        """Return the patches with the largest Mahalanobis distance from the dataset's mean."""
        with torch.autocast(feature_map.device.type, enabled=False):
            patches = self.whitening(feature_map.flatten(2).mT)
        distances, positions = patches.square().sum(2).topk(self.patch_count + 1)
        # A weight is 0 where its patch would leave the selection, so the outputs are continuous.
        weights = 1 - (distances[:, -1:] + 1) / (distances[:, :-1] + 1)
        indices = positions[:, :-1, None].expand(-1, -1, patches.shape[2])
        return SelectedPatches(patches.gather(1, indices), weights, positions[:, :-1])

    @override
    def pool_features(self, feature_maps: Sequence[Tensor], flip_signs: FlipSigns = 1) -> Tensor:
        patches, weights, _ = self.select_patches(feature_maps[0])
        return torch.cat([feature_maps[0].mean((2, 3)), weights, patches.flatten(1)], 1)

    @override
    def forward(self, features: Tensor) -> Tensor:
        width = self.embedding_slice.stop
        _, weights, patches = features.split([width, self.patch_count, self.patch_count * width], 1)
        scores = self._score_patches(patches.unflatten(1, (self.patch_count, width)), weights)
        return cast(Tensor, self.linear(scores.logsumexp(1)))

    def compute_evidence(self, feature_map: Tensor, output_indices: Sequence[int]) -> Tensor:
        """Return each patch's share of the soft maximum of one output per image, as a map."""
        patches, weights, positions = self.select_patches(feature_map)
        scores = self._score_patches(patches, weights)[range(len(patches)), :, list(output_indices)]
        shares = torch.zeros_like(feature_map[:, 0]).flatten(1)
        return shares.scatter(1, positions, scores.softmax(1)).view(feature_map[:, 0].shape)

    def _score_patches(self, patches: Tensor, weights: Tensor) -> Tensor:
        """Return batch x patches x outputs, whose soft maximum over the patches starts near 0."""
        responses: Tensor = self.detectors(patches)
        if self.training:  # For each detector, this equals noise on the patches, and costs less.
            noise_scale = TRAINING_NOISE * self.detectors.weight.norm(dim=1)
            responses = responses + noise_scale * torch.randn_like(responses)
        responses = responses.unflatten(2, (self.linear.in_features, -1))
        weights = weights + _MIN_PATCH_WEIGHT
        log_weights = (weights / weights.sum(1, keepdim=True) / responses.shape[3]).log()
        return responses.logsumexp(3) + log_weights[..., None]
