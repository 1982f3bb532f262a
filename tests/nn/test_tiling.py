import numpy as np
import pytest
import torch
from torch import nn

from hubel.nn.backbones.base import Backbone
from hubel.nn.tiling import map_tiles, merge_tiles, split_tiles


@pytest.mark.parametrize("seed", range(5))
def test_tiles_are_the_slices_of_each_image_and_merge_back(seed):
    rng = np.random.default_rng(seed)
    count, rows, columns, height, width = rng.integers(1, 5, 5).tolist()
    images = torch.from_numpy(rng.random((count, 3, rows * height, columns * width)))
    expected = [
        tile for image in images for row in image.split(height, 1) for tile in row.split(width, 2)
    ]
    tiles = split_tiles(images, (rows, columns))
    assert torch.equal(tiles, torch.stack(expected))
    assert torch.equal(merge_tiles(tiles, (rows, columns)), images)


def test_the_size_of_a_forward_pass_does_not_depend_on_the_tile_count():
    def record_batch_sizes(grid):
        sizes = []
        images = torch.zeros(1, 1, 256 * grid[0], 256 * grid[1])
        map_tiles(lambda tiles: [sizes.append(len(tiles)) or tiles], images, grid)
        return sizes

    small, large = record_batch_sizes((2, 3)), record_batch_sizes((5, 7))
    assert max(large) == max(small) < 6
    assert sum(large) == 35


def test_a_tiled_backbone_reads_each_tile_separately():
    backbone = Backbone([nn.Conv2d(3, 2, 3, stride=2, padding=1)], [0])
    images = torch.rand(2, 3, 16, 24)
    [feature_map] = backbone.with_tile_grid((2, 3))(images)
    [expected] = backbone(images[:, :, 8:, 16:])
    torch.testing.assert_close(feature_map[:, :, 4:, 8:], expected)
