"""Out-of-distribution (OOD) detection by distances between embeddings, and between outputs."""

from collections.abc import Sequence
from typing import cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.core.task import Calibration
from hubel.nn.heads import EMBEDDING_MAP_COUNT, compute_feature_scale
from hubel.runtime.random_state import fork_generators

DEFAULT_COMPONENT_COUNT = 64
# The fraction of in-distribution samples that is flagged.
FALSE_POSITIVE_RATE = 0.03
# With an `OutputScorer`, the embedding's own score is multiplied by this. Below its threshold it
# then rarely decides the ranking, and above it the input is flagged whatever the outputs are.
EMBEDDING_SCORE_SLOPE = 4
# The weights of the three distances if the backbone has several stages. They add up to 3.
MULTI_STAGE_WEIGHTS = 2.4, 0.3, 0.3


class OodDetector(nn.Module):
    """Maps embeddings to OOD scores, which are above 0 for inputs unlike the training data.

    A backbone responds weakly to unknown inputs, which would place them near the mean, so only the
    direction of an embedding is used. The score sums three distances, because each alone misses
    some inputs: that of the deepest stage, and that of the previous one with and without centering.
    The deepest of several stages is the most semantic one, so it gets the most weight. It uses the
    plain angle to a class mean, which a few samples suffice to estimate.

    Args:
        feature_widths: The width of each feature map that the head pools, deepest first.
        class_count: The number of class means.
        component_count: The maximum rank of each covariance estimate.
        scores_outputs: Whether it has an `OutputScorer`, which detects classes that resemble the
            known ones.
    """

    # The standard deviation of each distance over held-out samples, divided by its weight.
    distance_stds: Tensor
    threshold: Tensor

    def __init__(
        self,
        feature_widths: Sequence[int],
        class_count: int,
        component_count: int = DEFAULT_COMPONENT_COUNT,
        *,
        scores_outputs: bool = False,
    ) -> None:
        super().__init__()
        widths = feature_widths[:EMBEDDING_MAP_COUNT]
        deepest = slice(0, widths[0])
        previous = slice(sum(widths[:-1]), sum(widths))
        self.is_multi_stage = len(widths) > 1
        self.scorers = nn.ModuleList(
            MahalanobisDistance(columns, class_count, component_count, is_centered)
            for columns, is_centered in [(deepest, False), (previous, False), (previous, True)]
        )
        self.register_buffer("distance_stds", torch.ones(len(self.scorers)))
        self.register_buffer("threshold", torch.tensor(torch.inf))
        self.output_scorer = OutputScorer(class_count) if scores_outputs else None

    @override
    def forward(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        is_empty = embeddings.abs().amax(1) == 0  # An empty text, or silence.
        totals = self.combine_distances(self.compute_distances(embeddings))
        scores = totals - self.threshold
        if self.output_scorer is not None:
            scores = (EMBEDDING_SCORE_SLOPE * scores).maximum(self.output_scorer(totals, logits))
        return torch.where(is_empty, scores.clamp(min=1), scores)

    def compute_distances(self, embeddings: Tensor) -> Tensor:
        """Return the three distances of each row of `embeddings`, as batch x 3."""
        return torch.stack([scorer(embeddings) for scorer in self.scorers], 1)

    def combine_distances(self, distances: Tensor) -> Tensor:
        """Return the weighted sum of each row of `distances`, which `threshold` applies to."""
        return (distances / self.distance_stds).sum(1)

    def fit(self, embeddings: Tensor, class_indices: Tensor) -> None:
        """Estimate the class means and covariances from the training `embeddings`."""
        for index, scorer in enumerate(self.scorers):
            is_angular = self.is_multi_stage and index == 0
            cast(MahalanobisDistance, scorer).fit(embeddings, class_indices, is_angular=is_angular)

    def fit_threshold(
        self,
        held_out_distances: Tensor,
        margin: float = 0,
        false_positive_rate: float = FALSE_POSITIVE_RATE,
    ) -> None:
        """Set `threshold` from the `compute_distances` of samples that `fit` has not seen.

        It flags `false_positive_rate` of them, and is then raised by `margin` standard deviations.
        """
        if len(held_out_distances) > 1:
            weights = torch.tensor(MULTI_STAGE_WEIGHTS if self.is_multi_stage else 1)
            self.distance_stds = held_out_distances.std(0).clamp(min=1e-3) / weights
            totals = self.combine_distances(held_out_distances)
            self.threshold = (
                _estimate_threshold(totals, false_positive_rate) + margin * totals.std()
            )


class OutputScorer(nn.Module):
    """Adds the distance from a ridge head's outputs to the nearest one-hot target to a score.

    Ridge regression maps each known class close to its target, and ignores what varies within a
    class. A new class lands elsewhere, although its embedding may be close to a known one.

    Args:
        class_count: The number of logits.
    """

    # The head's calibration, which is undone: logits = slope * outputs + offset.
    slope: Tensor
    offset: Tensor
    # The factors on the embedding's distance and on the output's.
    weights: Tensor
    threshold: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("slope", torch.ones(class_count))
        self.register_buffer("offset", torch.zeros(class_count))
        self.register_buffer("weights", torch.zeros(2))
        self.register_buffer("threshold", torch.tensor(torch.inf))

    @override
    def forward(self, embedding_distances: Tensor, logits: Tensor) -> Tensor:
        output_distances = _compute_target_distances((logits - self.offset) / self.slope)
        return (
            torch.stack([embedding_distances, output_distances], 1) @ self.weights - self.threshold
        )

    def fit(
        self,
        embedding_distances: Tensor,
        outputs: Tensor,
        calibration: Calibration,
        weight: float,
        false_positive_rate: float,
    ) -> None:
        """Set the weights and the threshold from held-out samples.

        Args:
            embedding_distances: The result of `OodDetector.combine_distances` for each sample.
            outputs: The head's outputs before calibration.
            calibration: What turns those into the logits that `forward` takes.
            weight: The factor on the output's distance, with both distances standardized.
            false_positive_rate: The fraction of the samples that exceeds the threshold.
        """
        self.slope = torch.tensor(calibration.slope, dtype=torch.float32)
        self.offset = torch.tensor(calibration.offset, dtype=torch.float32)
        distances = torch.stack([embedding_distances, _compute_target_distances(outputs)], 1)
        stds = distances.std(0).clamp(min=1e-3)
        weights = torch.tensor([1, weight]) / stds
        # The score keeps the spread of the embedding's, which export and quantization rely on.
        self.weights = weights * stds[0] / (distances @ weights).std().clamp(min=1)
        self.threshold = _estimate_threshold(distances @ self.weights, false_positive_rate)


class MahalanobisDistance(nn.Module):
    """The distance to the nearest class mean (Lee et al., 2018), for L2-normalized embeddings.

    The covariance is that of probabilistic PCA: the principal components have their own variances,
    and all other directions share one.

    Args:
        columns: The part of the embedding to use.
        class_count: The number of class means.
        component_count: The maximum number of principal components.
        is_centered: Whether the mean embedding is subtracted before normalization.
    """

    center: Tensor
    scale: Tensor
    components: Tensor
    # The fraction of each component that whitening removes.
    shrinkage: Tensor
    class_means: Tensor

    def __init__(
        self, columns: slice, class_count: int, component_count: int, is_centered: bool
    ) -> None:
        super().__init__()
        self.columns = columns
        self.is_centered = is_centered
        width = columns.stop - columns.start
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("components", torch.zeros(width, component_count))
        self.register_buffer("shrinkage", torch.zeros(component_count))
        self.register_buffer("class_means", torch.zeros(class_count, width))

    @override
    def forward(self, embeddings: Tensor) -> Tensor:
        whitened = self._whiten_points(self.normalize_embeddings(embeddings))
        # The squared distance is expanded, because ONNX has no `cdist`.
        class_terms = self.class_means.square().sum(1) - 2 * whitened @ self.class_means.T
        return (class_terms.amin(1) + whitened.square().sum(1)).clamp(min=0).sqrt()

    def fit(self, embeddings: Tensor, class_indices: Tensor, *, is_angular: bool = False) -> None:
        """Estimate the class means and their shared covariance from `embeddings`.

        With `is_angular`, the means have unit length and the covariance is the identity, so that
        the distance depends only on the cosine similarity.
        """
        mean = embeddings[:, self.columns].mean(0)
        self.center = mean if self.is_centered else mean * 0
        self.scale = compute_feature_scale(embeddings[:, self.columns])
        points = self.normalize_embeddings(embeddings)
        point_count, width = points.shape
        class_indices = class_indices.clamp(max=len(self.class_means) - 1)
        counts = torch.bincount(class_indices, minlength=len(self.class_means))[:, None]
        sums = torch.zeros_like(self.class_means).index_add(0, class_indices, points)
        # The mean of a single sample would be that sample, which a shared model must not contain.
        means = torch.where(counts > 1, sums / counts, points.mean(0))
        residuals = points - means[class_indices]
        # A small sample determines only a few components.
        rank = min(len(self.shrinkage), point_count // 8, width // 2)
        self.components.zero_()
        if is_angular:
            means = functional.normalize(means)
        elif rank:
            with fork_generators(0, residuals.device):
                _, singular_values, components = torch.svd_lowrank(residuals, rank, niter=4)
            unexplained = residuals.square().sum() - singular_values.square().sum()
            noise_level = (unexplained / (width - rank)).clamp(min=1e-12).sqrt()
            self.components[:, :rank] = components
            self.shrinkage[:rank] = 1 - (noise_level / singular_values).clamp(max=1)
        self.class_means = self._whiten_points(means)

    def normalize_embeddings(self, embeddings: Tensor) -> Tensor:
        """Return the `columns` of `embeddings`, standardized and scaled to unit length."""
        return functional.normalize((embeddings[:, self.columns] - self.center) * self.scale)

    def _whiten_points(self, points: Tensor) -> Tensor:
        return points - (points @ self.components * self.shrinkage) @ self.components.T


def _compute_target_distances(outputs: Tensor) -> Tensor:
    """Return the distance from each row to the nearest one-hot vector."""
    return (outputs.square().sum(1) - 2 * outputs.amax(1) + 1).clamp(min=0).sqrt()


def _estimate_threshold(held_out_scores: Tensor, false_positive_rate: float) -> Tensor:
    # The upper quantile of a small sample underestimates that of the distribution.
    margin = held_out_scores.std() * (8 / len(held_out_scores)) ** 2 + 1e-3
    return held_out_scores.quantile(1 - false_positive_rate) + margin
