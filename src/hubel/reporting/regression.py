"""The section of a report on the predictions of a regression model."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from hubel.core.regression import INTERVAL_PERCENT, NumericTask, RegressionMetrics
from hubel.reporting.charts import Chart, create_parity_chart
from hubel.reporting.sections import Listing, PreviewSource, create_sample_listing
from hubel.utils.sequences import sample_evenly

if TYPE_CHECKING:
    from hubel.inference.evaluation import Evaluation

_MAX_POINT_COUNT = 1000
_LARGEST_ERROR_COUNT = 12


class RegressionSection(NamedTuple):
    """A plot of `point_count` of the `sample_count` predictions, and the largest errors."""

    chart: Chart
    point_count: int
    sample_count: int
    summary: str
    largest_errors: Listing


def create_regression_section(
    task: NumericTask, evaluation: "Evaluation", previews: PreviewSource
) -> RegressionSection:
    """Plot the predicted values of `evaluation` against the actual ones."""
    actual, predicted = evaluation.targets[:, 0], evaluation.predictions[:, 0]
    points = sample_evenly(
        sorted(zip(actual.tolist(), predicted.tolist(), strict=True)), _MAX_POINT_COUNT
    )
    unit = f" ({task.unit})" if task.unit else ""
    captions = {
        index: f"{task.format_target(evaluation.targets[index])}, predicted as "
        f"{task.format_value(predicted.item(index))}"
        for index in np.argsort(-np.abs(predicted - actual))[:_LARGEST_ERROR_COUNT].tolist()
    }
    return RegressionSection(
        chart=create_parity_chart(f"Predicted value{unit}", f"actual value{unit}", points),
        point_count=len(points),
        sample_count=len(actual),
        summary=format_regression_summary(task, cast(RegressionMetrics, evaluation.scores)),
        largest_errors=create_sample_listing(previews, captions),
    )


def format_regression_summary(task: NumericTask, scores: RegressionMetrics) -> str:
    """Return the error of a constant prediction, and the width of the intervals."""
    baseline = task.format_value(scores["baseline_mae"])
    sentence = f"Always predicting the median has a mean absolute error of {baseline}."
    if (width := scores["interval_width"]) is None:
        return f"{sentence} Too few samples were held out to give a prediction an interval."
    return (
        f"{sentence} The {INTERVAL_PERCENT}% intervals have a mean width of "
        f"{task.format_value(width)}."
    )
