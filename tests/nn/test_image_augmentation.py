"""`ImageAugmentation` against independent implementations of each transform."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.nn import functional

from hubel.config.trainer import AugmentationConfig
from hubel.nn.transforms import ImageAugmentation, sample_parameters

IMAGE = torch.rand(1, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def augment_copies(image, count, seed=0, **fields):
    torch.manual_seed(seed)
    augmentation = ImageAugmentation(AugmentationConfig(**fields))
    return augmentation(image.expand(count, -1, -1, -1), torch.ones(count))


@given(st.integers(0, 99))
def test_rotation_matches_scipy(seed):
    image = ndimage.gaussian_filter(np.random.default_rng(seed).random((21, 21), np.float32), 2)
    torch.manual_seed(seed)
    config = AugmentationConfig(rotation_degrees=40)
    [affine] = sample_parameters(config, torch.ones(1), 21, 21).affine
    degrees = torch.atan2(affine[1, 0], affine[0, 0]).rad2deg().item()
    [[actual]] = augment_copies(torch.from_numpy(image)[None, None], 1, seed, rotation_degrees=40)
    expected = ndimage.rotate(image, degrees, reshape=False, order=1)
    assert abs(degrees) <= 40
    assert actual[5:16, 5:16].numpy() == pytest.approx(expected[5:16, 5:16], abs=1e-4)


def test_translation_takes_every_whole_pixel_offset():
    [padded] = functional.pad(IMAGE, [2] * 4)
    crops = [padded[:, 2 + y : 14 + y, 2 + x : 14 + x] for y in range(5) for x in range(5)]
    crop_indices = {
        next(i for i, crop in enumerate(crops) if crop.allclose(image[:, 2:14, 2:14], atol=1e-5))
        for image in augment_copies(IMAGE, 300, translation=1 / 8)
    }
    assert len(crop_indices) == 25


def test_negative_flip_sign_mirrors_the_image():
    augmentation = ImageAugmentation(AugmentationConfig())
    actual = augmentation(IMAGE.expand(2, -1, -1, -1), torch.tensor([1.0, -1]))
    torch.testing.assert_close(actual, torch.cat([IMAGE, IMAGE.flip(3)]))


def test_vertical_flip_applies_to_some_images():
    images = augment_copies(IMAGE, 20, vertical_flip=True)
    assert {image.allclose(IMAGE[0].flip(1), atol=1e-5) for image in images} == {True, False}


@pytest.mark.parametrize("field", ["scale", "brightness", "saturation"])
def test_each_image_gets_its_own_transform_within_the_pixel_range(field):
    images = augment_copies(IMAGE, 30, **{field: 0.5})
    assert len(images.flatten(1).unique(dim=0)) == 30
    assert 0 <= images.min() <= images.max() <= 1 + 1e-6
