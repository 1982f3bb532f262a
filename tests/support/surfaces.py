"""Images of a striped surface, with and without a stain, in the MVTec layout."""

import numpy as np
from PIL import Image

STAIN_SIZE = 20


def draw_surface(rng, width=96, height=96, stain_corner=None):
    """Return the pixels, and the mask of the stain whose left and top are `stain_corner`."""
    stripes = 128 + 40 * np.sin(np.arange(width) / 2 + rng.uniform(0, 7))
    pixels = stripes[:, None] + rng.normal(rng.normal(0, 8), 6, (height, width, 3))
    mask = np.zeros((height, width), bool)
    if stain_corner is not None:
        left, top = stain_corner
        mask[top : top + STAIN_SIZE, left : left + STAIN_SIZE] = True
        pixels[mask] = 200, 20, 20
    return pixels.clip(0, 255).astype(np.uint8), mask


def write_surfaces(directory, count, rng, *, has_stain=False, mask_directory=None):
    """Write `count` images, and return their paths."""
    paths = []
    for index in range(count):
        pixels, mask = draw_surface(rng, stain_corner=rng.integers(8, 68, 2) if has_stain else None)
        paths.append(directory / f"{index:03}.png")
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(paths[-1])
        if mask_directory:
            mask_directory.mkdir(parents=True, exist_ok=True)
            Image.fromarray(mask).convert("L").save(mask_directory / f"{index:03}_mask.png")
    return paths


def write_anomaly_dataset(directory, count, rng):
    """Write `good/` and a quarter as `stain/`. Return the directory and one stained image."""
    write_surfaces(directory / "good", count - count // 4, rng)
    return directory, write_surfaces(directory / "stain", count // 4, rng, has_stain=True)[0]
