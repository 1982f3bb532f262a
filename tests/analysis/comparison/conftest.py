import pytest
from support.images import write_class_directories


@pytest.fixture(scope="package")
def dataset_directory(tmp_path_factory):
    """Two easy classes in `train`, `valid` and `test`."""
    directory = tmp_path_factory.mktemp("comparison") / "d"
    for seed, (split, count) in enumerate({"train": 45, "valid": 8, "test": 15}.items()):
        write_class_directories(
            directory / split, {"disc": count, "bars": count}, seed, (16, 16), noise=40
        )
    return directory
