import numpy as np
import pytest
from hypothesis import given, strategies
from scipy import stats
from sklearn import metrics

from hubel.tasks.metrics import (
    compute_accuracy_metrics,
    compute_auroc,
    compute_precision_recall_curve,
    compute_roc_curve,
    compute_wilson_interval,
)


@given(strategies.integers(1, 500), strategies.floats(0, 1))
def test_wilson_interval_matches_scipy(count, fraction):
    correct_count = round(count * fraction)
    expected = stats.binomtest(correct_count, count).proportion_ci(method="wilson")
    assert compute_wilson_interval(correct_count, count) == pytest.approx(list(expected), abs=1e-6)


@pytest.fixture
def accuracy_metrics():
    confidences = np.array([0.99] * 50 + [0.7] * 50)
    return compute_accuracy_metrics(confidences, np.array([True] * 75 + [False] * 25))


def test_expected_calibration_error_is_weighted_by_bin_size(accuracy_metrics):
    assert accuracy_metrics["ece"] == pytest.approx(0.5 * 0.01 + 0.5 * 0.2)


def draw_tied_scores(seed):
    rng = np.random.default_rng(seed)
    is_positive = np.append(rng.random(40) < 0.3, [True, False])
    return (is_positive + rng.normal(size=42)).round(1), is_positive


@given(strategies.integers(0, 1000))
def test_roc_curve_and_its_area_match_scikit_learn(seed):
    scores, is_positive = draw_tied_scores(seed)
    expected = metrics.roc_curve(is_positive, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(compute_roc_curve(scores, is_positive), expected)
    expected_area = metrics.roc_auc_score(is_positive, scores)
    assert compute_auroc(scores, is_positive) == pytest.approx(expected_area)


@given(strategies.integers(0, 1000))
def test_precision_recall_curve_matches_scikit_learn(seed):
    scores, is_positive = draw_tied_scores(seed)
    precisions, recalls, _ = metrics.precision_recall_curve(is_positive, scores)
    expected = recalls[-2::-1], precisions[-2::-1]
    np.testing.assert_allclose(compute_precision_recall_curve(scores, is_positive), expected)


@pytest.mark.parametrize("is_positive", [True, False])
def test_auroc_is_undefined_for_one_kind_of_sample(is_positive):
    assert compute_auroc(np.array([0.2, 0.7]), np.full(2, is_positive)) is None
