"""Default hyperparameters that all modalities share, and how a recipe overrides them."""

import math
from dataclasses import dataclass

from hubel import ranks
from hubel.config.effort import EFFORT_PRESETS
from hubel.config.recipe import OptimizerName, Recipe
from hubel.config.trainer import AugmentationConfig, TrainerConfig
from hubel.errors import UsageError

DEFAULT_VALIDATION_FRACTION = 0.15
# With fewer validation samples than this, cross-validation scores all samples instead.
MIN_VALIDATION_COUNT = 30
MIN_SAMPLES_PER_CLASS_TO_FINE_TUNE = 10
MAX_EPOCHS = 60
PRETRAINING_SAMPLES_SEEN = 16_000

# A backbone halves the resolution five times, and may drop the border of a size that it cannot.
BACKBONE_STRIDE = 32
MIN_PRETRAINED_IMAGE_SIZE = 96
# Images up to this aspect ratio are resized to a square.
MAX_SQUARE_ASPECT_RATIO = 1.55


@dataclass(frozen=True, kw_only=True)
class OptimizerDefaults:
    """An optimizer's settings where the recipe and the architecture choose none."""

    fine_tuning_learning_rate: float
    from_scratch_learning_rate: float
    momentum: float
    weight_decay: float


OPTIMIZER_DEFAULTS: dict[OptimizerName, OptimizerDefaults] = {
    "sgd": OptimizerDefaults(
        fine_tuning_learning_rate=2e-3,
        from_scratch_learning_rate=0.03,
        momentum=0.9,
        weight_decay=5e-4,
    ),
    "adamw": OptimizerDefaults(
        fine_tuning_learning_rate=2e-4,
        from_scratch_learning_rate=3e-3,
        momentum=0.9,
        weight_decay=0.01,
    ),
    "muon": OptimizerDefaults(
        fine_tuning_learning_rate=2e-3,
        from_scratch_learning_rate=0.06,
        momentum=0.6,
        weight_decay=0.05,
    ),
}


def compute_input_size(size: float, aspect_ratio: float, stride: int) -> tuple[int, int]:
    """Return a height and width, multiples of `stride`, with about `size` squared pixels.

    Args:
        size: The side of a square with the requested area.
        aspect_ratio: The width of the images divided by their height.
        stride: The number that both sides are rounded to a multiple of.
    """
    is_square = 1 / MAX_SQUARE_ASPECT_RATIO <= aspect_ratio <= MAX_SQUARE_ASPECT_RATIO
    stretch = 1 if is_square else min(max(aspect_ratio, 1 / 16), 16) ** 0.5
    height, width = (
        max(round(side / stride), 1) * stride for side in (size / stretch, size * stretch)
    )
    return height, width


def apply_recipe(defaults: TrainerConfig, recipe: Recipe) -> TrainerConfig:
    """Return `defaults` with each setting that `recipe` specifies replaced.

    Raises:
        UsageError: If `recipe.batch_size` leaves a rank with fewer than two samples.
    """
    world_size = ranks.get_launched_world_size()
    if recipe.batch_size and recipe.batch_size < 2 * world_size:
        raise UsageError(
            f"batch_size={recipe.batch_size} is too small: it is summed over all ranks, and "
            f"world_size={world_size} requires batch_size >= {2 * world_size}."
        )
    return TrainerConfig(
        epochs=_override(defaults.epochs, recipe.epochs),
        batch_size=_override(max(defaults.batch_size, 2 * world_size), recipe.batch_size),
        optimizer=_override(defaults.optimizer, recipe.optimiser),
        learning_rate=_override(defaults.learning_rate, recipe.learning_rate),
        momentum=_override(defaults.momentum, recipe.momentum),
        weight_decay=_override(defaults.weight_decay, recipe.weight_decay),
        schedule=_override(defaults.schedule, recipe.schedule),
        warmup_fraction=_override(defaults.warmup_fraction, recipe.warm_up),
        label_smoothing=_override(defaults.label_smoothing, recipe.label_smoothing),
        early_stopping_patience=_override(defaults.early_stopping_patience, recipe.patience),
        trainable_fraction=_override(defaults.trainable_fraction, recipe.depth),
        augmentation=_override_augmentation(defaults.augmentation, recipe),
        progressive_resizing=_override(defaults.progressive_resizing, recipe.rising_size),
        sync_batchnorm=recipe.shared_norms,
        scale_head_rate_by_fan_in=defaults.scale_head_rate_by_fan_in,
        crop_length=defaults.crop_length,
        adversarial_epsilon=_override(defaults.adversarial_epsilon, recipe.adversarial),
        fooling_fraction=_override(defaults.fooling_fraction, recipe.fooling),
    )


def _override_augmentation(defaults: AugmentationConfig, recipe: Recipe) -> AugmentationConfig:
    if recipe.augment is False:
        defaults = AugmentationConfig()
    return AugmentationConfig(
        rotation_degrees=_override(defaults.rotation_degrees, recipe.rotation),
        scale=_override(defaults.scale, recipe.scale),
        translation=_override(defaults.translation, recipe.crop),
        min_crop_area=_override(defaults.min_crop_area, recipe.resized_crop),
        brightness=_override(defaults.brightness, recipe.light),
        saturation=_override(defaults.saturation, recipe.colour),
        horizontal_flip=_override(defaults.horizontal_flip, recipe.mirror),
        vertical_flip=_override(defaults.vertical_flip, recipe.upside_down),
        time_mask=_override(defaults.time_mask, recipe.time_mask),
        frequency_mask=_override(defaults.frequency_mask, recipe.frequency_mask),
        token_dropout=_override(defaults.token_dropout, recipe.word_dropout),
    )


