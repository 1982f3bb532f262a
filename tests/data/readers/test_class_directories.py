import inspect
import os
import random
import re
import shutil
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.readers import load, write_images, write_tar

from hubel.data.readers.layout import AmbiguousLayoutError
from hubel.errors import DataError, NoLabelsError, UsageError

CLASSES = ["cat", "dog"]
ARCHIVE_FORMATS = [None, "zip", "gztar"]


def write_layout(*templates):
    """Write two files per class for each template, in which {c} is the class and {i} a number."""
    for template, name, index in product(templates, CLASSES, range(2)):
        write_images("d/" + template.format(c=name, i=2 * CLASSES.index(name) + index))


def pack_directory(archive_format):
    return Path(shutil.make_archive("d", archive_format, "d")).name if archive_format else "d"


def count_samples(source, **options):
    return Counter((*sample.labels, sample.split) for sample in load(source, **options).samples)


def expect_counts(*splits):
    return Counter({(name, split): 2 * splits.count(split) for name in CLASSES for split in splits})


def write_photo(path, is_mask=False):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16), np.uint8)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.tri(16, dtype=bool) if is_mask else pixels).convert("L").save(path)


@pytest.mark.parametrize("archive_format", ARCHIVE_FORMATS)
@pytest.mark.parametrize(
    ("templates", "splits"),
    [
        (["train2019/{c}", "val2019/{c}"], ["train", "valid"]),
        (["TrainImages/{c}", "TestImages/{c}"], ["train", "test"]),
        (["trainset/{c}", "testset/{c}"], ["train", "test"]),
        (["x_train/x_train/{c}", "x_val/x_val/{c}"], ["train", "valid"]),
        (["train/images/{c}", "val/images/{c}"], ["train", "valid"]),
        (["train/images/{c}", "val/{c}"], ["train", "valid"]),
        (["train/train/{c}", "train/val/{c}", "test/{c}"], ["train", "valid", "test"]),
        (["{c}/train", "{c}/test"], ["train", "test"]),
        (["{c}", "{c}/test"], ["train", "test"]),
        (["all/{c}/images/Train_1", "all/{c}/images/Val_1"], ["train", "valid"]),
        (["{c}/train/images", "{c}/val/images", "{c}/test/images"], ["train", "valid", "test"]),
        (["{c}", "val2019/{c}"], ["train", "valid"]),
        (["{c}", "test/{c}"], ["train", "test"]),
        (["{c}/{c}_test_tube"], ["train"]),
        (["train/{c}", "test1"], ["train"]),
        (["train/{c}", "test/unknown"], ["train"]),
        (["train/{c}", "test/test"], ["train"]),
        (["my_test_data/{c}"], ["train"]),
        (["{c}", "_unsure"], ["train"]),
        (["{c}/{c}_a", "{c}/{c}_b"], ["train", "train"]),
        (["{c}/images"], ["train"]),
    ],
)
def test_classes_and_splits_are_inferred(templates, splits, archive_format):
    write_layout(*(f"{template}/{{i}}.png" for template in templates))
    assert count_samples(pack_directory(archive_format)) == expect_counts(*splits)


def test_held_out_files_are_never_in_the_training_split():
    rng = random.Random(0)
    for _ in range(30):
        shutil.rmtree("d", ignore_errors=True)
        spelling = rng.choice(["{}", "{}2020", "x_{}", "{}_images", "{}Set"])
        names = [spelling.format(name) for name in ("train", rng.choice(["val", "test", "Test"]))]
        components = ["{c}", "{s}", *rng.sample(["data", "raw"], rng.randrange(3))]
        rng.shuffle(components)
        write_layout(*("/".join([*components, "{i}.png"]).replace("{s}", name) for name in names))
        dataset = load("d")
        assert Counter(sample.labels for sample in dataset.get_split("train")) == {
            (name,): 2 for name in CLASSES
        }, components
        assert all(names[0] in sample.source.name for sample in dataset.get_split("train"))


@pytest.mark.parametrize(
    "templates",
    [
        ["9001/{c}/{i}.png", "9002/{c}/{i}.png"],
        ["all/color/{c}/{i}.png", "all/gray/{c}/{i}.png"],
        ["{c}/rgb/{i}.png", "{c}/depth/{i}.png"],
        ["p1/scans/{c}/{i}.png", "p2/scans/{c}/{i}.png"],
        ["train/p1/{c}/{i}.png", "train/p2/{c}/{i}.png", "test/p3/{c}/{i}.png"],
        ["a/train/{c}/{i}.png", "a/test/{c}/{i}.png", "b/train/{c}/{i}.png"],
        ["train/{c}/{i}.png", "holdout/{c}/{i}.png"],
        ["{c}/{i}.png", "more/{c}/x{i}.png"],
        ["part_1/{c}_{i}.png", "part_2/{c}_1{i}.png"],
    ],
)
def test_each_offered_layout_gives_the_classes_that_the_error_names(templates):
    write_layout(*templates)
    with pytest.raises(AmbiguousLayoutError) as caught:
        load("d")
    readings = re.findall(r"--layout '(.*?)' for the classes (.*?)(?:, or|\.)", str(caught.value))
    assert len(readings) == 2
    assert "cat, dog" in dict(readings).values()
    for layout, names in readings:
        samples = load("d", layout=layout).get_split("train")
        assert {sample.labels[0] for sample in samples} == set(names.split(", "))


