"""Line charts as SVG coordinates. SVG stays sharp, shows any script and needs no Matplotlib."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from hubel.core.metrics import ReliabilityBin

# The plot area. The `chart` macro in `templates/macros.html` assumes the same size.
WIDTH = 300
HEIGHT = 170
# A curve with more points is drawn without markers.
_MAX_MARKER_COUNT = 15
_MARKER_RADIUS = 3.0
_TICK_SUFFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))

Point = tuple[float, float]
# A position along an axis, and its label.
Tick = tuple[float, str]


class Chart(NamedTuple):
    """A chart in SVG units, whose y axis points down."""

    title: str
    x_label: str
    points: list[Point]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    # One radius per point, or none for a chart without markers.
    marker_radii: list[float]
    # Whether to draw the line y = x, rather than a line through `points`.
    has_diagonal: bool = False
    # Further lines, each with its name in the legend.
    named_lines: Sequence[tuple[str, list[Point]]] = ()


def create_line_chart(
    title: str,
    x_label: str,
    points: Sequence[Point],
    y_format: str,
    *,
    x_format: str = ",g",
    x_limit: float | None = None,
    y_limit: float | None = None,
) -> Chart:
    """Scale a curve to the plot area. Both axes start at zero.

    Args:
        title: The caption, which names the quantity on the y axis.
        x_label: The label of the x axis.
        points: At least one `(x, y)` pair.
        y_format: The format specification of the y tick labels.
        x_format: The format specification of the x tick labels.
        x_limit: The value that the x axis must reach. The default is the largest x.
        y_limit: The value that the y axis must reach. The default is the largest y.

    Returns:
        The input of the `chart` template macro.
    """
    x_ticks = _compute_ticks(x_limit or max(x for x, _ in points))
    y_ticks = _compute_ticks(y_limit or max(y for _, y in points))
    x_scale = WIDTH / x_ticks[-1]
    y_scale = HEIGHT / y_ticks[-1]
    return Chart(
        title=title,
        x_label=x_label,
        points=[(round(x * x_scale, 1), round(HEIGHT - y * y_scale, 1)) for x, y in points],
        x_ticks=[(round(x * x_scale, 1), format(x, x_format)) for x in x_ticks],
        y_ticks=[(round(HEIGHT - y * y_scale, 1), format(y, y_format)) for y in y_ticks],
        marker_radii=[_MARKER_RADIUS] * len(points) if len(points) <= _MAX_MARKER_COUNT else [],
    )


def create_reliability_diagram(bins: Sequence[ReliabilityBin], sample_count: int) -> Chart:
    """Plot accuracy against confidence. A marker's area grows with its part of `sample_count`."""
    points = [(row["confidence"], row["accuracy"]) for row in bins]
    chart = create_line_chart(
        "Reliability diagram: accuracy by confidence",
        "confidence",
        points,
        ".0%",
        x_format=".0%",
        x_limit=1,
        y_limit=1,
    )
    radii = [round(2 + 7 * math.sqrt(row["count"] / sample_count), 1) for row in bins]
    return chart._replace(marker_radii=radii, has_diagonal=True)


def create_rate_chart(title: str, x_label: str, lines: Mapping[str, Sequence[Point]]) -> Chart:
    """Plot `lines`, by their names in the legend, on two axes from 0% to 100%."""
    chart = create_line_chart(title, x_label, [], ".0%", x_format=".0%", x_limit=1, y_limit=1)
    named_lines = []
    for name, points in lines.items():
        # Rounding to whole units bounds the size of the page, whatever the number of points.
        scaled: list[Point] = [(round(x * WIDTH), round(HEIGHT - y * HEIGHT)) for x, y in points]
        named_lines.append((name, [point for point, _ in groupby(scaled)]))
    return chart._replace(named_lines=named_lines)


def create_parity_chart(title: str, x_label: str, points: Sequence[Point]) -> Chart:
    """Plot `points` as markers, on two equal axes that need not start at zero."""
    low, high = min(map(min, points)), max(map(max, points))
    step = _compute_tick_step(high - low or abs(high) or 1)
    first_index = math.floor(low / step)
    last_index = max(math.ceil(high / step), first_index + 1)
    start, span = first_index * step, (last_index - first_index) * step
    ticks = [index * step for index in range(first_index, last_index + 1)]
    # The axis has room for about five characters.
    factor, suffix = next(
        (factor, suffix) for factor, suffix in _TICK_SUFFIXES if step >= factor or factor == 1
    )
    labels = [f"{tick / factor:z.8g}{suffix}" for tick in ticks]
    fractions = [(tick - start) / span for tick in ticks]
    return Chart(
        title=title,
        x_label=x_label,
        points=[
            (round((x - start) / span * WIDTH, 1), round(HEIGHT - (y - start) / span * HEIGHT, 1))
            for x, y in points
        ],
        x_ticks=[(round(x * WIDTH, 1), label) for x, label in zip(fractions, labels, strict=True)],
        y_ticks=[
            (round(HEIGHT - y * HEIGHT, 1), label)
            for y, label in zip(fractions, labels, strict=True)
        ],
        marker_radii=[_MARKER_RADIUS / 2] * len(points),
        has_diagonal=True,
    )


def _compute_tick_step(span: float) -> float:
    """Return the smallest round number that divides `span` into at most five steps."""
    magnitude = 10.0 ** math.floor(math.log10(span / 5))
    return next(magnitude * factor for factor in (1, 2, 5, 10) if 5 * magnitude * factor >= span)


def _compute_ticks(limit: float) -> list[float]:
    """Return up to six round numbers, from zero to at least `limit`."""
    limit = max(limit, 0.04)
    step = _compute_tick_step(limit)
    return [step * index for index in range(math.ceil(limit / step - 1e-9) + 1)]
