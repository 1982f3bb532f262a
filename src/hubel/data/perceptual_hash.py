"""Perceptual hashes, by which a model recognizes re-encoded copies of its training samples.

A hash is the sign of random projections of a fingerprint's gradients (SimHash), so the Hamming
distance between two hashes is proportional to the angle between the gradients. Hashes are stored
with a model, so their definition must never change.
"""

import hashlib
from collections.abc import Sequence
from functools import cache

import numpy as np

from hubel.core.preprocessor import FINGERPRINT_SIDE
from hubel.core.types import Array, FloatArray, IndexArray

HASH_BYTES = 32
# Below `_WORD_COUNT`, so that two matching hashes have at least one equal word.
MAX_HAMMING_DISTANCE = 15

_WORD_COUNT = HASH_BYTES // 2
# Compression distorts color far more than it does luma.
_LUMA_WEIGHTS = np.array([3, 6, 1], np.float32)
# Rounding alone can cause gradients up to this.
_MAX_FLAT_GRADIENT = 2 * _LUMA_WEIGHTS.sum()
_BATCH_SIZE = 1024
# This bounds the comparisons per query, if many samples look alike.
_MAX_WORD_MATCHES = 256


def compute_hashes(fingerprints: Array) -> list[bytes]:
    """Return the hash of each row of `fingerprints`. That of a uniform image is empty."""
    thumbnails = fingerprints.reshape(-1, FINGERPRINT_SIDE, FINGERPRINT_SIDE, 3).astype(np.float32)
    luma = thumbnails @ _LUMA_WEIGHTS
    differences = [np.diff(luma, axis=axis).reshape(len(luma), -1) for axis in (1, 2)]
    gradients = np.concatenate(differences, 1)
    # The sums are integers below 2**24, so float32 gives the same bits on every machine.
    hashes = np.packbits(gradients @ _create_projection(gradients.shape[1]) > 0, 1)
    is_flat = np.abs(gradients).max(1) <= _MAX_FLAT_GRADIENT
    return [b"" if flat else row.tobytes() for row, flat in zip(hashes, is_flat, strict=True)]


class HashIndex:
    """Finds hashes within `MAX_HAMMING_DISTANCE`, by looking up each of their 16-bit words.

    Args:
        hashes: Results of `compute_hashes`. Those that are empty never match.
    """

    def __init__(self, hashes: Sequence[bytes]) -> None:
        self._indices, self._words = _split_into_words(hashes)
        self._orders = np.argsort(self._words.T, kind="stable").astype(np.int32)
        self._sorted_words = np.take_along_axis(self._words.T, self._orders, 1)

    def find_copies(self, fingerprints: Array) -> IndexArray:
        """Return (row of `fingerprints`, index of a hash) for each match, in any orientation."""
        pairs = [np.empty((0, 2), np.intp)]
        thumbnails = fingerprints.reshape(-1, FINGERPRINT_SIDE, FINGERPRINT_SIDE, 3)
        for start in range(0, len(thumbnails), _BATCH_SIZE):
            for turn_count in range(4):
                rotated = np.rot90(thumbnails[start : start + _BATCH_SIZE], turn_count, (1, 2))
                for variant in rotated, rotated[:, ::-1]:
                    pairs.append(self._find_matches(compute_hashes(variant)) + np.array([start, 0]))
        return np.unique(np.concatenate(pairs), axis=0)

    def _find_matches(self, hashes: Sequence[bytes]) -> IndexArray:
        query_indices, query_words = _split_into_words(hashes)
        pairs = []
        for words, order, sorted_words in zip(
            query_words.T, self._orders, self._sorted_words, strict=True
        ):
            starts = np.searchsorted(sorted_words, words)
            counts = np.searchsorted(sorted_words, words, "right") - starts
            counts = np.minimum(counts, _MAX_WORD_MATCHES)
            queries = np.repeat(np.arange(len(words)), counts)
            rows = order[np.arange(len(queries)) + (starts + counts - counts.cumsum())[queries]]
            distances = np.bitwise_count(query_words[queries] ^ self._words[rows]).sum(1)
            candidates = np.stack([query_indices[queries], self._indices[rows]], 1)
            pairs.append(candidates[distances <= MAX_HAMMING_DISTANCE])
        return np.concatenate(pairs)


def _split_into_words(hashes: Sequence[bytes]) -> tuple[IndexArray, Array]:
    """Return the indices of the complete `hashes`, and the words of each."""
    indices = [index for index, value in enumerate(hashes) if len(value) == HASH_BYTES]
    words = np.frombuffer(b"".join(hashes[index] for index in indices), np.uint16)
    return np.array(indices, np.intp), words.reshape(-1, _WORD_COUNT)


@cache
def _create_projection(row_count: int) -> FloatArray:
    """Return random signs. Unlike NumPy's generators, SHAKE gives the same ones in any version."""
    stream = hashlib.shake_128(b"hubel perceptual hash").digest(row_count * HASH_BYTES)
    bits = np.unpackbits(np.frombuffer(stream, np.uint8)).reshape(row_count, -1)
    return 2 * bits.astype(np.float32) - 1
