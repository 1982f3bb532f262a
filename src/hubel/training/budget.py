"""Scales a plan down until it fits into `--time`."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from hubel import ranks
from hubel.core.dataset import Sample
from hubel.core.plan import PlanRequest, TrainingMode, TrainingPlan
from hubel.core.preprocessor import Preprocessor
from hubel.errors import UnreadableError
from hubel.training.context import Deadline
from hubel.utils.logging import logger
from hubel.utils.sequences import sample_evenly
from hubel.utils.threads import get_cpu_count

# Fractions of the remaining time. The first two are for one forward pass over all samples.
FEATURE_EXTRACTION_FRACTION = 0.7
END_TO_END_PASS_FRACTION = 0.15
UNLABELED_DECODING_FRACTION = 0.2
MIN_SAMPLES_PER_STRATUM = 8


def select_affordable_plan(
    plan: TrainingPlan,
    request: PlanRequest,
    measure_plan: Callable[[TrainingPlan], float],
    deadline: Deadline,
) -> TrainingPlan:
    """Return `plan`, or the first cheaper alternative that can process all samples in time.

    If there is none, return the cheapest with a `max_sample_count`.

    Args:
        plan: The plan that the run would follow without a time limit.
        request: What `plan` was made from.
        measure_plan: Returns the seconds per input of a forward pass of a plan's network.
        deadline: The end of the run.
    """
    decoding_seconds = _measure_decoding_seconds(plan.preprocessor, request.samples)
    seconds_per_cost: dict[str, float] = {}
    for option in (plan, *plan.preprocessor.modality.propose_cheaper_plans(plan, request)):
        cost = option.preprocessor.input_cost * len(option.test_time_transforms)
        if option.architecture not in seconds_per_cost:
            seconds_per_cost[option.architecture] = measure_plan(option) / cost
        seconds_per_sample = decoding_seconds + seconds_per_cost[option.architecture] * cost
        seconds = _get_pass_fraction(option) * deadline.get_remaining_seconds()
        affordable_count = int(seconds * ranks.get_launched_world_size() / seconds_per_sample)
        if affordable_count >= len(request.samples):
            return option
    logger.warning(
        f"The time limit allows about {affordable_count:,} of the {len(request.samples):,} "
        "samples, so a random subset is used. Increase --time to use all."
    )
    return option.model_copy(update={"max_sample_count": max(affordable_count, 1)})


def limit_unlabeled_count(
    plan: TrainingPlan, unlabeled_samples: Sequence[Sample], deadline: Deadline
) -> TrainingPlan:
    """Return `plan`, with a `max_unlabeled_count` if decoding all would take too long."""
    if not unlabeled_samples:
        return plan
    seconds = UNLABELED_DECODING_FRACTION * deadline.get_remaining_seconds()
    affordable_count = seconds / _measure_decoding_seconds(plan.preprocessor, unlabeled_samples)
    if affordable_count >= len(unlabeled_samples):
        return plan
    logger.warning(
        "The time limit allows only a subset of the unlabeled samples. Increase --time to use all."
    )
    return plan.model_copy(update={"max_unlabeled_count": max(int(affordable_count), 1)})


def select_stratified_subset(
    samples: Sequence[Sample], count: int, seed: int, *, has_classes: bool
) -> list[Sample]:
    """Return about `count` of `samples` in their order, with some of each class in each split."""
    indices_by_stratum: dict[object, list[int]] = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(samples)).tolist():
        sample = samples[index]
        indices_by_stratum[sample.labels[:1] if has_classes else (), sample.split].append(index)
    selected_indices: list[int] = []
    for indices in indices_by_stratum.values():
        quota = max(len(indices) * count // len(samples), MIN_SAMPLES_PER_STRATUM)
        selected_indices += indices[:quota]
    return [samples[index] for index in sorted(selected_indices)]


def _get_pass_fraction(plan: TrainingPlan) -> float:
    """Return the fraction of the time that one pass may take. Gradient descent needs the rest."""
    if plan.mode is TrainingMode.END_TO_END:
        # A training step sees one view, whereas the measured pass computes all of them.
        return END_TO_END_PASS_FRACTION * len(plan.test_time_transforms)
    if plan.mode in (TrainingMode.HEAD_TRAINING, TrainingMode.ENSEMBLE):
        return FEATURE_EXTRACTION_FRACTION / 2
    return FEATURE_EXTRACTION_FRACTION


def _measure_decoding_seconds(preprocessor: Preprocessor, samples: Sequence[Sample]) -> float:
    """Return the wall-clock time per sample when all decoding threads are busy."""
    start_time = time.monotonic()
    decoded_count = 0
    for sample in sample_evenly(samples, 6):
        with suppress(UnreadableError):
            preprocessor.read_array(sample.source)
        decoded_count += 1
        if time.monotonic() - start_time > 1:  # A single recording may be an hour long.
            break
    return (time.monotonic() - start_time) / decoded_count / min(get_cpu_count(), 8)
