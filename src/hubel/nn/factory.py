"""Building a `Network` from a configuration, from a timm model or from a model directory."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from hubel.config.effort import DEFAULT_BACKBONE, SMALL_BACKBONE
from hubel.config.hyperparameters import BACKBONE_STRIDE
from hubel.config.network import NetworkConfig
from hubel.core.modality import get_modality
from hubel.errors import ModelError, UsageError
from hubel.nn.backbones import presets, timm_vit
from hubel.nn.backbones.base import Backbone, SingleStageBackbone
from hubel.nn.backbones.custom import CustomModule
from hubel.nn.backbones.fx_graph import trace_graph
from hubel.nn.backbones.scratch import create_scratch_stage, get_stage_input_shape
from hubel.nn.backbones.timm_cnn import TimmBackbone, TimmModel, create_timm_model, find_patch_size
from hubel.nn.hooks import TracedStage, trace_stages
from hubel.nn.network import Network
from hubel.runtime.random_state import fork_generators
from hubel.storage.card import ModelCard
from hubel.storage.directory import CARD_FILE, has_model, read_card, read_weights
from hubel.storage.format_v1 import decode_weights

_TRACE_IMAGE_SIZE = 96


def create_backbone(config: NetworkConfig) -> Backbone:
    """Return the backbone that `config` describes, with randomly initialized weights."""
    if config.modality_network:
        return get_modality(config.modality_network.kind).create_backbone(config)
    if config.scratch:
        return SingleStageBackbone(create_scratch_stage(config.architecture, config.scratch))
    body = create_timm_model(config.architecture).body
    if body.is_vit:
        return timm_vit.VitBackbone(body.model, config.out_indices)
    return TimmBackbone(body, config.stage_names, config.out_indices)


def get_input_stride(architecture: str) -> int:
    """Return the multiple that the sides of a pretrained backbone's input are rounded to."""
    return get_patch_size(architecture) or BACKBONE_STRIDE


def get_patch_size(architecture: str) -> int | None:
    """Return the patch size, which must divide a vision transformer's input size, or else None.

    Args:
        architecture: A preset, a timm model name, a weights file or a model directory.
    """
    if has_model(directory := Path(architecture).expanduser()):
        network = read_card(directory).network
        return get_patch_size(network.architecture) if network else None
    if architecture in (DEFAULT_BACKBONE, SMALL_BACKBONE, *presets.PRESET_NAMES):
        return None  # Planning for these does not wait for the import of timm.
    return find_patch_size(architecture)


def create_untrained_network(config: NetworkConfig, output_count: int) -> Network:
    """Return a randomly initialized network whose `output_count` logits start near 0."""
    network = Network(config, create_backbone(config), output_count)
    nn.init.normal_(network.head.linear.weight, std=1e-3)
    nn.init.zeros_(network.head.linear.bias)
    return network


def create_timm_network(timm_model: TimmModel, output_count: int, max_stride: int = 0) -> Network:
    """Split a timm model into stages, and add a head on its last two resolutions.

    The head of a vision transformer reads its last block and an intermediate one.

    Args:
        timm_model: The model, whose layers the network shares.
        output_count: The number of logits.
        max_stride: If not 0, the stages with a larger output stride are dropped.

    Raises:
        UsageError: If the model does not output a feature map, or cannot follow `max_stride`.
    """
    body = timm_model.body.eval()
    if body.is_vit and max_stride:
        raise UsageError(
            f"{timm_model.name} is a vision transformer, but this task requires a convolutional "
            "backbone. Try --arch resnet18 or convnext_tiny, or remove --arch."
        )
    if body.is_vit:
        return _create_vit_network(timm_model, output_count)
    stages = trace_stages(body, torch.zeros(1, 3, _TRACE_IMAGE_SIZE, _TRACE_IMAGE_SIZE))
    if max_stride:
        min_size = _TRACE_IMAGE_SIZE / max_stride
        stages = [stage for stage in stages if stage.output_shape[-1] >= min_size] or stages
    if len(stages[-1].output_shape) != 4:
        raise UsageError(f"{timm_model.name} does not output a feature map. Use another --arch.")
    out_indices = _select_out_indices(stages)
    config = NetworkConfig(
        architecture=timm_model.name,
        stage_names=[stage.name for stage in stages],
        out_indices=out_indices,
        feature_widths=[stages[index].output_shape[1] for index in out_indices],
        **timm_model.config_fields,
    )
    return Network(config, TimmBackbone(body, config.stage_names, out_indices), output_count)


def trace_custom_module(network: Network) -> Network:
    """Replace a user's module in `network` by its traced graph, in place, so it can be saved.

    Returns:
        `network`, which is unchanged if it has no such module.

    Raises:
        UsageError: If the module cannot be traced.
    """
    scratch = network.config.scratch
    if not scratch or not isinstance(module := network.single_stage.neck, CustomModule):
        return network
    graph = trace_graph(module.cpu(), torch.rand(2, *get_stage_input_shape(scratch)))
    network.single_stage.neck = graph
    scratch = scratch.model_copy(update={"operations": graph.operations})
    network.config = network.config.model_copy(update={"scratch": scratch})
    return network


def create_empty_network(config: NetworkConfig, output_count: int) -> Network:
    """Return a network to fill with `load_state_dict(..., assign=True)`. It draws no randomness."""
    with fork_generators():
        with torch.device("meta"):  # Initializing the weights would take longer than loading them.
            backbone = create_backbone(config)
        # A non-persistent buffer is not loaded, so it would stay on the meta device.
        if dict(backbone.named_buffers()).keys() - backbone.state_dict().keys():
            backbone = create_backbone(config)
        network = Network(config, backbone, output_count)
    if config.ensemble_member:
        network.ensemble_member = create_empty_network(config.ensemble_member, output_count)
    return network


def load_network(directory: Path) -> tuple[ModelCard, Network]:
    """Return the card and the network in the model `directory`, on the CPU.

    Raises:
        ModelError: If the model is missing or corrupt, or its weights do not match its card.
    """
    card = read_card(directory)
    stored_weights = read_weights(directory)
    if card.network is None:
        raise ModelError(f"{directory / CARD_FILE} describes no network.")
    try:
        network = create_empty_network(card.network, card.task.output_count)
        weights = decode_weights(network, stored_weights)
        state_dict = {name: torch.from_numpy(array) for name, array in weights.items()}
        network.load_state_dict(state_dict, assign=True)
    except (RuntimeError, AttributeError, KeyError, UsageError) as error:
        # The first line of `load_state_dict`'s error is only a heading.
        cause = str(error).strip().splitlines()[-1].strip()[:200]
        raise ModelError(
            f"The weights in {directory} do not fit its {CARD_FILE}: {cause}"
        ) from error
    return card, network


def _create_vit_network(timm_model: TimmModel, output_count: int) -> Network:
    model = timm_model.body.model
    config = NetworkConfig(
        architecture=timm_model.name,
        stage_names=timm_vit.get_vit_stage_names(model),
        out_indices=timm_vit.select_vit_out_indices(model),
        feature_widths=[2 * model.embed_dim, model.embed_dim],
        **timm_model.config_fields,
    )
    return Network(config, timm_vit.VitBackbone(model, config.out_indices), output_count)


def _select_out_indices(stages: Sequence[TracedStage]) -> list[int]:
    """Return the last stage at each of the two lowest resolutions, deepest first."""
    last_index_by_size = {stage.output_shape[2:]: index for index, stage in enumerate(stages)}
    return sorted(last_index_by_size.values(), reverse=True)[:2]
