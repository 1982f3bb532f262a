"""The anomaly detection network: intermediate feature maps of a backbone, and a memory bank."""

import math

import torch

from hubel.config.network import NetworkConfig
from hubel.errors import UsageError
from hubel.nn.backbones.timm_vit import VitBackbone
from hubel.nn.memory_bank import MemoryBankHead
from hubel.nn.network import Network
from hubel.tasks.anomaly.planning import MemoryBankHeadConfig

# The blocks of a vision transformer that are read, as fractions of its depth.
VIT_BLOCK_DEPTHS = (10 / 12, 7 / 12)
CENTERS_PER_TILE = 1024
MAX_CENTER_COUNT = 4096


def build_anomaly_network(classifier: Network, height: int, width: int) -> Network:
    """Return a network with the stages of `classifier` and an empty memory bank.

    Args:
        classifier: The modality's network for the same plan.
        height: The height of the whole input.
        width: The width of the whole input.

    Raises:
        UsageError: If `classifier` has no intermediate feature map.
    """
    config = classifier.config
    if config.has_single_stage:
        raise UsageError("--task anomaly requires a pretrained timm model as --arch.")
    out_indices = _select_out_indices(classifier)
    backbone = classifier.backbone.with_out_indices(out_indices)
    rows, columns = config.tile_grid or (1, 1)
    feature_info = backbone.compute_feature_info(
        torch.zeros(1, 3, height // rows, width // columns)
    )
    head_config = MemoryBankHeadConfig(
        map_size=(rows * feature_info[0].height, columns * feature_info[0].width),
        center_count=min(CENTERS_PER_TILE * rows * columns, MAX_CENTER_COUNT),
    )
    fields = {
        "out_indices": out_indices,
        "feature_widths": [info.channels for info in feature_info],
        "pools_deviations": False,
        "head": head_config,
    }
    return Network(config.model_copy(update=fields), backbone, output_count=1)


def create_memory_bank_head(config: NetworkConfig) -> MemoryBankHead:
    """Return the empty head that `config` describes."""
    assert isinstance(config.head, MemoryBankHeadConfig)
    return MemoryBankHead(config.feature_widths, config.head.map_size, config.head.center_count)


def _select_out_indices(classifier: Network) -> list[int]:
    """The last stage encodes the pretraining objective, and in a CNN it has too few positions."""
    if isinstance(classifier.backbone, VitBackbone):
        block_count = len(classifier.backbone.stages) - 2
        return [math.ceil(depth * block_count - 1e-6) for depth in VIT_BLOCK_DEPTHS]
    return classifier.config.out_indices[1:] or classifier.config.out_indices
