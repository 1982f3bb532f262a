"""Compares the fingerprints that `Preprocessor.compute_fingerprint` returns."""

from typing import override

import numpy as np

from hubel.core.matching import CopyMatcher, MatchLevel
from hubel.core.preprocessor import FINGERPRINT_SIDE
from hubel.core.types import Array, BoolArray, FloatArray, IndexArray
from hubel.data.array_store import ArrayStore
from hubel.data.neighbors import project_randomly

# Duplicates have fingerprints that differ no more than resizing and re-encoding would cause:
# on average, as a fraction of their contrast, and in any one byte.
MAX_MEAN_DIFFERENCE = 0.12
MAX_PIXEL_DIFFERENCE = 30


class FingerprintMatcher(CopyMatcher):
    """Recognizes resized and re-encoded copies of any kind of input, by their `fingerprints`."""

    def __init__(self, fingerprints: ArrayStore) -> None:
        self.fingerprints = fingerprints

    @override
    def compute_descriptors(self) -> tuple[FloatArray, FloatArray]:
        vectors = project_randomly(self.fingerprints.iterate_chunks(2**22))
        return vectors, vectors

    @override
    def verify_pairs(self, pairs: IndexArray) -> Array:
        is_match = match_fingerprints(*(self.fingerprints[indices] for indices in pairs.T))
        return np.where(is_match, MatchLevel.EXACT, MatchLevel.NONE)


def match_fingerprints(left: Array, right: Array) -> BoolArray:
    """Return whether each row of `left` is a duplicate of the same row of `right`."""
    # This is the absolute difference, without overflow in uint8.
    differences = np.maximum(left, right) - np.minimum(left, right)
    is_match = np.asarray(differences.max(1) <= MAX_PIXEL_DIFFERENCE)
    candidates = np.flatnonzero(is_match)
    differences = differences[candidates]
    contrast = left[candidates].reshape(-1, FINGERPRINT_SIDE**2, 3).std(1).mean(1)
    has_small_mean = differences.mean(1) <= MAX_MEAN_DIFFERENCE * contrast
    is_match[candidates] = has_small_mean & (differences.max(1) <= contrast)
    return is_match
