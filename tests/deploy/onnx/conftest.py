import numpy as np
import pytest
from support.images import create_image_arrays

import hubel


@pytest.fixture(scope="session")
def convnet_directory(tmp_path_factory):
    """A model with two convolutions. `train.npz` and `valid.npz` lie beside its directory."""
    parent = tmp_path_factory.mktemp("convnet")
    for seed, (split, count) in enumerate({"train": 60, "valid": 10}.items()):
        images, labels = create_image_arrays({"disc": count, "bars": count}, seed, (16, 16), 40)
        images[labels == "bars", :, ::2] //= 2
        np.savez(parent / f"{split}.npz", images=images, labels=labels)
    recipe = {"arch": "convnet", "epochs": 8, "report": False}
    return hubel.train(
        parent / "train.npz", parent / "m", valid=parent / "valid.npz", **recipe
    ).path
