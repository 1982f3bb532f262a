"""Helpers that the video, audio and text modalities share."""

from collections.abc import Mapping, Sequence

import numpy as np

from hubel.config.recipe import Recipe
from hubel.core.dataset import Sample
from hubel.core.preprocessor import Preprocessor
from hubel.core.types import Array
from hubel.data.decoding import measure_samples
from hubel.errors import UsageError
from hubel.utils.images import BOX_THRESHOLD

# The number of frames or words that a saliency summary names.
MAX_SALIENT_COUNT = 6


def select_architecture(recipe: Recipe, architectures: Sequence[str], noun: str) -> str:
    """Return `recipe.arch`, or the first of `architectures`. `noun` names an input in errors."""
    architecture = (recipe.arch or architectures[0]).lower()
    if architecture not in architectures:
        raise UsageError(
            f"arch='{recipe.arch}' is not an architecture for {noun}s. "
            f"Expected one of {', '.join(architectures)}."
        )
    return architecture


def select_most_salient[Key](weights: Mapping[Key, float]) -> list[Key]:
    """Return up to `MAX_SALIENT_COUNT` keys of `weights` whose weight is notable, highest first."""
    ranked_keys = sorted(weights, key=weights.__getitem__, reverse=True)
    return [key for key in ranked_keys[:MAX_SALIENT_COUNT] if weights[key] >= BOX_THRESHOLD / 2]


def create_variable_length_inputs(
    preprocessor: Preprocessor, samples: Sequence[Sample], count: int, value_limit: int = 256
) -> list[Array]:
    """Return inputs of several lengths that verify an export.

    Args:
        preprocessor: Decodes `samples`.
        samples: The source of the real inputs.
        count: Four times the number of real inputs, since each can be much larger than an image.
        value_limit: The exclusive upper bound on the values of the two synthetic inputs.
    """
    generator = np.random.default_rng(0)
    typical_length, *step_shape = preprocessor.shape
    synthetic_inputs = [
        generator.integers(1, value_limit, (length, *step_shape), preprocessor.dtype)
        for length in (1, typical_length + 1)
    ]
    real_inputs = measure_samples(samples, preprocessor, preprocessor.streams_files, count // 4)
    return [*real_inputs, *synthetic_inputs]
