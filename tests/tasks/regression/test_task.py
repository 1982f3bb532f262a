import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from hubel.config.recipe import Recipe
from hubel.core.dataset import Sample
from hubel.errors import DataError
from hubel.tasks.regression import RegressionTask
from hubel.tasks.regression.metrics import compute_regression_metrics, find_conformal_radius
from hubel.tasks.regression.transform import TargetTransform

VALUES = st.lists(st.integers(-500, 5000), min_size=3, max_size=30, unique=True)


def fit_task(labels):
    return RegressionTask.from_samples([Sample(None, (str(x),)) for x in labels], Recipe(), "t.csv")


def simulate_predictions(count, rng):
    """Return predictions and targets whose error grows with the value."""
    roots = rng.uniform(1, 6, (count, 1))
    return np.float32(roots**2), np.float32((roots + rng.normal(0, 0.3, roots.shape)) ** 2)


def test_metrics_equal_those_of_scikit_learn_and_scipy():
    predicted, actual = (
        x[:, 0].round() for x in simulate_predictions(50, np.random.default_rng(0))
    )
    scores = compute_regression_metrics(predicted, actual)
    assert [scores[key] for key in ("mae", "rmse", "r2", "spearman")] == pytest.approx(
        [
            metrics.mean_absolute_error(actual, predicted),
            metrics.root_mean_squared_error(actual, predicted),
            metrics.r2_score(actual, predicted),
            stats.spearmanr(actual, predicted).statistic,
        ]
    )


def test_undefined_metrics_are_none():
    scores = compute_regression_metrics(np.array([1.0]), np.array([3.0]))
    assert (scores["mae"], scores["r2"], scores["spearman"]) == (2, None, None)


def test_the_interval_of_the_mean_absolute_error_covers_its_expectation():
    rng = np.random.default_rng(0)
    intervals = [
        compute_regression_metrics(rng.laplace(size=60), np.zeros(60))["mae_interval"]
        for _ in range(500)
    ]
    assert np.mean([low < 1 < high for low, high in intervals]) > 0.92


@pytest.mark.parametrize("count", [9, 19, 99])
def test_intervals_cover_90_percent_of_new_values(count):
    rng, coverages = np.random.default_rng(0), []
    task = fit_task(simulate_predictions(500, rng)[1][:, 0])
    for _ in range(300):
        fitted = task.fit_decision_rule(*simulate_predictions(count, rng))
        coverages.append(
            fitted.compute_metrics(*simulate_predictions(50, rng))["interval_coverage"]
        )
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.015)


def test_eight_samples_give_no_interval():
    assert find_conformal_radius(np.arange(8.0)) is None


def test_the_published_rule_reproduces_the_interval():
    predictions, targets = simulate_predictions(200, np.random.default_rng(0))
    task = fit_task(targets[:, 0]).fit_decision_rule(predictions, targets)
    rule = task.get_decision_rule()
    roots = 20 ** (1 / rule["exponent"]) + np.array([-1, 1]) * rule["interval_radius"]
    [output] = task.decode_predictions(np.float32([[20]]), 1)
    assert rule["exponent"] > 1
    assert output.json_fields["interval"] == pytest.approx(roots ** rule["exponent"])


@given(VALUES)
def test_every_transform_is_inverted_in_numpy_and_torch(values):
    values = np.array(values, float)
    for transform in TargetTransform.fit_alternatives(values):
        logits = transform.encode_values(values)
        assert (logits.mean(), logits.std()) == pytest.approx((0, 1), abs=1e-9)
        assert transform.decode_logits(logits) == pytest.approx(values, abs=1e-6)
        assert transform.decode_logits(torch.tensor(logits)).numpy() == pytest.approx(
            values, abs=1e-6
        )


@given(VALUES)
def test_formatted_targets_are_read_back(values):
    task = fit_task(f"{value / 8} kg" for value in values)
    targets = np.float32(values)[:, None] / 8
    labels = [task.parse_label_text(task.format_target(row)) for row in targets]
    assert np.array_equal(task.encode_targets(labels), targets)


def test_only_values_that_can_be_negative_get_negative_predictions():
    logits = np.float32([[-10]])
    assert fit_task([0, 1, 2]).activate_logits(logits).item() == 0
    assert fit_task([-1, 1, 2]).activate_logits(logits).item() < -1


def test_another_unit_is_rejected():
    with pytest.raises(DataError, match="in 'g', but the model predicts 'kg'"):
        fit_task(["1 kg", "2 kg"]).encode_targets([["1500 g"]])


@pytest.mark.parametrize(
    ("labels", "message"),
    [([3, 3], "fewer than 2 distinct"), ([1e9, 1e9 + 99], "Subtract"), (["cat"], "not a number")],
)
def test_unusable_values_are_rejected(labels, message):
    with pytest.raises(DataError, match=message):
        fit_task(labels)
