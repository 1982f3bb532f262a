"""The architecture, input size and default hyperparameters of an image model."""

import math
from collections.abc import Iterator
from pathlib import Path

from hubel import ranks
from hubel.config.effort import DEFAULT_BACKBONE, EFFORT_PRESETS, SMALL_BACKBONE, EffortPreset
from hubel.config.hyperparameters import (
    BACKBONE_STRIDE,
    MAX_EPOCHS,
    MIN_PRETRAINED_IMAGE_SIZE,
    OPTIMIZER_DEFAULTS,
    apply_recipe,
    check_end_to_end_recipe,
    compute_input_size,
    create_end_to_end_config,
    requests_fine_tuning,
)
from hubel.config.network import TestTimeTransform
from hubel.config.recipe import (
    CUSTOM_LAYERS_ARCH,
    CUSTOM_MODULE_ARCH,
    SELF_SUPERVISED_ARCHS,
    Recipe,
)
from hubel.config.trainer import AugmentationConfig, TrainerConfig
from hubel.core.modality import ImageSize, SpatialModality
from hubel.core.plan import PlanRequest, TrainingMode, TrainingPlan
from hubel.errors import UsageError
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.nn.backbones import presets
from hubel.nn.factory import get_input_stride, get_patch_size
from hubel.storage.directory import has_model, read_card

# Small images are enlarged by this factor, because pretrained backbones expect large ones.
UPSCALE_FACTOR = 1.25
MIN_FINE_TUNING_STEPS = 60
# A short fine-tuning run of the default backbone's last stages gains from a higher learning rate.
SHORT_RUN_RATE_MULTIPLIER = 5
# At a CNN's learning rate, fine-tuning destroys the pretrained features of a vision transformer.
VIT_RATE_MULTIPLIER = 0.1
# Muon's orthogonalized updates add up like a random walk, whose length is the learning rate times
# the square root of the step count. This is the best length for the small network.
MUON_RANDOM_WALK_LENGTH = 3.4
MIN_CONVNET_TRANSLATION = 0.03

_BASE_AUGMENTATION = SpatialModality.base_augmentation
# Architectures that take images near their original size, without rounding it to a stride.
_NATIVE_SIZE_ARCHS = {presets.SMALL, *presets.FIXED_PRESETS, CUSTOM_LAYERS_ARCH, CUSTOM_MODULE_ARCH}


def create_image_plan(request: PlanRequest, image_size: ImageSize) -> TrainingPlan:
    """Return the plan for `request`, whose samples have a median size of `image_size`.

    Raises:
        UsageError: If the recipe's settings conflict with the architecture.
    """
    recipe = request.recipe
    architecture = _select_architecture(recipe)
    preprocessor = _create_preprocessor(request, architecture, image_size)
    if recipe.scratch or architecture in {*_NATIVE_SIZE_ARCHS, *presets.PRESET_NAMES}:
        trainer = create_scratch_config(request, architecture, preprocessor)
        return TrainingPlan(
            mode=TrainingMode.END_TO_END,
            architecture=architecture,
            preprocessor=preprocessor,
            trainer=trainer,
            is_pretrained=False,
            test_time_transforms=_select_scratch_transforms(recipe, architecture, trainer),
            has_self_supervised_phase=(
                architecture in SELF_SUPERVISED_ARCHS and recipe.pretraining_epochs != 0
            ),
        )
    if recipe.init or recipe.normalise:
        setting = f"init='{recipe.init}'" if recipe.init else f"normalise='{recipe.normalise}'"
        raise UsageError(
            f"{setting} does not apply to pretrained weights. Add --scratch, or remove it."
        )
    plan = _create_transfer_plan(request, architecture, preprocessor)
    directory = Path(architecture).expanduser()
    return _start_from_model(plan, recipe, directory) if has_model(directory) else plan


