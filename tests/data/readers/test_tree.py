import pickle
import shutil
import tarfile
from pathlib import Path

import pytest
from support.readers import load, load_summary, write_images, write_tar

from hubel.errors import DataError

TRAINING = [("1", ("cat",), "train"), ("2", ("dog",), "train")]
VALIDATION = ("3", ("dog",), "valid")
TEST = ("4", ("cat",), "test")
HEADER = "path,label\n"

# The images, the other files and the expected samples of each layout.
LAYOUTS = {
    "table above split directories": (
        ["train/1", "train/2", "validation/3", "test/4"],
        {
            "metadata.csv": HEADER
            + "train/1.png,cat\ntrain/2.png,dog\nvalidation/3.png,dog\ntest/4.png,cat"
        },
        [*TRAINING, VALIDATION, TEST],
    ),
    "table per split": (
        ["images/1", "images/2", "images/3"],
        {
            "trainLabels.csv": HEADER + "1.png,cat\n2.png,dog",
            "val_labels.csv": HEADER + "3.png,dog",
        },
        [*TRAINING, VALIDATION],
    ),
    "table in each split directory": (
        ["x/train/1", "x/train/2", "x/valid/3"],
        {
            "x/train/_classes.csv": "filename, cat, dog\n1.png, 1, 0\n2.png, 0, 1",
            "x/valid/_classes.csv": "filename, cat, dog\n3.png, 0, 1",
            "README.roboflow.txt": "Exported.",
        },
        [*TRAINING, VALIDATION],
    ),
    "tables in their own directory": (
        ["images/1", "images/2", "images/3"],
        {"meta/train.csv": HEADER + "1.png,cat\n2.png,dog", "meta/val.csv": HEADER + "3.png,dog"},
        [*TRAINING, VALIDATION],
    ),
    "list of held-out files beside a table of all": (
        ["images/1", "images/2", "images/4"],
        {"labels.csv": HEADER + "1.png,cat\n2.png,dog\n4.png,cat", "test.txt": "images/4.png"},
        [*TRAINING, TEST],
    ),
    "lists of splits over class directories": (
        ["images/cat/1", "images/dog/2", "images/cat/4"],
        {"train.txt": "images/cat/1.png\nimages/dog/2.png", "test.txt": "images/cat/4.png"},
        [*TRAINING, TEST],
    ),
    "split column over class directories": (
        ["cat/1", "dog/2", "dog/3"],
        {"all.csv": "path,label,split\ncat/1.png,0,train\ndog/2.png,1,train\ndog/3.png,1,val"},
        [*TRAINING, VALIDATION],
    ),
    "download parts": (
        ["scans_part_1/1", "scans_part_2/2"],
        {"labels.csv": HEADER + "1.png,cat\n2.png,dog"},
        TRAINING,
    ),
    "lettered parts": (
        ["batch_a/1", "batch_b/2"],
        {"labels.csv": HEADER + "1.png,cat\n2.png,dog"},
        TRAINING,
    ),
    "flat splits beside another directory": (
        ["train/1", "train/2", "test/4", "extra/5"],
        {"train.csv": HEADER + "1.png,cat\n2.png,dog"},
        TRAINING,
    ),
    "competition": (
        ["images/1", "images/2", "images/4"],
        {
            "train.csv": "id,label\n1,cat\n2,dog",
            "test.csv": "id\n4",
            "sample_submission.csv": "id,label\n4,cat",
        },
        TRAINING,
    ),
    "flat validation directory with a headerless table": (
        ["train/cat/images/1", "train/dog/images/2", "val/images/3", "test/images/4"],
        {"val/val_annotations.txt": "3.png\tdog\t0\t0\t4\t4"},
        [*TRAINING, VALIDATION],
    ),
    "wrapper whose name has a split": (
        ["stress_test/1", "stress_test/2"],
        {"stress_test/labels.csv": HEADER + "1.png,cat\n2.png,dog"},
        TRAINING,
    ),
    "unrelated table": (["cat/1", "dog/2"], {"counts.csv": "kind,count\ncat,1\ndog,1"}, TRAINING),
}


def write_files(image_stems, texts_by_path):
    write_images(*(f"d/{stem}.png" for stem in image_stems))
    for name, text in texts_by_path.items():
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).write_text(text)


