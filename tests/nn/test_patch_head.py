import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from hubel.nn.patch_head import PatchHead, Whitening

WIDTH = 5


def create_feature_map(seed, batch_size=2):
    return torch.randn(batch_size, WIDTH, 6, 8, generator=torch.Generator().manual_seed(seed))


@pytest.fixture
def head():
    torch.manual_seed(0)
    head = PatchHead(WIDTH, patch_count=7, output_count=3, rms_normalize=False).eval()
    head.detectors.weight.data *= 10
    return head.requires_grad_(False)


def test_whitened_distances_approximate_mahalanobis_distances():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(2000, WIDTH)) @ (np.eye(WIDTH) + 0.2) * [1, 2, 3, 4, 5] + 7
    whitening = Whitening(WIDTH)
    whitening.fit(torch.tensor(vectors).float())
    actual = whitening(torch.tensor(vectors).float()).norm(dim=1)
    expected = cdist(vectors, vectors.mean(0, keepdims=True), "mahalanobis")[:, 0]
    np.testing.assert_allclose(actual, expected, rtol=0.08)


def test_constant_images_give_finite_logits(head):
    feature_map = torch.ones(2, WIDTH, 6, 8)
    head.fit_whitening(feature_map)
    assert head(head.pool_features([feature_map])).isfinite().all()


@pytest.mark.parametrize("seed", range(3))
def test_logits_do_not_depend_on_where_a_patch_is(head, seed):
    feature_map = create_feature_map(seed)
    order = np.random.default_rng(seed).permutation(48)
    shuffled = feature_map.flatten(2)[:, :, order].view_as(feature_map)
    expected = head(head.pool_features([feature_map]))
    torch.testing.assert_close(head(head.pool_features([shuffled])), expected)


def test_logits_are_continuous_where_the_selection_changes(head):
    def compute_logits(perturbation):
        feature_map = torch.zeros(1, WIDTH, 6, 8)
        feature_map[0, 0, 0, :6] = 3
        feature_map[0, 1, 1, 0], feature_map[0, 2, 1, 1] = 2, 2 + perturbation
        positions = set(head.select_patches(feature_map).positions[0].tolist())
        return positions, head(head.pool_features([feature_map]))

    (positions, logits), (other_positions, other_logits) = map(compute_logits, (-1e-5, 1e-5))
    assert positions != other_positions
    torch.testing.assert_close(logits, other_logits, atol=1e-4, rtol=0)


def test_evidence_is_at_the_patch_that_matches_a_detector_of_the_output(head):
    feature_map = create_feature_map(0, batch_size=1)
    detector = head.detectors.weight.unflatten(0, (3, -1))[2, 0]
    feature_map[0, :, 4, 5] = 15 * detector / detector.square().sum()
    [evidence] = head.compute_evidence(feature_map, [2])
    assert evidence[4, 5] > 0.99
    assert evidence.sum() == pytest.approx(1)
