"""`hubel export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import format_command, print_json, print_lines
from hubel.utils.logging import format_count

if TYPE_CHECKING:
    from hubel.deploy.onnx.export import ExportResult


def run_export(
    model: options.TorchModelArgument,
    output_path: Annotated[
        Path | None, create_option("--out", "FILE.onnx", "The file to write. Default: MODEL.onnx.")
    ] = None,
    quantize: Annotated[
        bool, Option("--int8", help="Quantize to int8, except for the sensitive layers.")
    ] = False,
    distill: Annotated[
        bool, Option("--shrink", help="Distill the model into a small backbone.")
    ] = False,
    student_architecture: Annotated[
        str | None, create_option("--arch", "NAME", "Distill the model into this backbone.")
    ] = None,
    data: Annotated[
        str | None, create_option("--data", "DATA", "The training data, if it has moved.")
    ] = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Export a model to ONNX, and verify that its predictions match."""
    result = hubel.export(
        model,
        output_path,
        int8=quantize,
        shrink=student_architecture or distill,
        data=data,
        overwrite=overwrite,
    )
    if as_json:
        print_json(result.to_json())
    else:
        _print_result(result)


def _print_result(result: "ExportResult") -> None:
    if student := result.shrunk:
        print_lines(
            f"Distilled into {student.arch}, with an input width of {student.width} pixels.",
            f"Validation accuracy: {_format_accuracy(student.accuracy_before)} before "
            f"distillation, {_format_accuracy(student.accuracy_after)} after.",
        )
    print_lines(
        f"Verified on {format_count(result.inputs_checked, 'input')}: in floating point, the "
        f"outputs differ from the {'distilled model' if student else 'model'}'s by at most "
        f"{result.largest_difference:.0e}."
    )
    if int8 := result.int8:
        print_lines(
            f"Quantized {int8.layers - int8.layers_in_float} of {int8.layers} layers to int8.",
            f"Accuracy on {format_count(int8.pictures, 'image')}, mostly from the training split: "
            f"{int8.accuracy_before:.1%} before quantization, {int8.accuracy_after:.1%} after. "
            f"{int8.agreement:.1%} of the predictions are unchanged.",
        )
    throughput = f"Throughput on this machine: {result.inputs_a_second:,.0f} inputs per second"
    if result.plain_inputs_a_second:
        throughput += f", compared with {result.plain_inputs_a_second:,.0f} for a plain export"
    print_lines(f"{throughput}.", "", f"Wrote {result.path} ({result.bytes / 1e6:.1f} MB).")
    if int8 or student:
        print_lines(f"Next: {format_command('evaluate', result.path, 'TEST_IMAGES')}")
    else:
        print_lines(f"Next: {format_command('predict', result.path, 'NEW_INPUTS')}")


def _format_accuracy(accuracy: float | None) -> str:
    return "unknown" if accuracy is None else f"{accuracy:.1%}"
