"""Convolution, pooling and the Fourier transform in NumPy, following their textbook definitions.

Every function takes an image as height x width, or as height x width x channels.
"""

import re
from fractions import Fraction
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from hubel.core.types import Array, FloatArray
from hubel.errors import UsageError

PoolingKind = Literal["max", "average"]
# The zeros before and after the rows, and before and after the columns.
_Padding = list[tuple[int, int]]

MAX_KERNEL_SIZE = 63

_GAUSSIAN = np.exp(-(np.arange(-1, 2) ** 2) / (2 * 0.5**2))
_BOX = np.full((3, 3), 1 / 9)
_SOBEL = np.outer([1.0, 2, 1], [1, 0, -1])
KERNELS: dict[str, FloatArray] = {
    "box": _BOX,
    "gaussian": np.outer(_GAUSSIAN, _GAUSSIAN) / _GAUSSIAN.sum() ** 2,
    "edges": np.array([[-1.0, 1]]),
    "sobel": _SOBEL,
    "sobel-horizontal": _SOBEL.T,
    # Unsharp masking: twice the image minus its blur.
    "sharpen": np.pad([[2.0]], 1) - _BOX,
    "contrast": np.array([[0.0, -1, 0], [-1, 5, -1], [0, -1, 0]]),
    "shift": np.array([[0.0, 0, 0], [0, 0, 1], [0, 0, 0]]),
    "cross": np.array([[1.0, 0, 1], [0, 1, 0], [1, 0, 1]]),
}


def parse_kernel(text: str) -> FloatArray:
    """Parse a key of `KERNELS`, or rows of numbers such as `1 2; 3 4` or `[[1/4, 1/4], [0, 1]]`."""
    if (name := text.strip().lower().replace("_", "-")) in KERNELS:
        return KERNELS[name].copy()
    lines = re.split(r"[;\n\]]", text.replace("\N{MINUS SIGN}", "-"))
    cell_rows = [cells for line in lines if (cells := re.findall(r"[^\s,\[]+", line))]
    try:
        rows = [
            [float(Fraction(cell) if "/" in cell else cell) for cell in row] for row in cell_rows
        ]
    except (ValueError, ZeroDivisionError, OverflowError):
        rows = []
    if not rows or not all(abs(value) <= 1e9 for row in rows for value in row):
        raise UsageError(
            f"kernel='{text}' is invalid. Expected rows of numbers, as in "
            f"'1 0 -1; 2 0 -2; 1 0 -1', or one of {', '.join(KERNELS)}."
        )
    if len(row_lengths := {len(row) for row in rows}) > 1:
        raise UsageError(f"The rows of kernel='{text}' differ in length. Expected a rectangle.")
    if max(len(rows), *row_lengths) > MAX_KERNEL_SIZE:
        raise UsageError(
            f"The kernel has the shape {len(rows)} x {len(rows[0])}. "
            f"Expected at most {MAX_KERNEL_SIZE} rows and columns."
        )
    return np.array(rows)


def correlate(
    x: ArrayLike, kernel: ArrayLike, stride: int = 1, padding: int | None = None
) -> FloatArray:
    """Compute the cross-correlation, which is what a network's convolutional layer does.

    Args:
        x: The image.
        kernel: The 2-D weights, which are applied to each channel without flipping.
        stride: The distance between consecutive windows.
        padding: The zeros added on each side. By default, as many as preserve the size.

    Returns:
        The weighted sum of each window.

    Raises:
        UsageError: If `kernel` is larger than the padded image.
    """
    weights = np.asarray(kernel, float)
    return _compute_weighted_sums(x, weights, stride, _get_padding(weights, padding))


def convolve(
    x: ArrayLike, kernel: ArrayLike, stride: int = 1, padding: int | None = None
) -> FloatArray:
    """Compute the convolution: the cross-correlation with `kernel` flipped along both axes.

    Args:
        x: The image.
        kernel: The 2-D weights, which are applied to each channel.
        stride: The distance between consecutive windows.
        padding: The zeros added on each side. By default, as many as preserve the size.

    Returns:
        The weighted sum of each window.

    Raises:
        UsageError: If `kernel` is larger than the padded image.
    """
    weights = np.asarray(kernel, float)[::-1, ::-1]
    flipped_padding = [(after, before) for before, after in _get_padding(weights, padding)]
    return _compute_weighted_sums(x, weights, stride, flipped_padding)


