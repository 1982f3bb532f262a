import numpy as np
import pytest
from hypothesis import given, strategies
from scipy import stats

from hubel.core.significance import compute_paired_p_value, is_better_than_chance


@given(strategies.integers(0, 200), strategies.integers(1, 200))
def test_paired_test_is_the_exact_mcnemar_test(first_count, second_count):
    first = np.array([True] * first_count + [False] * second_count + [True, False])
    second = np.append(~first[:-2], [True, False])
    expected = stats.binomtest(first_count, first_count + second_count).pvalue
    p_value = compute_paired_p_value(first, second, np.arange(len(first)))
    assert p_value == pytest.approx(expected, abs=1e-9)


def test_paired_test_swaps_whole_groups():
    first, second = np.random.default_rng(0).random((2, 60)) < [[0.8], [0.5]]
    group_ids = np.arange(60) % 9
    sums = [np.bincount(group_ids, is_correct) for is_correct in (first, second)]
    expected = stats.permutation_test(sums, lambda a, b: (a - b).sum(), permutation_type="samples")
    assert compute_paired_p_value(first, second, group_ids) == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("copy_count", [1, 8])
def test_random_predictions_are_rarely_better_than_chance(copy_count):
    trials = np.eye(3, dtype=bool)[np.random.default_rng(0).integers(3, size=(300, 2, 60))]
    group_ids = np.arange(60).repeat(copy_count)
    results = [is_better_than_chance(*trial[:, group_ids], group_ids) for trial in trials]
    assert np.mean(results) < 0.02


def test_predicting_the_largest_class_is_no_better_than_chance():
    expected = np.eye(2, dtype=bool)[[0] * 95 + [1] * 5]
    assert is_better_than_chance(expected[[0] * 100], expected, np.arange(100)) is False


def test_finding_a_rare_class_is_better_than_chance_despite_a_lower_accuracy():
    expected = np.eye(2, dtype=bool)[[0] * 95 + [1] * 5]
    predicted = np.eye(2, dtype=bool)[[0] * 85 + [1] * 15]
    assert is_better_than_chance(predicted, expected, np.arange(100)) is True


def test_chance_is_undefined_for_a_single_class():
    expected = np.eye(2, dtype=bool)[[0] * 10]
    assert is_better_than_chance(expected, expected, np.arange(10)) is None
