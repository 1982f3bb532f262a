import hashlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.textures import create_textures, decode_images, recompress_image

from hubel.data import perceptual_hash
from hubel.storage.overlap import find_overlap
from hubel.storage.split_manifest import SplitRecord

IMAGES = create_textures(30)


def find_copies(training_images, images):
    fingerprints, _ = decode_images(training_images)
    hashes = perceptual_hash.compute_hashes(fingerprints[range(len(fingerprints))])
    records = [SplitRecord("", "", "train", i, True, b"old", h) for i, h in enumerate(hashes)]
    return find_overlap(records, [b"new"] * len(images), decode_images(images)[0]).tolist()


@pytest.mark.parametrize(
    "transform",
    [recompress_image, ImageOps.mirror, lambda x: x.rotate(90), lambda x: x.resize((50, 50))],
)
def test_copies_of_training_images_are_found_and_other_images_are_not(transform):
    assert find_copies(IMAGES[:20], list(map(transform, IMAGES))) == [True] * 20 + [False] * 10


def test_image_that_resembles_many_groups_is_not_a_copy():
    assert find_copies([IMAGES[0]] * 10, IMAGES[:1]) == [False]


def test_uniform_images_never_match_by_their_hash():
    black, white = (Image.new("RGB", (8, 8), color) for color in ("black", "white"))
    assert find_copies([black, IMAGES[0]], [white]) == [False]


def test_record_without_a_hash_matches_by_its_digest():
    records = [SplitRecord("", "", "train", 0, True, b"a")]
    assert find_overlap(records, [b"a", b"b"], decode_images(IMAGES[:2])[0]).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("flipped_count", [0, 8, 15, 16, 40])
def test_index_finds_exactly_the_hashes_within_the_maximum_distance(flipped_count):
    rng = np.random.default_rng(flipped_count)
    fingerprints = rng.integers(0, 256, (50, 768), np.uint8)
    hashes = np.frombuffer(b"".join(perceptual_hash.compute_hashes(fingerprints)), np.uint8)
    flips = rng.permuted(np.tile(np.arange(256) < flipped_count, (50, 1)), axis=1)
    stored = [row.tobytes() for row in hashes.reshape(50, -1) ^ np.packbits(flips, 1)]
    expected = [[i, i] for i in range(50) if flipped_count <= perceptual_hash.MAX_HAMMING_DISTANCE]
    assert perceptual_hash.HashIndex(stored).find_copies(fingerprints).tolist() == expected


def test_hash_definition_is_stable():
    fingerprint = np.frombuffer(hashlib.shake_128(b"").digest(768), np.uint8)
    assert perceptual_hash.compute_hashes(fingerprint)[0].hex()[:16] == "95fe08a6c6c153c9"
