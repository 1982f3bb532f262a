"""Synthetic images with detail at every scale, as photographs have."""

import io

import numpy as np
from PIL import Image
from support.stores import create_store

from hubel.modalities.image.preprocessing import ImagePreprocessor


def create_textures(count, size=(80, 80), seed=0):
    """Return `count` distinct RGB images, each a sum of noise at several resolutions."""
    rng = np.random.default_rng(seed)
    images = []
    for _ in range(count):
        octaves = [
            Image.fromarray(rng.integers(0, amplitude, (side, side, 3), np.uint8))
            for side, amplitude in [(4, 110), (8, 80), (24, 50)]
        ]
        layers = [np.asarray(octave.resize(size, Image.Resampling.BILINEAR)) for octave in octaves]
        images.append(Image.fromarray(sum(layers)))
    return images


def recompress_image(image):
    """Return `image` after one round of JPEG compression."""
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=75)
    return Image.open(stream)


def decode_images(images, width=64, height=64):
    """Return the stores of fingerprints and of arrays that decoding makes of `images`."""
    preprocessor = ImagePreprocessor(height=height, width=width)
    arrays = np.stack([np.asarray(image.resize((width, height))) for image in images])
    fingerprints = [np.frombuffer(preprocessor.compute_fingerprint(x), np.uint8) for x in arrays]
    return create_store(np.stack(fingerprints)), create_store(arrays)
