"""How much an error on each class counts, in the training loss and in the decision rule."""

import numpy as np

from hubel.core.types import FloatArray, IndexArray

# Limits the inverse-frequency weight of a rare class, relative to a class of average size.
MAX_CLASS_WEIGHT = 30
# The default objective is ACCURACY_WEIGHT x accuracy + balanced accuracy.
ACCURACY_WEIGHT = 3
# Weights that differ by less than this factor change too few predictions to be worth applying.
MIN_WEIGHT_RATIO = 1.5


def compute_balanced_weights(class_counts: IndexArray) -> FloatArray:
    """Return inverse-frequency weights, under which the error is the balanced error."""
    mean_count = class_counts[class_counts > 0].mean()
    return np.asarray(np.minimum(mean_count / np.maximum(class_counts, 1), MAX_CLASS_WEIGHT))


def compute_default_weights(class_counts: IndexArray) -> FloatArray:
    """Return weights that favor rare classes where that costs little overall accuracy.

    Predicting the class with the highest probability x weight maximizes the expected value of
    `ACCURACY_WEIGHT` x accuracy + balanced accuracy. For roughly equal counts all weights are 1.
    """
    weights = (ACCURACY_WEIGHT + compute_balanced_weights(class_counts)) / (ACCURACY_WEIGHT + 1)
    # Nothing is known about the frequency of a class without samples.
    weights[class_counts == 0] = 1
    return weights if weights.max() >= MIN_WEIGHT_RATIO * weights.min() else np.ones_like(weights)
