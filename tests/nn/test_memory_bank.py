import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from hubel.nn.memory_bank import MemoryBankHead, ScorePooling, fit_centers


def create_patches(count, seed=0):
    return torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))


@given(st.integers(0, 99), st.integers(1, 20), st.floats(0, 1))
@torch.no_grad()
def test_outputs_match_scipy_distances(seed, top_count, background_weight):
    head, centers = MemoryBankHead([8], (3, 5), 10), create_patches(7, seed) / 3
    head.set_centers(centers)
    head.set_pooling(ScorePooling(top_count, background_weight))
    patches = create_patches(15, seed + 1)
    [outputs] = head(head.pool_features([patches.T.reshape(1, 8, 3, 5)])).numpy()
    distances = cdist(patches / patches.norm(dim=1, keepdim=True), centers).min(1)
    expected = distances - background_weight * np.median(distances)
    assert outputs[1:] == pytest.approx(expected, abs=1e-5)
    assert outputs[0] == pytest.approx(np.sort(expected)[-top_count:].mean(), abs=1e-5)


@torch.no_grad()
def test_a_background_beyond_the_limit_is_not_discounted():
    head = MemoryBankHead([8], (1, 3), 1)
    head.set_pooling(ScorePooling(top_count=1, background_weight=1))
    head.max_background.fill_(2)
    assert head.score_distances(torch.tensor([[1.0] * 3, [5.0] * 3]))[:, 0].tolist() == [0, 3]


@given(st.integers(0, 99), st.integers(2, 200))
def test_no_center_is_a_single_patch(seed, count):
    patches = create_patches(count, seed)
    centers = fit_centers(patches, torch.arange(count) % 2, 16, seed)
    assert 1 <= len(centers) <= 16
    assert cdist(centers, patches).min() > 1e-3


def test_a_pattern_of_only_one_image_is_mixed_with_another_image():
    patches = create_patches(600)
    group_ids = torch.arange(600) // 100
    patches[group_ids == 0] += 50
    assert fit_centers(patches, group_ids, 32, seed=0).max() == pytest.approx(25, abs=3)


def test_a_pattern_of_several_images_gets_a_center():
    patches = create_patches(600)
    patches[::6] += 50
    assert fit_centers(patches, torch.arange(600) // 100, 32, seed=0).max() > 45
