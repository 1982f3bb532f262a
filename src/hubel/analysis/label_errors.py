"""Finds the labels that are probably wrong, given predictions that were made without them.

A weak model disagrees with many correct labels, so disagreement alone makes no label suspect.
"""

from typing import NamedTuple

import numpy as np

from hubel.core.categorical import CategoricalTask
from hubel.core.regression import NumericTask
from hubel.core.task import LabelFormat, Task
from hubel.core.types import FloatArray, IndexArray, Targets
from hubel.tasks.metrics import compute_softmax
from hubel.training.strategies.ridge import RidgeSolution

# A label is listed from this probability that the model's answer is the true one.
MIN_SUSPECT_CONFIDENCE = 0.25
# From these confidences, the `suggested` column replaces a label, and fills an empty one.
MIN_CORRECTION_CONFIDENCE = 0.6
MIN_SUGGESTION_CONFIDENCE = 0.75
# With fewer samples of a class, a held-out model has too little evidence for that class.
MIN_CLASS_SIZE = 3
# A value is suspect if its residual exceeds the 80th percentile by this factor. For normal
# residuals that is 3.5 standard deviations.
RESIDUAL_FACTOR = 2.75
# The grid of the noise model, on which the prior is uniform.
_NOISE_RATES = np.geomspace(0.01, 0.5, 13)
_LOGIT_FACTORS = np.geomspace(0.8, 8, 21)
# The noise rate that is assumed for a task whose labels have too many alternatives to estimate it.
_ASSUMED_NOISE_RATE = 0.05
_SUSPECT_WEIGHT = 0.05


class SuspectLabel(NamedTuple):
    """A `label` for which a model that was not trained on it predicts `suggested` instead.

    Attributes:
        sample_index: The sample.
        label: Its label as text. It is empty for a sample without one.
        suggested: The prediction as text.
        confidence: The probability that `suggested` is the true label, or None for a regression.
    """

    sample_index: int
    label: str
    suggested: str
    confidence: float | None

    @property
    def is_confident(self) -> bool:
        """Whether `suggested` is reliable enough to train on. It never replaces a measurement."""
        if self.confidence is None:
            return not self.label
        return self.confidence >= (
            MIN_CORRECTION_CONFIDENCE if self.label else MIN_SUGGESTION_CONFIDENCE
        )

    @property
    def confidence_suffix(self) -> str:
        """The confidence in parentheses after a space, or '' if there is none."""
        return "" if self.confidence is None else f" ({self.confidence:.0%})"


def can_check_labels(task: Task) -> bool:
    """Return whether `find_suspect_labels` supports `task`."""
    return task.has_labels and isinstance(task, CategoricalTask | NumericTask)


def refit_without_outliers(solution: RidgeSolution) -> RidgeSolution:
    """Solve a head again, with little weight on the labels that it finds unlikely."""
    problem, indices = solution.problem, solution.equations.indices
    task, targets = problem.task, problem.targets[indices]
    predictions = task.calibrate_outputs(solution.compute_leave_one_out_outputs(), targets)
    if isinstance(task, CategoricalTask):
        confidences = task.compute_likelihoods(predictions, task.predict_targets(predictions))
        is_unlikely = task.compute_likelihoods(predictions, targets) < 0.2 * confidences
    else:
        assert isinstance(task, NumericTask)
        is_unlikely = _compute_residual_ratios(task, predictions, targets) > 1
    sample_weights = np.where(is_unlikely, _SUSPECT_WEIGHT, 1).astype(np.float32)
    return problem.solve_head(indices, solution.config, sample_weights)


