"""Finds the samples that a saved model was trained on, also after they were encoded again."""

from collections.abc import Iterable, Sequence

import numpy as np

from hubel.core.types import BoolArray
from hubel.data.array_store import ArrayStore
from hubel.data.perceptual_hash import HashIndex
from hubel.storage.split_manifest import SplitRecord

# A hash that matches more groups than this is that of a kind of sample, such as one part under a
# fixed camera, and does not identify a copy.
MAX_MATCHING_GROUP_COUNT = 3


def find_overlap(
    records: Iterable[SplitRecord], digests: Sequence[bytes], fingerprints: ArrayStore
) -> BoolArray:
    """Return which samples are one of `records`, or a re-encoded, resized or mirrored copy of one.

    Args:
        records: Rows of a split manifest. Without a perceptual hash, only equal content matches.
        digests: The content hash of each sample.
        fingerprints: The result of `Preprocessor.compute_fingerprint` for each sample.
    """
    known_digests, hashes, groups = set(), [], []
    for record in records:
        known_digests.add(record.digest)
        hashes.append(record.perceptual_hash)
        groups.append(record.group)
    is_known = np.array([digest in known_digests for digest in digests], bool)
    if not any(hashes):
        return is_known
    index, group_ids, start = HashIndex(hashes), np.array(groups), 0
    for chunk in fingerprints.iterate_chunks(2**19):
        rows, matches = index.find_copies(chunk).T
        rows, _ = np.unique([rows, group_ids[matches]], axis=1)
        counts = np.bincount(rows, minlength=len(chunk))
        is_known[start : start + len(chunk)] |= (counts > 0) & (counts <= MAX_MATCHING_GROUP_COUNT)
        start += len(chunk)
    return is_known
