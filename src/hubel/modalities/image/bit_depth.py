"""Images with more than 8 bits per channel, and the value range that maps them to 0..255."""

import math
import sys
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageFile, TiffImagePlugin

from hubel.core.types import Array, PixelArray

ValueType = Literal["integer", "float"]

# libtiff returns values in native byte order, which Pillow ignores for these raw modes.
_NATIVE_RAW_MODES = {"F;32BF": "F;32NF", "I;16BS": "I;16NS", "I;32BS": "I;32NS"}


class ValueRange(NamedTuple):
    """The pixel values that map to 0 and to 255."""

    black: float
    white: float


def get_value_type(values: Array) -> ValueType:
    """Return whether `values` are integers or floats. A dataset has one range for each type."""
    return "float" if values.dtype.kind == "f" else "integer"


def measure_range(values: Array, *, ignore_hot_pixels: bool = False) -> ValueRange:
    """Return the minimum and maximum of the color channels of `values`.

    With `ignore_hot_pixels`, the maximum must be reached by two adjacent pixels.
    """
    values = np.nan_to_num(values[..., :3], posinf=0, neginf=0)
    if not ignore_hot_pixels or values.shape[1] < 2:
        return ValueRange(float(values.min()), float(values.max()))
    return ValueRange(float(values.min()), float(np.minimum(values[:, 1:], values[:, :-1]).max()))


def infer_nominal_range(value_type: ValueType, ranges: Iterable[ValueRange]) -> ValueRange:
    """Return the conventional range that contains all `ranges`: 0..1 or an even number of bits."""
    minima, maxima = zip(*ranges, strict=True)
    black = min(0.0, *minima)
    peak = max(maxima)
    if value_type == "integer" or peak > 64:
        bit_count = max(8, math.ceil(max(peak, 0)).bit_length())
        return ValueRange(black, 2.0 ** (bit_count + bit_count % 2) - 1)
    return ValueRange(black, 1.0 if peak <= 0 or 1 / 16 < peak <= 1 else peak)


def convert_to_uint8(values: Array, value_range: ValueRange) -> PixelArray:
    """Map `value_range` to 0..255. A fourth channel is alpha, and gets its own range."""
    color = _rescale_values(values[..., :3], value_range)
    alpha = values[..., 3:]
    if not alpha.size:
        return color
    alpha_range = infer_nominal_range(get_value_type(alpha), [measure_range(alpha)])
    return np.dstack([color, _rescale_values(alpha, alpha_range)])


def _rescale_values(values: Array, value_range: ValueRange) -> PixelArray:
    black, white = value_range
    fractions = (np.nan_to_num(values.astype(np.float32)) - black) / (white - black)
    return np.asarray(np.rint(fractions.clip(0, 1) * 255), np.uint8)


def read_high_bit_depth(
    image: Image.Image, reopen_image: Callable[[], ImageFile.ImageFile] | None
) -> Array | None:
    """Return the values of `image` as height x width x channels, or None if they fit in 8 bits.

    Args:
        image: An image that is not yet loaded.
        reopen_image: Opens the same file again, which 16-bit color requires.
    """
    tags = getattr(image, "tag_v2", {})
    bit_count = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, [8]))
    is_planar = tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2 and len(image.getbands()) > 1
    if is_planar and bit_count > 8:  # Pillow returns only the high bytes, which may all be zero.
        raise ValueError("a 16-bit TIFF with separate color planes. Save it interleaved")
    raw_mode = _get_raw_mode(image)
    if image.mode == "F" or image.mode.startswith("I"):
        if raw_mode in _NATIVE_RAW_MODES and getattr(image, "use_load_libtiff", False):
            assert isinstance(image, ImageFile.ImageFile)
            _set_raw_mode(image, _NATIVE_RAW_MODES[raw_mode])
        gray = np.asarray(image)[..., None]
        # 0 means that white is zero, which Pillow inverts only for 8 bits or fewer.
        if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == 0:
            gray = 2**bit_count - 1 - gray if gray.dtype.kind == "u" else gray.max() - gray
        return _apply_color_key(gray, image)
    if reopen_image is None or not raw_mode.startswith(("RGB;16", "RGBA;16")):
        return None
    # Pillow keeps only the high byte of 16-bit color. With the byte order swapped it keeps the low.
    raw_mode = raw_mode.replace("16N", "16L" if sys.byteorder == "little" else "16B")
    low_bytes = reopen_image()
    _set_raw_mode(low_bytes, raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B"))
    return _apply_color_key(np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes), image)


def _apply_color_key(values: Array, image: Image.Image) -> Array:
    """Return `values` as RGBA if `image` declares one color to be transparent."""
    if "transparency" not in image.info:
        return values
    is_opaque = (values != image.info["transparency"]).any(axis=2)
    color = values.repeat(3, axis=2) if values.shape[2] == 1 else values
    return np.dstack([color, is_opaque * np.uint8(255)])


def _get_raw_mode(image: Image.Image) -> str:
    """Return Pillow's name for the pixel layout in the file, or "" once `image` is loaded."""
    tiles = getattr(image, "tile", None)
    if not tiles or image.format not in ("PNG", "TIFF"):
        return ""
    return str(tiles[0].args[0] if isinstance(tiles[0].args, tuple) else tiles[0].args)


def _set_raw_mode(image: ImageFile.ImageFile, raw_mode: str) -> None:
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in image.tile
    ]
