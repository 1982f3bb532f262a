"""Audio networks. They take log-mel spectrograms in 0..1 as batch x frames x bands."""

import math
from typing import cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.config.network import NetworkConfig
from hubel.modalities.audio.config import AudioNetworkConfig
from hubel.modalities.audio.preprocessing import DECIBEL_RANGE
from hubel.nn.backbones.base import PooledStage, SingleStageBackbone
from hubel.nn.masking import (
    BidirectionalGru,
    compute_masked_max,
    compute_masked_mean,
    compute_padding_mask,
)

ARCHITECTURES = ("cnn", "gru")
# The dynamic range below a recording's peak that is kept. Codecs and resamplers differ below it.
TOP_DECIBELS = 70
DROPOUT = 0.2


class PeakNormalize(nn.Module):
    """Returns two channels: the levels relative to the recording's peak, and the peak itself.

    A frame that lies entirely more than `TOP_DECIBELS` below the peak becomes padding.
    """

    @override
    def forward(self, levels: Tensor) -> Tensor:
        peak = levels.amax((1, 2), keepdim=True)
        relative = (1 + (levels - peak) * DECIBEL_RANGE / TOP_DECIBELS).relu() * (levels > 0)
        channels = torch.stack([4 * relative.mT - 1.5, (peak - 0.8).expand_as(relative.mT)], 3)
        return channels.permute(0, 3, 2, 1) * compute_padding_mask(relative[:, None])


class MaskedConvBlock(nn.Module):
    """Convolution, batch normalization and SiLU, after which padded frames are zero again.

    Args:
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        kernel_size: The kernel's frames and bands.
        stride: The stride in frames and bands.
        pads_bands: Whether the band axis is padded. If not, one kernel can span all bands.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, int],
        stride: tuple[int, int] = (1, 1),
        *,
        pads_bands: bool = True,
    ) -> None:
        super().__init__()
        self.stride = stride
        kernel_frames, kernel_bands = kernel_size
        padding = kernel_bands // 2 if pads_bands else 0, kernel_frames // 2
        # The input is transposed to put time last, because CPUs convolve fastest along that axis.
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size[::-1], stride[::-1], padding, bias=False
        )
        self.norm = nn.BatchNorm2d(out_channels)
        self.activation = nn.SiLU()

    @override
    def forward(self, feature_map: Tensor) -> Tensor:
        mask = functional.max_pool2d(compute_padding_mask(feature_map), 1, self.stride)
        return cast(Tensor, self.activation(self.norm(self.conv(feature_map.mT))).mT * mask)


class TemporalPool(nn.Module):
    """Concatenates the maximum over time, for brief events, and the mean, for steady sounds."""

    @override
    def forward(self, feature_map: Tensor) -> Tensor:
        mask = compute_padding_mask(feature_map)
        maximum = compute_masked_max(feature_map, mask)
        return torch.cat([maximum, compute_masked_mean(feature_map, mask)], 1)


def create_audio_backbone(config: NetworkConfig) -> SingleStageBackbone:
    """Return the backbone that `config` describes, with random weights."""
    audio_config = config.modality_network
    assert isinstance(audio_config, AudioNetworkConfig)
    channels, band_count = audio_config.channels, audio_config.band_count
    if config.architecture == "gru":
        stem = MaskedConvBlock(2, 4 * channels, (3, band_count), (2, 1), pads_bands=False)
        gru = BidirectionalGru(4 * channels, 4 * channels, DROPOUT)
        return SingleStageBackbone(PooledStage(nn.Sequential(PeakNormalize(), stem), gru))
    spatial_layers = nn.Sequential(
        PeakNormalize(),
        MaskedConvBlock(2, channels, (5, 5), (2, 2)),
        MaskedConvBlock(channels, 2 * channels, (3, 3)),
        MaskedConvBlock(2 * channels, 3 * channels, (3, 3), (2, 2)),
    )
    neck = nn.Sequential(
        MaskedConvBlock(3 * channels, 3 * channels, (3, 3), (1, 2)),
        MaskedConvBlock(
            3 * channels, 5 * channels, (3, math.ceil(band_count / 8)), pads_bands=False
        ),
        MaskedConvBlock(5 * channels, 5 * channels, (5, 1)),
        TemporalPool(),
        nn.Dropout(DROPOUT),
    )
    return SingleStageBackbone(PooledStage(spatial_layers, neck))