def convolve_by_transform(x: ArrayLike, kernel: ArrayLike) -> FloatArray:
    """Compute `convolve(x, kernel)` as a product of Fourier transforms.

    Args:
        x: The image.
        kernel: The 2-D weights, which are applied to each channel.

    Returns:
        An array with the shape of `x`.
    """
    image, weights = np.asarray(x, float), np.asarray(kernel, float)
    # Padding to `full_shape` makes the circular convolution equal to the linear one.
    full_shape = tuple(np.add(image.shape[:2], weights.shape) - 1)
    image_spectrum = np.fft.rfft2(image, full_shape, axes=(0, 1))
    kernel_spectrum = _broadcast_channels(np.fft.rfft2(weights, full_shape, axes=(0, 1)), image)
    result = np.fft.irfft2(image_spectrum * kernel_spectrum, full_shape, axes=(0, 1))
    (top, _), (left, _) = _get_padding(weights, None)
    return result[top : top + image.shape[0], left : left + image.shape[1]]


def pool(
    x: ArrayLike,
    kind: PoolingKind = "max",
    window: int = 2,
    stride: int | None = None,
    padding: int = 0,
) -> FloatArray:
    """Reduce each square window to its maximum or its mean.

    Args:
        x: The image.
        kind: `max` or `average`.
        window: The side of a window.
        stride: The distance between consecutive windows. By default, they do not overlap.
        padding: The zeros added on each side.

    Returns:
        One value per window and channel.

    Raises:
        UsageError: If `window` is larger than the padded image.
    """
    windows = _extract_windows(x, (window, window), stride or window, [(padding, padding)] * 2)
    return np.asarray(windows.max((-2, -1)) if kind == "max" else windows.mean((-2, -1)))


def compute_spectrum(image: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """Return the magnitude and the phase of each frequency, with frequency zero at the center."""
    spectrum = np.fft.fftshift(np.fft.fft2(np.asarray(image, float), axes=(0, 1)), (0, 1))
    return np.abs(spectrum), np.angle(spectrum)


def invert_spectrum(magnitude: ArrayLike, phase: FloatArray) -> FloatArray:
    """Return the image for which `compute_spectrum` gives `magnitude` and `phase`."""
    spectrum = np.fft.ifftshift(np.asarray(magnitude) * np.exp(1j * phase), (0, 1))
    return np.fft.ifft2(spectrum, axes=(0, 1)).real


def apply_low_pass(image: ArrayLike, cutoff: float) -> FloatArray:
    """Keep the frequencies up to `cutoff`, a fraction of the Nyquist frequency."""
    magnitude, phase = compute_spectrum(image)
    vertical, horizontal = (np.fft.fftshift(np.fft.fftfreq(size)) * 2 for size in phase.shape[:2])
    is_low = np.hypot(vertical[:, None], horizontal) <= cutoff
    return invert_spectrum(magnitude * _broadcast_channels(is_low, phase), phase)


def _broadcast_channels(plane: Array, image: Array) -> Array:
    return plane[..., None] if image.ndim == 3 else plane


def _get_padding(kernel: FloatArray, padding: int | None) -> _Padding:
    if padding is None:
        return [((size - 1) // 2, size // 2) for size in kernel.shape]
    return [(padding, padding)] * 2


def _compute_weighted_sums(
    image: ArrayLike, weights: FloatArray, stride: int, padding: _Padding
) -> FloatArray:
    windows = _extract_windows(image, weights.shape, stride, padding)
    return np.asarray(np.einsum("...ij,ij", windows, weights))


def _extract_windows(
    image: ArrayLike, shape: tuple[int, ...], stride: int, padding: _Padding
) -> FloatArray:
    """Return a view of every window, whose rows and columns are two new trailing axes."""
    values = np.asarray(image, float)
    padded = np.pad(values, [*padding, (0, 0)][: values.ndim])
    if padded.shape[0] < shape[0] or padded.shape[1] < shape[1]:
        raise UsageError(
            f"A window of {shape[1]} x {shape[0]} does not fit into {padded.shape[1]} x "
            f"{padded.shape[0]} pixels. Increase `padding`."
        )
    return sliding_window_view(padded, shape, (0, 1))[::stride, ::stride]
