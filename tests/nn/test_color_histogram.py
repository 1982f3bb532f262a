import pytest
import torch

from hubel.nn.color_histogram import BIN_COUNT, compute_color_histogram


def test_the_squared_bins_hold_each_color_s_fraction_of_the_pixels():
    image = torch.tensor([0.1, 0.8, 0.1]).view(1, 3, 1, 1).repeat(1, 1, 8, 8)
    image[0, :, :2] = torch.tensor([0.8, 0.1, 0.1]).view(3, 1, 1)
    fractions = compute_color_histogram(image).square().view(2, BIN_COUNT // 2, BIN_COUNT)
    assert fractions.sum((1, 2)).tolist() == pytest.approx([0.75, 0.25], abs=1e-3)
