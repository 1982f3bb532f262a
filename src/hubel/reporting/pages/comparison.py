"""The output of `hubel compare`: a table, conclusions, a plot and a page."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from hubel.reporting.figures import render_tiles, save_figure, write_png
from hubel.reporting.html import INDEX_FILE, check_output_directory, write_html
from hubel.reporting.sections import create_tile_figures
from hubel.reporting.summaries import Table
from hubel.utils.files import format_csv
from hubel.utils.images import encode_png_url
from hubel.utils.logging import format_count
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import derive_dataset_name, sanitize_file_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from hubel.analysis.comparison.result import Comparison, MethodResult

TABLE_FILE = "results.csv"
PLOT_FILE = "plot.png"
RECIPE_FILE = "best.toml"
_CSV_COLUMNS = ("name", "accuracy", "top5", "seconds", "pictures_per_second", "bytes", "error")


def check_output_paths(directory: Path, writer: OutputWriter) -> None:
    """Raise `UsageError` if `writer` may not write one of the main files in `directory`."""
    check_output_directory(directory)
    file_names = (INDEX_FILE, TABLE_FILE, RECIPE_FILE, PLOT_FILE)
    writer.check_paths(*(directory / name for name in file_names))


def format_split_sizes(comparison: "Comparison") -> str:
    """Return the numbers of classes, training images and test images."""
    return (
        f"{format_count(comparison.class_count, 'class')}, "
        f"{format_count(comparison.train_count, 'training image')} and "
        f"{format_count(comparison.test_count, 'test image')}"
    )


def create_comparison_table(comparison: "Comparison") -> Table:
    """Return a row for each method that succeeded, the most accurate first."""
    accuracies = _get_accuracies(comparison)
    rows = [
        [
            result.name,
            *(_format_error(result, values[index]) for values in accuracies.values()),
            f"{_format_cost(result.seconds)} s",
            f"{result.pictures_per_second:,.0f}",
            f"{result.bytes / 1e6:,.1f}",
        ]
        for index, result in enumerate(comparison.ranked)
    ]
    error_titles = [f"{name} error" for name in accuracies]
    return Table(["method", *error_titles, "training", "images/s", "MB"], rows)


def format_conclusions(comparison: "Comparison") -> list[str]:
    """Return sentences on the best method, on whether a CNN is needed, and on any failures."""
    failures = [
        f"{result.name} failed: {result.error}" for result in comparison.results if result.error
    ]
    if not comparison.ranked:
        return failures
    best, *others = comparison.ranked
    conclusions = [f"{best.name} makes the fewest errors."]
    if tied := [result for result in others if not comparison.is_significantly_worse(result, best)]:
        fastest = min([best, *tied], key=lambda result: result.seconds)
        conclusions.append(
            f"Its lead over {', '.join(result.name for result in tied)} is not statistically "
            f"significant. Of these, {fastest.name} trains fastest."
        )
    baseline = next((result for result in others if not result.is_convolutional), None)
    if not best.is_convolutional:
        if any(result.is_convolutional for result in others):
            conclusions.append("No CNN did better.")
    elif baseline and comparison.is_significantly_worse(baseline, best):
        conclusions.append(
            f"A CNN is significantly better here: the best other method, {baseline.name}, has an "
            f"error rate of {1 - baseline.accuracy:.1%}."
        )
    elif baseline:
        conclusions.append(
            f"This test does not show that you need a CNN: {baseline.name} has none."
        )
    return conclusions + failures


def write_table(directory: Path, comparison: "Comparison", writer: OutputWriter) -> None:
    """Write the results so far to `directory/results.csv`."""
    records = [result.to_json() for result in comparison.results]
    rows = ([record.get(column) for column in _CSV_COLUMNS] for record in records)
    writer.write_bytes(directory / TABLE_FILE, format_csv(_CSV_COLUMNS, rows))


def write_comparison(directory: Path, comparison: "Comparison", writer: OutputWriter) -> None:
    """Write the table, the plot, the page, any learned filters and any recipe to `directory`."""
    write_table(directory, comparison, writer)
    if comparison.recipe:
        import tomli_w

        fields = comparison.recipe.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        with writer.open_file(directory / RECIPE_FILE, "utf-8") as stream:
            stream.write(f"# Found by hubel compare\n{tomli_w.dumps(fields)}")
    plot_url = None
    if comparison.ranked:
        _write_plot(directory / PLOT_FILE, comparison, writer)
        with Image.open(writer.get_destination(directory / PLOT_FILE)) as plot:
            plot_url = encode_png_url(plot)
    visualizations_by_method = {
        result.name: result.visualizations for result in comparison.results if result.visualizations
    }
    for method_name, tiles in visualizations_by_method.items():
        for name, images in tiles.items():
            path = directory / f"{sanitize_file_name(method_name)}-{name}.png"
            write_png(path, render_tiles(images), writer)
    write_html(
        directory / INDEX_FILE,
        "comparison.html",
        writer,
        title=derive_dataset_name(comparison.dataset_name),
        subtitle=format_split_sizes(comparison),
        noun="image",
        conclusions=format_conclusions(comparison),
        result_table=create_comparison_table(comparison),
        plot_url=plot_url,
        tile_figures={
            name: create_tile_figures(tiles) for name, tiles in visualizations_by_method.items()
        },
        trials=comparison.trials,
    )


def _get_accuracies(comparison: "Comparison") -> dict[str, list[float]]:
    """Return the accuracies of `comparison.ranked`. Top-5 is trivial with few classes."""
    accuracies = {"top-1": [result.accuracy for result in comparison.ranked]}
    if comparison.class_count > 5:
        accuracies["top-5"] = [result.top5 for result in comparison.ranked]
    return accuracies


def _format_error(result: "MethodResult", accuracy: float) -> str:
    low, high = result.compute_interval(accuracy)
    return f"{1 - accuracy:.1%} ({100 - 100 * high:.1f} to {100 - 100 * low:.1f})"


def _format_cost(value: float) -> str:
    return f"{value:,.1f}" if value < 10 else f"{value:,.0f}"


def _write_plot(path: Path, comparison: "Comparison", writer: OutputWriter) -> None:
    from matplotlib.figure import Figure

    results = comparison.ranked
    figure = Figure(figsize=(11, 1.2 + 0.42 * len(results)), layout="constrained")
    error_axes, *cost_axes = figure.subplots(1, 4, sharey=True, width_ratios=(3, 1, 1, 1))
    _plot_errors(error_axes, results, _get_accuracies(comparison))
    costs = {
        "Training time (s)": [result.seconds for result in results],
        "Images per second": [result.pictures_per_second for result in results],
        "Model size (MB)": [result.bytes / 1e6 for result in results],
    }
    for axes, (title, values) in zip(cost_axes, costs.items(), strict=True):
        bars = axes.barh(range(len(results)), values, height=0.5, color="#9ba5b5")
        axes.bar_label(bars, list(map(_format_cost, values)), padding=3)
        axes.set(title=title, xticks=[], xlim=(0, 1.5 * max(values)))
    error_axes.invert_yaxis()
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    save_figure(path, figure, writer, show_axes=True)


def _plot_errors(
    axes: "Axes", results: Sequence["MethodResult"], accuracies: dict[str, list[float]]
) -> None:
    from matplotlib.ticker import PercentFormatter

    colors = {"top-1": "#1f63c6", "top-5": "#e08a1e"}
    for series_index, (name, values) in enumerate(accuracies.items()):
        left_margins, right_margins = [], []
        for result, accuracy in zip(results, values, strict=True):
            low, high = result.compute_interval(accuracy)
            left_margins.append(max(high - accuracy, 0))
            right_margins.append(max(accuracy - low, 0))
        y_offset = 0.24 * series_index - 0.12 * (len(accuracies) - 1)
        axes.errorbar(
            [1 - accuracy for accuracy in values],
            [row + y_offset for row in range(len(results))],
            xerr=[left_margins, right_margins],
            fmt="o",
            color=colors[name],
            label=name,
        )
    axes.set(title="Error rate, with 95% confidence intervals", xlim=(0, None))
    axes.set_yticks(range(len(results)), [result.name for result in results])
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(frameon=False)
