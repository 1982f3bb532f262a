"""Synthetic images of simple shapes."""

import numpy as np
from PIL import Image, ImageDraw

OUTLINES = {
    "cross": [(-1, -.25), (-.25, -.25), (-.25, -1), (.25, -1), (.25, -.25), (1, -.25), (1, .25),
              (.25, .25), (.25, 1), (-.25, 1), (-.25, .25), (-1, .25)],
    "disc": [(np.cos(angle), np.sin(angle)) for angle in np.linspace(0, 2 * np.pi, 24)],
    "bars": [(-1, -1), (1, -1), (1, -.6), (-.6, -.6), (-.6, -.2), (1, -.2), (1, .2), (-.6, .2),
             (-.6, .6), (1, .6), (1, 1), (-1, 1)],
    "right": [(-1, -.25), (.2, -.25), (.2, -.8), (1, 0), (.2, .8), (.2, .25), (-1, .25)],
}  # fmt: skip
OUTLINES["left"] = [(-x, y) for x, y in OUTLINES["right"]]


def create_background(rng, size):
    noise = Image.fromarray(rng.integers(0, 110, (4, 4, 3), np.uint8))
    return noise.resize(size, Image.Resampling.BICUBIC)


def paint_shape(image, shape, rng, center, radius):
    vertices = np.array(OUTLINES[shape]) * radius + center
    color = tuple(rng.integers(170, 256, 3).tolist())
    ImageDraw.Draw(image).polygon(vertices.ravel().tolist(), fill=color)


def draw_shape(shape, rng, size=(64, 64)):
    """Return an image of one shape on smooth noise. In a wide image it lies at either end."""
    image = create_background(rng, size)
    radius = size[1] * rng.uniform(0.2, 0.32)
    x, y = rng.uniform(radius, size[1] - radius, 2)
    paint_shape(image, shape, rng, (size[0] - x if rng.random() < 0.5 else x, y), radius)
    return image


def create_image_arrays(class_counts, seed=0, size=(64, 64), noise=0):
    """Return `(images, labels)` with `class_counts[shape]` images of each shape.

    Without `noise`, two very small images of one shape can pass for shifted copies.
    """
    rng = np.random.default_rng(seed)
    labels = [shape for shape, count in class_counts.items() for _ in range(count)]
    images = np.stack([np.asarray(draw_shape(shape, rng, size)) for shape in labels])
    if noise:
        images = (images + rng.integers(-noise, noise, images.shape)).clip(0, 255).astype(np.uint8)
    return images, np.array(labels)


def write_class_directories(directory, class_counts, seed=0, size=(64, 64), noise=0):
    """Write `directory/CLASS/INDEX.png`, and return the paths."""
    images, labels = create_image_arrays(class_counts, seed, size, noise)
    paths = [directory / label / f"{index}.png" for index, label in enumerate(labels)]
    for path, pixels in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return paths
