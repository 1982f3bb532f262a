"""`Modality`: everything that depends on the kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from hubel.config.network import ModalityNetworkConfig, NetworkConfig
from hubel.config.recipe import Recipe
from hubel.config.registry import MODALITIES
from hubel.config.trainer import AugmentationConfig
from hubel.core.capabilities import Capability
from hubel.core.dataset import Sample
from hubel.core.input_source import Content, InputSource
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.preprocessor import Preprocessor
from hubel.core.rendering import Renderer, Thumbnail
from hubel.core.types import Array
from hubel.errors import UnreadableError, UsageError

if TYPE_CHECKING:
    from torch import nn

    from hubel.data.array_store import ArrayStore
    from hubel.nn.backbones.base import Backbone
    from hubel.nn.network import Network
    from hubel.nn.transforms import Augmentation
    from hubel.runtime.device import DeviceContext

# The recipe keys of the augmentations that move pixels or change their colors.
IMAGE_AUGMENTATION_FIELDS = frozenset(
    {"rotation", "scale", "crop", "resized_crop", "light", "colour", "mirror", "upside_down"}
)

# Operations that need pixels: gradients with respect to them, or a pretrained image backbone.
_IMAGE_CAPABILITIES = {
    *(Capability.ATTACK, Capability.FOOLING, Capability.ADVERSARIAL_TRAINING),
    *(Capability.QUANTIZATION, Capability.DISTILLATION, Capability.COMPARISON),
    *(Capability.CUSTOM_NETWORK, Capability.LINEAR_PROBE),
}


class Modality(ABC):
    """A stateless description of one kind of input. Register it in `config.registry.MODALITIES`.

    Its module must not import torch at the top level, because predicting with an ONNX export
    loads it.
    """

    # The key in `MODALITIES`, and the value of `--medium`.
    name: ClassVar[str]
    # What messages call one input.
    noun: ClassVar[str]
    capabilities: ClassVar[frozenset[Capability]] = frozenset(Capability) - _IMAGE_CAPABILITIES
    # The modality-specific recipe keys that it accepts. Those of other modalities are rejected.
    recipe_fields: ClassVar[frozenset[str]] = frozenset()
    preprocessor_type: ClassVar[type[Preprocessor]]
    network_config_type: ClassVar[type[ModalityNetworkConfig]] = ModalityNetworkConfig

    # How many standard deviations the OOD threshold is raised by, if ordinary new data is farther
    # from the training data than held-out samples are.
    ood_margin: ClassVar[float] = 0

    # Lowercase suffixes, with the dot, that identify this modality.
    file_suffixes: ClassVar[frozenset[str]]
    # Suffixes of other modalities that it can read too, as audio reads a video's soundtrack.
    extra_file_suffixes: ClassVar[frozenset[str]] = frozenset()
    # Whether inputs are strings, such as table cells. Its files are then ignored as notes when they
    # lie beside files of another modality.
    has_text_inputs: ClassVar[bool] = False

    @property
    def model_description(self) -> str:
        """What messages call a model of this modality."""
        return f"a model of {self.noun}s"

    # Detection.

    def has_file_signature(self, content: Content) -> bool:
        """Return whether a file without a suffix begins with this modality's magic bytes."""
        return False

    def matches_content(self, content: Content) -> bool:
        """Return whether `content`, whose name leaves the modality open, is of this modality."""
        return False

    def read_group_id(self, content: Content) -> str:
        """Return the group that `content` itself names, such as a patient, or "". Never raise."""
        return ""

    def can_expand(self, name: str) -> bool:
        """Return whether `predict` turns a file of this name into several inputs."""
        return False

    def expand_source(
        self, source: InputSource, preprocessor: Preprocessor, interval_seconds: float
    ) -> Iterator[InputSource | UnreadableError]:
        """Yield the inputs in a file for which `can_expand` holds, such as a video's frames."""
        yield source

    # Training.

    @abstractmethod
    def create_plan(self, request: PlanRequest) -> TrainingPlan:
        """Choose the architecture, the preprocessing and the hyperparameters."""

    def propose_cheaper_plans(
        self, plan: TrainingPlan, request: PlanRequest
    ) -> Iterator[TrainingPlan]:
        """Yield alternatives to `plan` in order of decreasing cost, to meet a time limit."""
        yield from ()

    @abstractmethod
    def build_network(self, request: NetworkRequest) -> "Network":
        """Return the network that training starts from, with any pretrained weights."""

    @abstractmethod
    def create_augmentation(self, config: AugmentationConfig) -> "Augmentation":
        """Return the random transform that is applied to each training batch."""

    def fit_input_normalization(
        self,
        network: "Network",
        recipe: Recipe,
        arrays: "ArrayStore",
        device_context: "DeviceContext",
    ) -> None:
        """Fit the input statistics of a network with random weights to its training `arrays`."""

    def prepare_training_inputs(self, network: "Network", arrays: "ArrayStore") -> "ArrayStore":
        """Precompute the deterministic resizing that `network` would repeat in every epoch."""
        return arrays

    # Networks whose `NetworkConfig.modality_network` is an instance of `network_config_type`.

    def create_backbone(self, config: NetworkConfig) -> "Backbone":
        """Return the backbone that `config` describes, with untrained weights."""
        raise NotImplementedError

    def create_input_layer(self, config: NetworkConfig) -> "nn.Module | None":
        """Return a layer that precedes the backbone, if there is one."""
        return None

    # Reports and export.

    @abstractmethod
    def create_renderer(self, preprocessor: Preprocessor) -> Renderer:
        """Return the renderer for the arrays that `preprocessor` produces."""

    @abstractmethod
    def create_export_inputs(
        self, preprocessor: Preprocessor, samples: Sequence[Sample], count: int
    ) -> list[Array]:
        """Return about `count` inputs as the ONNX graph takes them, to verify an export.

        `samples` may be empty or unreadable, so the result includes synthetic inputs.
        """


