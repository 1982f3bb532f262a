import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from hubel.labeling import learner
from hubel.labeling.projection import Projection

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(3, 2, (20, 5)).astype(np.float32)
TARGETS = RNG.random((20, 3), np.float32)


def test_solver_matches_scikit_learn():
    weights = np.linspace(0.1, 2, 20, dtype=np.float32)
    expected = Ridge(0.3 * weights.sum() + learner.MIN_PENALTY).fit(INPUTS, TARGETS, weights)
    weight, bias = learner.RidgeSolver(INPUTS, weights, 0.3).solve_weights(TARGETS)
    assert INPUTS @ weight + bias == pytest.approx(expected.predict(INPUTS), abs=1e-4)


def test_leave_one_out_outputs_match_refitting():
    expected = cross_val_predict(Ridge(learner.MIN_PENALTY), INPUTS, TARGETS, cv=LeaveOneOut())
    solver = learner.RidgeSolver(INPUTS, np.ones(20, np.float32), 0)
    assert solver.compute_leave_one_out_outputs(TARGETS) == pytest.approx(expected, abs=1e-4)


def test_self_training_improves_on_a_few_labels():
    rng = np.random.default_rng(0)
    is_member = np.arange(600)[:, None] % 3 == np.arange(3)
    embeddings = rng.normal(0, 1, (600, 60)) + is_member @ rng.normal(0, 0.45, (3, 60))
    embeddings = 5 * embeddings.astype(np.float32)
    examples = learner.Examples(np.arange(6), is_member[:6], np.ones(6, np.float32))
    supervised = learner.fit_supervised_head(embeddings, examples, is_multilabel=False)
    refined = learner.SelfTrainer(embeddings, np.arange(600)).refine_head(supervised, examples)
    supervised_error, refined_error = (
        (head.predict_targets(head.compute_outputs(embeddings)) != is_member).any(1).mean()
        for head in (supervised, refined)
    )
    assert refined_error < supervised_error / 2


@pytest.mark.parametrize("is_multilabel", [False, True])
def test_new_class_grows_from_a_few_examples_against_an_earlier_model(is_multilabel):
    rng = np.random.default_rng(0)
    is_member = np.arange(300)[:, None] % 3 == np.arange(3)
    embeddings = 5 * (rng.normal(0, 1, (300, 60)) + is_member @ rng.normal(0, 1, (3, 60)))
    examples = learner.Examples(np.arange(9), is_member[:9], np.ones(9))
    old_targets = np.minimum(np.arange(9, 300) % 3, 1)[:, None] == np.arange(3)
    priors = learner.Examples(np.arange(9, 300), old_targets, np.full(291, 0.03))
    head = learner.fit_head_with_priors(embeddings, examples, priors, is_multilabel)
    is_new_class = head.predict_targets(head.compute_outputs(embeddings))[:, 2]
    assert (is_new_class == is_member[:, 2]).mean() > 0.95


def test_projection_is_a_principal_component_analysis():
    standardized = (INPUTS - INPUTS.mean(0)) / INPUTS.std(0)
    embeddings = Projection.fit(standardized, [5])(standardized)
    assert abs(embeddings[:, :5]) == pytest.approx(abs(PCA().fit_transform(standardized)), abs=1e-3)
    assert not embeddings[:, 5:].any()
