"""The text modality."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, override

from hubel.config.network import NetworkConfig
from hubel.config.trainer import AugmentationConfig
from hubel.core.dataset import Sample
from hubel.core.modality import Modality
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.preprocessor import Preprocessor
from hubel.core.rendering import Renderer
from hubel.core.types import Array
from hubel.modalities.text.config import TextNetworkConfig
from hubel.modalities.text.preprocessing import TextPreprocessor

if TYPE_CHECKING:
    from hubel.nn.backbones.base import Backbone
    from hubel.nn.network import Network
    from hubel.nn.transforms import Augmentation


class TextModality(Modality):
    """Strings and text files, as sequences of WordPiece tokens."""

    name = "text"
    noun = "text"
    recipe_fields = frozenset({"word_dropout"})
    preprocessor_type = TextPreprocessor
    network_config_type = TextNetworkConfig
    file_suffixes = frozenset({".txt"})
    has_text_inputs = True

    @override
    def create_plan(self, request: PlanRequest) -> TrainingPlan:
        from hubel.modalities.text.planning import create_text_plan

        return create_text_plan(request)

    @override
    def build_network(self, request: NetworkRequest) -> "Network":
        from hubel.modalities.text.network import build_text_network

        return build_text_network(request)

    @override
    def create_backbone(self, config: NetworkConfig) -> "Backbone":
        from hubel.modalities.text.network import create_text_backbone

        return create_text_backbone(config)

    @override
    def create_augmentation(self, config: AugmentationConfig) -> "Augmentation":
        from hubel.modalities.text.transforms import TokenDropout

        return TokenDropout(config)

    @override
    def create_renderer(self, preprocessor: Preprocessor) -> Renderer:
        from hubel.modalities.text.rendering import TextRenderer

        assert isinstance(preprocessor, TextPreprocessor)
        return TextRenderer(preprocessor)

    @override
    def create_export_inputs(
        self, preprocessor: Preprocessor, samples: Sequence[Sample], count: int
    ) -> list[Array]:
        from hubel.modalities.common import create_variable_length_inputs

        assert isinstance(preprocessor, TextPreprocessor)
        vocabulary_size = len(preprocessor.vocabulary)
        return create_variable_length_inputs(preprocessor, samples, count, vocabulary_size)
