"""`hubel calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import print_json, print_lines
from hubel.errors import UsageError
from hubel.utils.paths import derive_sibling_path


def run_calibrate(
    model: Annotated[str, typer.Argument(help="A model directory.")],
    data: Annotated[
        str | None,
        typer.Argument(help="New labeled data. By default, the training run's held-out outputs."),
    ] = None,
    recalls: Annotated[
        list[str] | None,
        create_option("--recall", "CLASS=0.95", "Find this fraction of a class. Repeatable."),
    ] = None,
    accuracy: Annotated[
        str | None, create_option("--accuracy", "A", "Abstain as needed to reach this accuracy.")
    ] = None,
    false_positive_rate: Annotated[
        str | None,
        create_option("--false-positive-rate", "F", "Flag at most this fraction of normal inputs."),
    ] = None,
    output_directory: Annotated[
        Path | None, create_option("--out", "DIR", "The new model. Default: MODEL-calibrated.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace MODEL, or the model in --out.")
    ] = False,
    path_column: options.PathColumnOption = None,
    text_column: options.TextColumnOption = None,
    label_column: options.LabelColumnOption = None,
    group_column: options.GroupColumnOption = None,
    encoding: options.EncodingOption = None,
    sheet: options.SheetOption = None,
    layout: options.LayoutOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Store a decision rule with a guaranteed rate in a model."""
    recall = dict(map(options.parse_recall, recalls or []))
    if len(recall) < len(recalls or []):
        raise UsageError("--recall names a class twice. Give each class one recall.")
    rates = {"accuracy": accuracy, "false_positive_rate": false_positive_rate}
    parsed_rates = {name: options.parse_rate(name, text) for name, text in rates.items() if text}
    if not (output_directory or overwrite):
        output_directory = derive_sibling_path(Path(model), "-calibrated")
    calibrated = hubel.calibrate(
        hubel.load(model, device, precision),
        data,
        recall=recall,
        accuracy=parsed_rates.get("accuracy"),
        false_positive_rate=parsed_rates.get("false_positive_rate"),
        out=output_directory,
        overwrite=overwrite,
        path_column=path_column,
        text_column=text_column,
        label_column=label_column,
        group_column=group_column,
        encoding=encoding,
        sheet=sheet,
        layout=layout,
    )
    from hubel.reporting.decision_rule import describe_calibration, format_calibration_result

    if as_json:
        print_json(describe_calibration(calibrated))
    else:
        print_lines(*format_calibration_result(calibrated), f"Saved to {calibrated.path}.")
