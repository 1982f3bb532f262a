import numpy as np
import pytest

from hubel.core.decision_rule import Guarantees, HeldOutPredictions
from hubel.errors import DataError, UsageError
from hubel.inference.scoring import score_predictions
from hubel.tasks.classification import ClassificationTask
from hubel.tasks.multilabel import MultilabelTask

CLASSIFIER = ClassificationTask(class_names=["a", "b", "c"])
MULTILABEL = MultilabelTask(class_names=["a", "b", "c"])
for_each_task = pytest.mark.parametrize(
    "task", [CLASSIFIER, MULTILABEL], ids=lambda task: task.name
)


def draw_predictions(task, count, seed, scale=3):
    """Return probabilities that are calibrated, because the targets are drawn from them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, scale, (count, 3)).astype(np.float32)
    if task is CLASSIFIER:
        targets = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    else:
        targets = logits + rng.logistic(size=logits.shape) > 0
    return HeldOutPredictions(task.activate_logits(logits), targets, np.arange(count))


def score_on_new_data(task, **guarantees):
    held_out, test = draw_predictions(task, 3000, 0), draw_predictions(task, 20_000, 1)
    calibrated = task.calibrate_decision_rule(held_out, Guarantees(**guarantees))
    return score_predictions(calibrated, test, has_fitted_rule=False)


@for_each_task
def test_several_recalls_hold_nine_times_in_ten(task):
    guarantees, test = Guarantees(recall={"a": 0.83, "b": 0.83}), draw_predictions(task, 150_000, 0)
    expected, recalls = task.to_multi_hot(test.targets), []
    for seed in range(1, 31):
        calibrated = task.calibrate_decision_rule(draw_predictions(task, 1000, seed), guarantees)
        predicted = task.to_multi_hot(calibrated.predict_targets(test.predictions))
        recalls += [predicted[expected[:, index], index].mean() for index in (0, 1)]
    assert np.mean(np.array(recalls) >= 0.83) >= 0.83
    assert np.mean(recalls) < 0.88


@for_each_task
def test_a_recall_that_is_reached_already_changes_no_prediction(task):
    assert score_on_new_data(task, recall={"a": 0.5}) == score_on_new_data(task)


@for_each_task
def test_accuracy_holds_for_the_answered_samples(task):
    scores = score_on_new_data(task, accuracy=0.9)
    assert scores["accuracy"] < 0.9 < scores["answered"]["accuracy"] < 0.97


def test_abstention_spares_the_classes_with_a_guaranteed_recall():
    held_out = draw_predictions(CLASSIFIER, 3000, 0)
    guarantees = Guarantees(recall={"a": 0.85}, accuracy=0.85)
    task = CLASSIFIER.calibrate_decision_rule(held_out, guarantees)
    outputs = task.decode_predictions(held_out.predictions, 1)
    assert {output.labels[0] for output in outputs if output.abstains} == {"b", "c"}


@for_each_task
def test_a_new_rule_replaces_the_earlier_one(task):
    held_out, guarantees = draw_predictions(task, 3000, 0), Guarantees(recall={"b": 0.9})
    earlier = task.calibrate_decision_rule(held_out, Guarantees(recall={"a": 0.99}))
    expected = task.calibrate_decision_rule(held_out, guarantees)
    assert earlier.calibrate_decision_rule(held_out, guarantees) == expected


@for_each_task
def test_temperature_corrects_overconfidence(task):
    predictions, targets, _ = draw_predictions(task, 5000, 0, scale=1.5)
    logits = np.log(predictions if task is CLASSIFIER else predictions / (1 - predictions))
    factor, calibrated = task.refit_temperature(task.activate_logits(2 * logits), targets)
    assert factor == pytest.approx(0.5, abs=0.03)
    np.testing.assert_allclose(calibrated, predictions, atol=0.02)


def test_a_renamed_class_does_not_lose_its_guarantee_silently():
    with pytest.raises(ValueError, match="recall_classes has the unknown class old"):
        ClassificationTask(class_names=["new", "other"], recall_classes=["old"])


def test_conflicting_recalls_are_rejected():
    guarantees = Guarantees(recall=dict.fromkeys("abc", 0.95))
    with pytest.raises(DataError, match="No decision rule guarantees the recall of a, b, c"):
        CLASSIFIER.calibrate_decision_rule(draw_predictions(CLASSIFIER, 500, 0), guarantees)


def test_too_few_samples_are_rejected_with_the_required_number():
    guarantees = Guarantees(recall={"a": 0.95})
    with pytest.raises(DataError, match="at least 45 independent samples"):
        CLASSIFIER.calibrate_decision_rule(draw_predictions(CLASSIFIER, 90, 0), guarantees)


def test_copies_do_not_narrow_the_interval():
    held_out = draw_predictions(CLASSIFIER, 100, 0)
    copies = HeldOutPredictions(*(array.repeat(6, 0) for array in held_out))
    expected, actual = (
        score_predictions(CLASSIFIER, samples, has_fitted_rule=False)["interval"]
        for samples in (held_out, copies)
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "fields", [{"accuracy": 1}, {"accuracy": float("nan")}, {"recall": {"a": 95}}, {"recall": 0.9}]
)
def test_invalid_rates_are_rejected(fields):
    with pytest.raises(UsageError, match=f"{next(iter(fields))}=.* is invalid"):
        Guarantees(**fields)
