"""The video modality."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, override

from hubel.config.network import NetworkConfig
from hubel.config.trainer import AugmentationConfig
from hubel.core.dataset import Sample
from hubel.core.input_source import Content
from hubel.core.modality import IMAGE_AUGMENTATION_FIELDS, Modality
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.preprocessor import Preprocessor
from hubel.core.rendering import Renderer
from hubel.core.types import Array
from hubel.modalities.ffmpeg import VIDEO_SUFFIXES, has_stream
from hubel.modalities.video.config import VideoNetworkConfig
from hubel.modalities.video.preprocessing import VideoPreprocessor

if TYPE_CHECKING:
    from torch import nn

    from hubel.data.array_store import ArrayStore
    from hubel.nn.backbones.base import Backbone
    from hubel.nn.network import Network
    from hubel.nn.transforms import Augmentation


class VideoModality(Modality):
    """Video files, which are classified as a whole from a few short clips."""

    name = "video"
    noun = "video"
    recipe_fields = IMAGE_AUGMENTATION_FIELDS | {"size", "frames", "frame_rate"}
    preprocessor_type = VideoPreprocessor
    network_config_type = VideoNetworkConfig
    file_suffixes = VIDEO_SUFFIXES

    @override
    def matches_content(self, content: Content) -> bool:
        return has_stream(content, "video")

    @override
    def create_plan(self, request: PlanRequest) -> TrainingPlan:
        from hubel.modalities.video.planning import create_video_plan

        return create_video_plan(request)

    @override
    def build_network(self, request: NetworkRequest) -> "Network":
        from hubel.modalities.video.network import build_video_network

        return build_video_network(request)

    @override
    def create_backbone(self, config: NetworkConfig) -> "Backbone":
        from hubel.modalities.video.network import create_video_backbone

        return create_video_backbone(config)

    @override
    def create_augmentation(self, config: AugmentationConfig) -> "Augmentation":
        from hubel.modalities.video.transforms import VideoAugmentation

        return VideoAugmentation(config)

    @override
    def create_input_layer(self, config: NetworkConfig) -> "nn.Module | None":
        from hubel.nn.normalization import Resize

        video_config = config.modality_network
        assert isinstance(video_config, VideoNetworkConfig)
        # An image backbone resizes only the one frame per clip that it reads.
        return Resize(*video_config.frame_size) if video_config.channels else None

    @override
    def prepare_training_inputs(self, network: "Network", arrays: "ArrayStore") -> "ArrayStore":
        from hubel.modalities.video.transforms import resize_videos

        return resize_videos(network, arrays)

    @override
    def create_renderer(self, preprocessor: Preprocessor) -> Renderer:
        from hubel.modalities.video.rendering import VideoRenderer

        assert isinstance(preprocessor, VideoPreprocessor)
        return VideoRenderer(preprocessor)

    @override
    def create_export_inputs(
        self, preprocessor: Preprocessor, samples: Sequence[Sample], count: int
    ) -> list[Array]:
        from hubel.modalities.common import create_variable_length_inputs

        return create_variable_length_inputs(preprocessor, samples, count)
