"""A linear head that is solved in closed form, by ridge regression on the targets.

On pretrained features this is as accurate as logistic regression. It needs one pass over the
features, and yields each sample's leave-one-out output: the output of a head that was fitted
without that sample's group. Those outputs select the penalty, calibrate the confidence and
reveal label errors.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from hubel.core.task import Calibration, Task
from hubel.core.types import Array, FloatArray, IndexArray, Targets
from hubel.data.array_store import ArrayStore
from hubel.nn.heads import Head, compute_feature_scale
from hubel.runtime.device import DeviceContext

# The penalties to try, as multiples of the sample count.
PENALTY_FACTORS = (0.06, 0.3, 1.5, 7.5)
# The last block describes the spatial layout: it has many features, but little information.
LAYOUT_BLOCK_SCALE = 0.7
MAX_SELECTION_SAMPLE_COUNT = 2000
MAX_CALIBRATION_SAMPLE_COUNT = 50_000
# The limit on samples x outputs that are held in memory at once.
MAX_OUTPUT_COUNT = 2**25
# A smaller penalty would let float32 rounding make the matrix of a large dataset indefinite.
_MIN_PENALTY_FACTOR = 1e-3
_BIAS_PENALTY_FACTOR = 1e-4
# Features with a lower mean variance differ only by rounding errors.
_ROUNDING_VARIANCE = 1e-11
_MIN_GROUP_COUNT = 50
_CHUNK_SIZE = 1024
_CPU = torch.device("cpu")


class RidgeConfig(NamedTuple):
    """The L2 penalty, and the number of leading blocks of features that the head uses."""

    penalty: float
    block_count: int


@dataclass(frozen=True, kw_only=True)
class RidgeProblem:
    """The features and targets of all samples. Each method takes the indices to train on.

    Attributes:
        features: One row of pooled features per sample.
        block_ends: The end column of each block of features, most informative block first.
        task: Supplies the regression targets, the sample weights and the loss.
        targets: The ground truth.
        group_ids: Samples with the same ID are left out together.
        block_counts: The numbers of leading blocks that `fit_head` tries, ascending. If it is
            empty, all are tried.
        penalty_factors: The penalties that `fit_head` tries, as multiples of the sample count.
        device: Where the system is built and solved.
    """

    features: ArrayStore
    block_ends: Sequence[int]
    task: Task
    targets: Targets
    group_ids: IndexArray
    block_counts: Sequence[int] = ()
    penalty_factors: Sequence[float] = PENALTY_FACTORS
    device: torch.device = _CPU

    def fit_head(self, indices: IndexArray) -> "RidgeSolution":
        """Select the config with the lowest leave-one-out loss, and solve it for `indices`."""
        losses = self._compute_selection_losses(indices)
        solution = self.solve_head(indices, min(losses, key=losses.__getitem__))
        return replace(solution, selection_losses=losses)

    def solve_head(
        self, indices: IndexArray, config: RidgeConfig, sample_weights: FloatArray | None = None
    ) -> "RidgeSolution":
        """Solve for the sorted `indices`. Any `sample_weights` multiply those of the task."""
        with _disable_tf32(self.device):
            equations = self._create_equations(indices, config.block_count, sample_weights)
            weight, bias = equations.solve_weights(config.penalty)
        return RidgeSolution(equations=equations, config=config, weight=weight, bias=bias)

    def sample_groups(self, indices: IndexArray, max_count: int) -> IndexArray:
        """Return up to `max_count` of `indices`, sorted, by drawing whole groups at random."""
        group_order = np.random.default_rng(0).permutation(self.group_ids.max() + 1)
        sort_keys = group_order[self.group_ids[indices]]
        # If groups are few and large, a part of each is more informative than a few whole ones.
        if len(np.unique(sort_keys)) < _MIN_GROUP_COUNT:
            sort_keys = np.random.default_rng(0).permutation(len(indices))
        return np.sort(indices[np.argsort(sort_keys, kind="stable")[:max_count]])

    def _create_equations(
        self, indices: IndexArray, block_count: int, sample_weights: FloatArray | None = None
    ) -> "RidgeEquations":
        """Return the smaller of two equivalent systems."""
        has_few_samples = len(indices) < self.block_ends[block_count - 1]
        equations_type = DualEquations if has_few_samples else NormalEquations
        return equations_type(self, indices, block_count, sample_weights)

    def _compute_selection_losses(self, indices: IndexArray) -> dict[RidgeConfig, float]:
        indices = self.sample_groups(indices, MAX_SELECTION_SAMPLE_COUNT)
        targets = self.targets[indices]
        losses = {}
        with _disable_tf32(self.device):
            for block_count in self.block_counts or range(1, len(self.block_ends) + 1):
                equations = self._create_equations(indices, block_count)
                for factor in self.penalty_factors:
                    penalty = factor * len(indices)
                    outputs = equations.compute_leave_one_out_outputs(penalty)
                    predictions = self.task.calibrate_outputs(outputs, targets)
                    loss = self.task.compute_loss(predictions, targets)
                    losses[RidgeConfig(penalty, block_count)] = loss
        return losses


class RidgeEquations(ABC):
    """Minimizes |XW - Y|² + penalty |W|², with the rows of X and Y scaled by their weights.

    X has a constant column for the bias, followed by the standardized features. A *position* is an
    index into `indices`.

    Args:
        problem: The features and targets.
        indices: The samples to train on.
        block_count: The number of blocks of features to use.
        sample_weights: A factor on the task's weight of each sample.
    """

    def __init__(
        self,
        problem: RidgeProblem,
        indices: IndexArray,
        block_count: int,
        sample_weights: FloatArray | None = None,
    ) -> None:
        self.problem, self.indices, self.device = problem, indices, problem.device
        self.feature_count = problem.block_ends[block_count - 1]
        weights = problem.task.compute_sample_weights(problem.targets[indices])
        if sample_weights is not None:
            weights = weights * sample_weights
        self.sqrt_weights = self._to_tensor(np.sqrt(weights, dtype=np.float32))[:, None]
        self.center, self.scale = self._fit_standardization()
        self.bias_penalty = _BIAS_PENALTY_FACTOR * len(indices)
        self._build_system()

    def read_standardized_features(self, indices: IndexArray) -> Tensor:
        """Return the features in use of the samples at `indices`, centered and scaled."""
        columns = slice(self.feature_count)
        features = self._to_tensor(self.problem.features[indices][:, columns])
        return (features - self.center[columns]).mul_(self.scale[columns])

    @abstractmethod
    def solve_weights(self, penalty: float) -> tuple[Tensor, Tensor]:
        """Return the weight, as standardized features x outputs, and the bias."""

    def compute_leave_one_out_outputs(
        self, penalty: float, positions: IndexArray | None = None
    ) -> FloatArray:
        """Return each sample's outputs with its group left out.

        With H as the group's block of the hat matrix, leaving the group out multiplies its
        residuals by (I - H)⁻¹.

        Args:
            penalty: The L2 penalty.
            positions: The samples to return, or None for all.
        """
        positions = np.arange(len(self.indices)) if positions is None else positions
        batches = list(_batch_groups_by_size(self.problem.group_ids[self.indices[positions]]))
        terms = self._iterate_residuals(penalty, [positions[groups] for groups in batches])
        outputs = np.empty((len(positions), self.problem.task.output_count), np.float32)
        for groups, (residuals, hat_complements) in zip(batches, terms, strict=True):
            batch_positions = positions[groups.ravel()]
            held_out = torch.cholesky_solve(residuals, torch.linalg.cholesky(hat_complements))
            weighted_outputs = self._read_targets(batch_positions) - held_out.flatten(0, 1)
            batch_outputs = weighted_outputs / self.sqrt_weights[batch_positions]
            outputs[groups.ravel()] = batch_outputs.cpu().numpy()
        return outputs

    @abstractmethod
    def _build_system(self) -> None:
        """Compute the matrices that do not depend on the penalty."""

    @abstractmethod
    def _iterate_residuals(
        self, penalty: float, batches: Sequence[IndexArray]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield Y - XW and I - H, up to a common factor, for each groups x positions batch."""

    def _to_tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device).float()

    def _fit_standardization(self) -> tuple[Tensor, Tensor]:
        subset = self.indices[:: len(self.indices) // 4096 + 1]
        features = self._to_tensor(self.problem.features[subset])
        return features.mean(0), compute_column_scale(features, self.problem.block_ends)

    def _read_features(self, positions: IndexArray) -> Tensor:
        """Return the rows of X at `positions`, without the constant column."""
        features = self.read_standardized_features(self.indices[positions])
        return features.mul_(self.sqrt_weights[positions])

    def _read_targets(self, positions: IndexArray) -> Tensor:
        """Return the rows of Y at `positions`."""
        targets = self.problem.task.get_dense_targets(self.problem.targets[self.indices[positions]])
        return self._to_tensor(targets) * self.sqrt_weights[positions]

    def _limit_penalty(self, penalty: float) -> float:
        return max(penalty, _MIN_PENALTY_FACTOR * len(self.indices))


class NormalEquations(RidgeEquations):
    """The primal system (XᵀX + penalty) W = XᵀY, whose size is independent of the sample count."""

    @override
    def solve_weights(self, penalty: float) -> tuple[Tensor, Tensor]:
        solution = torch.cholesky_solve(self.moments, self._factorize_gram(penalty))
        return solution[1:], solution[0]

    @override
    def _build_system(self) -> None:
        column_count = 1 + self.feature_count
        self.gram = torch.zeros(column_count, column_count, device=self.device)
        self.moments = torch.zeros(column_count, self.problem.task.output_count, device=self.device)
        for positions in _split_into_chunks(np.arange(len(self.indices))):
            design = self._read_design(positions)
            self.gram.addmm_(design.T, design)
            self.moments.addmm_(design.T, self._read_targets(positions))

    @override
    def _iterate_residuals(
        self, penalty: float, batches: Sequence[IndexArray]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        factor = self._factorize_gram(penalty)
        whitened_moments = torch.linalg.solve_triangular(factor, self.moments, upper=False)
        for groups in batches:
            design = self._read_design(groups.ravel())
            whitened = torch.linalg.solve_triangular(factor.T, design, upper=True, left=False)
            residuals = self._read_targets(groups.ravel()) - whitened @ whitened_moments
            grouped = whitened.reshape(*groups.shape, -1)
            identity = (1 + 1e-5) * torch.eye(groups.shape[1], device=self.device)
            yield residuals.view(*groups.shape, -1), identity - grouped @ grouped.mT

    def _read_design(self, positions: IndexArray) -> Tensor:
        return torch.cat([self.sqrt_weights[positions], self._read_features(positions)], 1)

    def _factorize_gram(self, penalty: float) -> Tensor:
        matrix = self.gram.clone()
        matrix[0, 0] += self.bias_penalty
        matrix.diagonal()[1:] += self._limit_penalty(penalty)
        factor: Tensor = torch.linalg.cholesky(matrix)
        return factor


class DualEquations(RidgeEquations):
    """The dual system (XXᵀ + penalty) A = Y with W = XᵀA, for fewer samples than features."""

    @override
    def solve_weights(self, penalty: float) -> tuple[Tensor, Tensor]:
        coefficients = torch.cholesky_solve(self.targets, self._factorize_gram(penalty))
        weight = self._read_features(np.arange(len(self.indices))).T @ coefficients
        bias = self._get_bias_factor(penalty) * (self.sqrt_weights * coefficients).sum(0)
        return weight, bias

    @override
    def _build_system(self) -> None:
        positions = np.arange(len(self.indices))
        features = self._read_features(positions)
        self.gram = features @ features.T
        self.targets = self._read_targets(positions)

    @override
    def _iterate_residuals(
        self, penalty: float, batches: Sequence[IndexArray]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        # I - H is `penalty` times this inverse.
        inverse = torch.cholesky_inverse(self._factorize_gram(penalty))
        coefficients = inverse @ self.targets
        for groups in batches:
            yield coefficients[groups], inverse[groups[:, :, None], groups[:, None]]

    def _get_bias_factor(self, penalty: float) -> float:
        """Return the squared scale of the constant column that gives it `bias_penalty`."""
        return self._limit_penalty(penalty) / self.bias_penalty

    def _factorize_gram(self, penalty: float) -> Tensor:
        constant = self.sqrt_weights[:, 0]
        matrix = self.gram.addr(constant, constant, alpha=self._get_bias_factor(penalty))
        matrix.diagonal().add_(self._limit_penalty(penalty))
        factor: Tensor = torch.linalg.cholesky(matrix)
        return factor


@dataclass(frozen=True, kw_only=True)
class RidgeSolution:
    """A solved head, which implements `FittedHead`.

    Attributes:
        equations: The system that was solved.
        config: Its penalty and block count.
        weight: The coefficients, as standardized features x outputs.
        bias: The intercept of each output.
        selection_losses: The leave-one-out loss of each config that `fit_head` tried.
    """

    equations: RidgeEquations
    config: RidgeConfig
    weight: Tensor
    bias: Tensor
    selection_losses: Mapping[RidgeConfig, float] = field(default_factory=dict)

    @property
    def problem(self) -> RidgeProblem:
        """The features and targets."""
        return self.equations.problem

    def compute_outputs(self, indices: IndexArray) -> FloatArray:
        """Return the uncalibrated outputs for the samples at `indices`."""
        chunks = map(self.equations.read_standardized_features, _split_into_chunks(indices))
        with _disable_tf32(self.problem.device):
            outputs = [chunk @ self.weight + self.bias for chunk in chunks]
        return torch.cat(outputs).cpu().numpy()

    def compute_leave_one_out_outputs(self, positions: IndexArray | None = None) -> FloatArray:
        """Return the outputs for the training samples, or for those at `positions` among them."""
        with _disable_tf32(self.problem.device):
            return self.equations.compute_leave_one_out_outputs(self.config.penalty, positions)

    def compute_training_outputs(self) -> tuple[IndexArray, FloatArray]:
        """Return a subset of the training indices, and their leave-one-out outputs."""
        train_indices = self.equations.indices
        max_count = MAX_OUTPUT_COUNT // self.problem.task.output_count
        max_count = min(max_count, MAX_CALIBRATION_SAMPLE_COUNT)
        indices = self.problem.sample_groups(train_indices, max_count)
        return indices, self.compute_leave_one_out_outputs(np.searchsorted(train_indices, indices))

    @torch.no_grad()
    def copy_weights(self, head: Head, calibration: Calibration) -> None:
        """Set the standardization and the weights of `head` to this solution, calibrated."""
        slope, offset = map(torch.from_numpy, calibration)
        head.center.copy_(self.equations.center)
        head.scale.copy_(self.equations.scale)
        head.linear.weight.zero_()
        head.linear.weight[:, : len(self.weight)].copy_((self.weight.cpu() * slope).T)
        head.linear.bias.copy_(self.bias.cpu() * slope + offset)


def compute_column_scale(features: Tensor, block_ends: Sequence[int]) -> Tensor:
    """Return a factor for each column of `features`, which scales each block on its own."""
    boundaries = list(block_ends)[:-1]
    scale = torch.cat(list(map(_compute_block_scale, features.tensor_split(boundaries, 1))))
    if boundaries:
        scale[boundaries[-1] :] *= LAYOUT_BLOCK_SCALE
    return scale


def _compute_block_scale(features: Tensor) -> Tensor:
    """Give a constant block no weight, such as the color histogram of grayscale images."""
    is_constant = features.var(0, correction=0).mean() < _ROUNDING_VARIANCE
    return compute_feature_scale(features) * ~is_constant


def _disable_tf32(device: torch.device) -> AbstractContextManager[None]:
    """If the caller has enabled TF32, its rounding could make the Gram matrix indefinite."""
    return DeviceContext(device, uses_bfloat16=False, thread_count=1).enforce_precision()


def _split_into_chunks(indices: IndexArray) -> list[IndexArray]:
    return np.array_split(indices, len(indices) // _CHUNK_SIZE + 1)


def _batch_groups_by_size(group_ids: IndexArray) -> Iterator[IndexArray]:
    """Yield indices into `group_ids`, as groups x members, for groups of equal size."""
    order = np.argsort(group_ids, kind="stable")
    groups_by_size: dict[int, list[IndexArray]] = defaultdict(list)
    for members in np.split(order, np.flatnonzero(np.diff(group_ids[order])) + 1):
        # The cost is cubic in the size of a group, so a large one is left out in parts.
        for part in _split_into_chunks(members) if len(members) > _CHUNK_SIZE else [members]:
            groups_by_size[len(part)].append(part)
    for size, groups in groups_by_size.items():
        yield from map(np.stack, batched(groups, max(_CHUNK_SIZE // size, 1)))
