"""Tests on a subset whether a third of the pixels is enough, which makes a run twice as fast."""

import math
from dataclasses import replace

import numpy as np

from hubel import ranks
from hubel.config.hyperparameters import requests_fine_tuning
from hubel.config.recipe import Recipe
from hubel.core.categorical import CategoricalTask
from hubel.core.dataset import Dataset
from hubel.core.plan import TrainingMode
from hubel.errors import DataError
from hubel.runtime.device import DeviceContext
from hubel.training.budget import select_stratified_subset
from hubel.training.evidence import compute_constant_loss
from hubel.training.planning import create_plan
from hubel.training.preparation import prepare_run
from hubel.training.prepared import PreparedRun
from hubel.training.strategies.linear_probe import fit_linear_probe
from hubel.utils.logging import capture_log_records, logger

REDUCED_IMAGE_SIZE = 128
# The subset is this fraction of the training samples, within the limits below.
SUBSET_FRACTION = 1 / 8
MIN_SUBSET_SIZE = 200
MAX_SUBSET_SIZE = 2000
# With a larger subset, the test would cost about as much as it could save.
MAX_SUBSET_FRACTION = 1 / 4
# The reduced size may raise the leave-one-out loss by this fraction, within these limits in nats.
RELATIVE_TOLERANCE = 0.12
TOLERANCE_LIMITS = (0.01, 0.05)
# If the probe removes less of a constant prediction's loss, the subset says little about all data.
MIN_SKILL = 0.5


def select_max_image_size(dataset: Dataset, recipe: Recipe) -> float:
    """Return the `max_image_size` for `prepare_run`: `REDUCED_IMAGE_SIZE`, or infinity.

    The subset's features are cached, so the run does not compute those of the chosen size again.
    """
    if not _can_reduce_size(dataset, recipe):
        return math.inf
    samples = [sample for sample in dataset.get_split("train") if not sample.is_suggestion]
    count = min(max(round(len(samples) * SUBSET_FRACTION), MIN_SUBSET_SIZE), MAX_SUBSET_SIZE)
    if count > MAX_SUBSET_FRACTION * len(samples):
        return math.inf
    subset = select_stratified_subset(samples, count, recipe.seed, has_classes=True)
    if len(subset) > MAX_SUBSET_FRACTION * len(samples):
        return math.inf

    logger.info(f"Comparing two resolutions on {len(subset):,} images.")
    subset_dataset = replace(dataset, samples=subset, skipped=[], unlabeled_samples=[])
    try:
        full = _prepare_silently(subset_dataset, recipe, math.inf)
        full_loss = _measure_probe_loss(full)
        if full_loss > (1 - MIN_SKILL) * compute_constant_loss(full.data.task, full.data.targets):
            return math.inf
        reduced = _prepare_silently(subset_dataset, recipe, REDUCED_IMAGE_SIZE)
    except DataError:  # The run itself reports whatever applies to the whole dataset.
        return math.inf
    # Smaller images reveal fewer similar pairs, and each missed pair lowers the leave-one-out loss.
    reduced = replace(reduced, data=replace(reduced.data, groups=full.data.groups))
    reduced_loss = _measure_probe_loss(reduced)
    tolerance = np.clip(RELATIVE_TOLERANCE * full_loss, *TOLERANCE_LIMITS)
    return REDUCED_IMAGE_SIZE if reduced_loss - full_loss <= tolerance else math.inf


def _can_reduce_size(dataset: Dataset, recipe: Recipe) -> bool:
    """Return whether the recipe leaves the size open, and a reduction at least halves the cost."""
    if (
        recipe.effort != "default"
        or recipe.time
        or requests_fine_tuning(recipe)
        or not issubclass(dataset.task_type, CategoricalTask)
        or len(dataset.samples) * MAX_SUBSET_FRACTION < MIN_SUBSET_SIZE
        or ranks.get_world_size() > 1
    ):
        return False
    device_context = DeviceContext.select(recipe.device, recipe.precision)
    if not device_context.is_cpu:
        return False
    full, reduced = (
        create_plan(dataset, recipe, device_context, size)
        for size in (math.inf, REDUCED_IMAGE_SIZE)
    )
    has_probe = full.mode in (TrainingMode.LINEAR_PROBE, TrainingMode.FINE_TUNING)
    return has_probe and 2 * reduced.preprocessor.input_cost <= full.preprocessor.input_cost


def _prepare_silently(dataset: Dataset, recipe: Recipe, max_image_size: float) -> PreparedRun:
    with capture_log_records([]):
        return prepare_run(dataset, recipe, max_image_size=max_image_size)


def _measure_probe_loss(prepared: PreparedRun) -> float:
    """Return the lowest leave-one-out loss of a linear probe on all samples of `prepared`."""
    solution = fit_linear_probe(prepared, np.arange(prepared.data.sample_count)).ridge_solution
    return min(solution.selection_losses.values())
