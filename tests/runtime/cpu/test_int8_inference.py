import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_sample_image
from torch.nn import functional

from hubel.config.effort import DEFAULT_BACKBONE
from hubel.inference.engines.base import FEATURES, LOGITS
from hubel.inference.engines.pytorch import FeatureEngine, TorchEngine
from hubel.nn.backbones.timm_cnn import load_timm_model
from hubel.nn.factory import create_timm_network
from hubel.runtime.cpu.int8_inference import Int8Linear
from hubel.runtime.device import DeviceContext


def create_problem(seed, follows_gelu, magnitude=1.0):
    generator = torch.Generator().manual_seed(seed)
    weight, bias, x = (
        torch.randn(shape, generator=generator) for shape in [(24, 64), (24,), (2, 5, 64)]
    )
    x *= magnitude
    return weight, bias, functional.gelu(x) if follows_gelu else x


@given(st.integers(0, 999), st.booleans(), st.floats(0.3, 1e4))
def test_outputs_are_close_to_float32(seed, follows_gelu, magnitude):
    weight, bias, x = create_problem(seed, follows_gelu, magnitude)
    expected = functional.linear(x, weight, bias)
    actual = Int8Linear(weight, bias, follows_gelu=follows_gelu)(x)
    assert (actual - expected).norm() < 0.08 * expected.norm()


@pytest.mark.parametrize("follows_gelu", [False, True])
def test_a_row_does_not_depend_on_its_batch(follows_gelu):
    weight, bias, x = create_problem(0, follows_gelu)
    layer = Int8Linear(weight, bias, follows_gelu=follows_gelu)
    x[1] = x[1].abs() * 1000
    assert torch.equal(layer(x.clone())[0], layer(x[0].clone()))


@pytest.mark.parametrize("follows_gelu", [False, True])
def test_zero_inputs_and_zero_weights_give_the_bias(follows_gelu):
    weight, bias, x = create_problem(0, follows_gelu)
    weight[0] = 0
    actual = Int8Linear(weight, bias, follows_gelu=follows_gelu)(torch.zeros_like(x))
    torch.testing.assert_close(actual, bias.expand_as(actual), atol=0.05, rtol=0)


@pytest.fixture(scope="module")
def network():
    return create_timm_network(load_timm_model(DEFAULT_BACKBONE), 3).eval()


@pytest.fixture(scope="module")
def pixels():
    return np.stack([load_sample_image(name)[::4, ::6] for name in ("china.jpg", "flower.jpg")])


def create_context(allows_int8):
    return DeviceContext(torch.device("cpu"), uses_bfloat16=False, allows_int8=allows_int8)


def test_int8_features_are_close_to_float32(network, pixels):
    exact, quantized = (FeatureEngine(network, create_context(flag)) for flag in (False, True))
    expected, actual = (engine.run_batch(pixels)[FEATURES] for engine in (exact, quantized))
    assert 0 < np.linalg.norm(actual - expected) < 0.08 * np.linalg.norm(expected)
    assert exact.cache_key != quantized.cache_key


def test_prediction_is_never_quantized(network, pixels):
    expected, actual = (
        TorchEngine(network, create_context(flag)).run_batch(pixels)[LOGITS]
        for flag in (False, True)
    )
    assert np.array_equal(actual, expected)


def test_explicit_precision_disables_int8():
    assert not DeviceContext.select("cpu", "float32").allows_int8
