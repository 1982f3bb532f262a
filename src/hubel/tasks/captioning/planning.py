"""The architecture and the hyperparameters for captioning."""

import numpy as np
from pydantic import Field

from hubel.config.effort import EFFORT_PRESETS
from hubel.config.hyperparameters import (
    MIN_PRETRAINED_IMAGE_SIZE,
    compute_input_size,
    create_end_to_end_config,
)
from hubel.config.network import Dimension, HeadConfig
from hubel.config.trainer import AugmentationConfig
from hubel.core.modality import SpatialModality
from hubel.core.plan import PlanRequest, TrainingMode, TrainingPlan
from hubel.errors import UsageError
from hubel.tasks.captioning.tokenization import split_words
from hubel.utils.sequences import sample_evenly

MIN_EPOCHS = 6
MIN_CAPTIONS_SEEN = 140_000
CAPTIONS_PER_BATCH = 100


class CaptionHeadConfig(HeadConfig):
    """The settings of `CaptionHead`.

    Attributes:
        feature_map_size: The height and width of the backbone's output.
        width: The hidden size of the decoder.
        beam_width: The number of hypotheses that beam search keeps.
        max_length: The maximum number of words in a generated caption.
    """

    kind: str = "caption"
    feature_map_size: tuple[Dimension, Dimension]
    width: Dimension
    beam_width: int = Field(ge=1, le=32)
    max_length: Dimension


def create_caption_plan(modality: SpatialModality, request: PlanRequest) -> TrainingPlan:
    """Plan to train a decoder on the cached feature maps of a frozen backbone.

    Raises:
        UsageError: If the recipe requests training from scratch.
    """
    from hubel.nn.factory import get_input_stride  # Imports torch, which loading a task must not.

    recipe, samples = request.recipe, request.samples
    if recipe.scratch:
        raise UsageError("Captioning requires a pretrained backbone. Remove --scratch.")
    preset = EFFORT_PRESETS[recipe.effort]
    size, aspect_ratio = modality.estimate_image_size(samples)
    size = min(max(size, MIN_PRETRAINED_IMAGE_SIZE), preset.max_image_size, request.max_image_size)
    architecture = recipe.arch or preset.backbone
    stride = get_input_stride(architecture)
    height, width = compute_input_size(recipe.size or size, aspect_ratio, stride)
    captions_per_image = float(np.mean([len(sample.labels) for sample in samples]))
    trainer = create_end_to_end_config(
        recipe,
        len(samples),
        min_epochs=MIN_EPOCHS,
        min_samples_seen=round(MIN_CAPTIONS_SEEN / captions_per_image),
        optimizer="adamw",
        learning_rate=2e-3,
        batch_size=max(min(round(CAPTIONS_PER_BATCH / captions_per_image), len(samples) // 8), 2),
        augmentation=AugmentationConfig(),
        weight_decay=0.1,
    )
    caption_lengths = [
        len(split_words(caption))
        for sample in sample_evenly(samples, 2000)
        for caption in sample.labels
    ]
    return TrainingPlan(
        mode=TrainingMode.HEAD_TRAINING,
        architecture=architecture,
        preprocessor=modality.create_preprocessor(height, width),
        trainer=trainer.model_copy(update={"trainable_fraction": 0}),
        is_pretrained=True,
        max_output_length=round(float(np.quantile(caption_lengths, 0.99))) + 2,
    )
