import shutil
import zipfile
from pathlib import Path

import pytest
from support.readers import load, load_summary, write_images

from hubel.errors import DataError, NoLabelsError

CAT_AND_DOG = [("1", ("cat",), "train"), ("2", ("dog",), "train")]


def write_zip(directory):
    with zipfile.ZipFile("data.zip", "w") as archive:
        for path in sorted(Path(directory).rglob("*")):
            archive.write(path)
    return "data.zip"


@pytest.mark.parametrize("create_source", [str, write_zip])
@pytest.mark.parametrize("valid", ["val", "Valid", "VALIDATION"])
def test_split_directories_with_nested_and_ignored_files(create_source, valid):
    write_images("d/Train/cat/x/y/1.JPG", "d/Train/dog/2.png", f"d/{valid}/dog/3.png")
    write_images("d/test/cat/4.png", "d/test/unlabeled.png", "d/Train/.ipynb_checkpoints/5.png")
    write_images("d/Train/cat/._1.jpg", "d/__MACOSX/Train/cat/6.png")
    write_images("d/Train/cat/Thumbs.db", "d/.DS_Store")
    expected = [*CAT_AND_DOG, ("3", ("dog",), "valid"), ("4", ("cat",), "test")]
    assert sorted(load_summary(create_source("d"))) == expected


def test_class_can_have_the_name_of_a_split():
    write_images("d/train/1.png", "d/bus/2.png", "d/test/3.png")
    assert load_summary("d") == [
        ("2", ("bus",), "train"),
        ("3", ("test",), "train"),
        ("1", ("train",), "train"),
    ]


def test_split_directories_can_be_prefixed_and_doubled():
    write_images("d/seg_train/seg_train/cat/1.png", "d/seg_train/seg_train/dog/2.png")
    write_images("d/seg_test/seg_test/cat/3.png", "d/seg_pred/4.png")
    assert sorted(load_summary("d")) == [*CAT_AND_DOG, ("3", ("cat",), "test")]


def test_directory_that_could_be_a_split_or_a_class_is_rejected():
    write_images("d/train/cat/1.png", "d/train/dog/2.png", "d/holdout/cat/3.png")
    with pytest.raises(DataError, match="could be a split, or a class"):
        load("d")


def test_image_needs_no_suffix_and_other_files_are_reported(capsys):
    write_images("d/cat/1", "d/dog/2.png")
    Path("d/dog/README").write_text("notes")
    assert load_summary("d") == CAT_AND_DOG
    assert "1 file of another type: d/dog/README" in capsys.readouterr().err


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
def test_image_in_an_archive_needs_no_suffix(archive_format, capsys):
    write_images("d/cat/1", "d/dog/2.png")
    Path("d/dog/2.png").rename("d/dog/1.2.840.7")
    Path("d/dog/README").write_text("notes")
    dataset = load(shutil.make_archive("archive", archive_format, "d"))
    assert sorted(sample.labels for sample in dataset.samples) == [("cat",), ("dog",)]
    assert "1 file of another type" in capsys.readouterr().err


def test_files_of_another_modality_are_reported(capsys):
    write_images("d/cat/1.png", "d/dog/2.png", "d/dog/3.wav")
    assert load_summary("d") == CAT_AND_DOG
    assert "--medium audio" in capsys.readouterr().err


def test_symlinks_are_followed_except_in_cycles():
    write_images("d/cat/1.png", "elsewhere/2.png")
    Path("d/dog").symlink_to("../elsewhere")
    Path("d/cat/loop").symlink_to("..")
    assert load_summary("d") == CAT_AND_DOG


def test_flat_directory_has_no_labels():
    write_images("d/1.png", "d/2.png")
    with pytest.raises(NoLabelsError, match="Found 2 "):
        load("d")


@pytest.mark.parametrize("test_table", ["path\n4.png\n", "number,path\n7,4.png\n"])
def test_one_table_per_split_with_an_unlabeled_test_table(test_table):
    write_images("1.png", "2.png", "3.png", "4.png")
    Path("train.csv").write_text("path,label\n1.png,cat\n2.png,dog\n")
    Path("val.csv").write_text("path,label\n3.png,dog\n")
    Path("test.csv").write_text(test_table)
    assert load_summary(".") == [*CAT_AND_DOG, ("3", ("dog",), "valid")]
