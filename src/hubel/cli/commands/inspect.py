"""`hubel inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import format_shape, print_json, print_lines, print_table
from hubel.errors import UsageError
from hubel.utils.logging import format_count, logger
from hubel.utils.outputs import OutputWriter

if TYPE_CHECKING:
    from hubel.analysis.inspection.result import Inspection


def run_inspect(
    network: Annotated[
        str, typer.Argument(help="A model directory, an architecture name or a recipe.")
    ],
    data: Annotated[
        str | None,
        create_option("--data", "DATA", "Measure dead units and gradients on this data."),
    ] = None,
    check_gradients: Annotated[
        bool, typer.Option("--check", help="Check backpropagation against finite differences.")
    ] = False,
    figure_path: Annotated[
        Path | None, create_option("--out", "FILE.png", "Draw the filters of the first layer.")
    ] = None,
    input_size: Annotated[
        int | None, create_option("--size", "N", "The input resolution of an untrained network.")
    ] = None,
    channel_count: Annotated[
        int | None, create_option("--channels", "N", "Its number of input channels: 1 or 3.")
    ] = None,
    class_count: Annotated[
        int | None, create_option("--classes", "N", "Its number of classes.", min=2, max=2**16)
    ] = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """List each layer's shape, parameters and receptive field."""
    from hubel.reporting.figures import check_figure_path, create_mosaic, write_image_grid

    writer = OutputWriter("inspect", overwrite=overwrite)
    if figure_path:
        check_figure_path(figure_path, writer)
    sizes = options.omit_unset(size=input_size, channels=channel_count, classes=class_count)
    inspection = hubel.inspect(network, data, check=check_gradients, **sizes)
    if as_json:
        print_json(inspection.to_json())
    else:
        _print_layers(inspection)
        _print_gradient_checks(inspection)
    if figure_path:
        if inspection.filters is None:
            raise UsageError(f"The first layer of {network} has no filters to draw. Remove --out.")
        filters, spectra = inspection.render_filters()
        images = [
            ("Filters of the first layer", create_mosaic(filters)),
            ("Their magnitude spectra, with low frequencies in the center", create_mosaic(spectra)),
        ]
        with writer:
            write_image_grid(figure_path, images, writer, cell_inches=5)
        logger.info(f"Wrote {figure_path}.")
    if not inspection.check_passed:
        raise typer.Exit(1)


def _print_layers(inspection: "Inspection") -> None:
    header = ["layer", "type", "output", "neurons", "parameters", "connections", "operations"]
    header.append("receptive field")
    if inspection.sample_count:
        header += ["dead", "saturated", "gradient RMS"]
    rows = [
        [
            layer.name,
            layer.type_name,
            format_shape(layer.shape),
            _format_cell(layer.neuron_count or None, ","),
            _format_cell(layer.parameter_count or None, ","),
            _format_cell(layer.connection_count or None, ","),
            _format_cell(layer.operation_count or None, ","),
            format_shape(layer.receptive_field or ()),
            _format_cell(layer.dead_fraction, ".0%"),
            _format_cell(layer.saturated_fraction, ".0%"),
            _format_cell(layer.gradient_rms, ".1e"),
        ]
        for layer in inspection.layers
    ]
    totals = (
        inspection.neuron_count,
        inspection.parameter_count,
        inspection.connection_count,
        inspection.operation_count,
    )
    rows.append(["total", "", "", *(f"{total:,}" for total in totals), "", "", "", ""])
    state = "trained" if inspection.is_trained else "untrained"
    print_lines(
        f"{inspection.name}, {state}, on an input of {format_shape(inspection.input_shape)}", ""
    )
    print_table(header, [row[: len(header)] for row in rows], text_column_count=2)
    if inspection.sample_count:
        samples = format_count(inspection.sample_count, "sample")
        print_lines("", f"Activations and gradients were measured on {samples}.")


def _print_gradient_checks(inspection: "Inspection") -> None:
    if not inspection.checks:
        return
    rows = [
        [check.name, f"{check.analytic:.8g}", f"{check.numerical:.8g}", f"{check.error:.0e}"]
        for check in inspection.checks
    ]
    print_lines("")
    print_table(["weight", "backpropagation", "central difference", "error"], rows)
    print_lines(f"The gradient check {'passed' if inspection.check_passed else 'FAILED'}.")


def _format_cell(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)
