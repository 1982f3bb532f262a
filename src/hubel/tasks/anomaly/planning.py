"""The backbone, the input size and the tiling for anomaly detection."""

from dataclasses import replace

from pydantic import Field

from hubel.config.effort import EFFORT_PRESETS
from hubel.config.hyperparameters import requests_fine_tuning
from hubel.config.network import Dimension, HeadConfig, TestTimeTransform
from hubel.config.recipe import Recipe
from hubel.config.tiling import select_tile_size
from hubel.core.modality import SpatialModality
from hubel.core.plan import PlanRequest, TrainingMode, TrainingPlan
from hubel.errors import UsageError
from hubel.utils.logging import logger

DEFAULT_ARCHITECTURE = "vit_small_patch14_dinov2.lvd142m"
# The input pixels of all samples together, whose patch features take about 1.6 GB on disk.
MAX_TOTAL_PIXELS = 2048 * 224**2
MIN_SUBSET_SIZE = 100


class MemoryBankHeadConfig(HeadConfig):
    """The settings of `MemoryBankHead`.

    Attributes:
        map_size: The rows and columns of patches in the whole input.
        center_count: The number of centers in the memory bank.
    """

    kind: str = "anomaly"
    map_size: tuple[Dimension, Dimension]
    center_count: int = Field(ge=1, le=2**16)


def create_anomaly_plan(modality: SpatialModality, request: PlanRequest) -> TrainingPlan:
    """Return the plan of a frozen backbone and a memory bank.

    Raises:
        UsageError: If the recipe has a setting that trains the backbone.
    """
    recipe = request.recipe
    tile_size = _select_tile_size(modality, request) if recipe.tile is None else recipe.tile
    recipe = Recipe.create(recipe, arch=recipe.arch or DEFAULT_ARCHITECTURE, tile=tile_size)
    plan = modality.create_plan(replace(request, recipe=recipe))
    if plan.is_scratch or requests_fine_tuning(recipe):
        raise UsageError(
            "--task anomaly requires a frozen pretrained backbone. Remove the settings that train "
            "a network, such as --scratch and --epochs, and give --arch only a timm model."
        )
    max_sample_count = max(MAX_TOTAL_PIXELS // plan.preprocessor.input_cost, MIN_SUBSET_SIZE)
    if is_subset := request.sample_count > max_sample_count:
        logger.info(
            f"Using a random {max_sample_count:,} of the {request.sample_count:,} images, "
            "because the memory bank has a fixed size."
        )
    return plan.model_copy(
        update={
            "mode": TrainingMode.MEMORY_BANK,
            "trainer": None,
            "test_time_transforms": (TestTimeTransform(),),
            "max_sample_count": max_sample_count if is_subset else None,
        }
    )


def _select_tile_size(modality: SpatialModality, request: PlanRequest) -> int:
    """Without defects, no experiment can show that a lower resolution would suffice."""
    image_size = modality.estimate_image_size(request.samples).size
    recipe = request.recipe
    tile_size = select_tile_size(image_size, EFFORT_PRESETS["default"].max_image_size)
    if not tile_size or recipe.size or recipe.effort == "fast":
        return 0
    logger.info(
        f"The images are large, so they are divided into tiles of about {tile_size} pixels. "
        "--tile 0 is faster, but misses small defects."
    )
    return tile_size
