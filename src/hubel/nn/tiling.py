"""Runs a backbone on the tiles of large images, and joins the tiles' feature maps."""

from collections.abc import Callable

import torch
from torch import Tensor

from hubel.config.network import TileGrid

# The pixels in one forward pass on a CPU, which bound the memory of the activations.
_MAX_CPU_PIXELS = 2**18
_MAX_ACCELERATOR_PIXELS = 2**22


def split_tiles(images: Tensor, grid: TileGrid) -> Tensor:
    """Return the tiles of the NCHW `images` as one batch, image by image and row by row."""
    rows, columns = grid
    # Images are channels-last in memory, and so are their tiles.
    pixels = images.permute(0, 2, 3, 1).unflatten(2, (columns, -1)).unflatten(1, (rows, -1))
    tiles: Tensor = pixels.transpose(2, 3).flatten(0, 2).permute(0, 3, 1, 2)
    return tiles


def merge_tiles(tiles: Tensor, grid: TileGrid) -> Tensor:
    """Invert `split_tiles`. The tiles may have any size and number of channels."""
    pixels = tiles.permute(0, 2, 3, 1).unflatten(0, (-1, *grid))
    images: Tensor = pixels.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
    return images


def map_tiles(
    compute_feature_maps: Callable[[Tensor], list[Tensor]], images: Tensor, grid: TileGrid
) -> list[Tensor]:
    """Apply `compute_feature_maps` to a few tiles at a time, and return the merged maps."""
    tiles = split_tiles(images, grid)
    max_pixels = _MAX_CPU_PIXELS if images.is_cpu else _MAX_ACCELERATOR_PIXELS
    chunk_size = max(max_pixels // (tiles.shape[2] * tiles.shape[3]), 1)
    # An exported graph has a variable batch size, and so cannot unroll the loop over chunks.
    chunks = [tiles] if torch.compiler.is_exporting() else tiles.split(chunk_size)
    outputs = zip(*map(compute_feature_maps, chunks), strict=True)
    return [merge_tiles(torch.cat(parts), grid) for parts in outputs]