class ImageSize(NamedTuple):
    """The side of a square with the same area, and the width divided by the height."""

    size: float
    aspect_ratio: float


class SpatialModality(Modality):
    """A modality whose inputs are 2-D grids of pixels, which some tasks require."""

    capabilities = frozenset(Capability)
    # The augmentation at its usual strength, which planning and hyperparameter search scale.
    base_augmentation: ClassVar[AugmentationConfig] = AugmentationConfig(
        rotation_degrees=10, scale=0.12, translation=0.0625, brightness=0.15
    )

    @abstractmethod
    def estimate_image_size(self, samples: Sequence[Sample]) -> ImageSize:
        """Return the median size of a subset of `samples`."""

    @abstractmethod
    def create_preprocessor(
        self,
        height: int,
        width: int,
        *,
        interpolation: str = "bicubic",
        crop_fraction: float | None = None,
    ) -> Preprocessor:
        """Return a preprocessor that resizes every input to `height` x `width`.

        Args:
            height: The output height.
            width: The output width.
            interpolation: `bicubic` or `bilinear`.
            crop_fraction: The fraction of the shorter side that a center crop keeps, as timm's
                `crop_pct`. With None, the whole input is resized.
        """

    @abstractmethod
    def read_image_size(self, name: str, content: Content) -> tuple[int, int]:
        """Return the width and height of the upright image in `content`."""

    @abstractmethod
    def read_original_image(self, source: InputSource, preprocessor: Preprocessor) -> Array:
        """Return the upright RGB pixels of `source` at its own resolution."""

    @abstractmethod
    def read_thumbnail(
        self, source: InputSource, preprocessor: Preprocessor, size: int
    ) -> Thumbnail:
        """Return `source` as the model decodes it, with a longer side of at most `size` pixels."""


def get_modality(name: str) -> Modality:
    """Return the modality that is registered as `name`."""
    return MODALITIES.load_class(name)()


def get_modalities() -> list[Modality]:
    """Return all registered modalities. The first is the default."""
    return [modality_type() for modality_type in MODALITIES.load_classes()]


def require_spatial(modality: Modality, operation: str) -> SpatialModality:
    """Return `modality`, or raise a `UsageError` about `operation` if it has no pixel grid."""
    if not isinstance(modality, SpatialModality):
        raise UsageError(f"{operation} requires images, but the inputs are {modality.noun}s.")
    return modality
