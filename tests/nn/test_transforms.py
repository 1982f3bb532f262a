import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from hubel.config.trainer import AugmentationConfig
from hubel.nn.transforms import ImageAugmentation, warp_images
from hubel.runtime.random_state import fork_generators

EVERY_TRANSFORM = AugmentationConfig(
    rotation_degrees=20,
    scale=0.2,
    translation=0.1,
    min_crop_area=0.5,
    brightness=0.3,
    saturation=0.3,
    horizontal_flip=True,
    vertical_flip=True,
)


@given(st.integers(0, 999))
def test_warp_matches_border_padding(seed):
    torch.manual_seed(seed)
    images = torch.rand(2, 3, 5, 9)
    affine = torch.randn(2, 2, 3)
    grid = functional.affine_grid(affine, images.shape, align_corners=False)
    expected = functional.grid_sample(images, grid, "bilinear", "border", False)
    torch.testing.assert_close(warp_images(images, affine), expected)


def test_flip_signs_select_the_flipped_images():
    images = torch.rand(2, 3, 4, 8)
    augmented = ImageAugmentation(AugmentationConfig())(images, torch.tensor([1.0, -1.0]))
    torch.testing.assert_close(augmented, torch.stack([images[0], images[1].flip(-1)]))


def test_rank_gets_its_slice_of_the_global_batch():
    images = torch.rand(4, 3, 8, 8)
    augment = ImageAugmentation(EVERY_TRANSFORM)
    with fork_generators(0):
        expected = augment(images, torch.ones(4))
    with fork_generators(0):
        actual = augment(images[2:], torch.ones(4), slice(2, 4))
    torch.testing.assert_close(actual, expected[2:])


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_resize_factor_scales_the_output_on_the_device_of_the_input(device):
    images = torch.rand(2, 3, 8, 16, device=device)
    flip_signs = torch.ones(2, device=device)
    augmented = ImageAugmentation(EVERY_TRANSFORM)(images, flip_signs, resize_factor=0.75)
    assert augmented.shape == (2, 3, 6, 12)
    assert augmented.device.type == device
