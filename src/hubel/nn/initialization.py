"""Weight initialization for networks that are trained from scratch."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from hubel.config.layers import LayerList
from hubel.config.recipe import InitializationName
from hubel.nn.backbones import presets


def _initialize_identity(weight: Tensor) -> None:
    """Let a convolution pass its input through, so that depth does not slow early training."""
    nn.init.kaiming_uniform_(weight, 5**0.5)
    if weight.ndim == 4:
        nn.init.dirac_(weight[: weight.shape[1]])


_INITIALIZERS: dict[InitializationName, Callable[[Tensor], object]] = {
    # A variance of 2 / fan-in compensates for the half that a ReLU sets to zero.
    "he": nn.init.kaiming_normal_,
    # A variance of 1 / fan-in keeps sigmoid and tanh out of saturation.
    "lecun": partial(nn.init.kaiming_normal_, nonlinearity="linear"),
    "xavier": nn.init.xavier_normal_,
    # A variance of 1, which saturates them.
    "normal": nn.init.normal_,
    "identity": _initialize_identity,
}


def select_default_init(architecture: str, layers: LayerList | None) -> InitializationName | None:
    """Return the scheme that suits a network, or None if it is a timm or custom module."""
    if architecture == presets.SMALL:
        return "identity"
    if layers and any(layer.type in ("sigmoid", "tanh") for layer in layers):
        return "lecun"
    return "he" if layers or architecture in presets.PRESET_NAMES else None


@torch.no_grad()
def initialize_weights(stage: nn.Module, classifier: nn.Linear, init: InitializationName) -> None:
    """Apply `init` to `classifier` and the trainable convolutional and linear layers of `stage`."""
    for layer in [*stage.modules(), classifier]:
        if isinstance(layer, nn.Conv2d | nn.Linear) and isinstance(layer.weight, nn.Parameter):
            _INITIALIZERS[init](layer.weight)
            if layer.bias is not None:
                layer.bias.zero_()
    if init in ("he", "identity"):
        # No ReLU follows `classifier`, and large initial logits would be confidently wrong.
        classifier.weight.normal_(std=1 / classifier.in_features)
