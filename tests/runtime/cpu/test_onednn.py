import pickle

import numpy as np
import pytest
import torch

from hubel.inference.engines.base import LOGITS
from hubel.inference.engines.pytorch import TorchEngine
from hubel.nn.backbones.timm_cnn import create_timm_model
from hubel.nn.factory import create_timm_network
from hubel.runtime.cpu.onednn_gradients import use_fast_gradients
from hubel.runtime.cpu.onednn_inference import prepack_weights
from hubel.runtime.device import DeviceContext

IMAGES = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def device_context():
    return DeviceContext.select("cpu", "float32")


@pytest.fixture(scope="module", params=["convnext_tiny", "mobilenetv3_small_100"])
def network(request):
    network = create_timm_network(create_timm_model(request.param), 3)
    for parameter in network.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)
    return network


def append_gradients(logits, network):
    return [logits, *torch.autograd.grad(logits.square().sum(), list(network.parameters()))]


def test_fast_gradients_match_the_default_kernels(network, device_context):
    expected_tensors = append_gradients(network(IMAGES), network)
    with use_fast_gradients(device_context):
        logits = network(IMAGES)
    for actual, expected in zip(append_gradients(logits, network), expected_tensors, strict=True):
        assert (actual - expected).norm() <= 1e-3 * expected.norm() + 1e-6


def test_prepacked_network_computes_the_same_logits(network, device_context):
    packed = prepack_weights(network, device_context)
    assert (packed is not network) == torch.backends.mkl.is_available()
    with torch.inference_mode():
        torch.testing.assert_close(packed(IMAGES), network(IMAGES), atol=1e-3, rtol=1e-3)


def test_engine_can_be_pickled_after_prepacking(network, device_context):
    engine = TorchEngine(network, device_context)
    pixels = np.full((1, 32, 32, 3), 99, np.uint8)
    expected = engine.run_batch(pixels)[LOGITS]
    assert pickle.loads(pickle.dumps(engine)).run_batch(pixels)[LOGITS] == pytest.approx(expected)
