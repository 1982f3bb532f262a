"""Copies of an image, through the public functions."""

import numpy as np
import pytest
from PIL import ImageOps
from support.textures import create_textures
from support.training import train_quickly

import hubel
from hubel.storage.split_manifest import read_split_manifest

ORIGINAL_COUNT = 12
IMAGES = create_textures(2 * ORIGINAL_COUNT, (64, 64))


def save_images(directory, images, name):
    for index, image in enumerate(images):
        class_directory = directory / "ab"[index % 2]
        class_directory.mkdir(parents=True, exist_ok=True)
        image.save(class_directory / f"{index}-{name}")


@pytest.fixture(scope="module")
def augmented_directory(tmp_path_factory):
    directory, images = tmp_path_factory.mktemp("augmented"), IMAGES[:ORIGINAL_COUNT]
    save_images(directory, images, "original.jpg")
    save_images(directory, map(ImageOps.mirror, images), "mirrored.jpg")
    save_images(directory, [image.rotate(15) for image in images], "tilted.jpg")
    return directory


@pytest.fixture(scope="module")
def model(augmented_directory, tmp_path_factory):
    return train_quickly(
        augmented_directory, tmp_path_factory.mktemp("model"), size=48, effort="fast"
    )


def test_training_groups_each_image_with_its_copies(model):
    groups = [record.group for record in read_split_manifest(model.path)]
    assert np.bincount(groups).tolist() == [3] * ORIGINAL_COUNT


def test_audit_reports_the_copies_as_duplicates(augmented_directory):
    audit = hubel.audit(augmented_directory, effort="fast")
    assert list(map(len, audit.duplicates)) == [3] * ORIGINAL_COUNT


def test_evaluation_counts_reencoded_training_images(model, tmp_path, capsys):
    save_images(tmp_path, IMAGES, "again.png")
    assert model.evaluate(tmp_path)["learnt"] == ORIGINAL_COUNT
    assert f"was trained on {ORIGINAL_COUNT} of these images" in capsys.readouterr().err


def test_shareable_files_contain_no_perceptual_hash(model):
    content = b"".join(path.read_bytes() for path in model.path.glob("model.*"))
    hashes = [record.perceptual_hash for record in read_split_manifest(model.path)]
    assert not any(value in content or value.hex().encode() in content for value in hashes)
