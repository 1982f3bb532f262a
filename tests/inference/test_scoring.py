import numpy as np
import pytest
from scipy import stats

from hubel import Recipe
from hubel.core.dataset import Sample
from hubel.core.decision_rule import HeldOutPredictions
from hubel.core.input_source import InputSource
from hubel.inference.baseline import compare_evaluations
from hubel.inference.evaluation import Evaluation
from hubel.inference.scoring import score_predictions
from hubel.tasks.classification import ClassificationTask
from hubel.tasks.regression import RegressionTask

VALUES = np.random.default_rng(0).normal(size=(20, 1)).astype(np.float32)
SAMPLES = [
    Sample(InputSource(f"#{index}", b""), (f"{value:.9f}",)) for index, [value] in enumerate(VALUES)
]


def evaluate_regression(predictions):
    task = RegressionTask.from_samples(SAMPLES, Recipe(), "data")
    evaluation = Evaluation.from_predictions(task, SAMPLES, predictions, "image")
    evaluation.scores["learnt"] = 0
    return evaluation


def draw_noise(seed):
    return np.random.default_rng(seed).normal(size=VALUES.shape).astype(np.float32)


@pytest.mark.parametrize(("signal", "expected"), [(0, False), (3, True)])
def test_regression_is_tested_against_chance(signal, expected):
    assert evaluate_regression(signal * VALUES + draw_noise(1))["better_than_chance"] is expected


def test_baseline_of_a_regression_is_a_paired_t_test_of_the_errors():
    errors = draw_noise(1), 2 * draw_noise(2)
    comparison = compare_evaluations(*(evaluate_regression(VALUES + e) for e in errors), "old")
    expected = stats.ttest_rel(*np.abs(errors)).pvalue.item()
    assert (comparison["metric"], comparison["p_value"]) == ("mae", pytest.approx(expected, 1e-3))


@pytest.mark.parametrize(("variance_factor", "effective_count"), [(1, 150), (1.5, 100)])
def test_interval_is_wider_for_the_predictions_of_other_models(variance_factor, effective_count):
    targets = np.array([0] * 120 + [1] * 30)
    held_out = HeldOutPredictions(np.tile([0.9, 0.1], (150, 1)), targets, np.arange(150))
    task = ClassificationTask(class_names=["a", "b"])
    scores = score_predictions(
        task, held_out, has_fitted_rule=False, variance_factor=variance_factor
    )
    expected = stats.binomtest(round(0.8 * effective_count), effective_count).proportion_ci(
        method="wilson"
    )
    assert scores["interval"] == pytest.approx(list(expected), abs=1e-6)
