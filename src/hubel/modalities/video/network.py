"""Video networks. They take RGB in 0..1 as batch x clips x frames x 3 x height x width.

Each clip is encoded separately, and the features are averaged over the clips of a video. The
architectures differ in where they fuse the frames of a clip (Karpathy et al. 2014).
"""

from itertools import pairwise
from typing import NamedTuple, cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.config.network import NetworkConfig
from hubel.core.plan import NetworkRequest
from hubel.modalities.video.config import VideoNetworkConfig
from hubel.nn.backbones.base import PooledStage, SingleStageBackbone
from hubel.nn.backbones.timm_cnn import TimmFeatures, create_timm_model, load_timm_model
from hubel.nn.factory import create_untrained_network
from hubel.nn.masking import compute_masked_mean, compute_padding_mask
from hubel.nn.network import Network
from hubel.nn.normalization import Normalize, RmsNorm2d, resize_images

TWO_STREAM = "two-stream"
ARCHITECTURES = ("single", "early", "late", "slow", "motion", TWO_STREAM)
# Motion is scaled to unit RMS, unless it is as weak as this, which is compression noise.
MOTION_NOISE_FLOOR = 0.005
DROPOUT = 0.2

# Selections from the output channels of `MotionFeatures`.
_COLOR_CHANNELS = slice(0, 3)
_MOTION_CHANNEL = slice(3, 4)
_ALL_CHANNELS = slice(0, 4)
_ALL_FRAMES = slice(None)


class Window(NamedTuple):
    """The geometry of a convolution along one axis."""

    kernel_size: int = 1
    stride: int = 1
    padding: int = 0


_CHANNEL_MULTIPLIERS = (1, 2, 4, 6, 6)
_SPATIAL_WINDOWS = [Window(4, 2, 1), *(Window(3, stride, 1) for stride in (1, 2, 2, 1))]
_SLOW_WINDOWS = [Window(3, stride, 1) for stride in (1, 2, 2, 2, 1)]


class Fusion(NamedTuple):
    """The channels and frames that a `ClipEncoder` reads, and each layer's temporal window."""

    channels: slice
    frames: slice
    windows: list[Window]


def _create_fusion(architecture: str, frame_count: int) -> Fusion:
    middle = frame_count // 2
    first_and_last = slice(0, frame_count, frame_count - 1)
    per_frame = [Window()] * 4
    return {
        "single": Fusion(_COLOR_CHANNELS, slice(middle, middle + 1), [*per_frame, Window()]),
        "early": Fusion(_ALL_CHANNELS, _ALL_FRAMES, [Window(frame_count), *per_frame]),
        "late": Fusion(_COLOR_CHANNELS, first_and_last, [*per_frame, Window(2)]),
        "slow": Fusion(_ALL_CHANNELS, _ALL_FRAMES, _SLOW_WINDOWS),
        # It leaves appearance to the pretrained backbone that it is ensembled with.
        "motion": Fusion(_MOTION_CHANNEL, _ALL_FRAMES, _SLOW_WINDOWS),
    }[architecture]


def _compute_clip_mask(videos: Tensor) -> Tensor:
    """Return 1 for real clips and 0 for padding, as batch x clips."""
    return (videos.flatten(2).amax(2) > 0).to(videos.dtype)


class MotionFeatures(nn.Module):
    """Appends to each frame's colors its difference from the mean frame of its clip.

    The output is batch x pixel values x clips x frames, so that saliency is computed per frame.
    """

    @override
    def forward(self, videos: Tensor) -> Tensor:
        gray = videos.mean(3, keepdim=True)
        motion = gray - gray.mean(2, keepdim=True)
        rms = (motion.square().mean((2, 3, 4, 5), keepdim=True) + 1e-12).sqrt()
        frames = torch.cat([(videos - 0.45) * 4, motion / (rms + MOTION_NOISE_FLOOR)], 3)
        return (frames.flatten(3) * _compute_clip_mask(videos)[..., None, None]).permute(0, 3, 1, 2)


class ClipEncoder(nn.Module):
    """Five 3-D convolutions that map clips x channels x frames x height x width to vectors."""

    def __init__(self, architecture: str, config: VideoNetworkConfig) -> None:
        super().__init__()
        assert config.channels
        self.fusion = _create_fusion(architecture, config.frame_count)
        channel_counts = [self.fusion.channels.stop - self.fusion.channels.start]
        channel_counts += [multiplier * config.channels for multiplier in _CHANNEL_MULTIPLIERS]
        self.layers = nn.Sequential()
        for (in_channels, out_channels), temporal, spatial in zip(
            pairwise(channel_counts), self.fusion.windows, _SPATIAL_WINDOWS, strict=True
        ):
            kernel_size, stride, padding = zip(temporal, spatial, spatial, strict=True)
            conv = nn.Conv3d(in_channels, out_channels, kernel_size, stride, padding, bias=False)
            self.layers.extend([conv, nn.BatchNorm3d(out_channels), nn.SiLU()])

    @override
    def forward(self, clips: Tensor) -> Tensor:
        feature_map: Tensor = self.layers(clips[:, self.fusion.channels, self.fusion.frames])
        return feature_map.amax((3, 4)).mean(2)


