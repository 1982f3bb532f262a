import pytest
import torch

from hubel.config.network import NetworkConfig
from hubel.modalities.video.config import VideoNetworkConfig
from hubel.modalities.video.network import ARCHITECTURES, create_video_backbone
from hubel.nn.network import Network


def create_network(architecture):
    config = NetworkConfig(
        architecture=architecture,
        feature_widths=[24 if architecture == "two-stream" else 12],
        modality_network=VideoNetworkConfig(clip_shape=(8, 16, 16), channels=2),
    )
    torch.manual_seed(0)
    return Network(config, create_video_backbone(config), 3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_fusion_reads_the_expected_frames(architecture):
    network = create_network(architecture)
    videos = torch.rand(1, 2, 8, 3, 16, 16, requires_grad=True)
    [gradient] = torch.autograd.grad(network(videos).sum(), videos)
    frame_indices = gradient.abs().sum((0, 1, 3, 4, 5)).nonzero().flatten().tolist()
    assert frame_indices == {"single": [4], "late": [0, 7]}.get(architecture, list(range(8)))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_padding_clips_do_not_change_the_logits(architecture):
    network = create_network(architecture)
    videos = torch.rand(1, 2, 8, 3, 16, 16)
    padded = torch.cat([videos, torch.zeros_like(videos)], 1)
    assert torch.allclose(network(padded), network(videos), atol=1e-6)
