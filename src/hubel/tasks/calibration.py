"""Calibration of a softmax classifier on held-out outputs."""

import numpy as np

from hubel.core.task import Calibration
from hubel.core.types import FloatArray, IndexArray
from hubel.tasks.metrics import compute_softmax

_MAX_ITERATIONS = 30
# The precision of a Gaussian prior, centered on 0, on the multiple of the log class frequencies.
_PRIOR_PRECISION = 1.0


def compute_log_probabilities(probabilities: FloatArray) -> FloatArray:
    """Return logits whose softmax is `probabilities`. They are finite where those underflowed."""
    return np.asarray(np.log(probabilities.clip(np.finfo(np.float32).tiny)))


def fit_temperature(outputs: FloatArray, targets: IndexArray) -> Calibration:
    """Fit temperature scaling (Guo et al., 2017) by Newton's method on the log loss."""
    target_mean = _compute_target_mean(outputs, targets)
    slope = 8.0
    for _ in range(_MAX_ITERATIONS):
        probabilities = compute_softmax(outputs * slope)
        predicted_means = (probabilities * outputs).sum(1)
        variance = np.mean((probabilities * outputs**2).sum(1) - predicted_means**2)
        step = float((target_mean - predicted_means.mean()) / max(variance, 1e-9))
        previous_slope = slope
        slope = float(np.clip(slope + step, max(slope / 2, 0.1), slope * 2))
        if abs(slope - previous_slope) < 1e-3 * slope:
            break
    return Calibration.from_slope(slope, outputs.shape[1])


def fit_temperature_and_prior(
    outputs: FloatArray, targets: IndexArray, training_counts: IndexArray
) -> Calibration:
    """Fit a temperature, and offsets that are one multiple of the log of `training_counts`.

    The offsets correct the bias that unequal counts and class weights leave in a head, so the
    probabilities match the frequencies in `targets`. A free offset for each class would overfit
    the few samples of a rare one.
    """
    sample_count, class_count = outputs.shape
    log_counts = np.log1p(training_counts).astype(np.float32)
    log_prior = log_counts - log_counts.mean()
    terms = [outputs, np.broadcast_to(log_prior, outputs.shape)]
    target_means = np.array([_compute_target_mean(term, targets) for term in terms])
    penalty = np.diag([1e-9, _PRIOR_PRECISION / sample_count])
    parameters = np.array([fit_temperature(outputs, targets).slope[0], 0], float)
    for _ in range(_MAX_ITERATIONS):
        slope, prior_factor = parameters.tolist()
        probabilities = compute_softmax(outputs * slope + log_prior * prior_factor)
        weighted_terms = [probabilities * term for term in terms]
        means = np.array([weighted.sum(1) for weighted in weighted_terms], float)
        products = [[(weighted * term).sum() for term in terms] for weighted in weighted_terms]
        hessian = (np.array(products) - means @ means.T) / sample_count + penalty
        gradient = means.mean(1) - target_means + penalty @ parameters
        step = np.linalg.lstsq(hessian, gradient)[0]
        # Far from the optimum a full Newton step can overshoot.
        step /= max(1, abs(step[0]) / (slope / 2), abs(step[1]) / 0.5)
        parameters = np.maximum(parameters - step, [0.1, -np.inf])
        if abs(step[0]) < 1e-3 * slope and abs(step[1]) < 1e-3:
            break
    slope, prior_factor = parameters.tolist()
    return Calibration(np.full(class_count, slope, np.float32), log_prior * prior_factor)


def _compute_target_mean(term: FloatArray, targets: IndexArray) -> float:
    """Return the mean of `term` at the targets, which the optimum predicts too.

    Laplace smoothing of the targets keeps the slope finite if all predictions are correct.
    """
    sample_count, class_count = term.shape
    smoothing = 1 / (sample_count + 2)
    true_values = term[np.arange(sample_count), targets]
    other_values = smoothing * (term.sum(1) - true_values) / max(class_count - 1, 1)
    return float(np.mean((1 - smoothing) * true_values + other_values))
