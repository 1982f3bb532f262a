"""Common image corruptions, each at three severities."""

import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from hubel.core.types import PixelArray


class Corruption(NamedTuple):
    """A `transform` of an image, and the `severities` to apply it at, measured in `unit`."""

    unit: str
    severities: tuple[float, float, float]
    transform: Callable[[Image.Image, float, np.random.Generator], Image.Image]

    def corrupt_images(self, images: PixelArray, severity: float, seed: int) -> PixelArray:
        """Return a corrupted copy of the batch `images`."""
        rng = np.random.default_rng(seed)
        return np.stack(
            [np.asarray(self.transform(Image.fromarray(image), severity, rng)) for image in images]
        )


def _blur_image(image: Image.Image, percent: float, _: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(min(image.size) * percent / 100))


def _add_noise(image: Image.Image, std: float, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    is_grayscale = bool((pixels == pixels[..., :1]).all())
    noise = rng.normal(0, std, (*pixels.shape[:2], 1 if is_grayscale else 3))
    return Image.fromarray((pixels + noise).round().clip(0, 255).astype(np.uint8))


def _compress_jpeg(image: Image.Image, quality: float, _: np.random.Generator) -> Image.Image:
    image.save(stream := io.BytesIO(), "JPEG", quality=int(quality))
    return Image.open(stream)


def _scale_brightness(image: Image.Image, factor: float, rng: np.random.Generator) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(factor ** rng.choice([-1.0, 1.0]))


def _rotate_image(image: Image.Image, degrees: float, rng: np.random.Generator) -> Image.Image:
    # Pad by reflection, because black corners would be a second corruption.
    margin = max(image.size) // 3
    padded = np.pad(np.asarray(image), [(margin, margin), (margin, margin), (0, 0)], "symmetric")
    angle = degrees * rng.choice([-1, 1])
    rotated = Image.fromarray(padded).rotate(angle, Image.Resampling.BILINEAR)
    return rotated.crop((margin, margin, margin + image.width, margin + image.height))


# The names and the units appear in `hubel attack --json`.
CORRUPTIONS = {
    "blur": Corruption("% of the side", (0.5, 1, 2), _blur_image),
    "noise": Corruption("levels of 255", (5, 15, 30), _add_noise),
    "jpeg": Corruption("quality", (50, 20, 8), _compress_jpeg),
    "light": Corruption("times darker or brighter", (1.3, 1.8, 2.5), _scale_brightness),
    "rotation": Corruption("degrees", (5, 15, 30), _rotate_image),
}
