"""Dictionary learning and sparse codes."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import sparse_encode
from sklearn.feature_extraction.image import extract_patches_2d
from support.images import create_image_arrays

from hubel.classic.sparse import SOFT_THRESHOLD, SparseCodingExtractor, learn_dictionary


def test_dictionary_recovers_the_generating_atoms():
    rng = np.random.default_rng(0)
    atoms = np.linalg.qr(rng.normal(size=(20, 4))).Q.T
    patches = atoms[rng.integers(4, size=2000)] * rng.normal(size=(2000, 1))
    dictionary = learn_dictionary(torch.tensor(patches).float(), 12, rng).numpy()
    assert np.abs(dictionary @ atoms.T).max(0).min() > 0.999


def test_codes_match_scikit_learn_thresholding():
    images, _ = create_image_arrays({"disc": 4}, size=(14, 14))
    extractor = SparseCodingExtractor()
    extractor.fit(images, np.random.default_rng(0))
    patches = extract_patches_2d(images[0] * 1.0, (6, 6)).transpose(0, 3, 1, 2).reshape(81, -1)
    patches = (patches - patches.mean(1)[:, None]) / np.sqrt(patches.var(1) + 10)[:, None]
    atoms = np.vstack([extractor.weight, extractor.bias]).T.astype(float)
    codes = sparse_encode(
        np.c_[patches, np.ones(81)], atoms, algorithm="threshold", alpha=SOFT_THRESHOLD
    )
    expected = np.stack([codes, -codes]).clip(0).reshape(2, 3, 3, 3, 3, -1).mean((2, 4))
    assert extractor(images[:1])[0].numpy() ** 2 == pytest.approx(expected.ravel(), abs=2e-3)
