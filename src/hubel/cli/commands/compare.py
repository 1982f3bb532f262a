"""`hubel compare`."""

from pathlib import Path
from typing import Annotated

import typer

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import format_command, print_json, print_lines, print_table
from hubel.utils.logging import logger
from hubel.utils.paths import find_unused_path


def run_compare(
    data: options.DataArgument,
    output_directory: Annotated[
        Path | None, create_option("--out", "DIR", "The results. Default: DATA-comparison.")
    ] = None,
    test_data: Annotated[
        str | None, create_option("--test", "DATA", "Use this data as the test split.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        create_option(
            "--method",
            "NAME",
            "Run only linear, mlp, sift-fisher, sparse-coding, dbn, autoencoder, scratch or "
            "pretrained. Repeatable.",
        ),
    ] = None,
    architectures: Annotated[
        list[str] | None, create_option("--arch", "NAME", "Add this architecture. Repeatable.")
    ] = None,
    recipe_paths: Annotated[
        list[Path] | None, create_option("--recipe", "FILE.toml", "Add this recipe. Repeatable.")
    ] = None,
    time_limits: Annotated[
        list[str] | None,
        create_option(
            "--time", "DURATION", "The time limit of each method, such as 1m, or of one: dbn=30s."
        ),
    ] = None,
    search_time: Annotated[
        str | None, create_option("--search", "DURATION", "Run a hyperparameter search this long.")
    ] = None,
    effort: options.EffortOption = None,
    seed: options.SeedOption = None,
    device: options.DeviceOption = None,
    path_column: options.PathColumnOption = None,
    label_column: options.LabelColumnOption = None,
    group_column: options.GroupColumnOption = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Compare CNNs with classical baselines on the same split."""
    from hubel.config.recipe import Recipe
    from hubel.reporting.html import INDEX_FILE
    from hubel.reporting.pages import comparison as page

    directory = output_directory or find_unused_path(
        options.get_default_output_path(data, "-comparison")
    )
    page_path = directory / INDEX_FILE
    best_recipe_path = directory / page.RECIPE_FILE
    # `add` takes a path without the .toml suffix for an architecture, so load such a recipe here.
    recipes = [
        path if path.suffix.lower() == ".toml" else Recipe.create(path)
        for path in recipe_paths or []
    ]
    recipe_fields = options.omit_unset(
        effort=effort,
        seed=seed,
        device=device,
        path_column=path_column,
        label_column=label_column,
        group_column=group_column,
    )
    try:
        comparison = hubel.compare(
            data,
            directory,
            test=test_data,
            methods=methods or (),
            add=[*(architectures or []), *recipes],
            time=dict(map(_parse_time_limit, time_limits or [])),
            search=search_time,
            overwrite=overwrite,
            **recipe_fields,
        )
    except KeyboardInterrupt:
        if page_path.exists():
            logger.warning(f"Interrupted. The results so far are in {page_path}.")
        raise
    if as_json:
        record = comparison.to_json() | {"page": str(page_path)}
        print_json(record | {"recipe": str(best_recipe_path)} if comparison.recipe else record)
    else:
        print_lines(f"{page.format_split_sizes(comparison)}, with 95% intervals:", "")
        print_table(*page.create_comparison_table(comparison))
        print_lines("", *page.format_conclusions(comparison), "", f"Report: {page_path}")
        if comparison.recipe:
            print_lines(f"Next: {format_command('train', data, '--recipe', best_recipe_path)}")
    if any(result.error for result in comparison.results):
        raise typer.Exit(1)


def _parse_time_limit(text: str) -> tuple[str, str]:
    """Split `dbn=30s`. Without a method name the name is '', which stands for all methods."""
    method_name, _, duration = text.rpartition("=")
    return method_name, duration