def _override[T](default: T, requested: T | None) -> T:
    return default if requested is None else requested


def requests_fine_tuning(recipe: Recipe) -> bool:
    """Return whether `recipe` enables a setting that only gradient descent uses."""
    settings = [
        *(recipe.depth, recipe.epochs, recipe.patience, recipe.batch_size, recipe.optimiser),
        *(recipe.learning_rate, recipe.momentum, recipe.schedule, recipe.warm_up),
        *(recipe.weight_decay, recipe.label_smoothing, recipe.rising_size, recipe.augment),
        *(recipe.adversarial, recipe.fooling),
    ]
    return any(settings) or bool(_override_augmentation(AugmentationConfig(), recipe))


def can_fine_tune(recipe: Recipe, sample_count: int, output_count: int) -> bool:
    """Return whether `recipe` requests fine-tuning, or there are enough samples to try it."""
    has_enough_samples = sample_count >= MIN_SAMPLES_PER_CLASS_TO_FINE_TUNE * output_count
    return has_enough_samples or requests_fine_tuning(recipe)


def check_end_to_end_recipe(recipe: Recipe) -> None:
    """Raise `UsageError` if `recipe` freezes layers of a network that is trained end to end."""
    if recipe.epochs == 0:
        raise UsageError("epochs=0 would leave this network untrained. Set epochs >= 1.")
    if recipe.depth not in (None, 1):
        raise UsageError(
            f"depth={recipe.depth} does not apply: this network is trained end to end. "
            "Remove `depth`."
        )


def create_end_to_end_config(
    recipe: Recipe,
    sample_count: int,
    *,
    min_epochs: int,
    min_samples_seen: int,
    optimizer: OptimizerName,
    learning_rate: float,
    batch_size: int,
    augmentation: AugmentationConfig,
    momentum: float | None = None,
    weight_decay: float | None = None,
    warmup_fraction: float = 0.05,
    label_smoothing: float = 0.1,
    crop_length: int | None = None,
) -> TrainerConfig:
    """Scale an architecture's default-effort hyperparameters to the dataset and the recipe.

    Args:
        recipe: The user's settings, which take precedence.
        sample_count: The size of the dataset.
        min_epochs: The number of epochs on a large dataset.
        min_samples_seen: The number of samples to process in total, which gives a small dataset
            more epochs.
        optimizer: The optimizer that `learning_rate` was tuned for.
        learning_rate: The peak learning rate.
        batch_size: The batch size.
        augmentation: The augmentation.
        momentum: The momentum, or None for the optimizer's default.
        weight_decay: The weight decay, or None for the optimizer's default.
        warmup_fraction: The fraction of the steps over which the learning rate rises.
        label_smoothing: The label smoothing.
        crop_length: The length of the random crop of variable-length inputs.

    Raises:
        UsageError: If `recipe` freezes layers or its batch size is too small.
    """
    check_end_to_end_recipe(recipe)
    # Cross-validation trains five times, so each run gets a shorter schedule.
    is_cross_validated = sample_count * DEFAULT_VALIDATION_FRACTION < MIN_VALIDATION_COUNT
    samples_seen = min_samples_seen / (3 if is_cross_validated else 1)
    epochs = max(min_epochs, min(samples_seen / sample_count, 2 * MAX_EPOCHS))
    optimizer_defaults = OPTIMIZER_DEFAULTS[recipe.optimiser or optimizer]
    if recipe.optimiser not in (None, optimizer):
        learning_rate = optimizer_defaults.from_scratch_learning_rate
    defaults = TrainerConfig(
        epochs=math.ceil(epochs * EFFORT_PRESETS[recipe.effort].epoch_multiplier),
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=learning_rate,
        momentum=_override(optimizer_defaults.momentum, momentum),
        weight_decay=_override(optimizer_defaults.weight_decay, weight_decay),
        warmup_fraction=warmup_fraction,
        label_smoothing=label_smoothing,
        augmentation=augmentation,
        crop_length=crop_length,
    )
    return apply_recipe(defaults, recipe)


def create_pretraining_config(
    recipe: Recipe, sample_count: int, *, has_labels: bool
) -> TrainerConfig:
    """Return the hyperparameters of self-supervised pretraining.

    Args:
        recipe: Supplies the number of epochs. Its other settings are for the supervised phase.
        sample_count: The number of labeled and unlabeled images.
        has_labels: Whether a supervised phase follows. If not, `recipe.epochs` applies here.
    """
    requested_epochs = recipe.pretraining_epochs or (None if has_labels else recipe.epochs)
    epochs = min(max(PRETRAINING_SAMPLES_SEEN / sample_count, 2), MAX_EPOCHS)
    multiplier = EFFORT_PRESETS[recipe.effort].epoch_multiplier
    return TrainerConfig(
        epochs=requested_epochs or math.ceil(epochs * multiplier),
        batch_size=max(64, 2 * ranks.get_launched_world_size()),
        optimizer="adamw",
        learning_rate=2e-3 if recipe.arch == "dbn" else 5e-3,
        momentum=0.9,
        weight_decay=0.05,
        warmup_fraction=0.05,
    )
