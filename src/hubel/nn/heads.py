"""`Head`: the part of a network that pools feature maps and maps the features to logits."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import cast, override

import torch
from torch import Tensor, nn

from hubel.nn.color_histogram import COLOR_FEATURE_COUNT
from hubel.nn.losses import Criterion
from hubel.nn.normalization import RmsNorm2d

# In center-weighted pooling, what is added to a sine window so that the borders still count.
_BORDER_WEIGHT = 0.1
# Most classes are invariant to flips, so weights on the signed features would mostly fit noise.
FLIP_FEATURE_SCALE = 0.3
# The number of leading feature maps whose means form the embedding.
EMBEDDING_MAP_COUNT = 2
# Added to a variance, so that the gradient of its square root is finite for a constant channel.
_VARIANCE_EPSILON = 1e-8

# -1 for a horizontally flipped image and 1 otherwise: a scalar, or a batch x 1 tensor.
FlipSigns = int | Tensor


class Head(nn.Module):
    """A linear layer on standardized features. A subclass defines how they are pooled.

    A network calls `normalize_feature_maps`, `pool_features` and `forward` in that order. Pooled
    features can be cached, and consist of blocks of which a linear probe may use only the first.

    Args:
        block_ends: The end offset of each block of features.
        embedding_width: How many leading features are independent of position, and so form the
            embedding.
        output_count: The number of logits.
        linear_in_features: The input width of `linear`, if a subclass does not apply it to the
            features directly.

    Attributes:
        block_counts: The numbers of leading blocks that a linear probe selects from.
    """

    # `forward` standardizes the features as `(features - center) * scale`.
    center: Tensor
    scale: Tensor

    def __init__(
        self,
        block_ends: Sequence[int],
        embedding_width: int,
        output_count: int,
        linear_in_features: int = 0,
    ) -> None:
        super().__init__()
        self.block_ends = list(block_ends)
        self.block_counts = list(range(1, len(self.block_ends) + 1))
        self.embedding_slice = slice(0, embedding_width)
        feature_count = self.block_ends[-1]
        self.register_buffer("center", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))
        self.linear = nn.Linear(linear_in_features or feature_count, output_count)

    def normalize_feature_maps(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """Return the backbone's outputs as `pool_features` takes them, in the head's dtype."""
        return [feature_map.to(self.center.dtype) for feature_map in feature_maps]

    def pool_features(self, feature_maps: Sequence[Tensor], flip_signs: FlipSigns = 1) -> Tensor:
        """Return batch x `block_ends[-1]` features. `flip_signs` is -1 for a flipped input."""
        raise NotImplementedError

    def get_pooling_layers(self) -> list[nn.Module]:
        """Return the submodules whose weights `pool_features` depends on."""
        return []

    def forward(self, features: Tensor) -> Tensor:
        """Return the logits for pooled `features`."""
        return cast(Tensor, self.linear((features - self.center) * self.scale))

    def compute_losses(self, features: Tensor, targets: Tensor, criterion: Criterion) -> Tensor:
        """Return one loss per sample. A decoder overrides this to use teacher forcing."""
        return cast(Tensor, criterion(self(features), targets))

    def copy_to_cpu(self) -> "Head":
        """Return an independent head on the CPU with the same `forward`."""
        return copy.deepcopy(self).cpu()


class SingleStageHead(Head):
    """The last linear layer of a network whose backbone does its own pooling.

    A flip-aware head also receives the features multiplied by `flip_signs`. Flip augmentation then
    doubles the backbone's training data, and yet the head can tell a left hand from a right one.

    Args:
        pool: The backbone's `pool_features`. Its layers remain submodules of the backbone only.
        feature_width: The width of the output of `pool`.
        output_count: The number of logits.
        flip_aware: Whether to append the signed features.
    """

    def __init__(
        self,
        pool: Callable[[Tensor], Tensor],
        feature_width: int,
        output_count: int,
        flip_aware: bool,
    ) -> None:
        block_ends = [feature_width, 2 * feature_width] if flip_aware else [feature_width]
        super().__init__(block_ends, feature_width, output_count)
        self._pool = pool
        self.flip_aware = flip_aware
        self.scale[feature_width:] = FLIP_FEATURE_SCALE

    @override
    def pool_features(self, feature_maps: Sequence[Tensor], flip_signs: FlipSigns = 1) -> Tensor:
        features = self._pool(feature_maps[0]).to(self.center.dtype)
        return torch.cat([features, features * flip_signs], 1) if self.flip_aware else features

    @override
    def copy_to_cpu(self) -> Head:
        # A deep copy would include the whole backbone, through `_pool`.
        head = Head(self.block_ends, self.embedding_slice.stop, self.linear.out_features)
        head.load_state_dict(self.state_dict())
        return head


class MultiScaleHead(Head):
    """A head for a pretrained backbone.

    Its feature blocks are, from most to least abstract:

    1. the mean of each feature map, of which the deepest encodes objects, and the earlier ones
       encode parts and textures;
    2. with `pools_deviations`, each map's standard deviation over its positions, which reveals
       features that are confined to a small region;
    3. with `pools_colors`, the image's color histogram, which follows the feature maps as one of
       size 1 x 1;
    4. the earliest map's horizontal, vertical and diagonal DCT coefficients, which encode layout.

    Args:
        feature_widths: The channels of each feature map, deepest first.
        output_count: The number of logits.
        rms_normalize: Whether to apply `RmsNorm2d` to each feature map.
        pools_deviations: Whether to include the standard deviations.
        pools_colors: Whether to include the color histogram.
    """

    def __init__(
        self,
        feature_widths: Sequence[int],
        output_count: int,
        rms_normalize: bool,
        pools_deviations: bool = False,
        pools_colors: bool = False,
    ) -> None:
        deviation_widths = feature_widths if pools_deviations else []
        color_widths = [COLOR_FEATURE_COUNT] if pools_colors else []
        widths = [*feature_widths, *deviation_widths, *color_widths, 3 * feature_widths[-1]]
        block_ends = list(accumulate(widths))
        super().__init__(block_ends, sum(feature_widths[:EMBEDDING_MAP_COUNT]), output_count)
        self.pools_deviations = pools_deviations
        # The deepest mean, the embedding, all but the layout, and all blocks.
        self.block_counts = sorted({1, EMBEDDING_MAP_COUNT, len(block_ends) - 1, len(block_ends)})
        self.rms_norms = nn.ModuleList(
            RmsNorm2d() if rms_normalize else nn.Identity() for _ in feature_widths
        )

    @override
    def normalize_feature_maps(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self.rms_norms, super().normalize_feature_maps(feature_maps), strict=True)
        return [norm(feature_map) for norm, feature_map in pairs]

    @override
    def pool_features(self, feature_maps: Sequence[Tensor], flip_signs: FlipSigns = 1) -> Tensor:
        map_count = len(self.rms_norms)
        colors = [histogram.flatten(1) for histogram in feature_maps[map_count:]]
        feature_maps = feature_maps[:map_count]
        vertical, horizontal = map(torch.cos, _compute_position_angles(feature_maps[-1]))
        basis = torch.stack(torch.broadcast_tensors(horizontal, vertical, vertical * horizontal))
        with torch.autocast(basis.device.type, enabled=False):
            layout = torch.einsum("bchw,phw->bpc", feature_maps[-1], basis) / basis[0].numel()
            means = list(map(_pool_center_weighted, feature_maps))
            deviations = map(_pool_deviation, feature_maps, means) if self.pools_deviations else []
            return torch.cat([*means, *deviations, *colors, layout.flatten(1)], 1)


def compute_feature_scale(features: Tensor) -> Tensor:
    """Return a factor for each column of `features` that gives them a mean variance of 1.

    Unlike standardization, it does not amplify the columns that are almost constant.
    """
    variances = features.var(0, correction=0)
    scale = torch.rsqrt(variances + variances.mean() + 1e-12)
    return scale * torch.rsqrt((variances * scale**2).mean().clamp(min=1e-2))


def _pool_center_weighted(feature_map: Tensor) -> Tensor:
    """Photographs center their subject. Non-square inputs, such as strips, are pooled uniformly."""
    if feature_map.shape[2] != feature_map.shape[3]:
        return feature_map.mean((2, 3))
    vertical, horizontal = (
        _BORDER_WEIGHT + torch.sin(angles) for angles in _compute_position_angles(feature_map)
    )
    weights = vertical * horizontal
    return torch.einsum("bchw,hw->bc", feature_map, weights / weights.sum())


def _pool_deviation(feature_map: Tensor, mean: Tensor) -> Tensor:
    variance = _pool_center_weighted((feature_map - mean[:, :, None, None]).square())
    return (variance + _VARIANCE_EPSILON).sqrt()


def _compute_position_angles(feature_map: Tensor) -> tuple[Tensor, Tensor]:
    """Map the pixel centers to 0..pi, as a height x 1 column and a row of length width."""
    dtype, device = feature_map.dtype, feature_map.device
    vertical, horizontal = (
        (torch.arange(size, dtype=dtype, device=device) + 0.5) * math.pi / size
        for size in feature_map.shape[2:]
    )
    return vertical[:, None], horizontal
