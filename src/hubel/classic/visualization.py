"""The results of `hubel filter`, each with a version that is scaled to 0..1 for display."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from hubel.classic import filters
from hubel.core.input_source import InputLike
from hubel.core.types import FloatArray
from hubel.modalities.image.decoding import read_image
from hubel.utils.logging import logger


class FilterView(NamedTuple):
    """One filtered image: its exact `values`, and the `display_values` that are drawn."""

    name: str
    values: FloatArray
    display_values: FloatArray
    kernel: FloatArray | None = None

    def to_json(self) -> dict[str, Any]:
        """Return one of the `views` that `hubel filter --json` prints."""
        return {
            "name": self.name,
            "shape": list(self.values.shape),
            "least": float(self.values.min()),
            "most": float(self.values.max()),
            "kernel": None if self.kernel is None else self.kernel.tolist(),
        }


def load_original_view(source: InputLike, max_side: int, grayscale: bool) -> FilterView:
    """Read `source` in 0..1, downscaled to `max_side` so that a 3 x 3 kernel remains visible."""
    image = Image.fromarray(read_image(source))
    if max(image.size) > max_side:
        image.thumbnail((max_side, max_side))
        logger.info(
            f"Resized the image to {image.width} x {image.height}. Set --size to change it."
        )
    values = np.asarray(image.convert("L") if grayscale else image) / 255
    return FilterView("original", values, values)


def create_kernel_views(
    image: FloatArray,
    kernel_texts: Sequence[str],
    correlate: bool,
    stride: int,
    padding: int | None,
) -> Iterator[FilterView]:
    """Yield `image` convolved, or cross-correlated, with each kernel in `kernel_texts`."""
    apply_kernel = filters.correlate if correlate else filters.convolve
    operation = "correlated" if correlate else "convolved"
    kernels = [(text.strip().lower(), filters.parse_kernel(text)) for text in kernel_texts]
    for number, (text, kernel) in enumerate(kernels, 1):
        name = text if text[0].isalpha() else f"kernel {number}"
        values = apply_kernel(image, kernel, stride, padding)
        gain = kernel.sum()
        is_zero_sum = abs(gain) < 0.01 * np.abs(kernel).max() + 1e-12
        display_values = _scale_signed(values) if is_zero_sum else values / gain
        yield FilterView(f"{name}, {operation}", values, display_values, kernel)


def create_pooling_views(
    image: FloatArray,
    kinds: Sequence[filters.PoolingKind],
    window: int,
    stride: int | None,
    padding: int,
) -> Iterator[FilterView]:
    """Yield `image` after each of `kinds` of pooling. See `filters.pool` for the parameters."""
    for kind in kinds:
        values = filters.pool(image, kind, window, stride, padding)
        yield FilterView(f"{kind} pooling", values, values)


def create_frequency_views(image: FloatArray, cutoff: float) -> Iterator[FilterView]:
    """Yield the spectrum of `image`, and its low-pass and high-pass parts split at `cutoff`."""
    magnitude, phase = filters.compute_spectrum(image.mean(2) if image.ndim == 3 else image)
    yield FilterView("magnitude", magnitude, _stretch_contrast(np.log(magnitude + 1e-3)))
    yield FilterView("phase", phase, phase / (2 * np.pi) + 0.5)
    contours = filters.invert_spectrum(1, phase)
    yield FilterView("phase alone", contours, _scale_signed(contours))
    low_pass = filters.apply_low_pass(image, cutoff)
    yield FilterView("low pass", low_pass, low_pass)
    high_pass = image - low_pass
    yield FilterView("high pass", high_pass, _scale_signed(high_pass))


def create_phase_swap_views(image: FloatArray, other_source: InputLike) -> Iterator[FilterView]:
    """Yield a second image, and the magnitude of each image combined with the other's phase."""
    resized = Image.fromarray(read_image(other_source)).resize((image.shape[1], image.shape[0]))
    other = np.asarray(resized.convert("L") if image.ndim == 2 else resized) / 255
    yield FilterView("other", other, other)
    magnitude, phase = filters.compute_spectrum(image)
    other_magnitude, other_phase = filters.compute_spectrum(other)
    for name, values in [
        ("own magnitude, other's phase", filters.invert_spectrum(magnitude, other_phase)),
        ("own phase, other's magnitude", filters.invert_spectrum(other_magnitude, phase)),
    ]:
        yield FilterView(name, values, values)


def _scale_signed(values: FloatArray) -> FloatArray:
    """Map zero to middle gray."""
    return values / (2 * max(float(np.percentile(np.abs(values), 99.5)), 1e-6)) + 0.5


def _stretch_contrast(values: FloatArray) -> FloatArray:
    low, high = np.percentile(values, [1, 99.99])
    return np.asarray((values - low) / max(high - low, 1e-6))
