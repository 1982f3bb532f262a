import shutil

import pytest
from support.images import write_class_directories
from support.training import train_quickly


@pytest.fixture(scope="session")
def template_directory(tmp_path_factory):
    """A directory with a small dataset in `data`, and a model with a report in `model`."""
    directory = tmp_path_factory.mktemp("template")
    write_class_directories(directory / "data", {"disc": 12, "cross": 12}, size=(16, 16))
    train_quickly(directory / "data", directory / "model", report=True, precision="float32")
    return directory


@pytest.fixture
def data_and_model(template_directory, tmp_path):
    """Copy `data` and `model` to the working directory."""
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
