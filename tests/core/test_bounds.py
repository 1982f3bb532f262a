import numpy as np
import pytest
from hypothesis import given, strategies
from scipy import stats

from hubel.core.bounds import (
    compute_min_sample_count,
    count_allowed_errors,
    estimate_design_effect,
    find_accuracy_threshold,
    find_lower_bound,
)


def compute_clopper_pearson_bound(error_count, sample_count):
    return stats.beta.ppf(0.9, error_count + 1, sample_count - error_count)


@given(strategies.integers(2, 50_000), strategies.floats(0.001, 0.5))
def test_allowed_errors_are_the_most_within_the_clopper_pearson_bound(sample_count, error_rate):
    count = count_allowed_errors(sample_count, error_rate)
    assert count < 0 or compute_clopper_pearson_bound(count, sample_count) <= error_rate
    assert compute_clopper_pearson_bound(count + 1, sample_count) > error_rate


@pytest.mark.parametrize(("error_rate", "expected"), [(0.1, 22), (0.05, 45), (0.01, 230)])
def test_min_sample_count_is_that_of_the_success_run_theorem(error_rate, expected):
    assert compute_min_sample_count(error_rate) == expected
    assert find_lower_bound(np.arange(expected), error_rate) == 0
    assert find_lower_bound(np.arange(expected - 1), error_rate) is None


def test_copies_have_the_design_effect_of_their_number():
    values = np.random.default_rng(0).normal(size=100)
    assert estimate_design_effect(values.repeat(4), np.arange(100).repeat(4)) == pytest.approx(4)


def test_groups_of_independent_samples_have_almost_no_design_effect():
    values = np.random.default_rng(0).normal(size=4000)
    assert estimate_design_effect(values, np.arange(1000).repeat(4)) < 1.15


@pytest.mark.parametrize("copy_count", [1, 5])
def test_lower_bound_holds_nine_times_in_ten(copy_count):
    # A bound on uniform scores equals its own miss rate.
    samples = np.random.default_rng(0).random((500, 200)).repeat(copy_count, 1)
    group_ids = np.arange(200).repeat(copy_count)
    bounds = np.array([find_lower_bound(scores, 0.05, group_ids) for scores in samples])
    assert 0.88 < np.mean(bounds <= 0.05) < 0.97


@pytest.mark.parametrize("overconfidence", [1, 2])
def test_accuracy_threshold_holds_nine_times_in_ten(overconfidence):
    # Error probabilities are uniform in 0..0.4, so those up to a limit average half of it.
    rng, true_error_rates = np.random.default_rng(0), []
    for _ in range(150):
        error_probabilities = rng.uniform(0, 0.4, 600)
        confidences = 1 - error_probabilities / overconfidence
        threshold = find_accuracy_threshold(confidences, rng.random(600) > error_probabilities, 0.9)
        if threshold is not None:
            true_error_rates.append((1 - threshold) * overconfidence / 2)
    assert len(true_error_rates) > 60
    assert np.sum(np.array(true_error_rates) > 0.1) <= 15


def test_a_few_correct_predictions_support_no_threshold():
    assert find_accuracy_threshold(np.linspace(0.99, 1, 100), np.ones(100, bool), 0.98) is None


def test_a_perfect_model_needs_no_threshold():
    assert find_accuracy_threshold(np.linspace(0.99, 1, 200), np.ones(200, bool), 0.98) == 0
