"""PNG output: a Matplotlib figure, a grid of titled images, or a single image."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, PngImagePlugin

from hubel.core.types import FloatArray, PixelArray
from hubel.errors import UsageError
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import sanitize_file_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SOFTWARE_TAG = "Hubel figure"
_TITLE_INCHES = 0.35
_MIN_TILE_PIXELS = 24

# A title, and grayscale or RGB values in 0..1.
TitledImage = tuple[str, FloatArray]


def check_figure_path(path: Path, writer: OutputWriter) -> None:
    """Raise `UsageError` unless `path` is a PNG file that `writer` may write."""
    if path.suffix.lower() != ".png":
        raise UsageError(f"--out {path} has the wrong suffix. Expected a name that ends in .png.")
    writer.check_paths(path)


def save_figure(
    path: Path, figure: "Figure", writer: OutputWriter, *, show_axes: bool = False
) -> None:
    """Write `figure` as PNG. Ticks and frames are removed unless `show_axes` is set."""
    from hubel.utils.fonts import find_font_families

    for axes in figure.axes:
        if not show_axes:
            axes.set(xticks=[], yticks=[], frame_on=False)
        # These hold class names, in which `$` must not start a formula.
        for text in [axes.title, *axes.get_yticklabels()]:
            text.set(parse_math=False, fontfamily=find_font_families(text.get_text()))
    with writer.open_file(path) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(
            stream, format="png", dpi=110, bbox_inches="tight", metadata={"Software": _SOFTWARE_TAG}
        )


def write_image_grid(
    path: Path, images: Sequence[TitledImage], writer: OutputWriter, cell_inches: float = 3.2
) -> None:
    """Write `images` as one figure, in a roughly square grid of cells `cell_inches` wide."""
    from matplotlib.figure import Figure

    column_count = min(len(images), max(math.ceil(len(images) ** 0.5), 3))
    row_count = math.ceil(len(images) / column_count)
    aspect_ratio = min(max(image.shape[0] / image.shape[1] for _, image in images), 2)
    cell_height = aspect_ratio * cell_inches
    figure = Figure(figsize=(column_count * cell_inches, row_count * (cell_height + _TITLE_INCHES)))
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.03, hspace=_TITLE_INCHES / cell_height)
    for cell_number, (title, image) in enumerate(images, 1):
        axes = figure.add_subplot(row_count, column_count, cell_number)
        axes.imshow(_convert_to_uint8(image), cmap="gray", vmin=0, vmax=255)
        axes.set_title(title, fontsize=10, y=1)
    save_figure(path, figure, writer)


def write_image_files(
    directory: Path, images: Sequence[TitledImage], writer: OutputWriter
) -> list[Path]:
    """Write each of `images` to `directory/TITLE.png`, and return the paths."""
    paths = [directory / f"{sanitize_file_name(title)}.png" for title, _ in images]
    writer.check_paths(*paths)
    for path, (_, image) in zip(paths, images, strict=True):
        write_png(path, _convert_to_uint8(image), writer)
    return paths


def write_png(path: Path, pixels: PixelArray, writer: OutputWriter) -> Path:
    """Write `pixels` losslessly, and return the path that holds them."""
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", _SOFTWARE_TAG)
    with writer.open_file(path) as stream:
        Image.fromarray(pixels).save(stream, "PNG", pnginfo=metadata, compress_level=1)
    return writer.get_destination(path)


def render_tiles(tiles: FloatArray) -> PixelArray:
    """Return the RGB mosaic of `tiles`: [rows x] count x height x width x 1 or 3 channels."""
    column_count = tiles.shape[1] if tiles.ndim == 5 else None
    flat_tiles = tiles.reshape(-1, *tiles.shape[-3:])
    rgb_tiles = flat_tiles.repeat(3 // flat_tiles.shape[3], 3)
    return _convert_to_uint8(create_mosaic(rgb_tiles, column_count))


def create_mosaic(tiles: FloatArray, column_count: int | None = None) -> FloatArray:
    """Arrange `tiles` in a grid with white gaps. It is square unless `column_count` is given."""
    column_count = column_count or math.ceil(len(tiles) ** 0.5)
    zoom = max(_MIN_TILE_PIXELS // tiles.shape[1], 1)
    tiles = tiles.repeat(zoom, 1).repeat(zoom, 2)
    padding = [(0, -len(tiles) % column_count), (0, 2), (0, 2), (0, 0)][: tiles.ndim]
    row_count = math.ceil(len(tiles) / column_count)
    rows = np.split(np.pad(tiles, padding, constant_values=1), row_count)
    return np.concatenate([np.concatenate(row, 1) for row in rows])


def _convert_to_uint8(image: FloatArray) -> PixelArray:
    return np.asarray((image.clip(0, 1) * 255).round(), np.uint8)
