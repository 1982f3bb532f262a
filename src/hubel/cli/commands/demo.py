"""`hubel demo`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import hubel
from hubel.cli import options
from hubel.cli.commands.train import print_training_summary
from hubel.cli.options import create_option
from hubel.utils.outputs import OutputWriter


def run_demo(
    output_directory: Annotated[
        Path, create_option("--out", "DIR", "Where to write the model and the digits.")
    ] = Path("hubel-demo"),
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Train a small CNN on bundled handwritten digits, offline."""
    from hubel.data.demo import write_digits
    from hubel.storage import directory

    marker_path = output_directory / ".demo"
    data_directory = output_directory / "digits"
    directory.check_writable(output_directory, overwrite=overwrite or marker_path.exists())
    # The weights come first: they embed the card, so the directory is loadable at every step.
    file_names = (
        directory.WEIGHTS_FILE,
        directory.CARD_FILE,
        directory.SPLIT_FILE,
        directory.REPORT_FILE,
    )
    writer = OutputWriter("demo", overwrite=overwrite)
    writer.check_paths(*(output_directory / name for name in file_names))
    write_digits(data_directory, overwrite=overwrite)
    marker_path.touch()
    with writer, TemporaryDirectory() as staging_directory:
        model = hubel.train(data_directory, staging_directory, scratch=True)
        for name in file_names:
            writer.write_bytes(output_directory / name, Path(staging_directory, name).read_bytes())
    model.path = output_directory
    print_training_summary(model, str(data_directory / "7" / "7.png"), as_json=as_json)
