"""`hubel explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import print_json, print_lines, print_list
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import find_unused_path


def run_explain(
    model: options.TorchModelArgument,
    input_argument: Annotated[str, Argument(help="One file, or a quoted text.", metavar="INPUT")],
    label: Annotated[
        str | None,
        create_option("--label", "CLASS", "The class to explain. Default: the most probable."),
    ] = None,
    figure_path: Annotated[
        Path | None, create_option("--out", "FILE.png", "The figure. Default: INPUT-explained.png.")
    ] = None,
    device: options.DeviceOption = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Show a prediction's saliency map and nearest training samples."""
    from hubel.cli.inputs import parse_single_input
    from hubel.reporting.figures import check_figure_path
    from hubel.reporting.pages.explanation import write_explanation_figure

    writer = OutputWriter("explain", overwrite=overwrite)
    if figure_path:
        check_figure_path(figure_path, writer)
    loaded_model = hubel.load(model, device)
    modality = loaded_model.card.modality
    path_or_text = parse_single_input(input_argument, modality)
    explanation = hubel.explain(loaded_model, path_or_text, label)
    input_name = path_or_text.stem if isinstance(path_or_text, Path) else "text"
    figure_path = figure_path or find_unused_path(Path(f"{input_name}-explained.png"))
    with writer:
        write_explanation_figure(figure_path, explanation, writer)
    if as_json:
        print_json(explanation.to_json() | {"sheet": str(figure_path)})
        return
    ood_note = " (out of distribution)" if explanation.prediction.unfamiliar else ""
    # A task without classes has no alternatives, and no meaningful confidence.
    confidence = f": {explanation.confidence:.1%}" if explanation.prediction.top else ""
    task = loaded_model.card.task
    if uncertainty := task.describe_uncertainty(explanation.prediction.json_fields):
        confidence = f": {uncertainty}"
    print_lines(f"{explanation.label}{confidence}{ood_note}")
    print_lines(explanation.summary.sentence)
    if explanation.nearest:
        neighbors = [f"{neighbor.label}  {neighbor.path}" for neighbor in explanation.nearest]
        print_list(f"Nearest training {modality.noun}s", neighbors)
    print_lines(f"Wrote {figure_path}.")
