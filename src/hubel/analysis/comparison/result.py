"""The result of `hubel.compare`."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hubel.config.recipe import Recipe
from hubel.core.types import BoolArray, FloatArray
from hubel.tasks.metrics import compute_wilson_interval

if TYPE_CHECKING:
    from hubel.analysis.comparison.split import ComparisonSplit

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class MethodResult:
    """One method's scores on the test split. If `error` is set, only `name` is set beside it.

    Attributes:
        name: The method's name.
        accuracy: The top-1 accuracy.
        top5: The top-5 accuracy.
        seconds: The training time, without decoding.
        pictures_per_second: The inference throughput.
        bytes: The size of the weights.
        is_convolutional: Whether the method is a convolutional network.
        error: Why the method failed.
        recipe: The recipe that trains the same network again, if there is one.
        validation_accuracy: A network's accuracy on its own validation split.
        is_correct: Whether each test image was classified correctly.
        visualizations: What it learned without labels, by title, as tiles x height x width x
            channels in 0..1.
    """

    name: str
    accuracy: float = 0.0
    top5: float = 0.0
    seconds: float = 0.0
    pictures_per_second: float = 0.0
    bytes: int = 0
    is_convolutional: bool = False
    error: str | None = None
    recipe: Recipe | None = field(default=None, repr=False)
    validation_accuracy: float = field(default=0.0, repr=False)
    is_correct: BoolArray = field(default_factory=lambda: np.empty(0, bool), repr=False)
    visualizations: dict[str, FloatArray] = field(default_factory=dict, repr=False)

    def compute_interval(self, accuracy: float) -> list[float]:
        """Return the 95% Wilson interval of an `accuracy` that was measured on the test split."""
        test_count = len(self.is_correct)
        return compute_wilson_interval(round(accuracy * test_count), test_count)

    def to_json(self) -> dict[str, Any]:
        """Return one of the `methods` that `hubel compare --json` prints."""
        if self.error:
            return {"name": self.name, "accuracy": None, "seconds": None, "error": self.error}
        return {
            "name": self.name,
            "accuracy": self.accuracy,
            "top5": self.top5,
            "seconds": self.seconds,
            "pictures_per_second": self.pictures_per_second,
            "bytes": self.bytes,
            "interval": self.compute_interval(self.accuracy),
            "top5_interval": self.compute_interval(self.top5),
        }


@dataclass
class Comparison:
    """The scores of several methods on one split.

    Attributes:
        dataset_name: The name of the source.
        class_count: The number of classes in the training split.
        train_count: The number of images that each method may use.
        test_count: The number of images that each method is scored on.
        results: The methods in the order in which they ran.
        recipe: The best recipe of the hyperparameter search.
        trials: The `changes` to the recipe, validation `error` and `loss` of each search trial.
    """

    dataset_name: str
    class_count: int
    train_count: int
    test_count: int
    results: list[MethodResult] = field(default_factory=list)
    recipe: Recipe | None = None
    trials: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def from_split(cls, dataset_name: str, split: "ComparisonSplit") -> Self:
        """Return a comparison on `split` that has no results yet."""
        class_count = len({sample.labels for sample in split.train.samples})
        return cls(dataset_name, class_count, len(split.train.samples), len(split.test.samples))

    @property
    def ranked(self) -> list[MethodResult]:
        """The successful results by descending accuracy, with ties broken by training time."""
        successful = [result for result in self.results if not result.error]
        return sorted(successful, key=lambda result: (-result.accuracy, result.seconds))

    def is_significantly_worse(self, result: MethodResult, other: MethodResult) -> bool:
        """Return whether `result` is less accurate than `other` by McNemar's exact test."""
        from scipy.stats import binomtest

        loss_count = int((other.is_correct & ~result.is_correct).sum())
        win_count = int((result.is_correct & ~other.is_correct).sum())
        if loss_count <= win_count:
            return False
        return bool(binomtest(win_count, win_count + loss_count).pvalue < SIGNIFICANCE_LEVEL)

    def to_json(self) -> dict[str, Any]:
        """Return the scores that `hubel compare --json` prints."""
        search = None
        if self.recipe:
            recipe_fields = self.recipe.model_dump(mode="json", exclude_defaults=True)
            search = {"recipe": recipe_fields, "trials": self.trials}
        return {
            "count": self.test_count,
            "learning": self.train_count,
            "classes": self.class_count,
            "methods": [result.to_json() for result in self.results],
            "search": search,
        }
