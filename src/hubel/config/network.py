"""`NetworkConfig`: everything that is needed to build a network again, except its weights."""

from operator import not_
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, model_validator

from hubel.config.layers import LayerList
from hubel.config.registry import MODALITIES, TASKS
from hubel.config.validation import FrozenConfig

MAX_FEATURE_COUNT = 2**18
# The limit on the pixels in all tiles of one image, after resizing.
MAX_TILED_PIXELS = 50_000_000

RgbTriple = tuple[float, float, float]
Dimension = Annotated[int, Field(ge=1, le=4096)]
# The rows and columns of equal tiles that an image is divided into.
TileGrid = tuple[Dimension, Dimension]


class TestTimeTransform(FrozenConfig):
    """One view for test-time augmentation. A network averages the features of its views."""

    # The fraction of each side that a center crop keeps.
    zoom: float = Field(default=1.0, gt=0.1, le=1)
    # A translation down and to the right, in pixels.
    shift: int = Field(default=0, ge=-4, le=4)
    horizontal_flip: bool = False
    invert: bool = False


class ProjectionConfig(FrozenConfig):
    """Mean-image subtraction and PCA of whole images. The arrays are stored with the weights."""

    # With 0, only the mean image is subtracted.
    component_count: int = Field(ge=0, le=2**13)
    # Whether the components are projected back to image space.
    reconstructs_image: bool


class GraphOperation(FrozenConfig):
    """One node of a traced custom module: an operator name and its arguments."""

    operator: str
    arguments: list[Any]
    keywords: dict[str, Any] = Field(default_factory=dict)


class ScratchConfig(FrozenConfig):
    """An image network that is trained from scratch, and keeps its own pooling layers."""

    # Channels, height and width, before any projection.
    input_shape: tuple[Annotated[int, Field(ge=1, le=3)], Dimension, Dimension]
    projection: ProjectionConfig | None = None
    layers: LayerList | None = None
    operations: list[GraphOperation] | None = Field(default=None, max_length=100_000)


class ModalityNetworkConfig(FrozenConfig):
    """The base of a modality's own backbone settings. `kind` is the modality's registry name."""

    kind: str


class HeadConfig(FrozenConfig):
    """The base of a task's own head settings. `kind` is the task's registry name."""

    kind: str


def _parse_modality_network(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    modality = MODALITIES.load_class(MODALITIES.check_name(str(value.get("kind"))))
    return modality.network_config_type.model_validate(value)


def _parse_head(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    task = TASKS.load_class(TASKS.check_name(str(value.get("kind"))))
    return task.head_config_type.model_validate(value)


class NetworkConfig(FrozenConfig):
    """The architecture of a network.

    The backbone is a pretrained timm model unless `scratch` or `modality_network` is set.

    Attributes:
        architecture: A timm model name, a preset name, or the name of a modality's network.
        license: The license of the pretrained weights.
        mean: The per-channel mean that is subtracted from the input.
        std: The per-channel standard deviation that divides the input.
        stage_names: The submodules of the timm model that the backbone applies in order.
        out_indices: The stages whose feature maps the head reads, deepest first.
        feature_widths: The number of pooled features from each of those stages.
        rms_normalize: Whether each position is scaled to unit RMS before pooling.
        pools_deviations: Whether the head also reads each feature map's standard deviation.
        pools_colors: Whether the head also reads a histogram of the image's colors.
        tile_grid: If set, the backbone reads each tile separately, and joins their feature maps.
        patch_count: If not 0, the head is a `PatchHead` that selects this many patches.
        test_time_transforms: The views that are averaged at inference.
        normalize_per_image: Whether each image is standardized by its own mean and contrast.
        scratch: The settings of an image network that is trained from scratch.
        modality_network: The settings of a modality's own backbone.
        flip_aware: Whether the head is told if its input was flipped horizontally.
        head: The settings of a task's own head, in place of a linear one.
        scores_outputs: Whether the out-of-distribution detector also reads the logits.
        ensemble_member: A second network on the same input, whose logits are added.
    """

    architecture: str
    license: str | None = None
    mean: RgbTriple = (0.0, 0.0, 0.0)
    std: RgbTriple = (1.0, 1.0, 1.0)
    stage_names: list[str] = Field(default=[""], min_length=1, max_length=2000)
    out_indices: list[int] = Field(default=[0], min_length=1, max_length=3)
    feature_widths: list[Annotated[int, Field(ge=1, le=MAX_FEATURE_COUNT)]] = Field(
        min_length=1, max_length=3
    )
    rms_normalize: bool = False
    # False is not stored, so that a release without this field can load the model.
    pools_deviations: bool = Field(default=False, exclude_if=not_)
    pools_colors: bool = Field(default=False, exclude_if=not_)
    tile_grid: TileGrid | None = Field(default=None, exclude_if=not_)
    patch_count: int = Field(default=0, ge=0, le=4096, exclude_if=not_)
    test_time_transforms: tuple[TestTimeTransform, ...] = Field(
        default=(TestTimeTransform(),), min_length=1, max_length=8
    )
    normalize_per_image: bool = False
    scratch: ScratchConfig | None = None
    modality_network: Annotated[
        SerializeAsAny[ModalityNetworkConfig] | None, BeforeValidator(_parse_modality_network)
    ] = None
    flip_aware: bool = False
    head: Annotated[SerializeAsAny[HeadConfig] | None, BeforeValidator(_parse_head)] = None
    scores_outputs: bool = Field(default=False, exclude_if=not_)
    ensemble_member: "NetworkConfig | None" = None

    @property
    def is_grayscale(self) -> bool:
        """Whether the network averages the color channels of its input."""
        return bool(self.scratch and self.scratch.input_shape[0] == 1)

    @property
    def has_single_stage(self) -> bool:
        """Whether the backbone is one stage that pools its own feature map."""
        return bool(self.scratch or self.modality_network)

    @model_validator(mode="after")
    def _check_out_indices(self) -> Self:
        are_stages = set(self.out_indices) <= set(range(len(self.stage_names)))
        if not are_stages or len(self.out_indices) != len(self.feature_widths):
            raise ValueError(
                f"out_indices={self.out_indices} must index the {len(self.stage_names)} stages, "
                f"and match feature_widths={self.feature_widths} in length"
            )
        return self
