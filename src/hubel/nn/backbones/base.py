"""`Backbone`: the part of a network that turns a batch of inputs into feature maps."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self, cast, override

import torch
from torch import Tensor, nn

from hubel.config.network import TileGrid
from hubel.nn.hooks import trace_stages
from hubel.nn.tiling import map_tiles


class FeatureInfo(NamedTuple):
    """The shape of one feature map, without the batch axis."""

    channels: int
    height: int
    width: int


class StageBoundary(NamedTuple):
    """A stage, and the shape of its input without the batch axis."""

    stage_index: int
    input_shape: tuple[int, ...]


class Backbone(nn.Module):
    """A sequence of stages that can be frozen, and cached, from the input up to any stage.

    Each stage maps one tensor to one tensor. Heads, saliency maps and the activation cache require
    batch x channels x height x width at every stage boundary. `VitBackbone` therefore wraps
    each block of a vision transformer in a stage that reshapes its tokens to and from that layout.
    `nn.factory.create_backbone` selects the subclass for a `NetworkConfig`.

    Args:
        stages: The modules that are applied in order.
        out_indices: The stages whose outputs the head reads, deepest first.

    Attributes:
        tile_grid: If set, `forward` reads each tile separately, and joins their feature maps.
    """

    tile_grid: TileGrid | None = None

    def __init__(self, stages: Sequence[nn.Module], out_indices: Sequence[int]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.out_indices = list(out_indices)

    @override
    def forward(self, inputs: Tensor, start_stage: int = 0) -> list[Tensor]:
        compute_maps = partial(self.compute_feature_maps, start_stage=start_stage)
        if self.tile_grid:
            return map_tiles(compute_maps, inputs, self.tile_grid)
        return compute_maps(inputs)

    def compute_feature_maps(self, inputs: Tensor, start_stage: int = 0) -> list[Tensor]:
        """Run the stages from `start_stage` to the last of `out_indices`.

        Args:
            inputs: The input of `start_stage`. For stage 0 that is a normalized batch.
            start_stage: The first stage to run, at most `min(out_indices) + 1`.

        Returns:
            One feature map for each of `out_indices`.
        """
        x = inputs
        outputs = {start_stage - 1: x}
        for index in range(start_stage, max(self.out_indices) + 1):
            x = self.stages[index](x)
            if index in self.out_indices:
                outputs[index] = x
        return [outputs[index] for index in self.out_indices]

    def compute_stage_input(self, stage_index: int, inputs: Tensor) -> Tensor:
        """Apply the stages before `stage_index` to the normalized batch `inputs`."""
        for stage in self.stages[:stage_index]:
            inputs = stage(inputs)
        return inputs

    @torch.no_grad()
    def compute_feature_info(self, inputs: Tensor) -> list[FeatureInfo]:
        """Return the shape of each feature map for a normalized batch such as `inputs`."""
        return [FeatureInfo(*output.shape[1:]) for output in self.compute_feature_maps(inputs)]

    def set_input_size(self, height: int, width: int) -> None:
        """Adapt any weights that depend on the image size to `height` x `width` pixels."""

    def pool_features(self, feature_map: Tensor) -> Tensor:
        """Return one vector per sample. It is used if `NetworkConfig.has_single_stage` holds."""
        return feature_map.mean((2, 3))

    def find_first_trainable_stage(
        self, inputs: Tensor, trainable_fraction: float
    ) -> StageBoundary:
        """Choose where to split the backbone into a frozen and a trainable part.

        Args:
            inputs: A normalized batch of the training size. Its values do not matter.
            trainable_fraction: The fraction of the multiply-adds that should be trainable.

        Returns:
            The valid `start_stage` that comes closest to `trainable_fraction`.
        """
        costs = []
        input_shapes = []
        for stage in self.stages:
            input_shapes.append(tuple(inputs.shape[1:]))
            parts = trace_stages(stage, inputs)
            costs.append(sum(part.multiply_add_count for part in parts))
            inputs = inputs.new_zeros(parts[-1].output_shape if parts else inputs.shape)
        max_start_stage = min(self.out_indices) + 1
        candidates = [index for index, cost in enumerate(costs[: max_start_stage + 1]) if cost]
        target_cost = trainable_fraction * sum(costs)
        best = min(candidates, key=lambda index: abs(sum(costs[index:]) - target_cost), default=0)
        return StageBoundary(best, input_shapes[best])

    def with_out_indices(self, out_indices: Sequence[int]) -> Self:
        """Return a backbone that shares these stages, and outputs those in `out_indices`."""
        backbone = copy.copy(self)
        backbone.out_indices = list(out_indices)
        return backbone

    def with_tile_grid(self, tile_grid: TileGrid | None) -> Self:
        """Return a backbone that shares these stages, and divides its inputs by `tile_grid`."""
        if tile_grid == self.tile_grid:
            return self
        backbone = copy.copy(self)
        backbone.tile_grid = tile_grid
        return backbone


class PooledStage(nn.Module):
    """All layers of a classifier except the last linear one. `forward` returns the feature map.

    Args:
        spatial_layers: The layers from the input to the last feature map.
        neck: The layers from that feature map to one vector per sample.
    """

    def __init__(self, spatial_layers: nn.Module, neck: nn.Module) -> None:
        super().__init__()
        self.spatial_layers = spatial_layers
        self.neck = neck

    @override
    def forward(self, x: Tensor) -> Tensor:
        return cast(Tensor, self.spatial_layers(x))

    def pool_features(self, feature_map: Tensor) -> Tensor:
        """Return one vector per sample from the output of `forward`."""
        return cast(Tensor, self.neck(feature_map))


class SingleStageBackbone(Backbone):
    """A backbone that is frozen or trained as a whole, and whose `stage` does its own pooling."""

    def __init__(self, stage: PooledStage) -> None:
        super().__init__([stage], [0])

    @property
    def stage(self) -> PooledStage:
        """The only element of `stages`."""
        return cast(PooledStage, self.stages[0])

    @override
    def pool_features(self, feature_map: Tensor) -> Tensor:
        return self.stage.pool_features(feature_map)
