"""Selects among a task's alternative encodings of its targets, such as a regression's roots."""

from dataclasses import replace

from hubel import ranks
from hubel.core.types import IndexArray
from hubel.training.prepared import PreparedRun
from hubel.training.strategies.linear_probe import create_ridge_problem

MAX_SAMPLE_COUNT = 1000


def select_task_variant(prepared: PreparedRun, train_indices: IndexArray) -> PreparedRun:
    """Return the run whose task gives a linear probe the lowest leave-one-out loss.

    Without frozen features, each variant would cost a training run, so the task's default stays.
    This is a collective.
    """
    data, model = prepared.data, prepared.model
    variants = data.task.list_variants(data.targets[train_indices])
    if len(variants) < 2 or model.features is None or model.plan.mode.trains_head:
        return prepared
    problem = create_ridge_problem(prepared, model.network, model.features)
    problem = replace(problem, block_counts=problem.block_counts[-1:])
    indices = problem.sample_groups(train_indices, MAX_SAMPLE_COUNT)
    losses = [
        min(replace(problem, task=task).fit_head(indices).selection_losses.values())
        for task in variants
    ]
    best_index = ranks.broadcast_value(losses.index(min(losses)))
    return replace(prepared, data=replace(data, task=variants[best_index]))
