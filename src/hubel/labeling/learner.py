"""A linear head that is fitted after every edit, to the labels and to the unlabeled images.

`training.strategies.ridge` streams wide features and hard targets from disk. This head works on
narrow embeddings in memory, and reuses one factorization for many sets of soft targets.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hubel.core.types import BoolArray, FloatArray, IndexArray
from hubel.tasks.metrics import compute_softmax

# The L2 penalty is a multiple of the total sample weight. Noisy pseudo-labels need a larger one.
SUPERVISED_PENALTY_FACTOR = 0.1
SELF_TRAINING_PENALTY_FACTOR = 0.3
MIN_PENALTY = 30
SELF_TRAINING_ROUND_COUNT = 6
# The inverse temperature that turns outputs into soft pseudo-labels.
PSEUDO_LABEL_SHARPNESS = 12
# The share of the supervised head in the outputs, which keeps self-training from drifting.
SUPERVISED_SHARE = 0.3
NEW_CLASS_ROUND_COUNT = 3


class Examples(NamedTuple):
    """The indices of some images, with a multi-hot target and a weight for each."""

    indices: IndexArray
    targets: BoolArray
    weights: FloatArray


class RidgeSolver:
    """Weighted ridge regression with an intercept, on fixed `inputs` and for any targets."""

    def __init__(self, inputs: FloatArray, weights: FloatArray, penalty_factor: float) -> None:
        self._mean_weights = weights / weights.sum()
        self._center = self._mean_weights @ inputs
        self._inputs = inputs - self._center
        weighted_inputs = self._inputs * weights[:, None]
        gram = self._inputs.T @ weighted_inputs
        gram[np.diag_indices_from(gram)] += penalty_factor * weights.sum() + MIN_PENALTY
        self._pseudo_inverse = weighted_inputs @ np.linalg.inv(gram)
        # The diagonal of the hat matrix: how much each target contributes to its own output.
        leverages = np.einsum("nd,nd->n", self._inputs, self._pseudo_inverse) + self._mean_weights
        self._leverages = np.minimum(leverages, 0.999)[:, None]

    def solve_weights(self, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the weight, as embedding x classes, and the bias."""
        weight = self._pseudo_inverse.T @ targets
        return weight, self._mean_weights @ targets - self._center @ weight

    def compute_leave_one_out_outputs(self, targets: FloatArray) -> FloatArray:
        """Return the outputs for each input, from a head that was fitted without its target."""
        weight, _ = self.solve_weights(targets)
        outputs = self._inputs @ weight + self._mean_weights @ targets
        return np.asarray((outputs - self._leverages * targets) / (1 - self._leverages))


@dataclass(frozen=True)
class LinearHead:
    """Maps embeddings to one output per class, near 1 if it applies and near 0 otherwise."""

    weight: FloatArray
    bias: FloatArray
    is_multilabel: bool

    def compute_outputs(self, embeddings: FloatArray) -> FloatArray:
        """Return images x classes outputs."""
        return np.asarray(embeddings @ self.weight + self.bias)

    def predict_targets(self, outputs: FloatArray) -> BoolArray:
        """Return the multi-hot decision for each row of `outputs`."""
        if self.is_multilabel:
            return outputs > 0.5
        return np.asarray(outputs.argmax(1)[:, None] == np.arange(outputs.shape[1]))

    def compute_margins(self, outputs: FloatArray) -> FloatArray:
        """Return how far each row of `outputs` is from another decision."""
        if self.is_multilabel:
            return np.asarray(np.abs(outputs - 0.5).min(1))
        second, first = np.partition(outputs, -2, axis=1)[:, -2:].T
        return np.asarray(first - second)


def fit_supervised_head(
    embeddings: FloatArray, examples: Examples, is_multilabel: bool
) -> LinearHead:
    """Fit a head to `examples` alone."""
    solver = RidgeSolver(embeddings[examples.indices], examples.weights, SUPERVISED_PENALTY_FACTOR)
    return LinearHead(*solver.solve_weights(examples.targets.astype(np.float32)), is_multilabel)


def fit_head_with_priors(
    embeddings: FloatArray, examples: Examples, priors: Examples, is_multilabel: bool
) -> LinearHead:
    """Fit a head to the user's `examples`, and to `priors`, the labels of an earlier model.

    That model has mislabeled every image of a class that it lacks, and those labels would outvote
    a few examples. So they are first corrected by the nearest class mean, as in k-means. With
    several labels per image, a new class is instead fitted to `examples` alone.
    """
    is_new_class = examples.targets.any(0) & ~priors.targets.any(0)
    has_new_class = is_new_class.any() and len(priors.indices) > 0
    if has_new_class and not is_multilabel:
        priors = _assign_new_classes(embeddings, examples, priors, is_new_class)
    combined = Examples(*map(np.concatenate, zip(examples, priors, strict=True)))
    head = fit_supervised_head(embeddings, combined, is_multilabel)
    if not (has_new_class and is_multilabel):
        return head
    user_head = fit_supervised_head(embeddings, examples, is_multilabel)
    weight = np.where(is_new_class, user_head.weight, head.weight)
    return LinearHead(weight, np.where(is_new_class, user_head.bias, head.bias), is_multilabel)


def normalize_rows(vectors: FloatArray) -> FloatArray:
    """Scale each row to unit length, so that a dot product is a cosine similarity."""
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6))


def _assign_new_classes(
    embeddings: FloatArray, examples: Examples, priors: Examples, is_new_class: BoolArray
) -> Examples:
    vectors = normalize_rows(embeddings[priors.indices])
    example_sums = examples.targets.T @ normalize_rows(embeddings[examples.indices])
    targets = priors.targets
    for _ in range(NEW_CLASS_ROUND_COUNT):
        means = normalize_rows(example_sums + targets.T @ vectors)
        nearest = (vectors @ means.T).argmax(1)[:, None]
        targets = np.where(is_new_class[nearest], nearest == np.arange(len(means)), priors.targets)
    return priors._replace(targets=targets)


class SelfTrainer:
    """Improves single-label heads with pseudo-labels for the images at the sorted `indices`.

    Each round relabels every image with a head that was fitted to the pseudo-labels of all other
    images, so a mistake cannot confirm itself. The decision boundaries thereby move into the
    sparse regions between clusters.
    """

    def __init__(self, embeddings: FloatArray, indices: IndexArray) -> None:
        self._indices = indices
        self._inputs = embeddings[indices]
        weights = np.ones(len(indices), np.float32)
        self._solver = RidgeSolver(self._inputs, weights, SELF_TRAINING_PENALTY_FACTOR)

    def refine_head(self, head: LinearHead, examples: Examples) -> LinearHead:
        """Start from `head`. The targets of `examples`, all among `indices`, stay fixed."""
        positions = np.searchsorted(self._indices, examples.indices)
        outputs = supervised_outputs = head.compute_outputs(self._inputs)
        for _ in range(SELF_TRAINING_ROUND_COUNT):
            targets = compute_softmax(PSEUDO_LABEL_SHARPNESS * outputs)
            targets[positions] = examples.targets
            held_out_outputs = self._solver.compute_leave_one_out_outputs(targets)
            outputs = _blend(supervised_outputs, held_out_outputs)
        weight, bias = self._solver.solve_weights(targets)
        return LinearHead(_blend(head.weight, weight), _blend(head.bias, bias), False)


def _blend(supervised: FloatArray, self_trained: FloatArray) -> FloatArray:
    return SUPERVISED_SHARE * supervised + (1 - SUPERVISED_SHARE) * self_trained
