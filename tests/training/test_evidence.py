from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from hubel import Recipe
from hubel.core.significance import JACKKNIFE_BLOCK_COUNT
from hubel.tasks.classification import ClassificationTask
from hubel.training.candidate import Candidate
from hubel.training.evidence import compare_losses
from hubel.training.selection import cross_fit_selection, rank_candidates

TASK = ClassificationTask(class_names=["a", "b"], class_weight="none")
TARGETS = np.arange(200) % 2


def draw_outputs(separation, seed):
    noise = np.random.default_rng(seed).normal(size=(len(TARGETS), 2))
    return (np.eye(2)[TARGETS] * separation + noise).astype(np.float32)


def create_candidate(outputs, recipe=None):
    groups = SimpleNamespace(similar_ids=np.arange(len(TARGETS)))
    data = SimpleNamespace(task=TASK, targets=TARGETS, groups=groups)
    predictions = TASK.calibrate_outputs(outputs, TARGETS)
    return Candidate(
        strategy=SimpleNamespace(prepared=SimpleNamespace(data=data, recipe=recipe or Recipe())),
        results=[],
        validation_indices=np.arange(len(TARGETS)),
        validation_outputs=outputs,
        validation_error=TASK.compute_error(predictions, TARGETS),
        validation_loss=TASK.compute_loss(predictions, TARGETS),
    )


def create_marginally_better_outputs(outputs):
    """Correct one error, and add noise that makes the losses differ from sample to sample."""
    changed = outputs * np.random.default_rng(0).uniform(0.8, 1.2, (len(outputs), 1))
    index = np.flatnonzero(outputs.argmax(1) != TARGETS)[0]
    changed[index] = 0.01 * np.eye(2)[TARGETS[index]]
    return changed


def test_the_standard_error_is_that_of_the_paired_group_means():
    first, second = (TASK.activate_logits(draw_outputs(1, seed)) for seed in (0, 1))
    group_ids = np.arange(len(TARGETS)) % JACKKNIFE_BLOCK_COUNT
    rows = np.arange(len(TARGETS))
    differences = np.log(second[rows, TARGETS]) - np.log(first[rows, TARGETS])
    group_means = differences.reshape(-1, JACKKNIFE_BLOCK_COUNT).mean(0)
    expected = differences.mean(), stats.sem(group_means)
    assert compare_losses(TASK, first, second, TARGETS, group_ids) == pytest.approx(expected, 1e-3)


def test_a_single_group_is_no_evidence():
    first, second = (TASK.activate_logits(draw_outputs(size, 0)) for size in (0, 5))
    assert compare_losses(TASK, first, second, TARGETS, np.zeros(len(TARGETS), int))[1] == np.inf


def test_a_clearly_better_candidate_is_selected():
    cheap, costly = (create_candidate(draw_outputs(size, size)) for size in (1, 3))
    assert rank_candidates([cheap, costly])[0] is costly


def test_the_cheaper_candidate_is_kept_if_the_gain_is_within_the_noise():
    outputs = draw_outputs(1, 0)
    cheap, costly = map(create_candidate, [outputs, create_marginally_better_outputs(outputs)])
    assert costly.validation_error < cheap.validation_error
    assert rank_candidates([cheap, costly])[0] is cheap


def test_requested_fine_tuning_only_needs_the_lower_error():
    outputs, recipe = draw_outputs(1, 0), Recipe(epochs=3)
    cheap = create_candidate(outputs, recipe)
    costly = create_candidate(create_marginally_better_outputs(outputs), recipe)
    assert rank_candidates([cheap, costly])[0] is costly


def test_cross_fitting_chooses_a_clearly_better_candidate_for_every_sample():
    candidates = [create_candidate(draw_outputs(size, size)) for size in (1, 3)]
    assert cross_fit_selection(candidates).tolist() == [1] * len(TARGETS)


def test_cross_fitting_removes_the_bias_of_the_best_of_random_candidates():
    naive_accuracies, cross_fitted_accuracies = [], []
    for seed in range(0, 120, 4):
        outputs = np.stack([draw_outputs(0, seed + index) for index in range(4)])
        candidates = [create_candidate(array, Recipe(epochs=3)) for array in outputs]
        naive_accuracies.append(1 - rank_candidates(candidates)[0].validation_error)
        chosen = outputs[cross_fit_selection(candidates), np.arange(len(TARGETS))]
        cross_fitted_accuracies.append(np.mean(chosen.argmax(1) == TARGETS))
    assert np.mean(naive_accuracies) > 0.53
    assert np.mean(cross_fitted_accuracies) == pytest.approx(0.5, abs=0.015)