def propose_cheaper_plans(plan: TrainingPlan, recipe: Recipe) -> Iterator[TrainingPlan]:
    """Yield `plan` with ever smaller images, and then with a smaller backbone too."""
    if plan.is_scratch or plan.network:
        return
    height, width, _ = plan.preprocessor.shape
    planned_size = round((height * width) ** 0.5)
    for architecture, min_size in [
        (plan.architecture, 128),
        (recipe.arch or SMALL_BACKBONE, MIN_PRETRAINED_IMAGE_SIZE),
    ]:
        stride = get_input_stride(architecture)
        for size in range(planned_size, min(min_size, planned_size) - 1, -BACKBONE_STRIDE):
            smaller = _create_sized_preprocessor(size, width / height, stride)
            yield plan.model_copy(
                update={
                    "architecture": architecture,
                    "preprocessor": plan.preprocessor if recipe.size else smaller,
                    "test_time_transforms": (TestTimeTransform(),),
                }
            )


def _select_architecture(recipe: Recipe) -> str:
    if recipe.arch:
        return recipe.arch
    if recipe.layers:
        return CUSTOM_LAYERS_ARCH
    return presets.SMALL if recipe.scratch else EFFORT_PRESETS[recipe.effort].backbone


def _create_preprocessor(
    request: PlanRequest, architecture: str, image_size: ImageSize
) -> ImagePreprocessor:
    size, aspect_ratio = image_size
    effort = EFFORT_PRESETS[request.recipe.effort]
    patch_size = None if architecture in _NATIVE_SIZE_ARCHS else get_patch_size(architecture)
    if request.recipe.size:
        return _create_sized_preprocessor(request.recipe.size, aspect_ratio, patch_size or 1)
    if architecture in _NATIVE_SIZE_ARCHS:
        size = _limit_native_size(size, architecture, effort)
        return _create_sized_preprocessor(size, aspect_ratio, 1)
    max_size = effort.max_image_size + (0 if request.is_cpu else BACKBONE_STRIDE)
    size = max(size * UPSCALE_FACTOR, MIN_PRETRAINED_IMAGE_SIZE)
    size = min(size, max_size, request.max_image_size)
    return _create_sized_preprocessor(size, aspect_ratio, patch_size or BACKBONE_STRIDE)


def _create_sized_preprocessor(size: float, aspect_ratio: float, stride: int) -> ImagePreprocessor:
    height, width = compute_input_size(size, aspect_ratio, stride)
    return ImagePreprocessor(height=height, width=width)


