import numpy as np
import pytest
from hypothesis import given, strategies
from scipy import special
from sklearn import metrics as sklearn_metrics

from hubel.tasks.multilabel import MultilabelTask

SEEDS = strategies.integers(0, 2**16)


def create_task(class_count):
    return MultilabelTask(class_names=list(map(str, range(class_count))))


def create_predictions_with_ties(seed):
    rng = np.random.default_rng(seed)
    targets = rng.random((80, 4)) < 0.3
    return (0.3 * targets + 0.7 * rng.random(targets.shape)).round(1), targets


@given(SEEDS)
def test_metrics_match_scikit_learn(seed):
    probabilities, targets = create_predictions_with_ties(seed)
    predicted = probabilities >= 0.5
    metrics = create_task(4).compute_metrics(probabilities, targets)
    expected = {
        "map": sklearn_metrics.average_precision_score(targets, probabilities),
        "f1": sklearn_metrics.f1_score(targets, predicted, average="macro"),
        "micro_f1": sklearn_metrics.f1_score(targets, predicted, average="micro"),
        "accuracy": sklearn_metrics.accuracy_score(targets, predicted),
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)


@given(SEEDS)
def test_tuned_threshold_maximizes_f1(seed):
    probabilities, targets = create_predictions_with_ties(seed)
    task = create_task(4).fit_decision_rule(probabilities, targets)
    f1 = task.compute_metrics(probabilities, targets)["per_class"]["0"]["f1"]
    precision, recall, _ = sklearn_metrics.precision_recall_curve(
        targets[:, 0], probabilities[:, 0]
    )
    assert f1 == pytest.approx((2 * precision * recall / (precision + recall + 1e-12)).max())


def test_validation_metrics_are_not_inflated_by_thresholds_tuned_on_noise():
    rng = np.random.default_rng(0)
    targets = rng.random((60, 40)) < 0.2
    probabilities = rng.random((60, 40))
    task = create_task(40).fit_decision_rule(probabilities, targets)
    inflated_f1 = task.compute_metrics(probabilities, targets)["f1"]
    assert task.compute_validation_metrics(probabilities, targets)["f1"] < inflated_f1 - 0.05


@pytest.mark.parametrize("slope", [0.7, 5, 30])
def test_calibration_recovers_the_slope_and_offset(slope):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 4)) * 2
    targets = rng.random(logits.shape) < special.expit(logits - 1)
    calibration = create_task(4).fit_calibration(logits / slope, targets)
    assert calibration.slope == pytest.approx(slope, rel=0.05)
    assert calibration.offset == pytest.approx(-1, abs=0.1)


def test_decoding_applies_the_threshold_of_each_label():
    task = MultilabelTask(class_names=["a", "b", "c"], thresholds={"a": 0.2, "b": 0.8})
    [output] = task.decode_predictions(np.array([[0.25, 0.75, 0.5]]), top_k=1)
    assert output.labels == ["a", "c"]
    assert output.confidence == 0.25 * 0.25 * 0.5
