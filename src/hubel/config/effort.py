"""What `--effort` means for every kind of model."""

from dataclasses import dataclass

from hubel.config.recipe import Effort

DEFAULT_BACKBONE = "convnext_tiny.in12k_ft_in1k"
SMALL_BACKBONE = "mobilenetv3_large_100.ra_in1k"


@dataclass(frozen=True, kw_only=True)
class EffortPreset:
    """The defaults that depend on `Recipe.effort`. Sizes are sides in pixels."""

    # Transfer learning.
    backbone: str
    max_image_size: int
    test_time_zooms: tuple[float, ...]
    fine_tuning_fraction: float
    fine_tuning_epochs: int
    fine_tuning_augments: bool
    # A task is hard, which can justify fine-tuning, if the linear probe's error exceeds this.
    fine_tuning_error_threshold: float

    # Image networks from scratch train for `scratch_epochs`, or until `scratch_samples_seen`.
    max_scratch_image_size: int
    scratch_epochs: int
    scratch_samples_seen: int
    scratch_width_multiplier: float

    # All other networks that are trained end to end.
    epoch_multiplier: float
    convolution_width: int
    text_filter_count: int
    decoder_width: int
    pretrained_frame_size: int
    scratch_frame_size: int


EFFORT_PRESETS: dict[Effort, EffortPreset] = {
    "fast": EffortPreset(
        backbone=SMALL_BACKBONE,
        max_image_size=224,
        test_time_zooms=(1.0,),
        fine_tuning_fraction=0,
        fine_tuning_epochs=2,
        fine_tuning_augments=False,
        fine_tuning_error_threshold=0.1,
        max_scratch_image_size=32,
        scratch_epochs=4,
        scratch_samples_seen=12_000,
        scratch_width_multiplier=0.5,
        epoch_multiplier=0.35,
        convolution_width=16,
        text_filter_count=64,
        decoder_width=192,
        pretrained_frame_size=96,
        scratch_frame_size=24,
    ),
    "default": EffortPreset(
        backbone=DEFAULT_BACKBONE,
        max_image_size=224,
        test_time_zooms=(1.0,),
        fine_tuning_fraction=0.4,
        fine_tuning_epochs=2,
        fine_tuning_augments=False,
        fine_tuning_error_threshold=0.1,
        max_scratch_image_size=48,
        scratch_epochs=12,
        scratch_samples_seen=40_000,
        scratch_width_multiplier=1,
        epoch_multiplier=1,
        convolution_width=24,
        text_filter_count=100,
        decoder_width=256,
        pretrained_frame_size=128,
        scratch_frame_size=32,
    ),
    "best": EffortPreset(
        backbone=DEFAULT_BACKBONE,
        max_image_size=256,
        test_time_zooms=(1.0, 0.75),
        fine_tuning_fraction=0.65,
        fine_tuning_epochs=4,
        fine_tuning_augments=True,
        fine_tuning_error_threshold=0.04,
        max_scratch_image_size=64,
        scratch_epochs=30,
        scratch_samples_seen=160_000,
        scratch_width_multiplier=1.5,
        epoch_multiplier=2.5,
        convolution_width=32,
        text_filter_count=200,
        decoder_width=384,
        pretrained_frame_size=160,
        scratch_frame_size=48,
    ),
}
