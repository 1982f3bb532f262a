"""Unbalanced classes: two unit Gaussians, whose posterior and best threshold are known."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils.class_weight import compute_sample_weight
from support.images import create_image_arrays
from support.training import train_quickly

import hubel
from hubel.errors import UsageError
from hubel.tasks.calibration import fit_temperature_and_prior
from hubel.tasks.class_weights import ACCURACY_WEIGHT, compute_default_weights
from hubel.tasks.classification import ClassificationTask

SEPARATION = 2


def create_task(**fields):
    return ClassificationTask(class_names=["common", "rare"], **fields)


def draw_outputs(class_counts, seed=0):
    """Return the logits of a model that assumes equal classes, and the targets."""
    targets = np.repeat([0, 1], class_counts)
    values = np.random.default_rng(seed).normal(SEPARATION * (targets - 0.5))
    return np.outer(SEPARATION * values, [-0.5, 0.5]).astype(np.float32), targets


def test_probabilities_match_the_true_posterior():
    outputs, targets = draw_outputs([19_000, 1000])
    expected = expit(outputs[:, 1] - outputs[:, 0] + np.log(1 / 19))
    probabilities = create_task().calibrate_outputs(outputs, targets)
    np.testing.assert_allclose(probabilities[:, 1], expected, atol=0.03)


def test_a_balanced_validation_split_removes_the_bias_of_unbalanced_training():
    outputs, targets = draw_outputs([2000, 2000])
    task = create_task(training_counts=[1900, 100])
    probabilities = task.calibrate_outputs(outputs + np.log([0.95, 0.05]), targets)
    assert probabilities[:, 1].mean() == pytest.approx(0.5, abs=0.01)


def test_the_calibration_minimizes_the_log_loss_as_scipy_does():
    rng, counts = np.random.default_rng(0), np.array([3000, 600, 120])
    targets = np.repeat([0, 1, 2], counts)
    outputs = (np.eye(3)[targets] * 0.4 + rng.normal(0, 0.3, (len(targets), 3))).astype("f4")

    def compute_loss(logits):
        return -log_softmax(logits, 1)[np.arange(len(targets)), targets].mean()

    expected = minimize(lambda p: compute_loss(p[0] * outputs + p[1] * np.log(counts)), [1, 0]).fun
    calibration = fit_temperature_and_prior(outputs, targets, counts)
    assert compute_loss(calibration(outputs)) == pytest.approx(expected, abs=1e-4)


def test_the_decision_rule_is_the_best_threshold_for_its_objective():
    outputs, targets = draw_outputs([19_000, 1000])
    probabilities = create_task().calibrate_outputs(outputs, targets)
    task = create_task().fit_decision_rule(probabilities, targets)

    def compute_objective(predicted):
        accuracy = np.mean(predicted == targets)
        return ACCURACY_WEIGHT * accuracy + balanced_accuracy_score(targets, predicted)

    best = max(compute_objective(probabilities[:, 1] > t) for t in np.linspace(0.02, 0.6, 30))
    assert compute_objective(task.predict_targets(probabilities)) == pytest.approx(best, abs=0.005)


def test_accuracy_is_not_given_up_without_a_gain_in_balanced_accuracy():
    targets = np.repeat([0, 1], [95, 5])
    probabilities = np.where(targets[:, None] == 0, [0.6, 0.4], [0.1, 0.9])
    assert create_task().fit_decision_rule(probabilities, targets).decision_weights == {}


def test_the_top_label_is_the_predicted_label_with_its_own_probability():
    task = create_task(decision_weights={"rare": 3})
    [decoded] = task.decode_predictions(np.array([[0.7, 0.3]]), top_k=2)
    assert (decoded.labels, decoded.confidence) == (["rare"], 0.3)
    assert decoded.top == [("rare", 0.3), ("common", 0.7)]


def test_an_export_carries_the_decision_weights():
    metadata = create_task(decision_weights={"rare": 3}).get_onnx_metadata()
    assert json.loads(metadata["class_weights"]) == [1, 3]


@given(st.lists(st.integers(1, 10_000), min_size=2, max_size=20))
def test_a_rarer_class_never_has_a_lower_weight(counts):
    weights = compute_default_weights(np.array(sorted(counts)))
    assert (np.diff(weights) <= 0).all()


@given(st.lists(st.integers(100, 200), min_size=2, max_size=20))
def test_roughly_equal_classes_are_not_weighted(counts):
    assert (compute_default_weights(np.array(counts)) == 1).all()


@pytest.mark.parametrize(
    ("class_weight", "equivalent"),
    [("balanced", "balanced"), ("none", None), ({"rare": 4}, {0: 1, 1: 4})],
)
def test_sample_weights_equal_scikit_learns(class_weight, equivalent):
    targets = np.repeat([0, 1], [90, 10])
    expected = compute_sample_weight(equivalent, targets)
    weights = create_task(class_weight=class_weight).compute_sample_weights(targets)
    np.testing.assert_allclose(weights, expected / expected.mean(), rtol=1e-6)


def test_class_weights_are_matched_by_name_and_stored():
    train_quickly(create_image_arrays({"disc": 9, "bars": 9}), "model", class_weight={"DISC": 2})
    assert hubel.load("model").card.task.class_weight == {"disc": 2}


def test_a_weight_for_an_unknown_class_is_an_error():
    with pytest.raises(UsageError, match="no class 'square'"):
        train_quickly(create_image_arrays({"disc": 9, "bars": 9}), class_weight={"square": 2})


def test_class_weight_is_rejected_for_another_task():
    with pytest.raises(UsageError, match="`class_weight` does not apply"):
        train_quickly(create_image_arrays({"disc": 9}), task="multilabel", class_weight="none")
