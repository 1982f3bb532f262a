import pytest
import torch
from hypothesis import given, strategies

from hubel.config.network import NetworkConfig
from hubel.modalities.audio.config import AudioNetworkConfig
from hubel.modalities.audio.network import create_audio_backbone
from hubel.nn.network import Network


@pytest.mark.parametrize(("architecture", "feature_width"), [("cnn", 20), ("gru", 16)])
@given(frame_count=strategies.integers(1, 40), padding=strategies.integers(1, 9))
def test_padding_does_not_change_the_features(architecture, feature_width, frame_count, padding):
    torch.manual_seed(frame_count)
    config = NetworkConfig(
        architecture=architecture,
        feature_widths=[feature_width],
        modality_network=AudioNetworkConfig(band_count=20, channels=2),
    )
    network = Network(config, create_audio_backbone(config), 3)
    spectrograms = torch.rand(2, frame_count, 20)
    padded = torch.nn.functional.pad(spectrograms, [0, 0, 0, padding])
    expected = network.compute_features(spectrograms)
    assert torch.allclose(network.compute_features(padded), expected, atol=1e-5)
