import numpy as np
import pytest
from scipy import stats

from hubel.tasks.anomaly.thresholds import (
    estimate_selected_recall,
    fit_threshold,
    select_threshold,
)


def draw_scores(rng, count, median=1):
    return median * rng.lognormal(0, 0.1, count)


@pytest.mark.parametrize(
    ("distribution", "count", "is_guaranteed"),
    [(stats.pareto(3), 150, True), (stats.lognorm(0.2), 5, False), (stats.lognorm(0.2), 20, False)],
)
def test_the_rate_holds_on_new_data_nine_times_in_ten(distribution, count, is_guaranteed):
    samples = distribution.rvs((400, count), random_state=0)
    rules = [fit_threshold(scores, np.arange(count), 0.05) for scores in samples]
    rates = distribution.sf([rule.threshold for rule in rules])
    assert 0.87 <= np.mean(rates <= 0.05) <= 0.97
    assert {rule.is_guaranteed for rule in rules} == {is_guaranteed}


def test_five_scores_use_the_published_tolerance_factor():
    logs = np.array([-0.2, -0.1, 0, 0.1, 0.2])
    threshold = fit_threshold(np.exp(logs), np.arange(5), 0.05).threshold
    # The one-sided normal factor for 95% coverage at 90% confidence.
    assert np.log(threshold) / logs.std(ddof=1) == pytest.approx(3.400, abs=0.01)


def test_copies_do_not_count_as_independent_scores():
    scores = draw_scores(np.random.default_rng(0), 10).repeat(10)
    assert not fit_threshold(scores, np.arange(10).repeat(10), 0.05).is_guaranteed


def test_equal_scores_are_below_their_threshold():
    assert 1 < fit_threshold(np.ones(6), np.arange(6), 0.05).threshold < 1.01


@pytest.mark.parametrize(
    ("defect_count", "defect_median", "expected_rate"),
    [(0, 1, 0.05), (2, 3, 0.05), (10, 3, 0.005), (30, 1.15, 0.2)],
)
def test_defects_select_the_rate(defect_count, defect_median, expected_rate):
    rng = np.random.default_rng(0)
    defect_scores = draw_scores(rng, defect_count, defect_median)
    rule = select_threshold(draw_scores(rng, 600), np.arange(600), defect_scores)
    assert rule.false_positive_rate == expected_rate


def test_a_defect_cannot_select_the_threshold_that_finds_it():
    normal_scores, group_ids = draw_scores(np.random.default_rng(0), 600), np.arange(600)
    defect_scores = np.array([1.2, 3, 3])
    assert select_threshold(normal_scores, group_ids, defect_scores).threshold < 1.2
    assert estimate_selected_recall(normal_scores, group_ids, defect_scores) == 2 / 3
