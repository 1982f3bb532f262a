"""`hubel predict`."""

from pathlib import Path
from typing import Annotated

import typer

import hubel
from hubel import ranks
from hubel.cli import options
from hubel.cli.launcher import relaunch_on_devices
from hubel.cli.options import create_option
from hubel.core.capabilities import Capability
from hubel.utils.outputs import OutputWriter


def run_predict(
    model: options.ModelArgument,
    inputs: options.InputsArgument = None,
    top_k: Annotated[
        int | None, create_option("--top", "K", "List the K most probable classes.", min=1)
    ] = None,
    output_path: Annotated[
        Path | None, create_option("--out", "FILE", "Write to a .csv or .jsonl file.")
    ] = None,
    sort_directory: Annotated[
        Path | None, create_option("--sort-into", "DIR", "Copy the files into class directories.")
    ] = None,
    min_confidence: Annotated[
        float,
        create_option("--min-confidence", "P", "Abstain below this confidence.", min=0, max=1),
    ] = 0,
    frame_interval: options.FrameIntervalOption = 1,
    encoding: options.EncodingOption = None,
    sheet: options.SheetOption = None,
    device: options.DeviceOption = None,
    device_count: options.DeviceCountOption = None,
    precision: options.PrecisionOption = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Run a model on new inputs."""
    relaunch_on_devices(device_count, device)
    from hubel.api.arguments import check_outside_data
    from hubel.cli.inputs import parse_inputs
    from hubel.cli.predictions import PredictionWriter

    arguments = inputs or []
    if sort_directory:
        check_outside_data(sort_directory, *arguments)
    prediction_writer = PredictionWriter(
        output_path=output_path,
        sort_directory=sort_directory,
        top_k=top_k or 0,
        as_json=as_json,
        writer=OutputWriter("predict", overwrite=overwrite),
    )
    with ranks.together():
        loaded_model = hubel.load(model, device, precision)
        if sort_directory:
            loaded_model.card.require_capability(Capability.SORTING)
        modality = loaded_model.card.modality
        predictions = loaded_model.stream(
            parse_inputs(arguments, modality),
            top_k or 5,
            min_confidence,
            frame_interval,
            encoding=encoding,
            sheet=sheet,
        )
        if ranks.is_rank_zero():
            input_columns = ["text"] if modality.has_text_inputs else []
            if any(map(modality.can_expand, arguments)):
                input_columns.append("time")
            prediction_writer.write_predictions(predictions, loaded_model.card.task, input_columns)
        # The other ranks compute their part of each batch, and discard the gathered results.
        for _ in predictions:
            pass
    if prediction_writer.failure_count:
        raise typer.Exit(1)
