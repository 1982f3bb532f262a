"""Building modules from a recipe's layer list, with shape inference at each layer."""

import math
from collections.abc import Sequence
from typing import cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.config import layers as configs
from hubel.errors import UsageError
from hubel.nn.normalization import compute_principal_components
from hubel.runtime.cpu.fft_convolution import Convolution

# The channels, height and width of a feature map, or the length of a vector.
Shape = tuple[int, ...]

ACTIVATIONS: dict[configs.ActivationName, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leakyrelu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}


class Residual(nn.Module):
    """The basic block of a ResNet (He et al., 2015)."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            Convolution(in_channels, out_channels, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
            Convolution(out_channels, out_channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
        )
        self.shortcut = nn.Sequential()
        if stride > 1 or in_channels != out_channels:
            self.shortcut.append(nn.Conv2d(in_channels, out_channels, 1, stride, bias=False))
            self.shortcut.append(nn.BatchNorm2d(out_channels))
        self.activation = nn.ReLU()

    @override
    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.activation(self.branch(x) + self.shortcut(x)))


class PatchWhitening(nn.Conv2d):
    """Frozen filters that decorrelate patches, so that all frequencies train equally fast.

    Each filter is paired with its negation, so the activation loses nothing (Jordan, 2024).
    """

    def __init__(self, in_channels: int, kernel_size: int) -> None:
        super().__init__(in_channels, 2 * in_channels * kernel_size**2, kernel_size, bias=False)
        _freeze_weight(self)

    @torch.no_grad()
    def fit(self, images: Tensor) -> None:
        """Set the filters from the patches of normalized `images`."""
        subset = images[:: images.numel() // 2**22 + 1]
        patches = functional.unfold(subset, self.weight.shape[2:]).transpose(1, 2).flatten(0, 1)
        variances, components = compute_principal_components(patches)
        filters = components * torch.rsqrt(variances + 5e-4 * patches.var() + 1e-12)[:, None]
        self.weight.copy_(torch.cat([filters, -filters]).view(self.weight.shape))


class GlobalPool(nn.Module):
    """Reduces each channel to its maximum if `uses_max`, or else to its mean."""

    def __init__(self, uses_max: bool) -> None:
        super().__init__()
        self.uses_max = uses_max

    @override
    def forward(self, x: Tensor) -> Tensor:
        return x.amax((2, 3)) if self.uses_max else x.mean((2, 3))


def build_sequential(
    layers: Sequence[configs.LayerConfig], input_shape: Shape
) -> tuple[nn.Sequential, nn.Sequential]:
    """Create a module for each of `layers`, named `<type>_<position>`.

    Args:
        layers: The layers, without the output layer.
        input_shape: The channels, height and width of the input.

    Returns:
        The layers that output a feature map, and those that reduce it to a vector.

    Raises:
        UsageError: If a layer does not fit the shape of its input.
    """
    spatial_layers = nn.Sequential()
    neck = nn.Sequential()
    shape = input_shape
    for position, layer in enumerate(layers, 1):
        if len(shape) == 3 and layer.type in ("linear", "flatten"):
            neck.add_module("flatten", nn.Flatten())
            shape = (math.prod(shape),)
        if isinstance(layer, configs.ImplicitLayerConfig):
            continue
        try:
            module, shape = _build_layer(layer, shape)
        except ValueError as error:
            raise UsageError(f"In `layers`, {layer.format_name(position)} {error}") from error
        container = spatial_layers if len(shape) == 3 else neck
        container.add_module(f"{layer.type}_{position}", module)
    if len(shape) == 3:
        neck.add_module("flatten", nn.Flatten())
    return spatial_layers, neck


def _build_layer(layer: configs.LayerConfig, shape: Shape) -> tuple[nn.Module, Shape]:
    """Return the module and its output shape. A `ValueError` completes a sentence on the layer."""
    match layer:
        case configs.ConvConfig():
            window = layer.kernel, layer.stride, layer.padding
            conv = Convolution(_get_channels(shape), layer.channels, *window, bias=layer.bias)
            return conv, (layer.channels, *_compute_output_size(shape, *window))
        case configs.PatchWhiteningConfig():
            whitening = PatchWhitening(_get_channels(shape), layer.kernel)
            return whitening, (whitening.out_channels, *_compute_output_size(shape, layer.kernel))
        case configs.PoolConfig():
            if 2 * layer.padding > layer.kernel:
                raise ValueError(
                    f"has padding={layer.padding} and kernel={layer.kernel}, so some windows "
                    "contain only padding. Pad by at most half the kernel."
                )
            window = layer.kernel, layer.stride or layer.kernel, layer.padding
            pool_type = nn.MaxPool2d if layer.type == "maxpool" else nn.AvgPool2d
            return pool_type(*window), (_get_channels(shape), *_compute_output_size(shape, *window))
        case configs.GlobalPoolConfig():
            return GlobalPool(layer.type == "globalmaxpool"), (_get_channels(shape),)
        case configs.ActivationConfig():
            return ACTIVATIONS[layer.type](), shape
        case configs.BatchNormConfig():
            norm = (nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d)(shape[0])
            if not layer.learn_scale:
                _freeze_weight(norm)
            return norm, shape
        case configs.DropoutConfig():
            return nn.Dropout(layer.rate), shape
        case configs.ResidualConfig():
            channels = layer.channels or shape[0]
            block = Residual(_get_channels(shape), channels, layer.stride)
            return block, (channels, *_compute_output_size(shape, 3, layer.stride, 1))
        case configs.LinearConfig(units=int(units)):
            return nn.Linear(shape[0], units), (units,)
    raise AssertionError(f"{layer!r} has no module")


def _freeze_weight(module: nn.Module) -> None:
    """Turn `module.weight` into a buffer, which is saved but not optimized."""
    weight = module.get_parameter("weight").detach()
    del module.weight
    module.register_buffer("weight", weight)


def _get_channels(shape: Shape) -> int:
    if len(shape) < 3:
        raise ValueError(
            f"needs a feature map, but its input is a vector of length {shape[0]:,}. "
            "Move it before any linear layer, flattening or global pooling."
        )
    return shape[0]


def _compute_output_size(shape: Shape, kernel: int, stride: int = 1, padding: int = 0) -> Shape:
    _, height, width = shape
    output_size = tuple((size + 2 * padding - kernel) // stride + 1 for size in (height, width))
    if min(output_size) < 1:
        raise ValueError(
            f"has a {kernel} x {kernel} kernel, but its input is only {width} x {height}. "
            "Add padding, downsample less before it, or use a larger --size."
        )
    return output_size