@pytest.mark.parametrize("archive_format", [None, "zip", "tar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_tables_among_inputs(layout, archive_format):
    image_stems, texts_by_path, expected = LAYOUTS[layout]
    write_files(image_stems, texts_by_path)
    source = shutil.make_archive("d", archive_format, "d") if archive_format else "d"
    assert sorted(load_summary(source)) == expected


def test_table_that_is_passed_directly_holds_out_its_split_directories():
    image_stems, texts_by_path, expected = LAYOUTS["table above split directories"]
    write_files(image_stems, texts_by_path)
    assert load_summary("d/metadata.csv") == expected


def test_class_directory_in_a_table_can_have_the_name_of_a_split():
    write_files(["bus/1", "test/2"], {"t.csv": HEADER + "bus/1.png,bus\ntest/2.png,test"})
    assert {split for _, _, split in load_summary("d/t.csv")} == {"train"}


def test_directories_and_table_that_disagree_need_a_choice():
    rows = "a/1.png,cat\na/2.png,dog\nb/3.png,cat\nb/4.png,dog"
    write_files(["a/1", "a/2", "b/3", "b/4"], {"t.csv": HEADER + rows})
    with pytest.raises(DataError, match=r"d/t\.csv.*cat, dog.*--layout '\{label\}'.*a, b"):
        load("d")
    assert load_summary("d", label_column="label")[0] == ("1", ("cat",), "train")
    assert load_summary("d", layout="{label}")[0] == ("1", ("a",), "train")


def test_inputs_without_a_row_are_counted(capsys):
    write_files(["1", "2", "3"], {"t.csv": HEADER + "1.png,cat\n2.png,dog"})
    load("d")
    assert "1 file with no row in t.csv: d/3.png" in capsys.readouterr().err


def test_messages_name_the_archive_of_a_table():
    write_files(["1", "2"], {"t.csv": HEADER + "1.png,cat\n2.png,dog\n../3.png,dog"})
    shutil.make_archive("d", "zip", "d")
    dataset = load("d.zip")
    assert dataset.samples[0].source.load_content() == Path("d/1.png").read_bytes()
    assert [error.name for error in dataset.skipped] == ["d.zip/t.csv, row 4"]


def test_table_of_texts_inside_an_archive():
    write_files([], {"t.csv": "text,label\nvery good,up\nvery bad,down"})
    shutil.make_archive("d", "zip", "d")
    sources = [sample.source for sample in load("d.zip").samples]
    assert [(source.name, source.text) for source in sources] == [
        ("d.zip/t.csv#2", "very good"),
        ("d.zip/t.csv#3", "very bad"),
    ]


@pytest.mark.parametrize("compression", sorted(tarfile.TarFile.OPEN_METH.keys() - {"tar"}))
def test_every_tar_compression(compression):
    write_files(["cat/1", "dog/2"], {})
    with tarfile.open(f"d.tar.{compression}", f"w:{compression}") as archive:
        archive.add("d")
    sample = load(f"d.tar.{compression}").samples[1]
    assert sample.labels == ("dog",)
    assert sample.source.load_content() == Path("d/dog/2.png").read_bytes()


@pytest.mark.parametrize(
    ("image_stems", "texts_by_path"),
    [
        (["train/images/1", "valid/images/2"], {"train/labels/1.txt": "0 0.5 0.5 0.1 0.2\n"}),
        (["images/train/1", "images/val/2"], {"labels/train/1.txt": "3 0.5 0.5 1 0.2\n"}),
        (["JPEGImages/1"], {"Annotations/1.xml": "<object><bndbox></bndbox></object>"}),
        (
            ["train/1", "valid/2"],
            {"train/_annotations.coco.json": '{"annotations": [{"bbox": []}]}'},
        ),
        (
            ["train/1", "valid/2"],
            {"train/_annotations.csv": "filename,class,xmin,ymin\n1.png,a,0,0"},
        ),
    ],
)
def test_detection_export_is_named(image_stems, texts_by_path):
    write_files(image_stems, texts_by_path)
    with pytest.raises(DataError, match="object detection"):
        load("d")


@pytest.mark.parametrize("source", ["d", "d/data_batch_1", "d.tar.gz"])
def test_pickled_batches_are_named(source):
    write_files([], {"readme.html": ""})
    Path("d/data_batch_1").write_bytes(pickle.dumps({"data": []}, 2))
    shutil.make_archive("d", "gztar", "d")
    with pytest.raises(DataError, match="is a pickle"):
        load(source)


def test_cross_validation_folds_need_a_choice():
    folds = {"train1.txt": "cat/1.png", "val1.txt": "dog/2.png"}
    write_files(["cat/1", "dog/2"], folds | {"train2.txt": "dog/2.png", "val2.txt": "cat/1.png"})
    with pytest.raises(DataError, match="cross-validation"):
        load("d")


def test_member_with_an_absolute_name_is_not_written_outside_the_archive():
    directory = Path.cwd()
    table = (HEADER + "1.png,cat\n2.png,dog").encode()
    members = {"t.csv": table, "1.png": b"1", "2.png": b"2"}
    write_tar("d.tar", {f"{directory}/{name}": content for name, content in members.items()})
    assert load_summary("d.tar") == TRAINING
    assert list(directory.iterdir()) == [directory / "d.tar"]