def test_layout_gives_groups_and_keeps_splits():
    write_layout("train/p1/{c}/{i}.png", "test/p2/{c}/{i}.png")
    samples = load("d", layout="*/{group}/{label}").samples
    assert {(sample.group_id, sample.split) for sample in samples} == {
        ("p1", "train"),
        ("p2", "test"),
    }


@pytest.mark.parametrize("name", ["{c}.{i}.png", "{c}_{i}.png", "{c}{i}.png", "{c}-x{i}y.png"])
def test_labels_in_file_names_are_read_with_the_offered_layout(name):
    write_layout(f"train/{name}", "test1/{i}.png")
    with pytest.raises(NoLabelsError, match="cat, dog") as caught:
        load("d")
    layout = re.search(r"--layout '(.*?)'", str(caught.value))[1]
    assert count_samples("d", layout=layout) == expect_counts("train")


@pytest.mark.parametrize(
    ("layout", "error_type"),
    [
        ("*", UsageError),
        ("{label}/{label}", UsageError),
        ("{kind}", UsageError),
        ("x/{label}", DataError),
    ],
)
def test_unusable_layout_is_named(layout, error_type):
    write_layout("{c}/{i}.png")
    with pytest.raises(error_type, match="layout='"):
        load("d", layout=layout)


@pytest.mark.parametrize(
    ("image_path", "mask_path"),
    [
        ("{c}/images/1.png", "{c}/masks/1.png"),
        ("{c}/1.png", "{c}/GT/1.jpg"),
        ("{c}/1.png", "{c}/1_mask.png"),
        ("images/{c}/1.png", "masks/{c}/1.png"),
        ("{c}/1.png", "masks/{c}1.png"),
    ],
)
def test_masks_are_not_samples(image_path, mask_path, capsys):
    for name in CLASSES:
        write_photo("d/" + image_path.format(c=name))
        write_photo("d/" + mask_path.format(c=name), is_mask=True)
    assert count_samples("d") == {("cat", "train"): 1, ("dog", "train"): 1}
    assert "2 files with segmentation masks" in capsys.readouterr().err


def test_photographs_can_have_the_class_mask():
    write_photo("d/mask/1.png")
    write_photo("d/no_mask/1.png")
    assert len(count_samples("d")) == 2


@pytest.mark.parametrize("copy_name", ["animals", "backup/all"])
def test_nested_copy_is_ignored(copy_name, capsys):
    write_layout("{c}/{i}.png")
    for name in CLASSES:
        shutil.copytree(f"d/{name}", f"d/{copy_name}/{name}")
    assert count_samples("d") == expect_counts("train")
    assert "4 files in the copy" in capsys.readouterr().err


def test_broken_symlinks_and_hidden_inputs_are_counted(capsys):
    write_layout("{c}/{i}.png", ".old/{i}.png", ".ipynb_checkpoints/{i}.png")
    Path("d/cat/missing.png").symlink_to("nowhere")
    Path("d/cat/loop").symlink_to("loop")
    assert count_samples("d") == expect_counts("train")
    messages = capsys.readouterr().err
    assert "2 files with a broken symlink" in messages
    assert "4 files in hidden directories" in messages


def test_class_name_that_is_not_utf8_is_rejected():
    archive_name = "d.tar"
    write_tar(archive_name, {os.fsdecode(b"caf\xe9/1.png"): b"x", "dog/2.png": b"x"})
    with pytest.raises(DataError, match=r"'caf\\xe9' is not valid UTF-8"):
        load(archive_name)


def test_nesting_can_exceed_the_recursion_limit():
    write_layout("{c}/{i}.png")
    directories = [Path("d/cat")]
    for _ in range(300):
        directories.append(directories[-1] / "x")
        directories[-1].mkdir()
    write_images(directories[-1] / "deep.png")
    previous_limit = sys.getrecursionlimit()
    load("d")  # Imports need a deep stack.
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        assert len(load("d").samples) == 5
    finally:
        sys.setrecursionlimit(previous_limit)
