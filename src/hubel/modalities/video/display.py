"""The transforms that a player applies to a decoded frame: orientation and HDR tone mapping."""

from typing import Any, NamedTuple

import numpy as np

from hubel.core.types import Array, PixelArray

# Code points of ITU-T H.273.
_PQ_TRANSFER = 16
_HLG_TRANSFER = 18
_BT709_PRIMARIES = 1
HDR_TRANSFERS = (_PQ_TRANSFER, _HLG_TRANSFER)

# The luminance of diffuse white (ITU-R BT.2408), and the peak of the reference HLG display.
_REFERENCE_WHITE_NITS = 203
_HLG_PEAK_NITS = 1000
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
# ITU-R BT.2407.
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
# Light below this fraction of diffuse white is unchanged, and brighter light is compressed.
_TONE_CURVE_KNEE = 0.5
# ITU-R BT.1886.
_DISPLAY_GAMMA = 2.4


class Orientation(NamedTuple):
    """A transposition followed by flips, which together give all rotations and reflections."""

    is_transposed: bool
    flips_rows: bool
    flips_columns: bool

    def apply(self, pixels: PixelArray) -> PixelArray:
        """Return a contiguous, upright copy of `pixels`."""
        pixels = pixels.swapaxes(0, 1) if self.is_transposed else pixels
        row_step, column_step = -1 if self.flips_rows else 1, -1 if self.flips_columns else 1
        return np.array(pixels[::row_step, ::column_step], order="C")


def read_orientation(frame: Any, *, is_legacy: bool) -> Orientation:
    """Return the orientation in the display matrix. `is_legacy` takes only its rotation angle."""
    if is_legacy or (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        quarter_turns = round(frame.rotation / 90) % 4
        return Orientation(quarter_turns in (1, 3), quarter_turns in (1, 2), quarter_turns > 1)
    # The matrix maps the row vector (x, y, 1) of a stored pixel to its displayed position.
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    (x_from_x, y_from_x), (x_from_y, y_from_y) = matrix[:2, :2].tolist()
    if abs(y_from_x) > abs(x_from_x):
        return Orientation(True, y_from_x < 0, x_from_y < 0)
    return Orientation(False, y_from_y < 0, x_from_x < 0)


def tone_map(values: Array, transfer: int, primaries: int) -> PixelArray:
    """Convert 16-bit RGB `values` with one of `HDR_TRANSFERS` to 8-bit BT.709."""
    signal = values.astype(np.float32) / 65535
    nits = _decode_pq(signal) if transfer == _PQ_TRANSFER else _decode_hlg(signal)
    light = nits / _REFERENCE_WHITE_NITS
    if primaries != _BT709_PRIMARIES:
        light = np.maximum(light @ _BT2020_TO_BT709.T, 0)
    # One gain for all channels preserves the hue.
    peak = np.maximum(light.max(axis=2, keepdims=True), _TONE_CURVE_KNEE)
    excess = (peak - _TONE_CURVE_KNEE) / (1 - _TONE_CURVE_KNEE)
    compressed_peak = _TONE_CURVE_KNEE + (1 - _TONE_CURVE_KNEE) * excess / (1 + excess)
    encoded = (light * compressed_peak / peak) ** (1 / _DISPLAY_GAMMA)
    return np.asarray(np.rint(encoded * 255), np.uint8)


def _decode_pq(signal: Array) -> Array:
    """Return the displayed nits by the PQ EOTF of ITU-R BT.2100."""
    power = signal ** (1 / 78.84375)
    ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
    return np.asarray(10_000 * ratio ** (1 / 0.1593017578125))


def _decode_hlg(signal: Array) -> Array:
    """Return the displayed nits by the HLG EOTF of ITU-R BT.2100, with a system gamma of 1.2."""
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, highlights)
    return np.asarray(_HLG_PEAK_NITS * (scene @ _BT2020_LUMINANCE)[..., None] ** 0.2 * scene)
