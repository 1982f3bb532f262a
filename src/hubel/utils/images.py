"""Thumbnails, data URLs and saliency overlays for reports and figures."""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# A box encloses the connected region around the peak whose saliency exceeds this fraction of it.
BOX_THRESHOLD = 0.4


class Box(NamedTuple):
    """A rectangle in pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int


def find_salient_box(saliency: NDArray[np.floating[Any]], width: int, height: int) -> Box:
    """Return the box around the peak of `saliency`, scaled to an image of `width` x `height`."""
    from scipy import ndimage

    regions, _ = ndimage.label(saliency >= BOX_THRESHOLD * saliency.max())
    rows, columns = ndimage.find_objects(regions)[regions.flat[saliency.argmax()] - 1]
    x_scale, y_scale = width / saliency.shape[1], height / saliency.shape[0]
    return Box(
        left=round(columns.start * x_scale),
        top=round(rows.start * y_scale),
        right=round(columns.stop * x_scale),
        bottom=round(rows.stop * y_scale),
    )


def find_salient_tile(
    saliency: NDArray[np.floating[Any]], grid: tuple[int, int], width: int, height: int
) -> tuple[int, int, Box]:
    """Return the row, the column and the scaled box of the tile of `grid` with the peak."""
    peak = np.unravel_index(saliency.argmax(), saliency.shape)
    row, column = (np.array(peak) * grid // saliency.shape).tolist()
    rows, columns = grid
    box = Box(
        left=round(column * width / columns),
        top=round(row * height / rows),
        right=round((column + 1) * width / columns),
        bottom=round((row + 1) * height / rows),
    )
    return row, column, box


def overlay_saliency(image: Image.Image, saliency: NDArray[np.floating[Any]]) -> Image.Image:
    """Dim `image`, and tint it from red to yellow as `saliency` rises from 0 to 1."""
    saliency_image = Image.fromarray(np.ascontiguousarray(saliency))
    weights = np.asarray(saliency_image.resize(image.size, Image.Resampling.BILINEAR))[..., None]
    tint = np.concatenate([np.ones_like(weights), weights**2, np.zeros_like(weights)], 2) * 255
    blended = np.asarray(image) * (0.45 + 0.15 * weights) + tint * 0.5 * weights
    return Image.fromarray(blended.clip(0, 255).astype(np.uint8))


def create_thumbnail(image: Image.Image, size: int) -> Image.Image:
    """Return a copy of `image` whose longer side is at most `size`."""
    thumbnail = image.copy()
    thumbnail.thumbnail((size, size))
    return thumbnail


def encode_data_url(media_type: str, data: bytes) -> str:
    """Return `data` as a base64 data URL of `media_type`."""
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def encode_image_url(image: Image.Image, image_format: str, **options: Any) -> str:
    """Return `image` as a data URL in `image_format`, saved with Pillow's `options`."""
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return encode_data_url(f"image/{image_format.lower()}", buffer.getvalue())


def encode_thumbnail_url(image: Image.Image, size: int) -> str:
    """Return a JPEG data URL of `image`, with a longer side of at most `size`."""
    return encode_image_url(create_thumbnail(image, size), "JPEG", quality=82)


def encode_png_url(image: Image.Image) -> str:
    """Return a lossless data URL of `image`."""
    return encode_image_url(image, "PNG", compress_level=1)
