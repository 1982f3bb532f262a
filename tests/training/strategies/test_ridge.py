from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from hubel.core.task import Calibration
from hubel.data.array_store import ArrayStore
from hubel.nn.heads import MultiScaleHead
from hubel.tasks.classification import ClassificationTask
from hubel.training.strategies.ridge import RidgeConfig, RidgeProblem

INDICES = np.arange(40)
PENALTY = 7.0
SEEDS = st.integers(0, 999)
BLOCK_COUNTS = st.integers(1, 3)


def create_head():
    return MultiScaleHead([10, 30], 3, rms_normalize=False)


def create_problem(seed):
    rng = np.random.default_rng(seed)
    targets = rng.permutation(np.repeat([0, 1, 2], [20, 12, 8]))
    rows = rng.normal(size=(40, 130)) * rng.uniform(0.5, 5, 130) + targets[:, None]
    features = ArrayStore(40, (130,), np.float32)
    for index, row in enumerate(rows.astype(np.float32)):
        features.write_row([index], row.tobytes())
    return RidgeProblem(
        features=features,
        block_ends=create_head().block_ends,
        task=ClassificationTask(class_names=list("abc")),
        targets=targets,
        group_ids=rng.integers(25, size=40),
    )


def solve_problem(seed, block_count):
    return create_problem(seed).solve_head(INDICES, RidgeConfig(PENALTY, block_count))


def predict_with_scikit_learn(solution, train_indices):
    problem = solution.problem
    column_count = problem.block_ends[solution.config.block_count - 1]
    features = solution.equations.read_standardized_features(INDICES)[:, :column_count].numpy()
    targets = np.eye(3)[problem.targets]
    weights = problem.task.compute_sample_weights(problem.targets)
    ridge = Ridge(PENALTY)
    ridge.fit(features[train_indices], targets[train_indices], weights[train_indices])
    return ridge.predict(features)


@given(SEEDS, BLOCK_COUNTS)
def test_outputs_match_scikit_learn(seed, block_count):
    solution = solve_problem(seed, block_count)
    expected = predict_with_scikit_learn(solution, INDICES)
    assert solution.compute_outputs(INDICES) == pytest.approx(expected, abs=2e-3)


@given(SEEDS, BLOCK_COUNTS)
def test_leave_one_out_outputs_match_a_refit_without_the_group(seed, block_count):
    solution = solve_problem(seed, block_count)
    is_left_out = solution.problem.group_ids == solution.problem.group_ids[0]
    expected = predict_with_scikit_learn(solution, INDICES[~is_left_out])[is_left_out]
    assert solution.compute_leave_one_out_outputs()[is_left_out] == pytest.approx(
        expected, abs=2e-3
    )


@given(SEEDS, BLOCK_COUNTS)
def test_copied_weights_compute_the_calibrated_outputs(seed, block_count):
    solution = solve_problem(seed, block_count)
    head = create_head()
    solution.copy_weights(head, Calibration(np.full(3, 2, np.float32), np.ones(3, np.float32)))
    logits = head(torch.from_numpy(solution.problem.features[INDICES])).detach().numpy()
    assert logits == pytest.approx(2 * predict_with_scikit_learn(solution, INDICES) + 1, abs=5e-3)


def test_selected_config_has_the_lowest_leave_one_out_loss():
    solution = create_problem(0).fit_head(INDICES)
    assert len(solution.selection_losses) == 9
    assert solution.selection_losses[solution.config] == min(solution.selection_losses.values())


@pytest.mark.gpu
def test_cuda_solution_matches_the_cpu():
    expected = solve_problem(0, 3)
    problem = replace(expected.problem, device=torch.device("cuda"))
    solution = problem.solve_head(INDICES, expected.config)
    assert solution.weight.is_cuda
    assert solution.compute_leave_one_out_outputs() == pytest.approx(
        expected.compute_leave_one_out_outputs(), abs=2e-3
    )
