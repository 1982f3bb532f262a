import base64
import io

import numpy as np
from PIL import Image

from hubel.utils.images import (
    encode_png_url,
    encode_thumbnail_url,
    find_salient_box,
    overlay_saliency,
)


def decode_image_url(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def test_box_encloses_only_the_region_around_the_peak():
    saliency = np.array([[0.9, 0, 0, 0], [0, 0, 0.5, 1]], np.float32)
    assert find_salient_box(saliency, width=40, height=10) == (20, 5, 40, 10)


def test_overlay_dims_the_background_and_highlights_the_peak():
    image = Image.new("RGB", (2, 1), (100, 100, 100))
    pixels = np.asarray(overlay_saliency(image, np.array([[0, 1]], np.float32)))
    assert pixels.tolist() == [[[45, 45, 45], [187, 187, 60]]]


def test_thumbnail_keeps_the_aspect_ratio():
    assert decode_image_url(encode_thumbnail_url(Image.new("RGB", (200, 100)), 50)).size == (50, 25)


def test_png_url_is_lossless():
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    assert np.array_equal(decode_image_url(encode_png_url(Image.fromarray(pixels))), pixels)
