import pytest
from support.images import write_class_directories


@pytest.fixture(scope="session")
def image_paths(tmp_path_factory):
    """One unseen PNG file for each class of the `model` fixture."""
    class_counts = {"disc": 1, "cross": 1, "bars": 1}
    paths = write_class_directories(tmp_path_factory.mktemp("uploads"), class_counts, seed=2)
    return {path.parent.name: path for path in paths}


@pytest.fixture
def images(image_paths):
    return {label: path.read_bytes() for label, path in image_paths.items()}
