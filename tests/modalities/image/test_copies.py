import numpy as np
import pytest
import torch
from PIL import Image, ImageChops, ImageOps
from scipy import ndimage
from support.images import create_image_arrays
from support.textures import create_textures, decode_images, recompress_image

from hubel.data.duplicates import find_duplicates, list_group_members
from hubel.modalities.image.alignment import refine_transforms
from hubel.modalities.image.copies import create_aligning_matchers

TRANSFORMS = {
    "recompressed": lambda image: image,
    "downscaled": lambda image: image.resize((48, 48)),
    "mirrored": ImageOps.mirror,
    "quarter_turn": lambda image: image.rotate(90, expand=True),
    "half_turn": lambda image: image.rotate(180),
    "tilted": lambda image: image.rotate(15),
    "tilted_and_mirrored": lambda image: ImageOps.mirror(image.rotate(-8)),
    "tilted_and_expanded": lambda image: image.rotate(15, expand=True),
    "shifted": lambda image: ImageChops.offset(image, 3, -2),
    "darkened": lambda image: image.point(lambda value: 0.7 * value),
}


def find_groups(images, **size):
    matchers = create_aligning_matchers(*decode_images(images, **size))
    group_ids = find_duplicates(range(len(images)), matchers, [0] * len(images))
    return sorted(indices.tolist() for indices in list_group_members(group_ids))


@pytest.fixture(scope="module")
def groups():
    """The groups among 40 images, followed by a transformed copy of each of the first ones."""
    images = create_textures(40)
    pairs = zip(TRANSFORMS.values(), images, strict=False)
    return find_groups([*images, *(recompress_image(apply(image)) for apply, image in pairs)])


@pytest.mark.parametrize(("index", "name"), list(enumerate(TRANSFORMS)))
def test_transformed_copy_is_grouped_with_its_original(groups, index, name):
    assert [index, 40 + index] in groups, name


def test_distinct_images_are_not_grouped(groups):
    assert len(groups) == len(TRANSFORMS)


def test_many_copies_of_one_image_form_one_group():
    copies = [
        image.rotate(angle + 90 * turn_count)
        for image in create_textures(4)
        for angle in (-15, 0, 15)
        for turn_count in range(4)
    ]
    assert find_groups(copies) == np.arange(48).reshape(4, 12).tolist()


def test_compressed_quarter_turns_of_smooth_images_are_grouped():
    blocks = np.random.default_rng(0).integers(0, 110, (12, 6, 6, 3), np.uint8)
    images = [Image.fromarray(block).resize((48, 48)) for block in blocks]
    copies = [recompress_image(image.rotate(angle)) for image in images for angle in (0, 90)]
    assert find_groups(copies) == np.arange(24).reshape(12, 2).tolist()


def test_tilts_and_quarter_turns_of_wide_images_are_grouped():
    images = create_textures(20, (160, 80))
    copies = [images[0].rotate(15), images[1].rotate(90, expand=True)]
    assert find_groups([*images, *copies], width=96, height=48) == [[0, 20], [1, 21]]


@pytest.mark.parametrize("angle", [0, 15])
def test_parts_with_equal_outline_and_shading_are_not_grouped(angle, capsys):
    [shape], _ = create_image_arrays({"cross": 1})
    noise = np.random.default_rng(0).integers(0, 12, (30, 64, 64, 1), np.uint8)
    parts = [Image.fromarray(pixels).rotate(angle) for pixels in shape // 2 + noise]
    assert find_groups([*parts, *create_textures(60)]) == []
    assert not capsys.readouterr().err


def test_plain_shapes_on_different_backgrounds_are_not_grouped():
    arrays, _ = create_image_arrays({"disc": 60, "left": 20, "right": 20})
    assert find_groups(list(map(Image.fromarray, arrays))) == []


def test_uniform_images_of_different_colors_are_not_grouped():
    images = [Image.new("RGB", (8, 8), color) for color in ("red", "blue", "white", "black")]
    assert find_groups(images) == []


@pytest.mark.parametrize("seed", range(3))
def test_refinement_recovers_the_affine_transform_that_scipy_applied(seed):
    [image] = create_textures(1, (32, 32), seed)
    pixels = np.asarray(image.convert("L"), np.float32)
    expected = np.eye(2, 3) + np.random.default_rng(seed).uniform(-0.05, 0.05, (2, 3))
    # SciPy takes (row, column) indices, and the transform takes (x, y) in -1..1.
    matrix, center = expected[::-1, 1::-1], np.full(2, 15.5)
    offset = center - matrix @ center + 16 * expected[::-1, 2]
    reference = ndimage.affine_transform(pixels, matrix, offset, order=1, mode="nearest")
    pair = [torch.from_numpy(array)[None, None] for array in (reference, pixels)]
    [transform] = refine_transforms(*pair, torch.eye(2, 3)[None], step_count=10)
    np.testing.assert_allclose(transform, expected, atol=0.005)
