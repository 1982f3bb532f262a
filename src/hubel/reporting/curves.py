"""The ROC and precision-recall charts of a report."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hubel.core.types import FloatArray
from hubel.reporting.charts import Chart, Point, create_rate_chart

if TYPE_CHECKING:
    from hubel.inference.evaluation import ClassCurves, Evaluation

# `templates/report.css` has a line style for each.
MAX_CURVE_COUNT = 6


class CurveSection(NamedTuple):
    """The curves of `shown_count` classes, out of the `total_count` that have one."""

    charts: list[Chart]
    shown_count: int
    total_count: int


def create_curve_section(evaluation: "Evaluation") -> CurveSection | None:
    """Return the curves of the classes with the lowest average precision, if any class has one."""
    rows = [
        (metrics["average_precision"], area, name)
        for name, metrics in evaluation.scores["per_class"].items()
        if (area := metrics.get("auroc")) is not None
    ]
    if not rows:
        return None
    shown_rows = sorted(rows)[:MAX_CURVE_COUNT]
    curves = {name: evaluation.compute_curves(name) for _, _, name in shown_rows}
    areas = {name: (area, precision) for precision, area, name in shown_rows}
    return CurveSection(create_curve_charts(curves, areas), len(curves), len(rows))


def create_curve_charts(
    curves: Mapping[str, "ClassCurves"], areas: Mapping[str, tuple[float, float]]
) -> list[Chart]:
    """Plot `curves`. `areas` has the AUROC and the average precision for each of their names."""
    roc_lines, precision_lines = {}, {}
    for name, curve in curves.items():
        auroc, average_precision = areas[name]
        roc_lines[f"{name} (AUROC {auroc:.1%})"] = _list_points(
            curve.false_positive_rates, curve.true_positive_rates
        )
        # Steps, so that the area under the line is the average precision.
        precision_lines[f"{name} (AP {average_precision:.1%})"] = _list_points(
            np.append(0, curve.recalls.repeat(2)[:-1]), curve.precisions.repeat(2)
        )
    roc_chart = create_rate_chart("ROC curve: recall", "false positive rate", roc_lines)
    return [
        roc_chart._replace(has_diagonal=True),
        create_rate_chart("Precision-recall curve: precision", "recall", precision_lines),
    ]


def _list_points(x_values: FloatArray, y_values: FloatArray) -> list[Point]:
    return list(zip(x_values.tolist(), y_values.tolist(), strict=True))
