"""`Raster`: an image's samples at their full bit depth, and the selection of its bands."""

from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from hubel.core.types import Array, BoolArray

MAX_PIXELS = 170_000_000
# The number of channels that a network takes.
CHANNEL_COUNT = 3

# The numbers of the bands to read, counted from 1. None reads all of them.
Bands = Sequence[int] | None


class TooManyBandsError(ValueError):
    """An image has more than `CHANNEL_COUNT` bands, and `bands` does not select any."""


@dataclass(frozen=True)
class Raster:
    """The samples of an image, before they are scaled to 8 bits.

    Attributes:
        values: Height x width x 1, 2 or 3 channels.
        alpha: The opacity as height x width x 1.
        is_missing: Where `values` holds a no-data value that the file declares.
        is_multiband: Whether the channels are separate measurements rather than RGB.
        orientation: The EXIF orientation.
        icc_profile: The embedded color profile.
        is_legacy: Whether to scale the values as decoder version 1 does.
    """

    values: Array
    alpha: Array | None = None
    is_missing: BoolArray | None = None
    is_multiband: bool = False
    orientation: int = 1
    icc_profile: bytes | None = None
    is_legacy: bool = False


def check_pixel_count(pixel_count: int, band_count: int = 1) -> None:
    """Raise `DecompressionBombError` above `MAX_PIXELS`, where four bands count as one pixel."""
    if pixel_count * max(band_count, 4) > 4 * MAX_PIXELS:
        raise Image.DecompressionBombError


def select_band_indices(band_count: int, bands: Bands, description: str) -> list[int]:
    """Return the indices of the bands that become the network's channels.

    Args:
        band_count: The number of bands in the image.
        bands: The user's selection.
        description: What the image has, such as `6 bands`.

    Raises:
        TooManyBandsError: If a selection is required.
        ValueError: If the image lacks one of `bands`.
    """
    if bands is None and band_count > CHANNEL_COUNT:
        raise TooManyBandsError(
            f"it has {description}, but a network takes at most {CHANNEL_COUNT} channels. Select "
            f"up to {CHANNEL_COUNT} of the bands 1 to {band_count} with the recipe field `bands` "
            "when you train, for example with `bands = [1, 2, 3]` in the file for --recipe"
        )
    if bands and max(bands) > band_count:
        raise ValueError(f"it has {description}, but bands={list(bands)} needs band {max(bands)}")
    return [band - 1 for band in bands] if bands else list(range(band_count))
