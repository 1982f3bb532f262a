import numpy as np
import pytest
import torch
from torch import nn

from hubel.config.network import NetworkConfig, ScratchConfig
from hubel.inference.features import find_first_trainable_stage
from hubel.nn.backbones.presets import create_convnet_layers
from hubel.nn.backbones.timm_cnn import create_timm_model
from hubel.nn.factory import (
    create_empty_network,
    create_timm_network,
    create_untrained_network,
    trace_custom_module,
)
from hubel.runtime.device import DeviceContext
from hubel.runtime.fusion import fuse_batchnorm

ARCHITECTURES = [
    "resnet18", "convnext_atto", "mobilenetv3_small_100", "efficientnet_b0", "densenet121",
    "regnety_002", "resnetblur18", "ghostnet_100", "legacy_xception",
]  # fmt: skip
IMAGES = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0))
CONVNET_CONFIG = NetworkConfig(
    architecture="convnet",
    feature_widths=[32 * 2 * 2],
    scratch=ScratchConfig(input_shape=(3, 8, 8), layers=create_convnet_layers()),
)


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module", params=ARCHITECTURES)
def timm_model(request):
    model = create_timm_model(request.param)
    for parameter in model.body.parameters():  # Otherwise some residual branches are zero.
        parameter.data += 0.01 * torch.randn_like(parameter)
    return model


@pytest.fixture(scope="module")
def network(timm_model):
    return create_timm_network(timm_model, 3)


@pytest.fixture(scope="module")
def logits(network):
    with torch.no_grad():
        return network(IMAGES)


def test_stages_compute_the_same_feature_map_as_the_timm_model(timm_model, network):
    feature_map, _ = network.backbone.compute_feature_maps(IMAGES)
    torch.testing.assert_close(feature_map, timm_model.body(IMAGES))


def test_fused_network_computes_the_same_logits(network, logits):
    torch.testing.assert_close(fuse_batchnorm(network)(IMAGES), logits, atol=1e-3, rtol=1e-3)


def test_network_resumes_from_the_input_of_the_first_trainable_stage(network):
    stage, shape = find_first_trainable_stage(
        network, 0.5, (64, 96, 3), DeviceContext.select("cpu")
    )
    activations = network.backbone.compute_stage_input(stage, network.normalization(IMAGES))
    assert stage > 0
    assert activations.permute(0, 2, 3, 1).shape[1:] == shape
    torch.testing.assert_close(
        network.compute_features_from(stage, activations), network.compute_features(IMAGES)
    )


def test_network_is_restored_from_its_config_and_state_dict(network, logits):
    restored = create_empty_network(network.config, 3)
    restored.load_state_dict(network.state_dict(), assign=True)
    torch.testing.assert_close(restored(IMAGES), logits)


def test_max_stride_drops_the_coarser_stages():
    network = create_timm_network(create_timm_model("mobilenetv3_small_100"), 2, max_stride=8)
    sizes = [(info.height, info.width) for info in network.backbone.compute_feature_info(IMAGES)]
    assert sizes == [(8, 12), (16, 24)]


def test_creating_an_empty_network_keeps_the_random_state():
    state = torch.get_rng_state()
    create_empty_network(CONVNET_CONFIG, 3)
    assert torch.equal(torch.get_rng_state(), state)


def test_untrained_network_starts_with_near_uniform_probabilities():
    probabilities = create_untrained_network(CONVNET_CONFIG, 4)(torch.rand(2, 3, 8, 8)).softmax(1)
    np.testing.assert_allclose(probabilities, 0.25, atol=0.01)


def test_tracing_leaves_a_network_without_a_custom_module_unchanged():
    network = trace_custom_module(create_untrained_network(CONVNET_CONFIG, 2))
    assert network.config == CONVNET_CONFIG
    assert isinstance(network.single_stage.neck, nn.Sequential)
