"""The recipe key `normalise` against NumPy, SciPy and scikit-learn."""

import numpy as np
import pytest
import torch
from scipy import linalg
from sklearn.decomposition import PCA
from support.training import train_quickly

import hubel

NOISE = np.random.default_rng(0).normal(size=(400, 8, 8)).cumsum(2)
IMAGES = (NOISE * 14 + np.linspace(90, 160, 8)[:, None]).clip(0, 255).astype(np.uint8)
PIXELS = IMAGES.reshape(400, -1) / 255
STANDARDIZED = (PIXELS - PIXELS.mean()) / PIXELS.std()


def apply_stored_normalization(**fields):
    """Train with white validation images, which must not affect the statistics."""
    valid = np.full((2, 8, 8), 255, np.uint8), [0, 1]
    train_quickly((IMAGES, np.arange(400) % 2), "m", valid=valid, arch="mlp", **fields)
    x = torch.from_numpy(IMAGES)[:, None].expand(-1, 3, -1, -1) / 255
    return hubel.load("m").network.normalization(x).flatten(1).numpy()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("none", PIXELS),
        ("mean", PIXELS - PIXELS.mean()),
        ("mean_image", PIXELS - PIXELS.mean(0)),
        ("standard", STANDARDIZED),
    ],
)
def test_normalization_uses_the_training_statistics(name, expected):
    assert apply_stored_normalization(normalise=name) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["pca", "whiten"])
def test_projection_matches_scikit_learn_up_to_sign(name):
    expected = np.abs(PCA(5, whiten=name == "whiten").fit_transform(STANDARDIZED))
    actual = np.abs(apply_stored_normalization(normalise=name, components=5))
    assert actual == pytest.approx(expected, rel=0.01, abs=0.01)


def test_zca_multiplies_by_the_inverse_square_root_of_the_covariance():
    root = linalg.sqrtm(np.cov(STANDARDIZED.T, bias=True))
    expected = (STANDARDIZED - STANDARDIZED.mean(0)) @ linalg.inv(root)
    assert apply_stored_normalization(normalise="zca") == pytest.approx(expected, abs=0.04)
