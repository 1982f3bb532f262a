"""Vision transformers from timm: ViT, DeiT, DINOv2, DINOv3, EVA, and the CLIP and SigLIP towers.

Between stages, the tokens form a *token map*: the NCHW grid of the patch tokens, below enough extra
rows to hold the prefix tokens (class, distillation and register tokens), padded with leading zeros.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any, cast, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.errors import UsageError
from hubel.nn.backbones.base import Backbone

# The modules of `timm.models` whose architectures are a plain sequence of blocks on patch tokens.
VIT_MODULE_NAMES = ("vision_transformer", "deit", "eva")
# The fraction of the blocks that precede the intermediate output.
INTERMEDIATE_DEPTH = 0.75
_LAYERS_AFTER_BLOCKS = ("norm", "attn_pool", "fc_norm", "head", "head_dist")


def is_vit(model: nn.Module) -> bool:
    """Return whether `model` is a timm model from one of `VIT_MODULE_NAMES`."""
    module_name = type(model).__module__.removeprefix("timm.models.")
    return module_name in VIT_MODULE_NAMES and hasattr(model, "patch_embed")


def find_patch_grid(network: nn.Module, images: Tensor) -> tuple[int, int] | None:
    """Return the rows and columns of patches in `images`, or None if `network` has no ViT."""
    models: list[Any] = [module for module in network.modules() if is_vit(module)]
    if not models or images.ndim != 4:
        return None
    patch_height, patch_width = models[-1].patch_embed.patch_size
    return images.shape[2] // patch_height, images.shape[3] // patch_width


def crop_to_patch_grid(maps: Tensor, grid: tuple[int, int] | None) -> Tensor:
    """Remove the prefix rows if `maps` are token maps of `grid`, and leave others unchanged."""
    return maps[..., -grid[0] :, :] if grid and maps.shape[-1] == grid[1] else maps


def pack_tokens(tokens: Tensor, width: int) -> Tensor:
    """Return batch x tokens x channels as a token map with `width` columns."""
    padded = functional.pad(tokens, (0, 0, -tokens.shape[1] % width, 0))
    return cast(Tensor, padded.unflatten(1, (-1, width)).permute(0, 3, 1, 2))


def unpack_tokens(token_map: Tensor, prefix_count: int) -> Tensor:
    """Invert `pack_tokens` for a model with `prefix_count` prefix tokens."""
    return token_map.permute(0, 2, 3, 1).flatten(1, 2)[:, -prefix_count % token_map.shape[3] :]


def get_patch_map(token_map: Tensor, prefix_count: int) -> Tensor:
    """Return the rows of `token_map` that hold the patch tokens."""
    return token_map[:, :, math.ceil(prefix_count / token_map.shape[3]) :]


def compute_token_map(model: Any, images: Tensor) -> Tensor:
    """Return `model.forward_features(images)` as a token map."""
    _, patch_width = model.patch_embed.patch_size
    return pack_tokens(model.forward_features(images), images.shape[3] // patch_width)


class EmbeddingStage(nn.Module):
    """The layers of `model` before its first block.

    The position embedding is stored at the resolution of `input_size`. timm resamples it in each
    forward pass only for images of another size.
    """

    input_size: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        # The copy shares its parameters with `model`, but has its own table of submodules.
        self.model = copy.copy(model)
        self.model._modules = dict(model._modules)
        self.model.blocks = nn.Sequential()
        for name in _LAYERS_AFTER_BLOCKS:
            setattr(self.model, name, nn.Identity())
        self.register_buffer("input_size", torch.tensor(model.patch_embed.img_size))
        self.register_load_state_dict_pre_hook(_adopt_stored_input_size)

    def set_input_size(self, height: int, width: int) -> None:
        """Resample the position embedding for images of `height` x `width` pixels."""
        self.model.set_input_size((height, width))
        self.input_size = self.input_size.new_tensor([height, width])

    @override
    def forward(self, images: Tensor) -> Tensor:
        return compute_token_map(self.model, images)


def _adopt_stored_input_size(
    stage: EmbeddingStage, state_dict: dict[str, Tensor], prefix: str, *_: object
) -> None:
    """Give the position embedding the shape of the one that is about to be loaded."""
    if (input_size := state_dict.get(f"{prefix}input_size")) is not None:
        stage.set_input_size(*input_size.tolist())


class BlockStage(nn.Module):
    """One transformer `block` of `model`, from a token map to a token map."""

    def __init__(self, model: Any, block: nn.Module) -> None:
        super().__init__()
        self.block = block
        self.prefix_count: int = model.num_prefix_tokens
        # The rotary position embedding, which has no parameters.
        self.rope: Any = getattr(model, "rope", None)

    @override
    def forward(self, token_map: Tensor) -> Tensor:
        grid_size = get_patch_map(token_map, self.prefix_count).shape[2:]
        options = {} if self.rope is None else {"rope": self.rope.get_embed(grid_size)}
        tokens = self.block(unpack_tokens(token_map, self.prefix_count), **options)
        return pack_tokens(tokens, token_map.shape[3])


class OutputStage(nn.Module):
    """The final normalization of `model`, from a token map to a feature map of the patch grid.

    The first half of the channels repeats one vector for the whole image at every position, so that
    any pooling retains it: the output of attention pooling if `model` has it, or else the class
    token, or else the mean patch token. The second half holds the patch tokens.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        # A model with average pooling normalizes after the pooling instead.
        self.norm = model.fc_norm if isinstance(model.norm, nn.Identity) else model.norm
        self.attn_pool = model.attn_pool
        self.prefix_count: int = model.num_prefix_tokens
        self.has_class_token = model.cls_token is not None
        self.pools_prefix_tokens: bool = getattr(model, "pool_include_prefix", True)

    @override
    def forward(self, token_map: Tensor) -> Tensor:
        tokens = self.norm(unpack_tokens(token_map, self.prefix_count))
        patches = tokens[:, self.prefix_count :]
        if self.attn_pool is not None:
            summary = self.attn_pool(tokens if self.pools_prefix_tokens else patches)
        else:
            summary = tokens[:, 0] if self.has_class_token else patches.mean(1)
        summaries = summary[:, None].expand(-1, patches.shape[1], -1).to(patches.dtype)
        return pack_tokens(torch.cat([summaries, patches], 2), token_map.shape[3])

    def normalize_patches(self, token_map: Tensor) -> Tensor:
        """Return the normalized patch tokens in the output of any block, as a feature map."""
        patches = get_patch_map(token_map, self.prefix_count).permute(0, 2, 3, 1)
        return cast(Tensor, self.norm(patches).permute(0, 3, 1, 2))


