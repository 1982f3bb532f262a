"""The plan of a model that reads a large image as a grid of tiles."""

import math

from hubel.config.hyperparameters import apply_recipe
from hubel.config.network import MAX_TILED_PIXELS, TestTimeTransform, TileGrid
from hubel.config.trainer import TrainerConfig
from hubel.core.modality import ImageSize
from hubel.core.plan import PlanRequest, TrainingMode, TrainingPlan
from hubel.errors import UsageError
from hubel.modalities.image.planning import create_image_plan
from hubel.modalities.image.preprocessing import ImagePreprocessor

# The head is trained for about this many steps, or for `MIN_EPOCHS` on a large dataset.
STEP_COUNT = 200
MIN_EPOCHS = 4
MAX_BATCH_SIZE = 32


def create_tiled_plan(request: PlanRequest, image_size: ImageSize, tile_size: int) -> TrainingPlan:
    """Return a plan that treats each tile of `tile_size` pixels a side as an image of that size.

    It trains a `PatchHead`. With `epochs=0`, it solves a linear head on the mean over the tiles.

    Raises:
        UsageError: If the recipe trains the backbone, or there would be too many tiles.
    """
    recipe = request.recipe
    plan = create_image_plan(request, ImageSize(tile_size, aspect_ratio=1))
    trainer = _create_head_config(request)
    if plan.mode.trains_head or recipe.depth or recipe.augment or trainer.transforms_inputs:
        raise UsageError(
            f"tile={tile_size} requires a frozen pretrained backbone. Remove `tile`, or remove "
            "--scratch, `depth` and the settings of data augmentation and adversarial training."
        )
    assert isinstance(plan.preprocessor, ImagePreprocessor)
    return plan.model_copy(
        update={
            "mode": TrainingMode.HEAD_TRAINING if trainer.epochs else TrainingMode.LINEAR_PROBE,
            "trainer": trainer if trainer.epochs else None,
            "preprocessor": tile_preprocessor(plan.preprocessor, image_size, tile_size),
            # A zoomed view would omit the borders of the image.
            "test_time_transforms": (TestTimeTransform(),),
            "is_cheap_to_refit": True,
        }
    )


def _create_head_config(request: PlanRequest) -> TrainerConfig:
    batch_size = min(max(request.sample_count // 4, 2), MAX_BATCH_SIZE)
    defaults = TrainerConfig(
        epochs=max(math.ceil(STEP_COUNT * batch_size / max(request.sample_count, 8)), MIN_EPOCHS),
        batch_size=batch_size,
        optimizer="adamw",
        learning_rate=3e-3,
        momentum=0.9,
        weight_decay=0.1,
        warmup_fraction=0,
        label_smoothing=0,
        trainable_fraction=0,
    )
    return apply_recipe(defaults, request.recipe)


def compute_tile_grid(image_size: ImageSize, tile_size: float) -> TileGrid:
    """Return the rows and columns of the equal tiles that are closest to `tile_size` a side."""
    stretch = math.sqrt(image_size.aspect_ratio)
    height, width = image_size.size / stretch, image_size.size * stretch
    return max(round(height / tile_size), 1), max(round(width / tile_size), 1)


def tile_preprocessor(
    preprocessor: ImagePreprocessor, image_size: ImageSize, tile_size: int
) -> ImagePreprocessor:
    """Return a preprocessor whose output is a grid of tiles that each have the input's size.

    Args:
        preprocessor: Defines the network's input for one tile.
        image_size: The typical size of the original images.
        tile_size: The side of a tile, in pixels of the original images.

    Raises:
        UsageError: If the grid has more than `MAX_TILED_PIXELS`.
    """
    rows, columns = grid = compute_tile_grid(image_size, tile_size)
    tile_height, tile_width = preprocessor.tile_shape
    height, width = rows * tile_height, columns * tile_width
    if height * width > MAX_TILED_PIXELS:
        raise UsageError(
            f"tile={tile_size} gives {columns} x {rows} tiles of {tile_width} x {tile_height} "
            f"pixels, more than the limit of {MAX_TILED_PIXELS // 10**6} megapixels. "
            "Use a larger --tile or a smaller --size."
        )
    return preprocessor.model_copy(update={"height": height, "width": width, "tile_grid": grid})