def _limit_native_size(size: float, architecture: str, effort: EffortPreset) -> float:
    if architecture == CUSTOM_MODULE_ARCH:  # The module may accept only the images' own size.
        return min(size, effort.max_image_size)
    max_size = effort.max_scratch_image_size
    if architecture in ("mlp", *SELF_SUPERVISED_ARCHS):  # One layer grows with the pixel count.
        max_size = max(max_size * 2 // 3, 32)
    min_size = 16 if architecture in (presets.SMALL, presets.AUTOENCODER) else 1
    return min(max(size, min_size), max_size)


def _select_scratch_transforms(
    recipe: Recipe, architecture: str, trainer: TrainerConfig
) -> tuple[TestTimeTransform, ...]:
    if architecture != presets.SMALL:
        # Random resized crops show objects larger than the whole image does.
        return (TestTimeTransform(zoom=0.875 if recipe.resized_crop else 1),)
    # Average over the transforms that augmentation has made the network invariant to.
    shifts = (0, 1, -1) if trainer.augmentation.translation and recipe.effort != "fast" else (0,)
    flips = (False, True) if trainer.augmentation.horizontal_flip else (False,)
    return tuple(
        TestTimeTransform(shift=shift, horizontal_flip=flip) for shift in shifts for flip in flips
    )


def _create_transfer_plan(
    request: PlanRequest, architecture: str, preprocessor: ImagePreprocessor
) -> TrainingPlan:
    recipe = request.recipe
    trainer: TrainerConfig | None
    if recipe.adversarial or recipe.fooling:
        # The trained head is kept, because solving it on clean images would undo the robustness.
        mode = TrainingMode.END_TO_END
        zooms: tuple[float, ...] = (1.0,)
        trainer = create_end_to_end_config(
            recipe,
            request.sample_count,
            min_epochs=4,
            min_samples_seen=6000,
            optimizer="adamw",
            learning_rate=3e-4,
            batch_size=16,
            augmentation=AugmentationConfig(),
            warmup_fraction=0.15,
        )
    else:
        trainer = create_fine_tuning_config(request, architecture, preprocessor)
        mode = TrainingMode.FINE_TUNING if trainer else TrainingMode.LINEAR_PROBE
        zooms = EFFORT_PRESETS[recipe.effort].test_time_zooms
    return TrainingPlan(
        mode=mode,
        architecture=architecture,
        preprocessor=preprocessor,
        trainer=trainer,
        is_pretrained=True,
        test_time_transforms=tuple(TestTimeTransform(zoom=zoom) for zoom in zooms),
    )


def _start_from_model(plan: TrainingPlan, recipe: Recipe, directory: Path) -> TrainingPlan:
    card = read_card(directory)
    if card.network and (card.network.modality_network or card.network.head):
        raise UsageError(
            f"arch='{directory}' is not an image classifier, so an image classifier cannot start "
            "from it. Choose another --arch."
        )
    # The saved weights are adapted to the size that they were trained at.
    preprocessor = plan.preprocessor if recipe.size else card.preprocessing.clear_statistics()
    return plan.model_copy(
        update={"source_model_directory": directory, "preprocessor": preprocessor}
    )


def create_fine_tuning_config(
    request: PlanRequest, architecture: str, preprocessor: ImagePreprocessor
) -> TrainerConfig | None:
    """Return the hyperparameters of fine-tuning, or None if the backbone stays frozen."""
    recipe, sample_count = request.recipe, request.sample_count
    effort = EFFORT_PRESETS[recipe.effort]
    trainable_fraction = effort.fine_tuning_fraction
    if not trainable_fraction and requests_fine_tuning(recipe):
        trainable_fraction = EFFORT_PRESETS["default"].fine_tuning_fraction
    if not trainable_fraction or recipe.depth == 0 or recipe.epochs == 0:
        return None

    # Small batches give a small dataset more steps, and keep large images within a laptop's memory.
    has_large_images = request.is_cpu and preprocessor.input_cost > 160**2
    batch_size = recipe.batch_size or (16 if sample_count < 500 or has_large_images else 32)
    if not (recipe.batch_size or request.is_cpu):
        # Give each GPU a full batch, as long as enough steps remain.
        max_multiplier = max(sample_count // (batch_size * MIN_FINE_TUNING_STEPS), 1)
        batch_size *= min(ranks.get_launched_world_size(), max_multiplier)
    epochs = effort.fine_tuning_epochs * (1 if request.is_cpu else 2)
    epochs_for_min_steps = math.ceil(MIN_FINE_TUNING_STEPS * batch_size / sample_count)

    optimizer = recipe.optimiser or "adamw"
    optimizer_defaults = OPTIMIZER_DEFAULTS[optimizer]
    learning_rate = optimizer_defaults.fine_tuning_learning_rate
    if architecture == DEFAULT_BACKBONE and recipe.effort == "default":
        learning_rate *= SHORT_RUN_RATE_MULTIPLIER
    elif get_patch_size(architecture):
        learning_rate *= VIT_RATE_MULTIPLIER
    uses_augmentation = effort.fine_tuning_augments or recipe.augment
    defaults = TrainerConfig(
        epochs=max(epochs, min(epochs_for_min_steps, 8)),
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=learning_rate,
        momentum=optimizer_defaults.momentum,
        weight_decay=optimizer_defaults.weight_decay,
        trainable_fraction=trainable_fraction,
        augmentation=_BASE_AUGMENTATION if uses_augmentation else AugmentationConfig(),
    )
    return apply_recipe(defaults, recipe)


def create_scratch_config(
    request: PlanRequest, architecture: str, preprocessor: ImagePreprocessor
) -> TrainerConfig:
    """Return the hyperparameters of training from scratch. `small` and `convnet` have their own."""
    recipe, sample_count = request.recipe, request.sample_count
    check_end_to_end_recipe(recipe)
    is_small, is_convnet = architecture == presets.SMALL, architecture == "convnet"
    effort = EFFORT_PRESETS[recipe.effort]
    epochs = recipe.epochs or max(
        effort.scratch_epochs, min(round(effort.scratch_samples_seen / sample_count), MAX_EPOCHS)
    )
    # Small batches learn more per sample, and large ones use the hardware better.
    max_batch_size = _compute_max_batch_size(preprocessor, is_small=is_small, is_cpu=request.is_cpu)
    batch_size_for_400_steps = sample_count * epochs // 400 // 32 * 32
    batch_size = recipe.batch_size or min(max(batch_size_for_400_steps, 32), max_batch_size)

    shorter_side = min(preprocessor.height, preprocessor.width)
    augmentation = _select_scratch_augmentation(recipe, architecture, epochs, shorter_side)
    has_fixed_size = recipe.normalise in ("mean_image", "pca", "whiten", "zca")
    progressive_resizing = is_small and shorter_side >= 28 and not has_fixed_size
    if recipe.adversarial and not recipe.augment:  # The attack already takes all of the capacity.
        augmentation = AugmentationConfig()
        progressive_resizing = False

    optimizer = recipe.optimiser or ("muon" if is_small or is_convnet else "adamw")
    optimizer_defaults = OPTIMIZER_DEFAULTS[optimizer]
    defaults = TrainerConfig(
        epochs=epochs,
        batch_size=batch_size,
        optimizer=optimizer,
        learning_rate=optimizer_defaults.from_scratch_learning_rate,
        momentum=optimizer_defaults.momentum,
        weight_decay=optimizer_defaults.weight_decay,
        label_smoothing=0 if is_convnet else 0.1,
        augmentation=augmentation,
        progressive_resizing=progressive_resizing,
    )
    if is_small and optimizer == "muon":
        step_count = max(sample_count * epochs / batch_size, 200)
        defaults = defaults.model_copy(
            update={
                "learning_rate": MUON_RANDOM_WALK_LENGTH / step_count**0.5,
                "warmup_fraction": 0,
                "label_smoothing": 0.2,
                "scale_head_rate_by_fan_in": True,
            }
        )
    return apply_recipe(defaults, recipe)


def _compute_max_batch_size(
    preprocessor: ImagePreprocessor, *, is_small: bool, is_cpu: bool
) -> int:
    cpu_limit = 512 if is_small else 128
    # The limit holds for images up to `reference_pixels`, and shrinks in proportion above it.
    limit, reference_pixels = (cpu_limit, 32**2) if is_cpu else (1024, 80**2)
    limit = max(round(limit * min(reference_pixels / preprocessor.input_cost, 1)), 32)
    return limit if is_cpu else limit * ranks.get_launched_world_size()


def _select_scratch_augmentation(
    recipe: Recipe, architecture: str, epochs: int, shorter_side: int
) -> AugmentationConfig:
    # Augmentation slows convergence, so it helps only if each image is seen many times.
    strength = 1 if recipe.augment else min(max((epochs - 12) / 18, 0), 1)
    augmentation = _BASE_AUGMENTATION.scale_magnitudes(strength)
    if architecture == presets.SMALL:
        return augmentation.model_copy(
            update={
                "translation": _BASE_AUGMENTATION.translation,
                "brightness": _BASE_AUGMENTATION.brightness,
                "horizontal_flip": True,
            }
        )
    rounds_to_a_pixel = shorter_side * MIN_CONVNET_TRANSLATION >= 0.5
    if architecture == "convnet" and rounds_to_a_pixel:
        translation = max(augmentation.translation, MIN_CONVNET_TRANSLATION)
        return augmentation.model_copy(update={"translation": translation})
    return augmentation
