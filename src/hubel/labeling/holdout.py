"""The random sample that measures the accuracy, and that active selection never chooses from.

The images have a fixed random order, whose first fifth is the *reserve*. The sample is the longest
prefix of the reserve that the user has worked through. Any prefix of a random order is a random
sample, so nothing needs to be stored, and images can be added to the source later.
"""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from hubel.core.dataset import Sample
from hubel.core.types import BoolArray, IndexArray

RESERVE_FRACTION = 0.2
MAX_RESERVE_SIZE = 400
# A smaller sample is too noisy to calibrate and score a model.
MIN_VALIDATION_COUNT = 30


def create_random_order(samples: Sequence[Sample]) -> IndexArray:
    """Order `samples` by a hash of their names, which does not change if the source is moved."""
    locations = [sample.source.location for sample in samples]
    prefix_length = 0
    with suppress(ValueError):  # The files are on different drives.
        prefix_length = len(os.path.commonpath(locations))
    keys = [hashlib.sha256(os.fsencode(name[prefix_length:])).digest() for name in locations]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.intp)


def select_reserve(random_order: IndexArray, is_training: BoolArray) -> IndexArray:
    """Return the indices from which the sample is drawn, in the order in which it grows."""
    indices = random_order[is_training[random_order]]
    return indices[: min(int(RESERVE_FRACTION * len(indices)), MAX_RESERVE_SIZE)]


def find_random_sample(
    reserve: IndexArray, is_pending: BoolArray, has_user_label: BoolArray, group_ids: IndexArray
) -> IndexArray:
    """Return the labeled images that precede the first pending one, one per duplicate group."""
    prefix = reserve[~np.logical_or.accumulate(is_pending[reserve])]
    labeled = prefix[has_user_label[prefix]]
    return labeled[np.unique(group_ids[labeled], return_index=True)[1]]
