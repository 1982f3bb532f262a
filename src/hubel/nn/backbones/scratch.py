"""The single stage of an image network that is trained from scratch."""

from typing import override

import torch
from torch import Tensor, nn

from hubel.config.layers import LinearConfig
from hubel.config.network import ScratchConfig
from hubel.errors import UsageError
from hubel.nn.backbones.base import PooledStage
from hubel.nn.backbones.fx_graph import OperatorGraph
from hubel.nn.backbones.presets import ALEXNET
from hubel.nn.backbones.sequential import build_sequential
from hubel.nn.backbones.timm_cnn import TimmStage
from hubel.nn.hooks import format_layer_name, probe_module

MAX_PARAMETER_COUNT = 10**9


def create_scratch_stage(architecture: str, config: ScratchConfig) -> PooledStage:
    """Return the operations or layers of `config`, or else the network named `architecture`."""
    if config.operations:
        return PooledStage(nn.Sequential(), OperatorGraph(config.operations))
    if config.layers:
        # A linear layer without `units` is the output layer, which belongs to the head.
        layers = [
            layer for layer in config.layers if not isinstance(layer, LinearConfig) or layer.units
        ]
        return PooledStage(*build_sequential(layers, get_stage_input_shape(config)))
    return _create_alexnet_stage() if architecture == ALEXNET else TimmStage(architecture)


def check_parameter_count(architecture: str, config: ScratchConfig) -> None:
    """Raise `UsageError` if `config.layers` is too large, without allocating its weights."""
    if not config.layers:
        return
    with torch.device("meta"):
        stage = create_scratch_stage(architecture, config)
    counts = {name: parameter.numel() for name, parameter in stage.named_parameters()}
    if (total := sum(counts.values())) > MAX_PARAMETER_COUNT:
        largest_layer, _, _ = format_layer_name(max(counts, key=counts.__getitem__)).partition(".")
        raise UsageError(
            f"The network has {total:,} parameters, but the limit is {MAX_PARAMETER_COUNT:,}. "
            f"The largest layer is {largest_layer}: make it narrower, or pool before it."
        )


def get_stage_input_shape(config: ScratchConfig) -> tuple[int, int, int]:
    """Return the channels, height and width that the first layer gets, after any projection."""
    if config.projection and not config.projection.reconstructs_image:
        return config.projection.component_count, 1, 1
    return config.input_shape


def measure_feature_width(stage: PooledStage, inputs: Tensor, network_name: str) -> int:
    """Switch `stage` to evaluation mode, and return its number of pooled features for `inputs`.

    Raises:
        UsageError: If a layer fails. The message names `network_name` and the layer.
    """
    return probe_module(_FeatureExtractor(stage).eval(), inputs, network_name).shape[1]


class _FeatureExtractor(nn.Module):
    def __init__(self, stage: PooledStage) -> None:
        super().__init__()
        self.stage = stage

    @override
    def forward(self, x: Tensor) -> Tensor:
        return self.stage.pool_features(self.stage(x))


def _create_alexnet_stage() -> PooledStage:
    from torchvision.models import alexnet

    model = alexnet()
    neck = nn.Sequential(model.avgpool, nn.Flatten(), *model.classifier[:-1])
    return PooledStage(model.features, neck)
