import numpy as np
import pytest
from support.datasets import write_image_dataset, write_video_dataset

import hubel
from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset
from hubel.errors import UsageError


@pytest.fixture(scope="module")
def mixed_directory(tmp_path_factory):
    """Six videos and two images."""
    directory = tmp_path_factory.mktemp("mixed")
    rng = np.random.default_rng(0)
    write_video_dataset(directory, 6, rng)
    write_image_dataset(directory, 2, rng)
    return directory


def test_majority_modality_is_detected_and_others_are_reported(mixed_directory, capsys):
    assert load_dataset(mixed_directory, ReadOptions()).modality_name == "video"
    assert "Ignored 2 files of another medium" in capsys.readouterr().err


def test_minority_modality_can_be_requested(mixed_directory):
    assert len(load_dataset(mixed_directory, ReadOptions(modality_name="image")).samples) == 2


def test_image_architecture_is_rejected(mixed_directory):
    with pytest.raises(UsageError, match="not an architecture for videos"):
        hubel.train(mixed_directory, arch="convnet")


def test_audio_recipe_field_is_rejected(mixed_directory):
    with pytest.raises(UsageError, match=r"`time_mask` does not apply to .*video"):
        hubel.train(mixed_directory, time_mask=0.1)
