"""`hubel fool`."""

from pathlib import Path
from typing import Annotated

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import print_json, print_lines
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import derive_dataset_name, find_unused_path


def run_fool(
    model: options.TorchModelArgument,
    output_directory: Annotated[
        Path | None, create_option("--out", "DIR", "The gallery. Default: MODEL-fooled.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        create_option("--method", "NAME", "gradient, pixels or cppn. Repeatable. Default: all."),
    ] = None,
    labels: Annotated[
        list[str] | None, create_option("--label", "CLASS", "Target only this class. Repeatable.")
    ] = None,
    max_evaluations: Annotated[
        int | None,
        create_option("--tries", "N", "The evaluation budget of an evolutionary method."),
    ] = None,
    seed: options.SeedOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Generate unrecognizable images that get a high confidence."""
    from hubel.api.fool import FOOLING_METHODS
    from hubel.reporting.html import INDEX_FILE, check_output_directory
    from hubel.reporting.pages.fooling import format_fooling_summaries, write_fooling_gallery

    model_name = derive_dataset_name(model)
    output_directory = output_directory or find_unused_path(Path(f"{model_name}-fooled"))
    page_path = output_directory / INDEX_FILE
    writer = OutputWriter("fool", overwrite=overwrite)
    check_output_directory(output_directory)
    writer.check_paths(page_path)
    for method in methods or FOOLING_METHODS:
        writer.check_paths(*(output_directory / method).glob("[0-9]*-*.png"))
    settings = options.omit_unset(
        methods=methods or None, labels=labels or None, tries=max_evaluations, seed=seed
    )
    images = hubel.fool(hubel.load(model, device, precision), **settings)
    with writer:
        records = write_fooling_gallery(output_directory, images, model_name, writer)
    if as_json:
        print_json({"images": records, "gallery": str(page_path)})
        return
    for title, summary in format_fooling_summaries(images).items():
        print_lines(f"{title}: {summary}")
    print_lines("", f"Gallery: {page_path}")
