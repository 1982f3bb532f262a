import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import hubel
from hubel.errors import ModelError
from hubel.storage.directory import read_weights

MODEL_FILES = ("model.json", "model.safetensors")


@pytest.fixture
def shared_copy(model):
    """A directory with only the two files that a user shares."""
    Path("m").mkdir()
    for name in MODEL_FILES:
        shutil.copy(model.path / name, "m")
    return Path("m")


def test_two_files_are_the_whole_model(model, shared_copy, image_dataset):
    actual, expected = (
        np.array(
            [prediction.probabilities for prediction in loaded.predict(image_dataset / "test")]
        )
        for loaded in (hubel.load(shared_copy, precision="float32"), model)
    )
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", MODEL_FILES)
def test_shared_files_contain_no_path(model, image_dataset, name):
    content = (model.path / name).read_bytes()
    assert image_dataset.name.encode() not in content
    assert b".png" not in content


def test_loaded_and_saved_model_is_unchanged(model):
    hubel.load(model.path).save("copy")
    # The card contains the digest of the weights, which `read_weights` verifies.
    assert Path("copy/model.json").read_text() == (model.path / "model.json").read_text()
    assert read_weights(Path("copy")).keys() == read_weights(model.path).keys()


@pytest.mark.parametrize(
    ("modify_card", "message"),
    [
        (lambda card: card.update(format=2), "newer Hubel"),
        (lambda card: card.pop("target"), "target: Field required"),
        (lambda card: card["network"].update(arch="hf-hub:someone/something"), "timm model"),
        (lambda card: card["network"].update(steps=["__class__"] * 200), "do not fit"),
        (lambda card: card["network"].update(taps=[999, 998]), "taps"),
        (lambda card: card["target"]["classes"].append("more"), "do not fit"),
    ],
)
def test_untrusted_card_is_validated(shared_copy, modify_card, message):
    card = json.loads((shared_copy / "model.json").read_text())
    modify_card(card)
    (shared_copy / "model.json").write_text(json.dumps(card))
    with pytest.raises(ModelError, match=message):
        hubel.load(shared_copy)


def test_truncated_weights_are_rejected(shared_copy):
    path = shared_copy / "model.safetensors"
    path.write_bytes(path.read_bytes()[:9999])
    with pytest.raises(ModelError, match=r"model\.safetensors"):
        hubel.load(shared_copy)
