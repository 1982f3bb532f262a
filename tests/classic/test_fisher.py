"""Dense SIFT and Fisher vectors."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture

from hubel.classic.fisher import compute_descriptors, compute_fisher_vector

VERTICAL_EDGE = np.zeros((64, 64, 3), np.uint8)
VERTICAL_EDGE[:, 44:] = 255


def find_dominant_orientation(image):
    sift, _ = compute_descriptors(image)
    return sift.numpy()[:, :128].reshape(-1, 8).sum(0).argmax()


@settings(max_examples=8)
@given(st.integers(0, 99), st.integers(2, 6), st.integers(1, 40))
def test_fisher_vector_matches_scikit_image(seed, gaussian_count, descriptor_count):
    rng = np.random.default_rng(seed)
    mixture = GaussianMixture(gaussian_count, covariance_type="diag", random_state=0)
    mixture.fit(rng.normal(size=(200, 5)))
    descriptors = rng.normal(size=(descriptor_count, 5))
    arguments = descriptors, mixture.weights_, mixture.means_, mixture.covariances_
    actual = compute_fisher_vector(*map(torch.tensor, arguments)).numpy()
    assert actual == pytest.approx(fisher_vector(descriptors, mixture, improved=True), abs=1e-5)


def test_transposing_an_edge_rotates_the_sift_orientation_by_90_degrees():
    vertical = find_dominant_orientation(VERTICAL_EDGE)
    horizontal = find_dominant_orientation(cv2.transpose(VERTICAL_EDGE))
    assert (vertical - horizontal) % 4 == 2


def test_sift_is_zero_far_from_an_edge():
    sift, _ = compute_descriptors(VERTICAL_EDGE)
    is_at_left = sift[:, -1] < 0.2
    assert not sift[is_at_left, :128].any()
