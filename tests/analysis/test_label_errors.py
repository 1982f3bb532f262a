import numpy as np
import pytest
from scipy.special import softmax

from hubel.analysis.label_errors import find_suspect_labels
from hubel.config.recipe import Recipe
from hubel.core.dataset import Sample
from hubel.tasks.classification import ClassificationTask
from hubel.tasks.regression import RegressionTask

TASK = ClassificationTask(class_names=["a", "b", "c", "d"])


def simulate_outputs(separation, corrupted_count, seed):
    """Return calibrated probabilities for Gaussian classes, their labels and the true classes."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(4, size=400)
    outputs = (rng.normal(size=(400, 4)) + separation * np.eye(4)[classes]).astype(np.float32)
    labels = classes.copy()
    labels[:corrupted_count] = (labels + rng.integers(1, 4, 400))[:corrupted_count] % 4
    return TASK.calibrate_outputs(outputs, labels), labels, classes


@pytest.mark.parametrize("seed", range(5))
def test_a_weak_model_suspects_few_correct_labels_and_changes_fewer(seed):
    probabilities, labels, _ = simulate_outputs(1.5, 0, seed)
    suspects = find_suspect_labels(TASK, probabilities, labels)
    assert (probabilities.argmax(1) != labels).mean() > 0.25
    assert len(suspects) < 20
    assert sum(suspect.is_confident for suspect in suspects) <= 4


@pytest.mark.parametrize("seed", range(5))
def test_a_strong_model_finds_the_corrupted_labels(seed):
    probabilities, labels, _ = simulate_outputs(4, 20, seed)
    suspects = find_suspect_labels(TASK, probabilities, labels)
    assert sum(suspect.sample_index < 20 for suspect in suspects[:20]) >= 18


def test_the_confidence_approximates_the_exact_posterior():
    probabilities, labels, _ = simulate_outputs(3, 40, seed=0)
    logits = np.log(probabilities)
    rng = np.random.default_rng(0)
    classes = rng.integers(4, size=400)
    outputs = rng.normal(size=(400, 4)) + 3 * np.eye(4)[classes]
    assert np.array_equal(logits.argmax(1), outputs.argmax(1))
    joint = softmax(3 * outputs, 1) * np.where(np.eye(4)[labels], 0.9, 0.1 / 3)
    posteriors = joint / joint.sum(1, keepdims=True)
    differences = [
        suspect.confidence - posteriors[suspect.sample_index, "abcd".index(suspect.suggested)]
        for suspect in find_suspect_labels(TASK, probabilities, labels)
    ]
    assert np.abs(differences).mean() < 0.05


def test_suspect_values_are_ranked_by_their_residual_and_never_replaced():
    rng = np.random.default_rng(0)
    predictions = rng.uniform(-10, 10, (200, 1)).astype(np.float32)
    targets = predictions + rng.uniform(-1, 1, (200, 1)).astype(np.float32)
    targets[[7, 3], 0] += [9, -5]
    task = RegressionTask.from_samples([Sample(None, (str(y),)) for [y] in targets], Recipe(), "d")
    suspects = find_suspect_labels(task, predictions, targets)
    assert [(row.sample_index, row.is_confident) for row in suspects] == [(7, False), (3, False)]
