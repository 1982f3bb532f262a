"""`hubel train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

import hubel
from hubel import ranks
from hubel.cli import options
from hubel.cli.launcher import relaunch_on_devices
from hubel.cli.options import create_option
from hubel.cli.output import format_command, print_json, print_lines
from hubel.utils.logging import logger

if TYPE_CHECKING:
    from hubel.core.metrics import Metrics
    from hubel.inference.model import Model


def run_train(
    data: Annotated[list[str], Argument(help="Directories, tables, archives or arrays.")],
    output_directory: Annotated[
        Path | None, create_option("--out", "DIR", "The model directory. Default: DATA-model.")
    ] = None,
    validation_data: Annotated[
        str | None, create_option("--valid", "DATA", "Use this data as the validation split.")
    ] = None,
    unlabeled_data: Annotated[
        str | None,
        create_option("--unlabelled", "DIR", "Unlabeled images to pretrain an autoencoder or dbn."),
    ] = None,
    effort: options.EffortOption = None,
    time_limit: Annotated[
        str | None, create_option("--time", "DURATION", "The time limit, such as 90s or 10m.")
    ] = None,
    architecture: options.ArchitectureOption = None,
    from_scratch: Annotated[
        bool, Option("--scratch", help="Train from scratch, without pretrained weights.")
    ] = False,
    input_size: Annotated[
        int | None, create_option("--size", "N", "The input resolution, in pixels per side.")
    ] = None,
    tile_size: Annotated[
        int | None, create_option("--tile", "N", "Read images as tiles of N pixels. 0: never.")
    ] = None,
    epochs: Annotated[int | None, create_option("--epochs", "N", "The number of epochs.")] = None,
    seed: options.SeedOption = None,
    device: options.DeviceOption = None,
    device_count: options.DeviceCountOption = None,
    modality_name: options.ModalityOption = None,
    task_name: options.TaskOption = None,
    path_column: options.PathColumnOption = None,
    text_column: options.TextColumnOption = None,
    label_column: options.LabelColumnOption = None,
    group_column: options.GroupColumnOption = None,
    encoding: options.EncodingOption = None,
    sheet: options.SheetOption = None,
    layout: options.LayoutOption = None,
    recipe_path: Annotated[
        Path | None, create_option("--recipe", "FILE.toml", "Read further settings from a recipe.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an existing model.")] = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Train a model on labeled images, videos, audio or text."""
    relaunch_on_devices(device_count, device)
    recipe_fields = options.omit_unset(
        effort=effort,
        time=time_limit,
        arch=architecture,
        scratch=from_scratch or None,
        size=input_size,
        tile=tile_size,
        epochs=epochs,
        seed=seed,
        device=device,
        medium=modality_name,
        task=task_name,
        path_column=path_column,
        text_column=text_column,
        label_column=label_column,
        group_column=group_column,
        encoding=encoding,
        sheet=sheet,
        layout=layout,
    )
    try:
        model = hubel.train(
            data[0] if len(data) == 1 else data,
            output_directory or options.get_default_output_path(data[0], "-model"),
            valid=validation_data,
            unlabelled=unlabeled_data,
            recipe=recipe_path,
            resume=resume,
            overwrite=overwrite,
            **recipe_fields,
        )
    except KeyboardInterrupt:
        if ranks.is_rank_zero():
            logger.warning("Interrupted. Run the same command with --resume to continue.")
        raise
    if ranks.is_rank_zero():
        print_training_summary(model, f"NEW_{model.card.modality.noun.upper()}S", as_json=as_json)


def print_training_summary(model: "Model", example_input: str, *, as_json: bool) -> None:
    """Print the validation scores of `model`, and a command that predicts `example_input`."""
    from hubel.reporting.summaries import format_scores, format_training_size
    from hubel.storage.directory import REPORT_FILE
    from hubel.storage.format_v1 import encode_training_summary

    card = model.card
    if as_json:
        training = encode_training_summary(card.training)
        print_json({"model": str(model.path), **model.scores, "training": training})
        return
    print_lines(*format_scores(card.task, cast("Metrics", model.scores), card.modality.noun))
    print_lines(format_training_size(card), "", f"Saved the model to {model.path}.")
    if model.path and card.recipe.report:
        print_lines(f"Report: {model.path / REPORT_FILE}")
    print_lines(f"Next: {format_command('predict', model.path, example_input)}")
