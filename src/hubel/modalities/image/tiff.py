"""Scientific TIFF files through tifffile: any sample type, any number of bands or pages."""

import io
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from hubel.core.types import Array, BoolArray
from hubel.modalities.image.raster import Bands, Raster, check_pixel_count, select_band_indices
from hubel.utils.logging import format_count, logger

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MIN_OPAQUE_FRACTION = 0.01


class _Stack(NamedTuple):
    """A series of pages, and the axes of its array that are the rows and the columns."""

    series: Any
    row_axis: int
    column_axis: int

    @property
    def size(self) -> tuple[int, int]:
        return self.series.shape[self.column_axis], self.series.shape[self.row_axis]

    @property
    def band_count(self) -> int:
        return int(self.series.size // math.prod(self.size))


def has_tiff_signature(data: bytes) -> bool:
    """Return whether `data` begins like a TIFF or BigTIFF file."""
    return data.startswith(_SIGNATURES)


def read_tiff_size(data: bytes) -> tuple[int, int]:
    """Return the upright width and height from the header."""
    with _open_tiff(data) as tiff:
        width, height = _create_stack(tiff.series[0]).size
        return (height, width) if _get_orientation(tiff.pages.first) > 4 else (width, height)


def read_tiff(name: str, data: bytes, bands: Bands) -> Raster | None:
    """Return the samples of the TIFF file in `data`, or None for an ordinary image.

    Grayscale pages of equal size are bands. Color and bilevel pages are frames, of which the first
    is read.

    Args:
        name: The input's name in the warning about pages that are not read.
        data: The content of the file.
        bands: The bands to read. With a selection, an alpha channel is a band like any other.

    Raises:
        ValueError: If the file is corrupt, or `bands` does not suit it.
    """
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

    with _open_tiff(data) as tiff:
        page = tiff.pages.first
        is_gray = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        has_plain_samples = np.min(page.bitspersample) >= 8 and (
            is_gray or page.photometric == PHOTOMETRIC.RGB
        )
        stacks = _select_stacks(name, tiff, has_band_pages=has_plain_samples and is_gray)
        band_count = sum(stack.band_count for stack in stacks)
        color_count = 1 if is_gray else 3
        has_alpha = (
            not bands
            and band_count == page.samplesperpixel == color_count + 1
            and page.extrasamples != (EXTRASAMPLE.UNSPECIFIED,)
        )
        is_viewable = not bands and band_count == color_count
        is_interleaved = page.planarconfig == PLANARCONFIG.CONTIG
        if not has_plain_samples or (is_viewable and is_interleaved and page.dtype == np.uint8):
            return None

        check_pixel_count(math.prod(stacks[0].size), band_count)
        check_pixel_count(page.tilewidth * page.tilelength * page.tiledepth, page.samplesperpixel)
        if page.dtype is None or page.dtype.kind not in "uif":
            raise ValueError(f"its samples have type {page.dtype}. Save them as real numbers")
        has_page_bands = band_count > page.samplesperpixel
        description = format_count(band_count, "band")
        description += " (stored as pages)" if has_page_bands else ""
        indices = [] if has_alpha else select_band_indices(band_count, bands, description)
        values = np.dstack([_read_stack(stack) for stack in stacks])
        alpha = None
        if has_alpha and _is_opacity(values[..., -1]):
            values, alpha = values[..., :-1], values[..., -1:]
        else:
            values = values[..., indices or select_band_indices(band_count, None, description)]

        is_missing = find_no_data(values, page.tags.valueof("GDAL_NODATA"))
        if alpha is not None and page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,):
            opacity = np.where(alpha > 0, alpha / _get_opaque_value(alpha), 1)
            values = np.minimum(values / opacity, _get_opaque_value(alpha)).astype(values.dtype)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            values = _invert_values(values, page.bitspersample)
        is_multiband = bool(bands) or values.shape[2] != color_count
        return Raster(
            values,
            alpha,
            is_missing,
            is_multiband=is_multiband,
            orientation=_get_orientation(page),
            icc_profile=None if is_multiband else page.iccprofile,
        )


def find_no_data(values: Array, tag_value: str | None) -> BoolArray | None:
    """Return where `values` equal the number in a `GDAL_NODATA` tag, if there is a valid one."""
    with suppress(TypeError, ValueError), np.errstate(over="ignore"):
        return np.asarray(values == float(tag_value))  # type: ignore[arg-type]
    return None


@contextmanager
def _open_tiff(data: bytes) -> Iterator[Any]:
    """Open `data` with tifffile's log muted, because malformed metadata does not stop decoding."""
    import tifffile

    log_filter = logging.Filter("no logger has this name")
    tifffile.logger().addFilter(log_filter)
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as tiff:
            if not tiff.pages:
                raise ValueError("the TIFF file is truncated, or has no pages")
            yield tiff
    finally:
        tifffile.logger().removeFilter(log_filter)


def _create_stack(series: Any) -> _Stack:
    # `tifffile.imwrite` stores an array of height x width x bands with one page for each row.
    if series.axes == "QYX" and series.shape[2] < min(series.shape[:2]):
        return _Stack(series, 0, 1)
    return _Stack(series, series.axes.index("Y"), series.axes.index("X"))


def _select_stacks(name: str, tiff: Any, *, has_band_pages: bool) -> list[_Stack]:
    """Return what holds the bands of the first image, and warn if the file has further images."""
    first, *others = map(_create_stack, tiff.series)
    others = [
        stack
        for stack in others
        if not (stack.series.keyframe.is_reduced or stack.series.keyframe.is_mask)
    ]
    if has_band_pages:
        selected = [first, *(stack for stack in others if stack.size == first.size)]
        if len(selected) <= len(others):
            logger.warning(f"{name}: only the pages with the size of the first page are read.")
        return selected
    if others or first.band_count > tiff.pages.first.samplesperpixel:
        logger.warning(f"{name}: only the first of its {len(tiff.pages)} pages is read.")
    return [_create_stack(tiff.pages.first)]


def _read_stack(stack: _Stack) -> Array:
    values = stack.series.asarray(maxworkers=1).reshape(stack.series.shape)
    values = np.moveaxis(values, (stack.row_axis, stack.column_axis), (0, 1))
    return np.asarray(values.reshape(*values.shape[:2], -1))


def _get_orientation(page: Any) -> int:
    return int(page.tags.valueof("Orientation", 1))


def _get_opaque_value(alpha: Array) -> int:
    return 1 if alpha.dtype.kind == "f" else int(np.iinfo(alpha.dtype).max)


def _is_opacity(band: Array) -> bool:
    """Return whether `band` is alpha. Writers tag any fourth band so, such as near infrared."""
    maximum = float(band.max())
    if maximum in (_get_opaque_value(band), band.min()):
        return True
    # With fewer bits than its type has, such as 12 in 16, alpha is opaque at a lower value.
    is_full_scale = maximum >= 255 and math.log2(maximum + 1).is_integer()
    return is_full_scale and bool(np.mean(band == maximum) >= _MIN_OPAQUE_FRACTION)


def _invert_values(values: Array, bit_count: int) -> Array:
    if values.dtype.kind == "u":
        return np.asarray(2**bit_count - 1 - values)
    return np.asarray(~values if values.dtype.kind == "i" else np.nanmax(values) - values)
