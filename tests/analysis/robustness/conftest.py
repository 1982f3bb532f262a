from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_digits

import hubel


@pytest.fixture(scope="package")
def digits():
    """scikit-learn's 8 x 8 digits, and recipe fields for plain, reproducible training."""
    dataset = load_digits()
    images, labels = (dataset.images * 15).astype(np.uint8), dataset.target
    return SimpleNamespace(
        images=images,
        labels=labels,
        train=(images[:1200], labels[:1200]),
        test=(images[-150:], labels[-150:]),
        recipe={"precision": "float32", "augment": False, "report": False},
    )


@pytest.fixture(scope="package")
def digit_model(digits, tmp_path_factory):
    directory = tmp_path_factory.mktemp("digits")
    return hubel.train(digits.train, directory, arch="convnet", epochs=4, **digits.recipe)
