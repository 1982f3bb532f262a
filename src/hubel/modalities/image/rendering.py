"""`ImageRenderer`: thumbnails, saliency overlays and the box around the most salient region."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, override

from PIL import Image

from hubel.core.input_source import InputSource
from hubel.core.rendering import Preview, Renderer, SaliencySummary
from hubel.core.types import Array, FloatArray
from hubel.modalities.image.decoding import read_upright_size
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.utils.images import (
    create_thumbnail,
    encode_thumbnail_url,
    find_salient_box,
    find_salient_tile,
    overlay_saliency,
)

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_FIGURE_IMAGE_SIZE = 800
# By the key of the rectangle in `explain --json`.
_OUTLINE_STYLES: dict[str, dict[str, Any]] = {
    "tile": {"color": "white", "linewidth": 1, "linestyle": "--"},
    "box": {"color": "cyan", "linewidth": 2},
}


@dataclass(frozen=True)
class ImageRenderer(Renderer):
    """Reports positions in the pixels of the original image."""

    preprocessor: ImagePreprocessor

    @override
    def render_preview(
        self, source: InputSource, array: Array, saliency: FloatArray | None = None, size: int = 128
    ) -> Preview:
        return Preview(image_url=encode_thumbnail_url(self.render_image(array, saliency), size))

    @override
    def summarize_saliency(
        self, source: InputSource, array: Array, saliency: FloatArray
    ) -> SaliencySummary:
        size = read_upright_size(source.name, source.load_content())
        box = find_salient_box(saliency, *size)
        edges = f"left {box.left}, top {box.top}, right {box.right}, bottom {box.bottom}"
        if not self.preprocessor.tile_grid:
            return SaliencySummary(f"Most salient region: {edges}", {"box": list(box)})
        row, column, tile = find_salient_tile(saliency, self.preprocessor.tile_grid, *size)
        return SaliencySummary(
            f"Most salient region: {edges}, in the tile at row {row + 1}, column {column + 1}",
            {"box": list(box), "tile": list(tile)},
        )

    @override
    def draw_saliency(
        self,
        figure: "SubFigure",
        source: InputSource,
        array: Array,
        saliency: FloatArray,
        *,
        input_title: str,
        saliency_title: str,
        summary: SaliencySummary,
    ) -> None:
        from matplotlib.patches import Rectangle

        content = source.load_content()
        width, height = read_upright_size(source.name, content)
        image = self.preprocessor.decode_image(source.name, content, _FIGURE_IMAGE_SIZE)
        image = create_thumbnail(image, _FIGURE_IMAGE_SIZE)
        input_axes, saliency_axes = figure.subplots(1, 2)
        input_axes.imshow(image, extent=(0, width, height, 0))
        input_axes.set_title(input_title)
        saliency_axes.imshow(overlay_saliency(image, saliency), extent=(0, width, height, 0))
        saliency_axes.set_title(saliency_title)
        for key, style in _OUTLINE_STYLES.items():
            if key in summary.json_fields:
                left, top, right, bottom = summary.json_fields[key]
                outline = Rectangle((left, top), right - left, bottom - top, fill=False, **style)
                saliency_axes.add_patch(outline)

    @override
    def render_image(self, array: Array, saliency: FloatArray | None = None) -> Image.Image:
        image = Image.fromarray(array)
        return image if saliency is None else overlay_saliency(image, saliency)
