"""Robust estimation of the value range that maps a dataset's samples to 0..255."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from hubel.core.types import Array, PixelArray
from hubel.modalities.image.bit_depth import ValueRange, get_value_type, infer_nominal_range
from hubel.modalities.image.raster import Raster
from hubel.utils.logging import logger

# Gray and RGB images share one range per value type. Each channel of a multiband image has its
# own, because bands differ in their units and gains.
ScaleName = Literal["integer", "float", "channel_1", "channel_2", "channel_3"]
Scales = Mapping[ScaleName, ValueRange]
SCALE_NAMES: tuple[ScaleName, ...] = get_args(ScaleName)
CHANNEL_SCALE_NAMES = SCALE_NAMES[2:]

# Conventional no-data values, which count as such if they are an image's minimum.
_NO_DATA_MINIMA = (-9999, -32767, -32768, -99999, -(2**31))
# GDAL and netCDF fill with floats of a greater magnitude.
_MAX_VALID_MAGNITUDE = 1e30
_MAX_QUANTILE_SAMPLE_COUNT = 2**17
_TAIL_FRACTION = 0.001
# A value is an outlier in its image beyond this multiple of the range of the other values.
_OUTLIER_DISTANCE = 3
# The fraction of the images that may be outliers at each end of a dataset's range.
_OUTLIER_IMAGE_FRACTION = 0.02
# The nominal range is used if the values fill this fraction of it. One image can be flat by chance.
_MIN_DATASET_COVERAGE = 1 / 4
_MIN_IMAGE_COVERAGE = 1 / 16
# Extends a fitted range at each end, for later images.
_MARGIN_FRACTION = 0.05


class ValueStatistics(NamedTuple):
    """The range of the valid values of one image.

    Attributes:
        low: The minimum without outliers.
        high: The maximum without outliers.
        low_plateau: One value far below all others, such as a fill value, or else NaN.
        high_plateau: One value far above all others, such as a saturated region's, or else NaN.
    """

    low: float
    high: float
    low_plateau: float = math.nan
    high_plateau: float = math.nan


def measure_raster(raster: Raster) -> dict[ScaleName, ValueStatistics]:
    """Return the statistics for each scale that `raster` needs. They are NaN without valid data."""
    return {name: _measure_values(values) for name, values in _split_channels(raster, {})}


def fit_range(
    name: ScaleName,
    statistics: Sequence[ValueStatistics],
    min_coverage: float = _MIN_DATASET_COVERAGE,
) -> ValueRange:
    """Return the range of the scale `name` for the images that have `statistics`.

    It is the nominal range, such as 0..4095, unless the values fill less than `min_coverage` of it.
    """
    table = np.array([row for row in statistics if not math.isnan(row.low)])
    if not table.size:
        return ValueRange(0, 1)
    lows, highs, low_plateaus, high_plateaus = table.T
    # Clipping one constant loses nothing, whereas plateaus that differ may tell the classes apart.
    if np.fmin.reduce(low_plateaus) < np.fmax.reduce(low_plateaus):
        lows = np.fmin(lows, low_plateaus)
    if np.fmin.reduce(high_plateaus) < np.fmax.reduce(high_plateaus):
        highs = np.fmax(highs, high_plateaus)
    low, high = _exclude_outlier_images(np.sort(lows), np.sort(highs))
    nominal = _infer_signed_range(name, low, high)
    if low == high or high - low >= min_coverage * (nominal.white - nominal.black):
        return nominal
    margin = _MARGIN_FRACTION * (high - low)
    return ValueRange(max(low - margin, nominal.black), min(high + margin, nominal.white))


def scale_raster(name: str, raster: Raster, scales: Scales, *, is_array: bool) -> PixelArray:
    """Return the values of `raster` as uint8, with missing values as 0.

    Args:
        name: The input's name in the warning about values beyond `scales`.
        raster: The samples.
        scales: The stored ranges. One that is absent is fitted to `raster` alone.
        is_array: Whether the input is an array, where 0..1 and 0..255 denote ordinary images.
    """
    channels = []
    for scale_name, values in _split_channels(raster, scales):
        statistics = _measure_values(values)
        if value_range := scales.get(scale_name) or _find_converted_range(statistics, scales):
            maximum = float(np.fmax(statistics.high, statistics.high_plateau))
            warn_if_clipped(name, ValueRange(statistics.low, maximum), value_range)
        else:
            value_range = fit_range(scale_name, [statistics], _MIN_IMAGE_COVERAGE)
            if is_array and (extremes := _measure_extremes(values)).white <= 255:
                value_range = infer_nominal_range(get_value_type(raster.values), [extremes])
        black, white = value_range
        fractions = np.nan_to_num((values - black) / (white - black), copy=False)
        channels.append(np.rint(fractions.clip(0, 1) * 255).astype(np.uint8))
    return np.dstack(channels)


def warn_if_clipped(name: str, actual: ValueRange, scale: ValueRange) -> None:
    """Warn if the `actual` range of the input called `name` exceeds the model's `scale`."""
    if actual.black < scale.black or actual.white > scale.white:
        logger.warning(
            f"{name}: its values range from {actual.black:g} to {actual.white:g}, and were clipped "
            f"to the model's range of {scale.black:g} to {scale.white:g}."
        )


