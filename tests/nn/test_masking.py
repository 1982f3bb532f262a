import pytest
import torch
from torch.nn import functional

from hubel.nn.masking import (
    BidirectionalGru,
    compute_masked_max,
    compute_masked_mean,
    compute_padding_mask,
)


def pad_steps(feature_map):
    return functional.pad(feature_map, [0, 0, 0, 3])


@pytest.mark.parametrize(
    ("pool", "reference"), [(compute_masked_mean, torch.mean), (compute_masked_max, torch.amax)]
)
def test_masked_pooling_ignores_padding(pool, reference):
    feature_map = -torch.rand(2, 4, 5, 2)
    padded = pad_steps(feature_map)
    torch.testing.assert_close(
        pool(padded, compute_padding_mask(padded)), reference(feature_map, (2, 3))
    )


@pytest.mark.parametrize("pool", [compute_masked_mean, compute_masked_max])
def test_input_of_only_padding_pools_to_zero(pool):
    padding = torch.zeros(1, 4, 5, 1)
    assert not pool(padding, compute_padding_mask(padding)).any()


def test_gru_output_does_not_depend_on_padding():
    gru = BidirectionalGru(4, 3, dropout=0)
    feature_map = torch.randn(2, 4, 5, 1)
    torch.testing.assert_close(gru(pad_steps(feature_map)), gru(feature_map))
