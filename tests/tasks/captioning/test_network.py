import itertools

import pytest
import torch
from hypothesis import given, strategies

from hubel.nn.losses import CrossEntropyCriterion
from hubel.tasks.captioning.network import CaptionHead
from hubel.tasks.captioning.planning import CaptionHeadConfig

SEEDS = strategies.integers(0, 1000)


def create_head_and_features(seed):
    """With two words and three steps, a beam width of 16 makes the search exhaustive."""
    torch.manual_seed(seed)
    config = CaptionHeadConfig(feature_map_size=(2, 2), width=8, beam_width=16, max_length=3)
    head = CaptionHead(config, channels=4, vocabulary_size=3).eval().requires_grad_(False)
    return head, torch.randn(2, 20)


@given(SEEDS)
def test_beam_search_is_independent_of_the_batch(seed):
    head, features = create_head_and_features(seed)
    assert torch.allclose(head(features[1:]), head(features)[1:], atol=1e-5)


@given(SEEDS)
def test_beam_scores_match_the_training_loss(seed):
    head, features = create_head_and_features(seed)
    criterion = CrossEntropyCriterion()
    expected = {
        token_ids: -head.compute_losses(features[:1], torch.tensor([[token_ids]]), criterion).item()
        for token_ids in [(2, 0), (3, 0), *itertools.product((2, 3), repeat=2)]
    }
    finished_scores = {
        (int(first_id), int(second_id)): score
        for score, first_id, second_id, third_id in head(features)[0].tolist()
        if score > -99 and not third_id
    }
    assert finished_scores == pytest.approx(expected, abs=1e-5)


@given(SEEDS)
def test_first_beam_has_the_highest_score(seed):
    head, features = create_head_and_features(seed)
    scores = head(features)[0, :, 0]
    assert scores[0] == scores.max()


def test_attention_is_a_distribution_over_the_feature_map():
    head, features = create_head_and_features(0)
    attention = head.compute_attention(features, torch.tensor([[2, 3, 2], [3, 3, 2]]))
    assert torch.allclose(attention.sum((2, 3)), torch.ones(2, 3))
