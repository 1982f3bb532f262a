"""The demo dataset: scikit-learn's handwritten digits (Alpaydin and Kaynak, 1998)."""

import io
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from hubel.core.types import Array
from hubel.utils.outputs import OutputWriter

_MAX_INTENSITY = 16


def write_digits(directory: Path, *, overwrite: bool = False) -> None:
    """Write the 1,797 digits of 8 x 8 pixels to `directory`, with one subdirectory per class.

    The content is constant, so an existing file is compared with it and needs no checksum record.
    Replacing a file that differs requires `overwrite`.
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    pending_files: dict[Path, bytes] = {}
    for index, (intensities, label) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = directory / str(label) / f"{index}.png"
        pixels = np.rint(intensities / _MAX_INTENSITY * 255).astype(np.uint8)
        if not _has_pixels(path, pixels):
            buffer = io.BytesIO()
            Image.fromarray(pixels).save(buffer, "PNG")
            pending_files[path] = buffer.getvalue()
    OutputWriter("demo", overwrite=overwrite).check_paths(*pending_files)
    for path, content in pending_files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _has_pixels(path: Path, pixels: Array) -> bool:
    """Compare decoded pixels, because the encoded bytes depend on the zlib version."""
    with suppress(OSError), Image.open(path) as image:
        return np.array_equal(np.asarray(image), pixels)
    return False
