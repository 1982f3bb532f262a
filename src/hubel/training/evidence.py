"""The statistics by which candidates are started and selected."""

from typing import NamedTuple

import numpy as np

from hubel.core.significance import estimate_jackknife_error
from hubel.core.task import Task
from hubel.core.types import FloatArray, IndexArray, Targets
from hubel.training.candidate import Candidate


class ProbeEvidence(NamedTuple):
    """What a linear probe reveals about a task, from held-out outputs for all of its samples.

    Attributes:
        error: The task's error.
        skill: The fraction of a constant prediction's loss that the probe removes.
        early_stage_gain: The fraction of the loss with the last stage's mean alone that the other
            features remove.
    """

    error: float
    skill: float
    early_stage_gain: float


def measure_probe(probe: Candidate) -> ProbeEvidence:
    """Score `probe` by leave-one-out, which varies far less than a small validation split."""
    data, result = probe.prepared.data, probe.results[0]
    indices, outputs = result.compute_training_outputs(data)
    task, targets = data.task, data.targets[indices]
    predictions = task.calibrate_outputs(outputs, targets)
    error = task.fit_decision_rule(predictions, targets).compute_error(predictions, targets)
    losses = result.ridge_solution.selection_losses
    last_stage_loss = min(loss for config, loss in losses.items() if config.block_count == 1)
    return ProbeEvidence(
        error=error,
        skill=_compute_reduction(
            compute_constant_loss(task, targets), task.compute_loss(predictions, targets)
        ),
        early_stage_gain=_compute_reduction(last_stage_loss, min(losses.values())),
    )


def compute_constant_loss(task: Task, targets: Targets) -> float:
    """Return the loss of predicting the mean of `targets` for every sample."""
    mean_target = task.get_dense_targets(targets).mean(0, dtype=np.float32)
    constant = task.calibrate_outputs(np.tile(mean_target, (len(targets), 1)), targets)
    return task.compute_loss(constant, targets)


def is_significantly_better(candidate: Candidate, baseline: Candidate) -> bool:
    """Return whether `candidate` errs no more often, and has a lower loss by a standard error."""
    data, indices = baseline.prepared.data, baseline.validation_indices
    if not len(indices) or candidate.validation_error > baseline.validation_error:
        return False
    task, targets = data.task, data.targets[indices]
    gain, standard_error = compare_losses(
        task,
        task.calibrate_outputs(baseline.validation_outputs, targets),
        task.calibrate_outputs(candidate.validation_outputs, targets),
        targets,
        data.groups.similar_ids[indices],
    )
    return gain > standard_error


def compare_losses(
    task: Task, first: FloatArray, second: FloatArray, targets: Targets, group_ids: IndexArray
) -> tuple[float, float]:
    """Return the loss of the predictions `first` minus that of `second`, and its standard error."""

    def compute_difference(rows: IndexArray) -> float:
        first_loss = task.compute_loss(first[rows], targets[rows])
        return first_loss - task.compute_loss(second[rows], targets[rows])

    standard_error, _ = estimate_jackknife_error(compute_difference, group_ids)
    return compute_difference(np.arange(len(targets))), standard_error


def _compute_reduction(before: float, after: float) -> float:
    return 1 - after / before if before > 0 else 0
