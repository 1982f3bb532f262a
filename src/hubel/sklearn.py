"""A scikit-learn estimator that trains a Hubel model."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from hubel.api.train import train
from hubel.config.recipe import Effort, Recipe
from hubel.errors import UnreadableError


class ConvNetClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """An image classifier for pipelines, cross-validation and grid search.

    Args:
        effort: As in `Recipe`.
        arch: As in `Recipe`.
        scratch: As in `Recipe`.
        size: As in `Recipe`.
        epochs: As in `Recipe`.
        learning_rate: As in `Recipe`.
        seed: As in `Recipe`.
        recipe: Any other settings. The parameters above take precedence unless they are None.

    Attributes:
        classes_: The distinct labels, in the order of the columns of `predict_proba`.
        model_: The trained `hubel.Model`.
    """

    def __init__(
        self,
        effort: Effort | None = None,
        arch: str | None = None,
        scratch: bool | None = None,
        size: int | None = None,
        epochs: int | None = None,
        learning_rate: float | None = None,
        seed: int | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        self.effort = effort
        self.arch = arch
        self.scratch = scratch
        self.size = size
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.seed = seed
        self.recipe = recipe

    def fit(self, X: Any, y: ArrayLike) -> Self:
        """Train a model.

        Args:
            X: An array of images, or a sequence of paths, PIL images or arrays.
            y: One label of any type per image.

        Returns:
            This estimator.

        Raises:
            HubelError: If a parameter is invalid, or the data cannot be used.
        """
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        # The model is trained on class indices, so that `predict` can return the original type.
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        fields = {name: value for name, value in self.get_params().items() if value is not None}
        self.model_ = train((_list_inputs(X), class_indices), **fields)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Predict calibrated class probabilities.

        Args:
            X: Images, as in `fit`.

        Returns:
            An array of images x `classes_`, whose rows sum to 1.

        Raises:
            UnreadableError: If an image cannot be decoded.
        """
        check_is_fitted(self)
        columns = list(map(int, self.model_.classes))
        probabilities = np.zeros((len(X), len(self.classes_)))
        for row, prediction in zip(probabilities, self.model_.stream(_list_inputs(X)), strict=True):
            if prediction.error:
                raise UnreadableError(prediction.path, prediction.error)
            row[columns] = prediction.probabilities
        return np.asarray(probabilities / probabilities.sum(1, keepdims=True))

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the most probable class.

        Args:
            X: Images, as in `fit`.

        Returns:
            One element of `classes_` per image.

        Raises:
            UnreadableError: If an image cannot be decoded.
        """
        class_indices = self.predict_proba(X).argmax(1)
        return np.asarray(self.classes_[class_indices])


def _list_inputs(X: Any) -> list[Any]:
    """Return the rows of `X`, or the cells of a table that has a single column of paths."""
    if len(getattr(X, "shape", ())) == 2 and X.shape[1] == 1:
        return list(np.asarray(X)[:, 0])
    return list(X)
