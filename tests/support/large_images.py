"""Images of a smooth surface, whose class is decided by one small patch of stripes."""

from pathlib import Path

import numpy as np
from PIL import Image

from hubel.utils.images import Box


def create_surface(rng, size, has_defect, period=6):
    """Return an image of `size` as width and height, and the box of its defect or None."""
    image = Image.fromarray(rng.integers(110, 146, (6, 6), np.uint8))
    pixels = np.array(image.resize(size, Image.Resampling.BICUBIC), float)
    box = None
    if has_defect:
        side = 5 * period
        left, top = (int(rng.integers(length - side)) for length in size)
        box = Box(left, top, left + side, top + side)
        # Under a smooth window, the stripes leave no trace at a lower resolution.
        window = np.hanning(side)
        stripes = np.sin(2 * np.pi * np.arange(side) / period)
        pixels[top : box.bottom, left : box.right] += 90 * np.outer(window, window * stripes)
    return Image.fromarray((pixels + rng.integers(-3, 4, pixels.shape)).astype(np.uint8)), box


def write_tiled_dataset(directory, count, rng, size=(192, 128)):
    """Write the classes `good` and `defective`. Return `directory` and a defective image."""
    for index in range(count):
        path = Path(directory, "defective" if index % 2 else "good", f"{index}.bmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        create_surface(rng, size, has_defect=index % 2)[0].save(path)
    return directory, Path(directory, "defective", "1.bmp")
