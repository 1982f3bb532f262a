"""The scores of a regression model, and the radius of its conformal interval."""

import math

import numpy as np

from hubel.core.regression import INTERVAL_PERCENT, RegressionMetrics
from hubel.core.types import FloatArray
from hubel.tasks.metrics import compute_mean_interval


def compute_regression_metrics(predicted: FloatArray, actual: FloatArray) -> RegressionMetrics:
    """Return the scores of the vector `predicted`, without those of the interval."""
    predicted, actual = predicted.astype(np.float64), actual.astype(np.float64)
    errors = np.abs(predicted - actual)
    squared_error = float((errors**2).mean())
    return {
        "count": len(actual),
        "mae": float(errors.mean()),
        "mae_interval": compute_mean_interval(errors, len(errors)),
        "baseline_mae": float(np.abs(actual - np.median(actual)).mean()),
        "rmse": math.sqrt(squared_error),
        "r2": 1 - squared_error / float(actual.var()) if np.ptp(actual) else None,
        "spearman": _compute_spearman(predicted, actual),
    }


def find_conformal_radius(residuals: FloatArray) -> float | None:
    """Return the magnitude that `INTERVAL_PERCENT` of new residuals stay within (Lei et al., 2018).

    It is None for fewer than 9 `residuals`, of which even the largest would cover too little.
    """
    rank = math.ceil((len(residuals) + 1) * INTERVAL_PERCENT / 100)
    return float(np.sort(np.abs(residuals))[rank - 1]) if rank <= len(residuals) else None


def _compute_spearman(first: FloatArray, second: FloatArray) -> float | None:
    if not (np.ptp(first) and np.ptp(second)):
        return None
    return float(np.corrcoef(_compute_ranks(first), _compute_ranks(second))[0, 1])


def _compute_ranks(values: FloatArray) -> FloatArray:
    """Give equal values their mean rank, without the slow import of `scipy.stats`."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - (counts - 1) / 2)[inverse])
