"""The audio modality."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, override

from hubel.config.network import NetworkConfig
from hubel.config.trainer import AugmentationConfig
from hubel.core.dataset import Sample
from hubel.core.input_source import Content
from hubel.core.modality import Modality
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.preprocessor import Preprocessor
from hubel.core.rendering import Renderer
from hubel.core.types import Array
from hubel.modalities.audio.config import AudioNetworkConfig
from hubel.modalities.audio.preprocessing import AudioPreprocessor
from hubel.modalities.ffmpeg import VIDEO_SUFFIXES, has_stream

if TYPE_CHECKING:
    from hubel.nn.backbones.base import Backbone
    from hubel.nn.network import Network
    from hubel.nn.transforms import Augmentation


class AudioModality(Modality):
    """Audio files and the soundtracks of videos, as log-mel spectrograms."""

    name = "audio"
    noun = "recording"
    recipe_fields = frozenset({"sample_rate", "scale", "time_mask", "frequency_mask"})
    # A network from scratch places a new speaker far from the known ones, yet classifies it well.
    ood_margin = 4
    preprocessor_type = AudioPreprocessor
    network_config_type = AudioNetworkConfig
    file_suffixes = frozenset(
        {
            *(".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
            *(".m4a", ".aac", ".aif", ".aiff", ".caf", ".wma", ".amr"),
        }
    )
    extra_file_suffixes = VIDEO_SUFFIXES

    @override
    def matches_content(self, content: Content) -> bool:
        return has_stream(content, "audio")

    @override
    def create_plan(self, request: PlanRequest) -> TrainingPlan:
        from hubel.modalities.audio.planning import create_audio_plan

        return create_audio_plan(request)

    @override
    def build_network(self, request: NetworkRequest) -> "Network":
        from hubel.nn.factory import create_untrained_network

        assert request.plan.network
        return create_untrained_network(request.plan.network, request.output_count)

    @override
    def create_backbone(self, config: NetworkConfig) -> "Backbone":
        from hubel.modalities.audio.network import create_audio_backbone

        return create_audio_backbone(config)

    @override
    def create_augmentation(self, config: AugmentationConfig) -> "Augmentation":
        from hubel.modalities.audio.transforms import SpecAugment

        return SpecAugment(config)

    @override
    def create_renderer(self, preprocessor: Preprocessor) -> Renderer:
        from hubel.modalities.audio.rendering import AudioRenderer

        assert isinstance(preprocessor, AudioPreprocessor)
        return AudioRenderer(preprocessor)

    @override
    def create_export_inputs(
        self, preprocessor: Preprocessor, samples: Sequence[Sample], count: int
    ) -> list[Array]:
        from hubel.modalities.common import create_variable_length_inputs

        return create_variable_length_inputs(preprocessor, samples, count)
