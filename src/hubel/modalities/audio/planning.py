"""The plan of an audio model, which is always trained from scratch."""

import numpy as np

from hubel.config.effort import EFFORT_PRESETS
from hubel.config.hyperparameters import create_end_to_end_config
from hubel.config.network import NetworkConfig
from hubel.config.trainer import AugmentationConfig
from hubel.core.plan import PlanRequest, TrainingMode, TrainingPlan
from hubel.data.decoding import measure_samples
from hubel.modalities.audio.config import AudioNetworkConfig
from hubel.modalities.audio.decoding import AudioInfo, read_audio_info
from hubel.modalities.audio.network import ARCHITECTURES
from hubel.modalities.audio.preprocessing import (
    DEFAULT_MAX_FRAMES,
    FRAMES_PER_SECOND,
    AudioPreprocessor,
)
from hubel.modalities.common import select_architecture

# Enough for speech and most everyday sounds. Birds and bats need `Recipe.sample_rate`.
MAX_DEFAULT_SAMPLE_RATE = 16_000
MAX_CROP_FRAMES = 5 * FRAMES_PER_SECOND
# The total audio that training processes, which gives a small dataset more epochs.
MIN_FRAMES_SEEN = 20_000 * FRAMES_PER_SECOND


def create_audio_plan(request: PlanRequest) -> TrainingPlan:
    """Return the plan for `request`, or raise `UsageError` if its architecture is unknown."""
    recipe = request.recipe
    architecture = select_architecture(recipe, ARCHITECTURES, "recording")
    infos = measure_samples(request.samples, read_audio_info, streaming=True)
    sample_rates, durations = np.array(infos or [AudioInfo(MAX_DEFAULT_SAMPLE_RATE, 1.0)]).T
    # Frequencies that only some recordings contain would reveal their source to the network.
    common_rate = np.quantile(sample_rates, 0.1, method="lower")
    sample_rate = recipe.sample_rate or int(np.clip(common_rate, 4000, MAX_DEFAULT_SAMPLE_RATE))
    band_count = 40 if sample_rate < MAX_DEFAULT_SAMPLE_RATE else 64
    frame_counts = np.clip(durations * FRAMES_PER_SECOND, 1, DEFAULT_MAX_FRAMES)
    crop_length = int(np.clip(np.quantile(frame_counts, 0.95), 100, MAX_CROP_FRAMES))
    trainer = create_end_to_end_config(
        recipe,
        request.sample_count,
        min_epochs=8,
        min_samples_seen=round(MIN_FRAMES_SEEN / np.clip(frame_counts.mean(), 30, crop_length)),
        optimizer="muon",
        learning_rate=0.03,
        batch_size=32 if request.sample_count > 500 else 16,
        augmentation=AugmentationConfig(scale=0.15, time_mask=0.15, frequency_mask=0.15),
        crop_length=crop_length,
    )
    channels = EFFORT_PRESETS[recipe.effort].convolution_width
    return TrainingPlan(
        mode=TrainingMode.END_TO_END,
        architecture=architecture,
        preprocessor=AudioPreprocessor(
            sample_rate=sample_rate, bands=band_count, usual_frames=int(frame_counts.mean())
        ),
        trainer=trainer,
        is_pretrained=False,
        network=NetworkConfig(
            architecture=architecture,
            feature_widths=[(8 if architecture == "gru" else 10) * channels],
            modality_network=AudioNetworkConfig(band_count=band_count, channels=channels),
        ),
    )
