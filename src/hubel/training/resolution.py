"""Tests whether large images lose their evidence when they are resized, by trying tiles.

Tiles cost over ten times as much as whole images. They are therefore only tried if the linear probe
on whole images fails, which costs nothing to find out.
"""

from collections.abc import Sequence
from functools import partial

from hubel import ranks
from hubel.config.hyperparameters import requests_fine_tuning
from hubel.config.recipe import Recipe
from hubel.config.tiling import select_tile_size
from hubel.core.categorical import CategoricalTask
from hubel.core.modality import SpatialModality
from hubel.core.plan import PlanRequest, TrainingMode
from hubel.training.budget import FEATURE_EXTRACTION_FRACTION
from hubel.training.candidate import Candidate
from hubel.training.context import RunContext
from hubel.training.evidence import measure_probe
from hubel.training.planning import measure_plan
from hubel.training.preparation import prepare_alternative_run
from hubel.training.prepared import PreparedRun
from hubel.training.strategies.end_to_end import TILED_NAME, HeadTrainingStrategy
from hubel.utils.logging import logger

# Tiles are tried if the probe removes less than this fraction of a constant prediction's loss.
MAX_SKILL_TO_TRY_TILES = 1 / 3
# Above this validation error, a notice suggests tiles that were not tried.
MIN_ERROR_TO_SUGGEST_TILES = 0.1
# The most input pixels of all images that are tiled unasked: about an hour on one CPU core.
MAX_AUTOMATIC_PIXELS = 2**16 * 224**2


def find_tile_size(prepared: PreparedRun) -> int:
    """Return the tile size to try, or 0 if the images are small or the recipe excludes tiles."""
    recipe, data, plan = prepared.recipe, prepared.data, prepared.model.plan
    modality = plan.preprocessor.modality
    is_default_transfer = (
        plan.mode in (TrainingMode.LINEAR_PROBE, TrainingMode.FINE_TUNING)
        and (recipe.tile, recipe.size, recipe.epochs, recipe.depth) == (None,) * 4
        and not (requests_fine_tuning(recipe) or plan.source_model_directory)
        and data.teacher_probabilities is None
    )
    is_classifier = isinstance(data.task, CategoricalTask) and isinstance(modality, SpatialModality)
    if not (is_default_transfer and is_classifier):
        return 0
    assert isinstance(modality, SpatialModality)
    image_size = modality.estimate_image_size(data.decoded.samples).size
    return select_tile_size(image_size, input_size=plan.preprocessor.input_cost**0.5)


def fit_tiled_candidates(candidates: Sequence[Candidate], context: RunContext) -> list[Candidate]:
    """Return a candidate that reads tiles, if `candidates` call for one. This is a collective."""
    probe, error = candidates[0], min(candidate.validation_error for candidate in candidates)
    prepared, samples = probe.prepared, probe.prepared.data.decoded.samples
    if error <= MIN_ERROR_TO_SUGGEST_TILES or not (tile_size := find_tile_size(prepared)):
        return []
    advice = f"If small details decide the labels, train with --tile {tile_size}."
    if ranks.broadcast_value(measure_probe(probe).skill >= MAX_SKILL_TO_TRY_TILES):
        logger.info(f"The images are much larger than the network's input. {advice}")
        return []

    recipe, device_context = (
        Recipe.create(prepared.recipe, tile=tile_size),
        prepared.model.device_context,
    )
    request = PlanRequest(recipe=recipe, samples=samples, is_cpu=device_context.is_cpu)
    plan = prepared.data.task.create_plan(prepared.model.plan.preprocessor.modality, request)
    is_affordable = len(samples) * plan.preprocessor.input_cost <= MAX_AUTOMATIC_PIXELS
    has_checkpoint = ranks.run_on_rank_zero(
        partial(context.directory.has_files, f"{TILED_NAME} *pt")
    )
    if is_affordable and not (context.deadline.is_unlimited or has_checkpoint):
        seconds_per_input = measure_plan(
            type(prepared.data.task), recipe, device_context, None, plan
        )
        seconds = FEATURE_EXTRACTION_FRACTION * context.deadline.get_remaining_seconds()
        is_affordable = seconds_per_input * len(samples) < seconds * ranks.get_world_size()
    if not ranks.broadcast_value(is_affordable):
        logger.info(f"Not trying tiles, which would take too long. {advice}")
        return []

    logger.info(
        f"The validation error is {error:.1%} on whole images, so trying "
        f"{plan.preprocessor.description}. --tile 0 skips this."
    )
    strategy = HeadTrainingStrategy(prepare_alternative_run(prepared, plan), probe.folds, context)
    tiled = strategy.fit_candidate()
    logger.info(
        f"Tiles: validation loss {tiled.validation_loss:.3f}, validation error "
        f"{tiled.validation_error:.1%}"
    )
    return [tiled]
