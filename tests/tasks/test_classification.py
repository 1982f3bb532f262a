import numpy as np
import pytest
from hypothesis import given, strategies
from scipy import special
from sklearn import metrics as sklearn_metrics

from hubel.config.recipe import Recipe
from hubel.core.dataset import Sample
from hubel.core.input_source import InputSource
from hubel.core.task import DecodedOutput
from hubel.errors import DataError, UsageError
from hubel.tasks.classification import MAX_CLASS_WEIGHT, ClassificationTask


def create_task(class_count):
    return ClassificationTask(class_names=list(map(str, range(class_count))))


@given(strategies.integers(0, 2**16), strategies.integers(6, 12))
def test_metrics_match_scikit_learn(seed, class_count):
    rng = np.random.default_rng(seed)
    targets = np.r_[np.arange(class_count), rng.integers(class_count, size=60)]
    logits = rng.normal(size=(len(targets), class_count)) + np.eye(class_count)[targets]
    probabilities = special.softmax(logits, 1)
    predicted = probabilities.argmax(1)
    metrics = create_task(class_count).compute_metrics(probabilities, targets)
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(targets, predicted),
        "top5": sklearn_metrics.top_k_accuracy_score(targets, probabilities, k=5),
        "balanced_accuracy": sklearn_metrics.balanced_accuracy_score(targets, predicted),
    }
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    columns = sklearn_metrics.precision_recall_fscore_support(
        targets, predicted, average=None, zero_division=0
    )
    for key, values in zip(("precision", "recall", "f1", "count"), columns, strict=True):
        assert [row[key] for row in metrics["per_class"].values()] == pytest.approx(values)


@pytest.mark.parametrize("slope", [0.7, 5, 30])
def test_calibration_recovers_the_temperature(slope):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(20_000, 4)) * 2
    targets = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    calibration = create_task(4).fit_calibration(logits / slope, targets)
    assert calibration.slope == pytest.approx(slope, rel=0.04)


def test_calibration_on_few_correct_predictions_is_not_certain():
    targets = np.array([0, 1, 0, 1])
    probabilities = create_task(2).calibrate_outputs(np.eye(2)[targets], targets)
    assert probabilities.max() == pytest.approx(5 / 6, abs=0.01)


def test_decoding_ranks_classes_and_breaks_ties_by_index():
    assert create_task(3).decode_predictions(np.array([[0.25, 0.5, 0.25]]), top_k=2) == [
        DecodedOutput(labels=["1"], confidence=0.5, top=[("1", 0.5), ("0", 0.25)])
    ]


def test_weight_of_a_rare_class_is_limited():
    weights = create_task(2).compute_sample_weights(np.repeat([0, 1], [999, 1]))
    assert weights[-1] / weights[0] == pytest.approx(MAX_CLASS_WEIGHT / (500 / 999))


def test_labels_match_classes_regardless_of_case():
    task = ClassificationTask(class_names=["cat", "dog"])
    assert task.encode_targets([["Dog"], ["CAT"]]).tolist() == [1, 0]


def test_unknown_label_is_rejected():
    with pytest.raises(UsageError, match="no class 'bird'"):
        create_task(2).encode_targets([["bird"]])


@pytest.mark.parametrize("labels", [[], ["0", "1"]])
def test_sample_needs_exactly_one_label(labels):
    with pytest.raises(DataError, match="--task multilabel"):
        create_task(2).encode_targets([labels])


def test_unknown_classes_are_appended_with_zero_probability():
    task, probabilities = create_task(2).extend_to_labels([["bird"]], np.array([[0.25, 0.75]]))
    assert task.class_names == ["0", "1", "bird"]
    assert probabilities.tolist() == [[0.25, 0.75, 0]]


def test_dataset_with_one_class_is_rejected():
    samples = [Sample(InputSource("a.png", b""), ("cat",))]
    with pytest.raises(DataError, match=r"1 class \(cat\). Expected at least 2 classes"):
        ClassificationTask.from_samples(samples, Recipe(), "pets")
