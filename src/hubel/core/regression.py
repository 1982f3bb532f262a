"""`NumericTask`: the interface of a task that predicts one number with an interval."""

from abc import abstractmethod
from typing import ClassVar

from hubel.core.metrics import Metrics
from hubel.core.task import LabelFormat, Task
from hubel.core.types import FloatArray, Targets

# The fraction of new samples whose value lies within the predicted interval.
INTERVAL_PERCENT = 90


class RegressionMetrics(Metrics, total=False):
    """The scores in the unit of the values. One that the samples leave undefined is None."""

    mae: float
    # The 95% confidence interval of `mae`.
    mae_interval: list[float] | None
    # The `mae` of the best constant prediction, which is the median of the scored values.
    baseline_mae: float
    rmse: float
    r2: float | None
    spearman: float | None
    interval_coverage: float | None
    interval_width: float | None


class NumericTask(Task):
    """Targets and predictions are samples x 1, and the scores are `RegressionMetrics`.

    The report's plot of the predictions and the audit of the values need this interface.

    Attributes:
        unit: The unit that the labels name, such as `%` or `kg`.
    """

    label_format: ClassVar = LabelFormat.NUMBER
    label_noun: ClassVar = "distinct value"

    unit: str = ""

    @abstractmethod
    def format_value(self, value: float, *, has_unit: bool = True) -> str:
        """Return `value` as rounded text."""

    def format_range(self, low: float, high: float) -> str:
        """Return an interval as text, such as `1.25 to 3.50 kg`."""
        return f"{self.format_value(low, has_unit=False)} to {self.format_value(high)}"

    @abstractmethod
    def compute_residuals(self, predictions: FloatArray, targets: Targets) -> FloatArray:
        """Return each target minus its prediction, on a scale where errors have a similar size."""
