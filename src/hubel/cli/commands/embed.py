"""`hubel embed`."""

from pathlib import Path
from typing import Annotated

import typer

import hubel
from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import print_json, print_lines
from hubel.errors import DataError, UnreadableError, UsageError
from hubel.utils.logging import format_count, logger
from hubel.utils.outputs import OutputWriter


def run_embed(
    model: options.ModelArgument,
    output_path: Annotated[Path, create_option("--out", "FILE.npz", "The file to write.")],
    inputs: options.InputsArgument = None,
    frame_interval: options.FrameIntervalOption = 1,
    encoding: options.EncodingOption = None,
    sheet: options.SheetOption = None,
    device: options.DeviceOption = None,
    precision: options.PrecisionOption = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Save a feature vector for each input, for search or clustering."""
    import numpy as np

    from hubel.cli.inputs import parse_inputs
    from hubel.utils.progress import track_progress

    if output_path.suffix.lower() != ".npz":
        raise UsageError(
            f"--out {output_path} has the wrong suffix. Expected a name that ends in .npz."
        )
    writer = OutputWriter("embed", overwrite=overwrite)
    writer.check_paths(output_path)
    loaded_model = hubel.load(model, device, precision)
    arguments = parse_inputs(inputs or [], loaded_model.card.modality)
    sources = loaded_model.expand_inputs(arguments, frame_interval, encoding=encoding, sheet=sheet)
    embeddings, paths, times, errors = [], [], [], []
    with track_progress("Embedding", None) as advance:
        for result in loaded_model.predictor.infer_all(sources):
            advance(1)
            if isinstance(result, UnreadableError):
                logger.error(str(result))
                errors.append({"path": result.name, "error": result.reason})
                continue
            embeddings.append(result.embedding)
            paths.append(result.name)
            times.append(result.timestamp)
    if not embeddings:
        raise DataError(f"No input could be read, so {output_path} was not written.")
    arrays = {"embeddings": np.array(embeddings, np.float32), "paths": np.array(paths)}
    if any(time is not None for time in times):
        arrays["times"] = np.array(times, float)
    with writer, writer.open_file(output_path) as file:
        np.savez(file, allow_pickle=False, **arrays)
    count, width = arrays["embeddings"].shape
    if as_json:
        print_json({"path": str(output_path), "count": count, "width": width, "unreadable": errors})
    else:
        print_lines(f"Wrote {format_count(count, 'embedding')} of width {width} to {output_path}.")
    if errors:
        raise typer.Exit(1)
