import pytest
import torch
from torch import nn

from hubel.nn.backbones.base import Backbone


@pytest.fixture
def backbone():
    """Four stages of equal cost, of which the last two are outputs."""
    return Backbone([nn.Conv2d(2, 2, 3, padding=1) for _ in range(4)], [3, 2])


@pytest.mark.parametrize(("fraction", "expected"), [(1, 0), (0.7, 1), (0.5, 2), (0.01, 3)])
def test_first_trainable_stage_matches_the_trainable_fraction(backbone, fraction, expected):
    boundary = backbone.find_first_trainable_stage(torch.zeros(1, 2, 4, 6), fraction)
    assert boundary == (expected, (2, 4, 6))


def test_first_trainable_stage_does_not_skip_an_output(backbone):
    backbone = backbone.with_out_indices([3, 0])
    assert backbone.find_first_trainable_stage(torch.zeros(1, 2, 4, 4), 0.01).stage_index == 1


def test_input_of_the_start_stage_can_be_an_output(backbone):
    inputs = torch.rand(1, 2, 4, 4)
    resumed = backbone.compute_feature_maps(backbone.compute_stage_input(3, inputs), start_stage=3)
    torch.testing.assert_close(resumed, backbone.compute_feature_maps(inputs))


def test_changing_out_indices_leaves_the_original_unchanged(backbone):
    assert backbone.with_out_indices([3]).out_indices == [3]
    assert backbone.out_indices == [3, 2]
