"""The pooling of `MultiScaleHead`, and the networks that use its extended form."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hubel.config.network import NetworkConfig
from hubel.inference.features import find_first_trainable_stage
from hubel.nn.backbones.timm_cnn import create_timm_model
from hubel.nn.factory import create_empty_network, create_timm_network
from hubel.nn.heads import MultiScaleHead
from hubel.runtime.device import DeviceContext

IMAGES = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def create_head():
    return MultiScaleHead([4, 3, 2], 2, rms_normalize=False, pools_deviations=True)


@given(st.integers(0, 999), st.integers(1, 5))
def test_deviations_of_non_square_maps_match_numpy(seed, height):
    rng = np.random.default_rng(seed)
    arrays = [rng.normal(3, 2, (2, width, height, 6)).astype(np.float32) for width in (4, 3, 2)]
    features = create_head().pool_features(list(map(torch.from_numpy, arrays)))
    expected = np.concatenate([array.std((2, 3)) for array in arrays], 1)
    assert features[:, 9:18].numpy() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", [1, 4])
def test_gradient_is_finite_for_constant_maps(size):
    feature_maps = [torch.zeros(1, width, size, size, requires_grad=True) for width in (4, 3, 2)]
    gradients = torch.autograd.grad(create_head().pool_features(feature_maps).sum(), feature_maps)
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.fixture(scope="module", params=["convnext_atto", "resnet18", "test_vit"])
def original(request):
    return create_timm_network(create_timm_model(request.param), 3)


@pytest.fixture(scope="module")
def extended(original):
    return original.with_extended_pooling(IMAGES)


def test_extended_pooling_adds_an_earlier_map(original, extended):
    *out_indices, early_index = extended.config.out_indices
    assert out_indices == original.config.out_indices
    assert early_index < min(out_indices)
    assert extended.compute_features(IMAGES).shape == (2, extended.head.block_ends[-1])


def test_extended_pooling_keeps_embeddings_and_ood_distances(original, extended):
    expected = original.compute_outputs(IMAGES).embeddings
    torch.testing.assert_close(extended.compute_outputs(IMAGES).embeddings, expected)
    torch.testing.assert_close(
        extended.ood_detector.compute_distances(expected),
        original.ood_detector.compute_distances(expected),
    )


def test_extended_pooling_is_applied_once(extended):
    assert extended.with_extended_pooling(IMAGES).config == extended.config


def test_extended_network_is_restored_from_its_config(extended):
    config = NetworkConfig.model_validate_json(extended.config.model_dump_json())
    restored = create_empty_network(config, 3)
    restored.load_state_dict(extended.state_dict(), assign=True)
    torch.testing.assert_close(restored(IMAGES), extended(IMAGES))


def test_config_without_deviations_does_not_store_the_field(original):
    assert "pools_deviations" not in original.config.model_dump()


@pytest.mark.parametrize("fraction", [0.05, 0.4])
def test_extended_pooling_keeps_the_first_trainable_stage(original, extended, fraction):
    arguments = fraction, (64, 64, 3), DeviceContext.select("cpu")
    expected = find_first_trainable_stage(original, *arguments)
    assert find_first_trainable_stage(extended, *arguments) == expected


@pytest.mark.parametrize("fraction", [0.05, 0.4])
def test_all_features_can_be_computed_from_the_start_stage(extended, fraction):
    stage, _ = find_first_trainable_stage(
        extended, fraction, (64, 64, 3), DeviceContext.select("cpu"), is_start_stage=True
    )
    activations = extended.backbone.compute_stage_input(stage, extended.normalization(IMAGES))
    torch.testing.assert_close(
        extended.compute_features_from(stage, activations), extended.compute_features(IMAGES)
    )
