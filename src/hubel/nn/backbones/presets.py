"""The built-in architectures, as the layer lists that a user would write in a recipe."""

from typing import Any

from pydantic import TypeAdapter

from hubel.config.layers import LayerList

SMALL = "small"
DBN = "dbn"
AUTOENCODER = "autoencoder"
ALEXNET = "alexnet"

_parse_layers = TypeAdapter[LayerList](LayerList).validate_python


def create_convnet_layers() -> LayerList:
    """Return the textbook network with two convolutions."""
    layers: list[Any] = []
    for channels in (16, 32):
        conv = {"type": "conv", "channels": channels, "kernel": 5, "padding": 2}
        layers += [conv, "batchnorm", "relu", "maxpool"]
    return _parse_layers([*layers, "linear"])


def create_mlp_layers() -> LayerList:
    """Return a multilayer perceptron, a baseline without locality or weight sharing."""
    hidden = [{"type": "linear", "units": 512}, "relu", {"type": "dropout", "rate": 0.2}]
    return _parse_layers([*hidden, *hidden, "linear"])


def create_dbn_layers() -> LayerList:
    """Return a deep belief network, whose layers are pretrained as RBMs."""
    hidden = [{"type": "linear", "units": 512}, "sigmoid"]
    return _parse_layers([*hidden, *hidden, *hidden, "linear"])


def create_autoencoder_layers() -> LayerList:
    """Return an encoder with an output stride of 8, followed by a classifier."""
    layers: list[Any] = []
    for channels in (32, 64, 128):
        conv = {"type": "conv", "channels": channels, "padding": 1, "bias": False}
        downsampling = [conv | {"stride": 2}] if channels == 128 else [conv, "maxpool"]
        layers += [*downsampling, "batchnorm", "relu"]
    return _parse_layers([*layers, {"type": "dropout", "rate": 0.3}, "linear"])


def create_text_recognition_layers(width: int) -> LayerList:
    """Return a backbone with an output stride of 4, and `width` channels in its first layer."""
    layers: list[Any] = []
    for multiplier, kernel, stride in [(1, 5, 2), (2, 3, 1), (3, 3, 1), (3, 3, 1)]:
        window = {"kernel": kernel, "stride": stride, "padding": kernel // 2}
        conv = {"type": "conv", "channels": multiplier * width, "bias": False} | window
        pooling = ["maxpool"] if multiplier == 2 else []
        layers += [conv, *pooling, "batchnorm", "silu"]
    return _parse_layers(layers)


def create_small_layers(width: int, image_size: tuple[int, int]) -> LayerList:
    """Return the architecture of the CIFAR-10 speed records (airbench; Jordan, 2024).

    Pooling directly after a convolution saves the norm and the activation 75% of their work.

    Args:
        width: The channels of the first block. Later blocks have four times as many.
        image_size: The height and width. Larger images get more blocks, so that the receptive
            field covers a whole object.
    """
    norm = {"type": "batchnorm", "learn_scale": False}
    layers: list[Any] = ["whitenpatches", "silu"]
    map_size = min(image_size) - 1
    block_count = 0
    while block_count < 3 or map_size > 5:
        channels = 4 * width if block_count else width
        conv = {"type": "conv", "channels": channels, "padding": 1, "bias": False}
        pooling = ["maxpool"] if map_size >= 4 else []
        layers += [conv, *pooling, norm, "silu", conv, norm, "silu"]
        map_size = map_size // 2 if pooling else map_size
        block_count += 1
    return _parse_layers([*layers, "globalmaxpool", "linear"])


# The presets whose layers do not depend on the data, by their `--arch` value.
FIXED_PRESETS = {
    "convnet": create_convnet_layers,
    "mlp": create_mlp_layers,
    DBN: create_dbn_layers,
    AUTOENCODER: create_autoencoder_layers,
}
# These have no pretrained weights.
PRESET_NAMES = (SMALL, *FIXED_PRESETS, ALEXNET)
