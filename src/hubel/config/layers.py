"""The layer list of a recipe. `nn/backbones/sequential.py` builds modules from it."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

MAX_LAYER_COUNT = 1000

WindowSize = Annotated[int, Field(ge=1, le=1024)]
Padding = Annotated[int, Field(ge=0, le=512)]
FeatureCount = Annotated[int, Field(ge=1, le=2**16)]
ActivationName = Literal["relu", "leakyrelu", "gelu", "silu", "sigmoid", "tanh"]


class BaseLayerConfig(BaseModel):
    """The settings that every layer has. Field names are recipe keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    type: str
    name: str | None = Field(default=None, max_length=100)

    def format_name(self, position: int) -> str:
        """Return how messages refer to this layer, given its 1-based `position` in the list."""
        return f"layer {position} ({self.name or self.type})"


class ConvConfig(BaseLayerConfig):
    """A 2-D convolution."""

    type: Literal["conv"] = "conv"
    channels: FeatureCount
    kernel: WindowSize = 3
    stride: WindowSize = 1
    padding: Padding = 0
    bias: bool = True


class PoolConfig(BaseLayerConfig):
    """Max or average pooling. `stride` defaults to `kernel`, so that windows do not overlap."""

    type: Literal["maxpool", "avgpool"]
    kernel: WindowSize = 2
    stride: WindowSize | None = None
    padding: Padding = 0


class GlobalPoolConfig(BaseLayerConfig):
    """Pooling of each channel to one value."""

    type: Literal["globalmaxpool", "globalavgpool"]


class ActivationConfig(BaseLayerConfig):
    """An elementwise activation function."""

    type: ActivationName


class BatchNormConfig(BaseLayerConfig):
    """Batch normalization."""

    type: Literal["batchnorm"] = "batchnorm"
    learn_scale: bool = True


class DropoutConfig(BaseLayerConfig):
    """Dropout with probability `rate`."""

    type: Literal["dropout"] = "dropout"
    rate: float = Field(default=0.5, ge=0, lt=1)


class ResidualConfig(BaseLayerConfig):
    """Two 3x3 convolutions with a skip connection. `channels` defaults to the input's."""

    type: Literal["residual"] = "residual"
    channels: FeatureCount | None = None
    stride: WindowSize = 1


class LinearConfig(BaseLayerConfig):
    """A fully connected layer. Without `units` it is the output layer, with one per class."""

    type: Literal["linear"] = "linear"
    units: FeatureCount | None = None


class PatchWhiteningConfig(BaseLayerConfig):
    """A frozen convolution whose filters whiten the patches of the training images."""

    type: Literal["whitenpatches"] = "whitenpatches"
    kernel: int = Field(default=2, ge=1, le=7)


class ImplicitLayerConfig(BaseLayerConfig):
    """A layer that the network applies whether or not it is listed."""

    type: Literal["flatten", "softmax"]


def _normalize_layer(layer: Any) -> Any:
    """Expand a shorthand such as `"Max_Pool"` to `{"type": "maxpool"}`."""
    layer = {"type": layer} if isinstance(layer, str) else layer
    if isinstance(layer, dict) and isinstance(layer_type := layer.get("type"), str):
        return layer | {"type": "".join(filter(str.isalnum, layer_type.lower()))}
    return layer


LayerConfig = Annotated[
    ConvConfig
    | PoolConfig
    | GlobalPoolConfig
    | ActivationConfig
    | BatchNormConfig
    | DropoutConfig
    | ResidualConfig
    | LinearConfig
    | PatchWhiteningConfig
    | ImplicitLayerConfig,
    Field(discriminator="type"),
    BeforeValidator(_normalize_layer),
]


def _check_layer_order(layers: tuple[LayerConfig, ...]) -> tuple[LayerConfig, ...]:
    output_position = len(layers) - 1 if layers[-1].type == "softmax" else len(layers)
    for position, layer in enumerate(layers, 1):
        name = layer.format_name(position)
        if layer.type == "softmax" and position < len(layers):
            raise ValueError(f"{name} must be the last layer")
        if isinstance(layer, LinearConfig) and layer.units is None and position < output_position:
            raise ValueError(f"{name} needs `units`, because it is not the output layer")
        if isinstance(layer, PatchWhiteningConfig) and position > 1:
            raise ValueError(f"{name} must be the first layer")
    return layers


LayerList = Annotated[
    tuple[LayerConfig, ...],
    Field(min_length=1, max_length=MAX_LAYER_COUNT),
    AfterValidator(_check_layer_order),
]
