"""No method is trained on a test image."""

import shutil
from pathlib import Path

import pytest
from support.images import write_class_directories
from support.training import train_quickly

import hubel
from hubel.analysis.comparison.split import create_comparison_split
from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset


@pytest.fixture(scope="module")
def duplicated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("duplicated")
    for path in write_class_directories(directory, {"disc": 40, "bars": 40}, size=(16, 16)):
        shutil.copy(path, path.with_stem(f"{path.stem}-copy"))
    return directory


def test_duplicates_stay_on_one_side(duplicated_directory):
    dataset = load_dataset(duplicated_directory, ReadOptions())
    split = create_comparison_split(dataset, hubel.Recipe())
    train_contents = {sample.source.load_content() for sample in split.train.samples}
    test_contents = {sample.source.load_content() for sample in split.test.samples}
    assert not train_contents & test_contents
    assert len(train_contents | test_contents) == 80
    [result] = hubel.compare(duplicated_directory, methods="Linear").results
    assert len(result.is_correct) == 2 * len(test_contents)


def test_model_that_was_trained_on_test_images_is_rejected(duplicated_directory):
    train_quickly(duplicated_directory, "earlier")
    comparison = hubel.compare(duplicated_directory, methods="linear", add=Path("earlier"))
    assert "of the test images" in comparison.results[1].error
