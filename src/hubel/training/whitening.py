"""Fits the whitening of a `PatchHead`, which must precede feature extraction. It reads no label."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hubel import ranks
from hubel.data.decoding import DecodedData
from hubel.nn.network import Network
from hubel.nn.patch_head import PatchHead
from hubel.nn.tiling import split_tiles
from hubel.runtime.device import DeviceContext

# About 100 tiles of the default size, or 50 patches for each channel of the default backbone.
SAMPLED_PIXEL_COUNT = 5_000_000
MAX_IMAGE_COUNT = 48


def fit_whitening(network: Network, decoded: DecodedData, device_context: DeviceContext) -> None:
    """Fit a `PatchHead` to random tiles of the train split. This is a collective."""
    if isinstance(network.head, PatchHead):
        fit_head = partial(_fit_head, network, network.head, decoded, device_context)
        network.head.load_state_dict(ranks.run_on_rank_zero(fit_head))


@torch.no_grad()
def _fit_head(
    network: Network, head: PatchHead, decoded: DecodedData, device_context: DeviceContext
) -> dict[str, Tensor]:
    # In the order of their digests, the same images are chosen when files are renamed or a few are
    # added. The cached features then remain valid.
    sort_keys = [
        (sample.split != "train", digest)
        for sample, digest in zip(decoded.samples, decoded.digests, strict=True)
    ]
    indices = sorted(range(len(sort_keys)), key=sort_keys.__getitem__)[:MAX_IMAGE_COUNT]
    grid, backbone = network.config.tile_grid, network.backbone.with_tile_grid(None)
    assert grid
    fraction = SAMPLED_PIXEL_COUNT / (len(indices) * decoded.preprocessor.input_cost)
    rng = np.random.default_rng(0)
    feature_maps = []
    with device_context.enforce_precision():
        for index in indices:
            tiles = split_tiles(device_context.create_input(decoded.arrays[[index]]), grid)
            tiles = tiles[rng.permutation(len(tiles)).tolist()[: math.ceil(fraction * len(tiles))]]
            feature_maps += head.normalize_feature_maps(backbone(network.normalization(tiles)))
    head.fit_whitening(torch.cat(feature_maps))
    return {name: tensor.cpu() for name, tensor in head.state_dict().items()}
