"""Which images are large enough to be tiled by default, and the size of their tiles."""

import math

# Both are multiples of the side of the network's input.
MIN_IMAGE_SCALE = 4
TILE_SCALE = 2
# Very large images get larger tiles, so that there are about this many.
MAX_TILE_COUNT = 32


def select_tile_size(image_size: float, input_size: float) -> int:
    """Return the side of a tile in pixels of the original images, or 0 if they are too small.

    Args:
        image_size: The side of a square with the area of a typical image.
        input_size: The same for the network's input without tiles.
    """
    if image_size <= MIN_IMAGE_SCALE * input_size:
        return 0
    return round(max(TILE_SCALE * input_size, image_size / math.sqrt(MAX_TILE_COUNT)))
