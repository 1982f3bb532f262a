"""The plan of a text model: its vocabulary, its embeddings and its hyperparameters."""

from functools import partial

import numpy as np

from hubel.config.effort import EFFORT_PRESETS
from hubel.config.hyperparameters import create_end_to_end_config
from hubel.config.network import NetworkConfig
from hubel.config.trainer import AugmentationConfig
from hubel.core.plan import PlanRequest, TrainingMode, TrainingPlan
from hubel.data.decoding import measure_samples
from hubel.modalities.common import select_architecture
from hubel.modalities.text import pretrained
from hubel.modalities.text.config import TextNetworkConfig
from hubel.modalities.text.network import ARCHITECTURES, KERNEL_SIZES
from hubel.modalities.text.preprocessing import TextPreprocessor, read_text
from hubel.modalities.text.vocabulary import (
    Vocabulary,
    build_pretrained_vocabulary,
    build_scratch_vocabulary,
    matches_pretrained_vocabulary,
)
from hubel.utils.logging import logger

# The vocabulary is built from the first `VOCABULARY_TEXT_LENGTH` characters of this many texts.
VOCABULARY_TEXT_COUNT = 20_000
VOCABULARY_TEXT_LENGTH = 4000
SCRATCH_EMBEDDING_SIZE = 128
MAX_CROP_TOKENS = 1024
# The total tokens that training processes with pretrained embeddings. Random ones need twice that.
MIN_TOKENS_SEEN = 700_000
# In a larger dataset a refit is slow, and the validation samples add little.
MAX_REFIT_TOKENS = 500_000


def create_text_plan(request: PlanRequest) -> TrainingPlan:
    """Return the plan for `request`, or raise `UsageError` if its architecture is unknown."""
    recipe, sample_count = request.recipe, request.sample_count
    architecture = select_architecture(recipe, ARCHITECTURES, "text")
    vocabulary, is_pretrained = _build_vocabulary(request)
    create_preprocessor = partial(
        TextPreprocessor, vocabulary=vocabulary.tokens, strip_accents=vocabulary.strip_accents
    )
    encodings = measure_samples(request.samples, create_preprocessor(usual_tokens=1), count=500)
    mean_length = round(np.mean([len(token_ids) for token_ids in encodings] or [1]))
    min_tokens_seen = MIN_TOKENS_SEEN * (1 if is_pretrained else 2)
    trainer = create_end_to_end_config(
        recipe,
        sample_count,
        min_epochs=3,
        min_samples_seen=min_tokens_seen // max(mean_length, 10),
        optimizer="adamw",
        learning_rate=2.5e-3,
        batch_size=min(max(sample_count // 40, 8), 50),
        augmentation=AugmentationConfig(token_dropout=0.05),
        weight_decay=0.05,
        crop_length=MAX_CROP_TOKENS,
    )
    hidden_size = EFFORT_PRESETS[recipe.effort].text_filter_count
    network = NetworkConfig(
        architecture=architecture,
        license=pretrained.LICENSE if is_pretrained else None,
        feature_widths=[hidden_size * (2 if architecture == "gru" else len(KERNEL_SIZES))],
        modality_network=TextNetworkConfig(
            vocabulary_size=len(vocabulary.tokens),
            trainable_token_count=vocabulary.trainable_count,
            embedding_size=pretrained.EMBEDDING_SIZE if is_pretrained else SCRATCH_EMBEDDING_SIZE,
            hidden_size=hidden_size,
        ),
    )
    return TrainingPlan(
        mode=TrainingMode.END_TO_END,
        architecture=architecture,
        preprocessor=create_preprocessor(usual_tokens=mean_length),
        trainer=trainer,
        is_pretrained=is_pretrained,
        network=network,
        is_cheap_to_refit=mean_length * sample_count <= MAX_REFIT_TOKENS,
    )


def _build_vocabulary(request: PlanRequest) -> tuple[Vocabulary, bool]:
    """Return the vocabulary of the training split, and whether it has pretrained embeddings."""
    samples = [sample for sample in request.samples if sample.split == "train"] or request.samples
    texts = measure_samples(samples, read_text, count=VOCABULARY_TEXT_COUNT)
    texts = [text[:VOCABULARY_TEXT_LENGTH] for text in texts]
    if not request.recipe.scratch:
        if matches_pretrained_vocabulary(texts):
            return build_pretrained_vocabulary(texts), True
        logger.info("The pretrained embeddings are for English, so new ones are trained instead.")
    return build_scratch_vocabulary(texts), False
