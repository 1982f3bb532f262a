"""`CopyMatcher`: one way to recognize that two samples are copies of each other."""

from abc import ABC, abstractmethod
from enum import IntEnum

import numpy as np

from hubel.core.types import Array, FloatArray, IndexArray


class MatchLevel(IntEnum):
    """How closely two samples match."""

    NONE = 0
    # The same content, after resampling or with another exposure.
    CLOSE = 1
    # No more difference than resizing and re-encoding would cause.
    EXACT = 2


class CopyMatcher(ABC):
    """Finds copies in three steps of increasing cost, each of which passes on fewer pairs.

    Nearest neighbors of descriptors are the candidates, `score_pairs` picks each sample's best
    one, and `verify_pairs` decides. Pairs are rows of (query, reference) sample indices.
    """

    @abstractmethod
    def compute_descriptors(self) -> tuple[FloatArray, FloatArray]:
        """Return a short vector for each sample as a query, and one for it as a reference."""

    def score_pairs(self, pairs: IndexArray) -> FloatArray:
        """Return scores that are highest for the likeliest copies, and negative for no copy."""
        return np.zeros(len(pairs))

    @abstractmethod
    def verify_pairs(self, pairs: IndexArray) -> Array:
        """Return the `MatchLevel` of each pair."""
