"""`hubel filter`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from hubel.cli import options
from hubel.cli.options import create_option
from hubel.cli.output import format_shape, print_json, print_lines, print_table
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import find_unused_path

Pooling = Literal["max", "average"]


def run_filter(
    image: Annotated[Path, Argument(help="An image file.")],
    kernels: Annotated[
        list[str] | None,
        create_option(
            "--kernel",
            "KERNEL",
            "box, gaussian, edges, sobel, sobel-horizontal, sharpen, contrast, shift, cross, or a "
            "matrix such as '1 0 -1; 2 0 -2; 1 0 -1'. Repeatable.",
        ),
    ] = None,
    correlate: Annotated[
        bool, Option("--correlate", help="Use cross-correlation, as a CNN does.")
    ] = False,
    poolings: Annotated[
        list[Pooling] | None, create_option("--pool", "KIND", "max or average. Repeatable.")
    ] = None,
    window_size: Annotated[int, create_option("--window", "N", "The pooling window.", min=1)] = 2,
    stride: Annotated[
        int | None, create_option("--stride", "N", "Default: 1, or the pooling window.", min=1)
    ] = None,
    padding: Annotated[
        int | None,
        create_option(
            "--padding", "N", "Zero padding. By default a kernel keeps the size.", min=0, max=512
        ),
    ] = None,
    fourier: Annotated[
        bool, Option("--fourier", help="Show the spectrum, a low pass and a high pass.")
    ] = False,
    cutoff: Annotated[
        float, create_option("--cutoff", "FRACTION", "Their cutoff frequency.", min=0, max=1)
    ] = 0.1,
    swap_path: Annotated[
        Path | None, create_option("--swap", "IMAGE", "Swap Fourier phases with another image.")
    ] = None,
    grayscale: Annotated[
        bool, Option("--grey", "--gray", help="Convert to grayscale first.")
    ] = False,
    max_side: Annotated[
        int, create_option("--size", "N", "Downscale the longer side to N pixels.", min=1, max=4096)
    ] = 512,
    output_path: Annotated[
        Path | None,
        create_option("--out", "FILE.png|DIR", "One figure, or a directory with a file per view."),
    ] = None,
    overwrite: options.OverwriteFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """Visualize convolution, pooling and the Fourier transform.

    Without --kernel, --pool, --fourier or --swap, it shows every kernel, both kinds of pooling and
    the Fourier views.
    """
    from hubel.classic import visualization
    from hubel.classic.filters import KERNELS
    from hubel.reporting.figures import check_figure_path, write_image_files, write_image_grid

    if not (kernels or poolings or fourier or swap_path):
        kernels = list(KERNELS)
        poolings = ["max", "average"]
        fourier = True
    original = visualization.load_original_view(image, max_side, grayscale)
    values = original.values
    views = [original]
    views += visualization.create_kernel_views(
        values, kernels or [], correlate, stride or 1, padding
    )
    views += visualization.create_pooling_views(
        values, poolings or [], window_size, stride, padding or 0
    )
    if fourier:
        views += visualization.create_frequency_views(values, cutoff)
    if swap_path:
        views += visualization.create_phase_swap_views(values, swap_path)

    output_path = output_path or find_unused_path(Path(f"{image.stem}-filtered.png"))
    images = [(view.name, view.display_values) for view in views]
    with OutputWriter("filter", overwrite=overwrite) as writer:
        if output_path.suffix and not output_path.is_dir():
            check_figure_path(output_path, writer)
            write_image_grid(output_path, images, writer)
            paths = [output_path] * len(views)
        else:
            paths = write_image_files(output_path, images, writer)
    records: list[dict[str, Any]] = [
        view.to_json() | {"path": str(path)} for view, path in zip(views, paths, strict=True)
    ]
    if as_json:
        print_json({"views": records})
        return
    rows = []
    for record in records:
        height, width, *_ = record["shape"]
        size = format_shape([width, height])
        rows.append([record["name"], size, f"{record['least']:.3g}", f"{record['most']:.3g}"])
    print_table(["view", "size", "min", "max"], rows)
    print_lines(f"Wrote {output_path}.")
