import numpy as np
import pytest
import torch
from support.images import create_image_arrays

import hubel
from hubel.config.trainer import AugmentationConfig
from hubel.nn.transforms import sample_parameters
from hubel.storage.format_v1 import encode_training_summary


@pytest.mark.slow
def test_recipe_runs_on_a_small_dataset():
    class_counts = {"disc": 4, "cross": 4}
    model = hubel.train(
        create_image_arrays(class_counts),
        valid=create_image_arrays(class_counts, seed=1),
        recipe="imagenet-resnet50",
        size=32,
        epochs=3,
    )
    trainer_config = encode_training_summary(model.card.training)["tuning"]
    assert model.card.network.architecture == "resnet50"
    assert trainer_config["steps"] == 3
    assert trainer_config["rising_size"] is True
    assert trainer_config["augmentation"]["resized_crop"] == 0.25


def test_resized_crops_stay_inside_the_image_with_torchvisions_distribution():
    torch.manual_seed(0)
    config = AugmentationConfig(min_crop_area=0.08)
    affine = sample_parameters(config, torch.ones(4000), 32, 32).affine
    width, height = affine[:, 0, 0], affine[:, 1, 1]
    assert (affine.abs().sum(2) <= 1 + 1e-6).all()
    assert (width * height).min() >= 0.08 - 1e-6
    assert 0.5 < (width * height).mean() < 0.56
    assert (width / height).log().abs().max() == pytest.approx(np.log(4 / 3), abs=0.01)