class TwoStreamEncoder(nn.Module):
    """Encodes whole frames at half resolution, and their centers at full resolution."""

    def __init__(self, config: VideoNetworkConfig) -> None:
        super().__init__()
        self.context_stream = ClipEncoder("slow", config)
        self.fovea_stream = ClipEncoder("slow", config)

    @override
    def forward(self, clips: Tensor) -> Tensor:
        top, left = clips.shape[3] // 4, clips.shape[4] // 4
        context = self.context_stream(functional.avg_pool3d(clips, (1, 2, 2)))
        return torch.cat([context, self.fovea_stream(clips[..., top:-top, left:-left])], 1)


class ClipAggregator(nn.Module):
    """Applies `encoder` to each clip from `MotionFeatures`, and averages over the real clips."""

    def __init__(self, encoder: nn.Module, frame_size: tuple[int, int]) -> None:
        super().__init__()
        self.frame_size = frame_size
        self.encoder = encoder
        self.dropout = nn.Dropout(DROPOUT)

    @override
    def forward(self, feature_map: Tensor) -> Tensor:
        batch_size, _, clip_count, _ = feature_map.shape
        clips = feature_map.permute(0, 2, 1, 3).flatten(0, 1).unflatten(1, (4, *self.frame_size))
        features = self.encoder(clips.permute(0, 1, 4, 2, 3)).unflatten(0, (batch_size, clip_count))
        mask = compute_padding_mask(feature_map)
        return cast(Tensor, self.dropout(compute_masked_mean(features.mT[..., None], mask)))


class FrameBackboneStage(PooledStage):
    """Applies an image backbone to the middle frame of each clip."""

    def __init__(
        self, config: NetworkConfig, frame_size: tuple[int, int], body: TimmFeatures
    ) -> None:
        super().__init__(body, RmsNorm2d() if config.rms_normalize else nn.Identity())
        self.frame_size = frame_size
        self.normalization = Normalize(config.mean, config.std)

    @override
    def forward(self, x: Tensor) -> Tensor:
        frames = resize_images(x[:, :, x.shape[2] // 2], *self.frame_size).flatten(0, 1)
        feature_maps = self.neck(self.spatial_layers(self.normalization(frames)).to(x.dtype))
        features: Tensor = feature_maps.mean((2, 3)).unflatten(0, x.shape[:2])
        return (features * _compute_clip_mask(x)[..., None]).mT[..., None]

    @override
    def pool_features(self, feature_map: Tensor) -> Tensor:
        return compute_masked_mean(feature_map, compute_padding_mask(feature_map))


def create_video_backbone(config: NetworkConfig) -> SingleStageBackbone:
    """Return the backbone that `config` describes, with random weights."""
    video_config = config.modality_network
    assert isinstance(video_config, VideoNetworkConfig)
    if video_config.channels is None:
        body = create_timm_model(config.architecture).body
        return SingleStageBackbone(FrameBackboneStage(config, video_config.frame_size, body))
    encoder = (
        TwoStreamEncoder(video_config)
        if config.architecture == TWO_STREAM
        else ClipEncoder(config.architecture, video_config)
    )
    aggregator = ClipAggregator(encoder, video_config.frame_size)
    return SingleStageBackbone(PooledStage(MotionFeatures(), aggregator))


def build_video_network(request: NetworkRequest) -> Network:
    """Return the network in `request.plan`, with pretrained weights if it is an image backbone."""
    config = request.plan.network
    assert config
    assert isinstance(config.modality_network, VideoNetworkConfig)
    if request.plan.is_scratch:
        return create_untrained_network(config, request.output_count)
    frame_size = config.modality_network.frame_size
    timm_model = load_timm_model(config.architecture)
    timm_model.body.model.reset_classifier(0)
    with torch.no_grad():
        feature_width = timm_model.body(torch.zeros(1, 3, *frame_size)).shape[1]
    config = config.model_copy(
        update=timm_model.config_fields | {"feature_widths": [feature_width]}
    )
    stage = FrameBackboneStage(config, frame_size, timm_model.body)
    return Network(config, SingleStageBackbone(stage), request.output_count)
