"""The plan of a video model: by default, an image backbone ensembled with a motion network."""

import math

import numpy as np

from hubel.config.effort import EFFORT_PRESETS
from hubel.config.hyperparameters import (
    compute_input_size,
    create_end_to_end_config,
)
from hubel.config.network import NetworkConfig, TestTimeTransform
from hubel.config.recipe import Recipe
from hubel.config.trainer import AugmentationConfig
from hubel.core.plan import PlanRequest, TrainingMode, TrainingPlan
from hubel.data.decoding import measure_samples
from hubel.errors import UsageError
from hubel.modalities.video.config import VideoNetworkConfig
from hubel.modalities.video.decoding import VideoInfo, read_video_info
from hubel.modalities.video.network import ARCHITECTURES, TWO_STREAM
from hubel.modalities.video.preprocessing import VideoPreprocessor
from hubel.nn.backbones.timm_cnn import is_timm_name
from hubel.nn.factory import get_input_stride

DEFAULT_FRAME_COUNT = 16
DEFAULT_FRAME_RATE = 12.5
FRAME_SIZE_MULTIPLE = 8
MIN_BACKBONE_FRAME_SIZE = 64
# The clip count is this divided by the pixels in a frame, within `MIN_CLIPS` and `MAX_CLIPS`.
CLIP_PIXEL_BUDGET = 2**16
MIN_CLIPS = 4
MAX_CLIPS = 12
# Frames of up to `SMALL_FRAME_PIXELS` leave time for a wider network.
SMALL_FRAME_PIXELS = 24**2
CHANNELS = 16
SMALL_FRAME_CHANNELS = 24


def create_video_plan(request: PlanRequest) -> TrainingPlan:
    """Return the plan for `request`, or raise `UsageError` if its architecture is unknown."""
    recipe = request.recipe
    effort = EFFORT_PRESETS[recipe.effort]
    architecture = recipe.arch or ("slow" if recipe.scratch else effort.backbone)
    is_scratch = architecture.lower() in ARCHITECTURES
    if not is_scratch and (recipe.scratch or not is_timm_name(architecture)):
        raise UsageError(
            f"arch='{architecture}' is not an architecture for videos. Expected one of "
            f"{', '.join(ARCHITECTURES)}, or, without --scratch, the name of a timm backbone."
        )
    infos = measure_samples(request.samples, read_video_info, streaming=True, count=12)
    infos = infos or [VideoInfo(64, 64, DEFAULT_FRAME_RATE, 1)]
    median_info = VideoInfo(*np.median(infos, 0).tolist())
    max_size = effort.scratch_frame_size if is_scratch else effort.pretrained_frame_size
    preprocessor = _create_preprocessor(recipe, median_info, max_size)
    frame_size = preprocessor.height, preprocessor.width
    if is_scratch:
        return _create_scratch_plan(request, architecture.lower(), preprocessor, frame_size)

    size = math.prod(frame_size) ** 0.5
    aspect_ratio = median_info.width / median_info.height
    motion_size = compute_input_size(
        min(size, effort.scratch_frame_size), aspect_ratio, FRAME_SIZE_MULTIPLE
    )
    stride = get_input_stride(architecture)
    backbone_size = compute_input_size(max(size, MIN_BACKBONE_FRAME_SIZE), aspect_ratio, stride)
    video_config = VideoNetworkConfig(
        clip_shape=(preprocessor.frames, *backbone_size), channels=None
    )
    return TrainingPlan(
        mode=TrainingMode.ENSEMBLE,
        architecture=architecture,
        preprocessor=preprocessor,
        is_pretrained=True,
        # `build_video_network` replaces `feature_widths` once the backbone is loaded.
        network=NetworkConfig(
            architecture=architecture, feature_widths=[1], modality_network=video_config
        ),
        ensemble_member=_create_scratch_plan(request, "motion", preprocessor, motion_size),
    )


def _create_preprocessor(recipe: Recipe, info: VideoInfo, max_size: int) -> VideoPreprocessor:
    size = recipe.size or min(max((info.width * info.height) ** 0.5, 16), max_size)
    height, width = compute_input_size(size, info.width / info.height, FRAME_SIZE_MULTIPLE)
    frame_count = recipe.frames or DEFAULT_FRAME_COUNT
    # An integer stride keeps frames evenly spaced. A short video must still fill one clip.
    max_stride = int(info.frame_rate * info.duration + 1) // frame_count
    stride = max(min(round(info.frame_rate / DEFAULT_FRAME_RATE), max_stride), 1)
    frame_rate = min(round(info.frame_rate / stride, 3) or DEFAULT_FRAME_RATE, 1000)
    return VideoPreprocessor(
        height=height,
        width=width,
        frames=frame_count,
        frame_rate=recipe.frame_rate or frame_rate,
        most_clips=min(max(CLIP_PIXEL_BUDGET // (height * width), MIN_CLIPS), MAX_CLIPS),
    )


def _create_scratch_plan(
    request: PlanRequest,
    architecture: str,
    preprocessor: VideoPreprocessor,
    frame_size: tuple[int, int],
) -> TrainingPlan:
    recipe = request.recipe
    trainer = create_end_to_end_config(
        recipe,
        request.sample_count,
        min_epochs=8,
        min_samples_seen=19_000,
        optimizer="muon",
        learning_rate=0.04,
        batch_size=16,
        augmentation=AugmentationConfig(scale=0.1, translation=0.1, horizontal_flip=True),
        crop_length=1,
    )
    can_be_wider = math.prod(frame_size) <= SMALL_FRAME_PIXELS and recipe.effort != "fast"
    channels = SMALL_FRAME_CHANNELS if can_be_wider else CHANNELS
    stream_count = 2 if architecture == TWO_STREAM else 1
    flips = (False, True) if trainer.augmentation.horizontal_flip else (False,)
    network = NetworkConfig(
        architecture=architecture,
        feature_widths=[6 * channels * stream_count],
        test_time_transforms=tuple(TestTimeTransform(horizontal_flip=flip) for flip in flips),
        modality_network=VideoNetworkConfig(
            clip_shape=(preprocessor.frames, *frame_size), channels=channels
        ),
        flip_aware=trainer.augmentation.horizontal_flip and not recipe.mirror,
    )
    return TrainingPlan(
        mode=TrainingMode.END_TO_END,
        architecture=architecture,
        preprocessor=preprocessor,
        trainer=trainer,
        is_pretrained=False,
        network=network,
    )
