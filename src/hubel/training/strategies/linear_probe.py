"""The linear probe: a frozen backbone, and a linear head that is solved by ridge regression."""

from dataclasses import replace
from typing import override

import numpy as np
import torch

from hubel.core.types import IndexArray
from hubel.data.array_store import ArrayStore
from hubel.nn.network import Network
from hubel.training.candidate import Candidate, FoldResult
from hubel.training.prepared import PreparedRun
from hubel.training.strategies.base import Strategy
from hubel.training.strategies.ridge import RidgeProblem
from hubel.utils.logging import format_count, logger


class LinearProbeStrategy(Strategy):
    """Solves the head on the features of the frozen backbone, without gradient descent."""

    @property
    @override
    def name(self) -> str:
        return "frozen backbone"

    @property
    @override
    def description(self) -> str:
        return "linear probe"

    @override
    def fit_candidate(self) -> Candidate:
        candidate = super().fit_candidate()
        if validation_count := len(candidate.validation_indices):
            logger.info(
                f"Linear probe: validation loss {candidate.validation_loss:.3f}, validation error "
                f"{candidate.validation_error:.1%} ({format_count(validation_count, 'sample')})"
            )
        return candidate

    @override
    def fit_fold(self, fold_index: int) -> FoldResult:
        return fit_linear_probe(self.prepared, self.folds[fold_index].train_indices)

    @override
    def refit_model(self, candidate: Candidate) -> FoldResult:
        return refit_ridge_head(candidate.results[0])


def fit_linear_probe(prepared: PreparedRun, indices: IndexArray) -> FoldResult:
    """Fit a ridge head to the frozen features of the samples at `indices`."""
    model = prepared.model
    assert model.features is not None, f"mode={model.plan.mode} extracts no features"
    return fit_ridge_head(prepared, model.network, model.features, indices)


def fit_ridge_head(
    prepared: PreparedRun, network: Network, features: ArrayStore, indices: IndexArray
) -> FoldResult:
    """Fit a ridge head to the `features` that `network` computed for the samples at `indices`."""
    problem = create_ridge_problem(prepared, network, features)
    return FoldResult(network=network, features=features, head=problem.fit_head(indices))


def create_ridge_problem(
    prepared: PreparedRun, network: Network, features: ArrayStore
) -> RidgeProblem:
    """Return the regression of the run's targets on the `features` that `network` computed."""
    data, device = prepared.data, prepared.model.device_context.device
    return RidgeProblem(
        features=features,
        block_ends=network.head.block_ends,
        block_counts=network.head.block_counts,
        task=data.task,
        targets=data.targets,
        group_ids=data.groups.similar_ids,
        # MPS lacks some of the factorizations.
        device=device if device.type == "cuda" else torch.device("cpu"),
    )


def refit_ridge_head(result: FoldResult) -> FoldResult:
    """Solve the head of `result` again on all samples, with the same features and penalty."""
    solution = result.ridge_solution
    all_indices = np.arange(len(solution.problem.targets))
    return replace(result, head=solution.problem.solve_head(all_indices, solution.config))


def compute_learning_curve(candidate: Candidate) -> list[tuple[float, float]]:
    """Return (sample count, validation error) for 1/8, 1/4, 1/2 and all of a probe's first fold."""
    fold, solution = candidate.folds[0], candidate.results[0].ridge_solution
    if not len(fold.validation_indices):
        return []
    task, targets = solution.problem.task, solution.problem.targets[fold.validation_indices]
    curve: list[tuple[float, float]] = []
    for stride in (8, 4, 2, 1):
        indices = fold.train_indices[::stride]
        if len(indices) >= task.output_count:
            head = solution.problem.solve_head(indices, solution.config) if stride > 1 else solution
            outputs = head.compute_outputs(fold.validation_indices)
            error = task.compute_error(task.calibrate_outputs(outputs, targets), targets)
            curve.append((len(indices), error))
    return curve
