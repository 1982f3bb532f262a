"""A memory bank of normal patches, and the head that scores patches by their distance to it.

The method follows PatchCore (Roth et al., 2022) and AnomalyDINO (Damm et al., 2025). Their banks
hold individual patches. This one holds k-means centers, whose number is independent of the data.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, override

import torch
from torch import Tensor
from torch.nn import functional

from hubel.nn.heads import FlipSigns, Head

KMEANS_ITERATION_COUNT = 2
# With fewer patches per center, most clusters would consist of one image's patches.
MIN_PATCHES_PER_CENTER = 6
# The number of patches in one distance matrix.
_CHUNK_SIZE = 4096


class ScorePooling(NamedTuple):
    """How the distances of an image's patches become its score.

    Attributes:
        top_count: The score is the mean of this many highest patch scores.
        background_weight: A patch's score is its distance minus this multiple of the image's
            median distance. That discounts what shifts all patches, such as the exposure.
    """

    top_count: int
    background_weight: float


class MemoryBankHead(Head):
    """Outputs an image's anomaly score, followed by the score of each patch.

    Its features are the embedding, followed by a vector for each patch. `linear` weights the patch
    scores by their rank.

    Args:
        feature_widths: The channels of each feature map, deepest first.
        map_size: The rows and columns of the deepest feature map.
        center_count: The number of rows of `centers`.

    Attributes:
        max_background: The highest median distance that is discounted. Without this limit, an
            image in which every patch is anomalous would score low.
    """

    centers: Tensor
    background_weight: Tensor
    max_background: Tensor
    score_scale: Tensor

    def __init__(
        self, feature_widths: Sequence[int], map_size: tuple[int, int], center_count: int
    ) -> None:
        width, patch_count = sum(feature_widths), math.prod(map_size)
        super().__init__([width], width, 1, patch_count)
        self.block_ends = [width * (1 + patch_count)]
        self.map_size = map_size
        self.register_buffer("centers", torch.zeros(center_count, width))
        self.register_buffer("background_weight", torch.tensor(0.0))
        self.register_buffer("max_background", torch.tensor(torch.inf))
        self.register_buffer("score_scale", torch.tensor(1.0))

    @override
    def pool_features(self, feature_maps: Sequence[Tensor], flip_signs: FlipSigns = 1) -> Tensor:
        unit_maps = [functional.normalize(self._resize_map(maps)) for maps in feature_maps]
        patches = torch.cat(unit_maps, 1).flatten(2).transpose(1, 2)
        return torch.cat([patches.mean(1), patches.flatten(1)], 1)

    @override
    def forward(self, features: Tensor) -> Tensor:
        return self.score_distances(self.compute_distances(features))

    def get_patches(self, features: Tensor) -> Tensor:
        """Return the patch vectors in `features`, as batch x patches x channels."""
        width = self.embedding_slice.stop
        patches: Tensor = features[:, width:].unflatten(1, (-1, width))
        return patches

    def compute_distances(self, features: Tensor) -> Tensor:
        """Return the distance from each patch to its nearest center, as batch x patches."""
        patches = self.get_patches(features)
        # The expanded form of a small distance has a rounding error that differs between runtimes.
        residuals = patches - self.centers[find_nearest_centers(patches, self.centers)]
        return residuals.square().sum(2).sqrt()

    def score_distances(self, distances: Tensor) -> Tensor:
        """Return the outputs for the result of `compute_distances`."""
        ranked = distances.sort(1, descending=True).values
        medians = ranked[:, ranked.shape[1] // 2, None]
        background = self.background_weight * medians.minimum(self.max_background)
        scores = torch.cat([self.linear(ranked), distances], 1)
        return (scores - background) * self.score_scale

    @torch.no_grad()
    def set_pooling(self, pooling: ScorePooling) -> None:
        """Make `score_distances` follow `pooling`."""
        top_count = min(pooling.top_count, self.linear.in_features)
        self.linear.bias.zero_()
        self.linear.weight.zero_()
        self.linear.weight[0, :top_count] = 1 / top_count
        self.background_weight.fill_(pooling.background_weight)

    def set_centers(self, centers: Tensor) -> None:
        """Fill the bank with `centers`, which are repeated if there are fewer than it holds."""
        self.centers.copy_(centers[torch.arange(len(self.centers)) % len(centers)])

    def _resize_map(self, feature_map: Tensor) -> Tensor:
        if feature_map.shape[2:] == self.map_size:
            return feature_map
        resized: Tensor = functional.interpolate(feature_map, self.map_size, mode="bilinear")
        return resized


def find_nearest_centers(patches: Tensor, centers: Tensor) -> Tensor:
    """Return the index of the nearest of `centers` for each row of `patches`."""
    half_norms = centers.square().sum(1) / 2
    chunks = patches.split(_CHUNK_SIZE, -2)
    return torch.cat([(half_norms - chunk @ centers.T).argmin(-1) for chunk in chunks], -1)


def fit_centers(patches: Tensor, group_ids: Tensor, max_count: int, seed: int) -> Tensor:
    """Cluster `patches` with k-means, and return the centers.

    The center of a cluster from only one group would reveal that group's patches, so it is
    averaged with the nearest patch of another group.

    Args:
        patches: The normal patches, as patches x channels.
        group_ids: For each patch, an ID that its image shares with its near-duplicates. There
            must be at least two groups.
        max_count: The maximum number of centers.
        seed: Selects the initial centers.
    """
    count = min(max_count, max(len(patches) // MIN_PATCHES_PER_CENTER, 1))
    order = torch.randperm(len(patches), generator=torch.Generator().manual_seed(seed))
    centers = patches[order[:count]]
    for _ in range(KMEANS_ITERATION_COUNT):
        assignments = find_nearest_centers(patches, centers)
        sizes = torch.bincount(assignments, minlength=count)[:, None]
        sums = torch.zeros_like(centers).index_add_(0, assignments, patches)
        centers = torch.where(sizes > 0, sums / sizes, centers)
    is_used = sizes[:, 0] > 0
    # Any member's group, which is the only one unless the cluster is shared.
    cluster_groups = torch.zeros(count, dtype=torch.long).index_copy_(0, assignments, group_ids)
    is_shared = torch.zeros(count, dtype=torch.bool)
    is_shared[assignments[group_ids != cluster_groups[assignments]]] = True
    is_private = is_used & ~is_shared
    # Dropping these clusters instead would forget much of a set of only a few images.
    distances = torch.cdist(centers[is_private], patches)
    distances[cluster_groups[is_private, None] == group_ids] = torch.inf
    centers[is_private] = (centers[is_private] + patches[distances.argmin(1)]) / 2
    return centers[is_used]
