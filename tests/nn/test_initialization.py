"""The weight initializations."""

import pytest
import torch
from torch import nn

from hubel.nn.initialization import initialize_weights


@pytest.mark.parametrize(
    ("init", "variance"), [("he", 2 / 400), ("lecun", 1 / 400), ("xavier", 1 / 300), ("normal", 1)]
)
def test_weights_have_the_published_variance(init, variance):
    layer = nn.Linear(400, 200)
    initialize_weights(layer, nn.Linear(200, 2), init)
    assert layer.weight.var().item() == pytest.approx(variance, rel=0.03)
    assert not layer.bias.any()


def test_convolution_can_start_as_the_identity():
    layer, x = nn.Conv2d(3, 5, 3, padding=1), torch.rand(1, 3, 4, 4)
    initialize_weights(layer, nn.Linear(1, 1), "identity")
    torch.testing.assert_close(layer(x)[:, :3], x)
