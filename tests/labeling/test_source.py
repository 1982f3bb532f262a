import shutil
from pathlib import Path

import pytest
from support.labeling import write_tinted_images

from hubel.core.dataset import ReadOptions
from hubel.errors import DataError, UsageError
from hubel.labeling.source import load_images


def count_images_and_labels(location, ignore_labels=False):
    dataset, labeled_samples = load_images(location, ReadOptions(), ignore_labels)
    return len(dataset.samples), len(labeled_samples)


def test_single_subdirectory_is_no_class():
    write_tinted_images("photos/holiday", 4)
    assert count_images_and_labels("photos") == (4, 0)


@pytest.mark.parametrize(("ignore_labels", "label_count"), [(False, 6), (True, 0)])
def test_images_beside_class_directories_are_unlabeled(ignore_labels, label_count):
    write_tinted_images("photos/cat", 3)
    write_tinted_images("photos/dog", 3)
    shutil.copy("photos/cat/0.png", "photos/new.png")
    assert count_images_and_labels("photos", ignore_labels) == (7, label_count)


def test_empty_cells_of_a_table_are_unlabeled(few_photos):
    Path("table.csv").write_text("path,label\nphotos/0.png,a\nphotos/1.png,b\nphotos/2.png,\n")
    assert count_images_and_labels("table.csv") == (3, 2)


def test_texts_are_refused():
    Path("texts.csv").write_text("text,label\nwhat a superb film,a\nwhat an awful plot,b\n")
    with pytest.raises(UsageError, match="requires images"):
        count_images_and_labels("texts.csv")


def test_empty_directory_is_refused():
    Path("photos").mkdir()
    with pytest.raises(DataError, match="Found no images"):
        count_images_and_labels("photos")