def create_vit_stages(model: Any) -> list[nn.Module]:
    """Return stages that share the layers of `model`, and map images to a feature map in sequence.

    Raises:
        UsageError: If each block of `model` has its own rotary position embedding.
    """
    if getattr(model, "rope_mixed", False):
        raise UsageError(
            "Vision transformers with mixed rotary position embeddings are not supported. "
            "Try --arch vit_small_patch14_dinov2."
        )
    blocks = [BlockStage(model, block) for block in model.blocks]
    return [EmbeddingStage(model), *blocks, OutputStage(model)]


def get_vit_stage_names(model: Any) -> list[str]:
    """Return the name of each of `create_vit_stages`. The first and the last have none."""
    return ["", *(f"blocks.{index}" for index in range(len(model.blocks))), ""]


def select_vit_out_indices(model: Any) -> list[int]:
    """Return the indices of the output stage and of the intermediate block."""
    return [len(model.blocks) + 1, math.ceil(INTERMEDIATE_DEPTH * len(model.blocks))]


class VitBackbone(Backbone):
    """The `create_vit_stages` of a timm `model`. A block outputs its normalized patch tokens."""

    def __init__(self, model: nn.Module, out_indices: Sequence[int]) -> None:
        super().__init__(create_vit_stages(model), out_indices)

    @override
    def compute_feature_maps(self, inputs: Tensor, start_stage: int = 0) -> list[Tensor]:
        output_stage = cast(OutputStage, self.stages[-1])
        outputs = super().compute_feature_maps(inputs, start_stage)
        return [
            output if self.stages[index] is output_stage else output_stage.normalize_patches(output)
            for index, output in zip(self.out_indices, outputs, strict=True)
        ]

    @override
    def set_input_size(self, height: int, width: int) -> None:
        cast(EmbeddingStage, self.stages[0]).set_input_size(height, width)
