import pytest
import torch

from hubel.config import network as network_config
from hubel.nn.backbones.presets import create_convnet_layers
from hubel.nn.factory import create_untrained_network

FLIP_TRANSFORMS = (
    network_config.TestTimeTransform(),
    network_config.TestTimeTransform(horizontal_flip=True),
)


def create_network(**fields):
    scratch = network_config.ScratchConfig(input_shape=(3, 8, 8), layers=create_convnet_layers())
    config = network_config.NetworkConfig(
        architecture="convnet", feature_widths=[128], scratch=scratch, **fields
    )
    return create_untrained_network(config, 3)


@pytest.fixture
def images():
    return torch.rand(2, 3, 8, 8)


def test_logits_can_be_computed_from_the_feature_maps(images):
    network = create_network().with_ensemble_member(create_network())
    logits = network.compute_logits(network.compute_feature_maps(images))
    torch.testing.assert_close(logits, network(images))


def test_ensemble_adds_logits_and_concatenates_embeddings(images):
    member = create_network()
    ensemble = create_network().with_ensemble_member(member)
    outputs = ensemble.compute_outputs(images)
    expected = ensemble.head(ensemble.compute_features(images)) + member(images)
    torch.testing.assert_close(outputs.logits, expected)
    assert outputs.embeddings.shape == (2, 256)


def test_flip_transform_makes_the_features_flip_invariant(images):
    network = create_network(test_time_transforms=FLIP_TRANSFORMS)
    torch.testing.assert_close(
        network.compute_features(images), network.compute_features(images.flip(-1))
    )


def test_flip_aware_features_change_sign_with_the_image(images):
    network = create_network(test_time_transforms=FLIP_TRANSFORMS, flip_aware=True)
    signed = network.compute_features(images)[:, 128:]
    assert signed.any()
    torch.testing.assert_close(network.compute_features(images.flip(-1))[:, 128:], -signed)


def test_new_head_shares_the_backbone(images):
    network = create_network()
    other = network.with_new_head(5)
    assert other.backbone is network.backbone
    assert other(images).shape == (2, 5)


def test_head_copy_computes_the_same_logits_and_is_independent(images):
    network = create_network(flip_aware=True)
    features = network.compute_features(images)
    expected = network.head(features)
    head = network.head.copy_to_cpu()
    network.head.linear.bias.data += 1
    torch.testing.assert_close(head(features), expected)


def test_forward_pass_stays_on_the_device_of_the_network():
    network = create_network(test_time_transforms=FLIP_TRANSFORMS, flip_aware=True).to("meta")
    features = network.compute_features(torch.empty(2, 3, 8, 8, device="meta"))
    assert network.ood_detector(
        features[:, network.head.embedding_slice], network.head(features)
    ).is_meta
