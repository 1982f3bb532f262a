"""Reduces backbone features to embeddings that fit in memory and train a head in milliseconds."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch

from hubel.core.types import FloatArray
from hubel.training.strategies.ridge import compute_column_scale

EMBEDDING_WIDTH = 384


class Projection(NamedTuple):
    """The linear probe's scaling of the features, followed by a principal component analysis."""

    center: FloatArray
    matrix: FloatArray

    @classmethod
    def fit(cls, features: FloatArray, block_ends: Sequence[int]) -> Self:
        """Fit to `features`, whose columns form blocks as in `Head.block_ends`."""
        center = features.mean(0)
        scale = compute_column_scale(torch.from_numpy(features), block_ends).numpy()
        scaled = (features - center) * scale
        # There are fewer rows than columns, so the Gram matrix is the smaller eigenproblem.
        eigenvalues, eigenvectors = np.linalg.eigh(scaled @ scaled.T)
        ranks = np.flatnonzero(eigenvalues > 1e-5 * eigenvalues[-1])[::-1][:EMBEDDING_WIDTH]
        components = scaled.T @ (eigenvectors[:, ranks] / np.sqrt(eigenvalues[ranks]))
        matrix = np.zeros((len(center), EMBEDDING_WIDTH), np.float32)
        matrix[:, : len(ranks)] = scale[:, None] * components
        return cls(center, matrix)

    def __call__(self, features: FloatArray) -> FloatArray:
        """Return one embedding for each row of `features`."""
        return np.asarray((features - self.center) @ self.matrix, np.float32)
