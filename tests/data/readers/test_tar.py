from collections import Counter
from pathlib import Path

import pytest
from support.readers import (
    count_contents,
    count_sharded_contents,
    create_encoded_images,
    write_tar,
    write_webdataset,
)
from support.training import train_quickly

from hubel.data.readers import tar
from hubel.errors import DataError

CORRUPTIONS = {
    "truncated inside a member": lambda content: content[:3000],
    "truncated between members": lambda content: content[:1024],
    "corrupt header": lambda content: content[:1024] + b"x" * 512 + content[1536:],
    "empty": lambda content: b"",
    "error page": lambda content: b"<html>",
}


@pytest.fixture
def images():
    return create_encoded_images()


@pytest.mark.parametrize(
    ("suffix", "label_extension", "label_template"),
    [
        (".tar", "cls", "{}\n"),
        (".tar.gz", "json", '{{"label": "{}", "width": 16, "exif": {{}}}}'),
        (".TAR", "txt", "{}"),
    ],
)
def test_webdataset_by_any_location(images, suffix, label_extension, label_template, monkeypatch):
    monkeypatch.setattr(tar, "BLOCK_BYTES", 5000)
    write_webdataset(images, suffix, label_extension, label_template)
    expected = count_sharded_contents(images)
    assert count_contents("s") == expected
    assert count_contents("s/*") == expected
    assert count_contents(Path("s").absolute().as_uri()) == expected
    assert count_contents(f"s/train-{{00..01}}{suffix}").total() == 16


def test_class_directories(images):
    members = {f"a/{label}/{index}.v2.png": data for index, (data, label) in enumerate(images)}
    write_tar("a.tar", members)
    assert count_contents("a.tar") == Counter((*image, "train") for image in images)


def test_class_directories_with_splits_in_shard_names(images):
    for shard_index, name in enumerate(["train-0", "train-1", "val"]):
        shard_images = enumerate(images[shard_index::3])
        members = {f"{label}/{index}.png": data for index, (data, label) in shard_images}
        write_tar(f"s/{name}.tar", members)
    assert count_contents("s") == count_sharded_contents(images)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("suffix", [".tar", ".tgz"])
def test_corrupt_shard_is_named(images, corruption, suffix):
    write_webdataset(images, suffix)
    shard = Path(f"s/train-01{suffix}")
    shard.write_bytes(CORRUPTIONS[corruption](shard.read_bytes()))
    with pytest.raises(DataError, match=f"shard s/train-01{suffix}"):
        train_quickly("s")