def _find_converted_range(statistics: ValueStatistics, scales: Scales) -> ValueRange | None:
    """Return the range of the other value type, if the image is a cast of such values."""
    value_range = scales.get("integer") or scales.get("float")
    is_normalized = not statistics.high > 1
    if not value_range or is_normalized:
        return None
    is_inside = value_range.black <= statistics.low and statistics.high <= value_range.white
    return value_range if is_inside else None


def _split_channels(raster: Raster, scales: Scales) -> Iterator[tuple[ScaleName, Array]]:
    """Yield each scale's name, and its channels as floats in which missing values are NaN."""
    values = raster.values.astype(np.promote_types(raster.values.dtype, np.float32), order="C")
    values[np.abs(values) > np.float32(_MAX_VALID_MAGNITUDE)] = np.nan
    if raster.is_missing is not None:
        values[raster.is_missing] = np.nan
    if raster.alpha is not None:
        values[raster.alpha[..., 0] == 0] = np.nan
    if (minimum := np.fmin.reduce(values, axis=None)) in _NO_DATA_MINIMA:
        values[values == minimum] = np.nan

    value_type = get_value_type(raster.values)
    channel_names = CHANNEL_SCALE_NAMES[: values.shape[2]]
    has_channel_scales = len(channel_names) > 1 and channel_names[-1] in scales
    # An array does not say whether it is RGB or multiband, so the stored scales decide.
    is_multiband = raster.is_multiband and len(channel_names) > 1
    if has_channel_scales != (value_type in scales):
        is_multiband = has_channel_scales
    if is_multiband:
        yield from zip(channel_names, np.dsplit(values, len(channel_names)), strict=True)
    else:
        yield value_type, values


def _measure_extremes(values: Array) -> ValueRange:
    """Return the minimum and the maximum apart from NaN, without a warning if all are NaN."""
    return ValueRange(float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None)))


def _measure_values(values: Array) -> ValueStatistics:
    low, high = _measure_extremes(values)
    if not low < high:
        return ValueStatistics(low, high)
    low_plateau = high_plateau = math.nan
    inner_low, inner_high = _measure_extremes(
        np.where((values > low) & (values < high), values, np.nan)
    )
    if (max_gap := _OUTLIER_DISTANCE * (inner_high - inner_low)) > 0:
        # A single hot or dead pixel is no plateau.
        if inner_low - low > max_gap:
            low_plateau = low if np.count_nonzero(values == low) > 1 else math.nan
            low = inner_low
        if high - inner_high > max_gap:
            high_plateau = high if np.count_nonzero(values == high) > 1 else math.nan
            high = inner_high

    # Long tails, such as radar speckle or scattered hot pixels, would leave few levels to the rest.
    inliers = values[(values >= low) & (values <= high)]
    sample = inliers[:: len(inliers) // _MAX_QUANTILE_SAMPLE_COUNT + 1]
    lower, upper = np.quantile(sample, [_TAIL_FRACTION, 1 - _TAIL_FRACTION]).tolist()
    if (max_gap := _OUTLIER_DISTANCE * (upper - lower)) > 0:
        low = low if lower - low <= max_gap else lower - max_gap / _OUTLIER_DISTANCE
        high = high if high - upper <= max_gap else upper + max_gap / _OUTLIER_DISTANCE
    return ValueStatistics(low, high, low_plateau, high_plateau)


def _exclude_outlier_images(lows: Array, highs: Array) -> tuple[float, float]:
    """Return the extremes of the sorted `lows` and `highs`, except a few distant ones."""
    outlier_count = math.ceil(_OUTLIER_IMAGE_FRACTION * len(lows)) if len(lows) > 3 else 0
    typical_low, typical_high = lows[outlier_count], highs[-1 - outlier_count]
    max_gap = typical_high - typical_low or math.inf
    return (
        float(lows[lows >= typical_low - max_gap][0]),
        float(highs[highs <= typical_high + max_gap][-1]),
    )


def _infer_signed_range(name: ScaleName, low: float, high: float) -> ValueRange:
    """Return the nominal range, which is symmetric for integers that lie around zero."""
    if name == "integer" and -low > high / 2:
        unsigned = infer_nominal_range("integer", [ValueRange(0, 2 * max(-low - 1, high))])
        return ValueRange(-(unsigned.white + 1) / 2, (unsigned.white - 1) / 2)
    return infer_nominal_range("integer" if name == "integer" else "float", [ValueRange(low, high)])
