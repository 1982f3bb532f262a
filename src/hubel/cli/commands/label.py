"""`hubel label`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import format_command, print_lines


def run_label(
    data: Annotated[str, Argument(help="Images in a directory, an archive or a table.")],
    table_path: Annotated[
        Path | None,
        create_option("--out", "LABELS.csv", "The table of labels. Default: DATA-labels.csv."),
    ] = None,
    classes: Annotated[
        str, create_option("--classes", "A,B", "The classes. The page can add more.")
    ] = "",
    model: Annotated[
        str | None, create_option("--model", "MODEL", "Start from this model's suggestions.")
    ] = None,
    ignore_labels: Annotated[
        bool, Option("--ignore-labels", help="Ignore the directory names or labels in DATA.")
    ] = False,
    task_name: Annotated[
        str | None, create_option("--task", "NAME", "label or multilabel.")
    ] = None,
    effort: options.EffortOption = None,
    device: options.DeviceOption = None,
    recipe_path: Annotated[
        Path | None, create_option("--recipe", "FILE.toml", "Settings for reading and training.")
    ] = None,
    host: options.HostOption = "127.0.0.1",
    port: options.PortOption = 8000,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Label images in the browser, with active learning."""
    path = hubel.label(
        data,
        table_path or options.get_default_output_path(data, "-labels.csv"),
        classes=[name for name in classes.split(",") if name.strip()],
        model=model,
        ignore_labels=ignore_labels,
        host=host,
        port=port,
        open_browser=not no_browser,
        recipe=recipe_path,
        **options.omit_unset(task=task_name, effort=effort, device=device),
    )
    if path.exists():
        print_lines(f"The labels are in {path}.", f"Next: {format_command('train', path)}")
