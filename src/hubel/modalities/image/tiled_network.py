"""The network of a tiled image model: the early stages of a backbone, and a `PatchHead`."""

import torch

from hubel.nn.backbones.base import Backbone
from hubel.nn.backbones.timm_vit import VitBackbone
from hubel.nn.network import Network

# The fraction of the backbone's multiply-adds that is omitted. Later stages describe whole objects,
# and separate small defects from their background less well.
OMITTED_DEPTH = 0.55
SELECTED_PATCH_COUNT = 96


def build_patch_network(network: Network, tile: torch.Tensor) -> Network:
    """Return a network that shares the early stages of `network`, with an untrained `PatchHead`.

    Args:
        network: A pretrained network with a `tile_grid`.
        tile: A batch of one tile. Its values do not matter.
    """
    config, backbone = network.config, network.backbone
    assert config.tile_grid
    stage_count = max(backbone.find_first_trainable_stage(tile, OMITTED_DEPTH).stage_index, 1)
    out_indices, stage_names = [stage_count - 1], config.stage_names
    if isinstance(backbone, VitBackbone):  # Its last stage normalizes the output of every block.
        backbone = backbone.with_out_indices(out_indices)
    else:
        backbone = Backbone(list(backbone.stages[:stage_count]), out_indices)
        stage_names = stage_names[:stage_count]
    [(channels, height, width)] = backbone.compute_feature_info(tile)
    rows, columns = config.tile_grid
    fields = {
        "stage_names": stage_names,
        "out_indices": out_indices,
        "feature_widths": [channels],
        "pools_deviations": False,
        "pools_colors": False,
        "patch_count": min(SELECTED_PATCH_COUNT, rows * height * columns * width - 1),
    }
    return Network(config.model_copy(update=fields), backbone, network.head.linear.out_features)
