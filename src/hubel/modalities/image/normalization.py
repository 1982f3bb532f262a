"""The input normalization of a network trained from scratch, fitted to its training images."""

import math

import numpy as np
import torch

from hubel.config.network import ProjectionConfig
from hubel.config.recipe import Recipe
from hubel.data.array_store import ArrayStore
from hubel.errors import UsageError
from hubel.nn.backbones.sequential import PatchWhitening
from hubel.nn.network import Network
from hubel.nn.normalization import Normalize, PcaProjection
from hubel.runtime.device import DeviceContext

# The time of the eigendecomposition is cubic in the number of values per image.
MAX_PCA_DIMENSIONS = 8192
# The size of the subset that a projection is fitted to. Channel statistics take an eighth of it.
_SUBSET_BYTES = 2**26


def create_projection_config(
    recipe: Recipe, input_shape: tuple[int, int, int], *, is_flattened: bool
) -> ProjectionConfig | None:
    """Return the projection that `recipe.normalise` needs, if any.

    Args:
        recipe: The user's settings.
        input_shape: The channels, height and width of an image.
        is_flattened: Whether the first layer takes a vector, and so needs no reconstructed image.

    Raises:
        UsageError: If the images are too large for PCA.
    """
    if recipe.normalise == "mean_image":
        return ProjectionConfig(component_count=0, reconstructs_image=True)
    if recipe.normalise not in ("pca", "whiten", "zca"):
        return None
    dimension_count = math.prod(input_shape)
    if dimension_count > MAX_PCA_DIMENSIONS:
        raise UsageError(
            f"normalise='{recipe.normalise}' supports images of up to {MAX_PCA_DIMENSIONS:,} "
            f"values, but these have {dimension_count:,}. Use --size 52 or less."
        )
    return ProjectionConfig(
        component_count=min(recipe.components or dimension_count, dimension_count),
        reconstructs_image=recipe.normalise == "zca" or not is_flattened,
    )


def fit_normalization(
    network: Network, recipe: Recipe, arrays: ArrayStore, device_context: DeviceContext
) -> None:
    """Fit the mean, std, PCA and patch whitening of `network` to a subset of `arrays`."""
    scratch = network.config.scratch
    if not scratch or network.config.normalize_per_image:
        return
    method = recipe.normalise or "standard"
    subset_size = _SUBSET_BYTES // arrays.row_bytes // (1 if scratch.projection else 8)
    indices = np.random.default_rng(0).permutation(len(arrays))[: max(subset_size, 64)]
    images = device_context.create_input(arrays[np.sort(indices)])

    channels = images.mean(1, keepdim=True) if network.config.is_grayscale else images
    std, mean = (statistic.expand(3) for statistic in torch.std_mean(channels, (0, 2, 3)))
    statistics = {} if method == "none" else {"mean": tuple(mean.tolist())}
    if method not in ("none", "mean", "mean_image"):
        statistics["std"] = tuple(std.clamp(min=1e-3).tolist())
    network.config = network.config.model_copy(update=statistics)
    normalization = Normalize(network.config.mean, network.config.std, scratch)
    network.normalization = normalization.to(device_context.device)

    if isinstance(normalization.projection, PcaProjection):
        whiten = method in ("whiten", "zca")
        normalization.projection.fit(normalization.standardize(images), whiten=whiten)
    for layer in network.single_stage.modules():
        if isinstance(layer, PatchWhitening):
            layer.fit(normalization(images))