def find_suspect_labels(
    task: Task, predictions: FloatArray, targets: Targets
) -> list[SuspectLabel]:
    """Return the rows of `targets` that calibrated held-out `predictions` refute, worst first."""
    if isinstance(task, NumericTask):
        return _find_suspect_values(task, predictions, targets)
    assert isinstance(task, CategoricalTask)
    if task.label_format is LabelFormat.CLASS:
        predicted = predictions.argmax(1)
        confidences = _compute_posteriors(predictions, targets)
    else:
        predicted = task.predict_targets(predictions)
        confidences = _compute_rough_posteriors(task, predictions, targets)
    likelihoods = task.compute_likelihoods(predictions, targets)
    ratios = likelihoods / task.compute_likelihoods(predictions, predicted)
    is_rare = task.count_class_samples(targets) < MIN_CLASS_SIZE
    is_suspect = (ratios < 1) & (confidences >= MIN_SUSPECT_CONFIDENCE)
    indices = np.flatnonzero(is_suspect & ~(task.to_multi_hot(targets) & is_rare).any(1))
    return [
        SuspectLabel(
            sample_index=index,
            label=task.format_target(targets[index]),
            suggested=task.format_target(predicted[index]),
            confidence=float(confidences[index]),
        )
        for index in indices[np.argsort(ratios[indices], kind="stable")].tolist()
    ]


def suggest_labels(task: Task, predictions: FloatArray) -> list[SuspectLabel]:
    """Return a suggestion for each row of `predictions`, for samples that have no label."""
    has_confidence = isinstance(task, CategoricalTask)
    return [
        SuspectLabel(
            index, "", "; ".join(output.labels), output.confidence if has_confidence else None
        )
        for index, output in enumerate(task.decode_predictions(predictions, top_k=1))
    ]


def _compute_posteriors(probabilities: FloatArray, targets: IndexArray) -> FloatArray:
    """Return the probability that the top class is the true one, for a label that differs from it.

    The true class follows the softmax of the logits times a factor. At some noise rate, its label
    is replaced by a random one. Both are unknown, and the results are averaged over their
    posterior. A model that is only weak fits a rate near zero, because its mistakes are rarely
    confident, whereas wrong labels occur at every confidence.
    """
    rows, logits = np.arange(len(targets)), np.log(probabilities + 1e-30)
    label_frequencies = np.bincount(targets)[targets] / len(targets)
    noise = _NOISE_RATES[:, None] * label_frequencies
    log_evidence, posteriors = [], []
    for factor in _LOGIT_FACTORS.tolist():
        sharpened = compute_softmax(logits * factor)
        likelihoods = (1 - _NOISE_RATES[:, None]) * sharpened[rows, targets] + noise
        log_likelihoods = np.log(likelihoods).sum(1)
        log_evidence.append(np.logaddexp.reduce(log_likelihoods))
        is_replaced = np.exp(log_likelihoods - log_evidence[-1]) @ (noise / likelihoods)
        posteriors.append(is_replaced * sharpened.max(1))
    weights = np.exp(np.array(log_evidence) - max(log_evidence))
    return np.asarray(np.average(posteriors, axis=0, weights=weights))


def _compute_rough_posteriors(
    task: CategoricalTask, probabilities: FloatArray, targets: Targets
) -> FloatArray:
    """Like `_compute_posteriors` for sets and sequences, at `_ASSUMED_NOISE_RATE`."""
    likelihoods = task.compute_likelihoods(probabilities, targets)
    confidences = task.compute_likelihoods(probabilities, task.predict_targets(probabilities))
    # An error changes one of the classes of the most probable answer.
    noise = _ASSUMED_NOISE_RATE * confidences / task.output_count
    return np.asarray(confidences * noise / (noise + likelihoods + 1e-30))


def _compute_residual_ratios(
    task: NumericTask, predictions: FloatArray, targets: Targets
) -> FloatArray:
    """Return the size of each residual, as a multiple of the size from which it is suspect."""
    residuals = np.abs(task.compute_residuals(predictions, targets))
    return np.asarray(residuals / max(RESIDUAL_FACTOR * float(np.quantile(residuals, 0.8)), 1e-3))


def _find_suspect_values(
    task: NumericTask, predictions: FloatArray, targets: Targets
) -> list[SuspectLabel]:
    ratios = _compute_residual_ratios(task, predictions, targets)
    return [
        SuspectLabel(
            sample_index=index,
            label=task.format_target(targets[index]),
            suggested=task.format_value(predictions.item(index)),
            confidence=None,
        )
        for index in np.argsort(-ratios, kind="stable")[: (ratios > 1).sum()].tolist()
    ]
