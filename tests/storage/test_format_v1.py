import json
import pkgutil
import zipfile
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from support.toy_task import ToyRegressionTask
from torch import nn

import hubel
from hubel.config.registry import TASKS
from hubel.config.trainer import AugmentationConfig
from hubel.errors import ModelError
from hubel.nn.heads import Head
from hubel.storage import format_v1
from hubel.storage.card import RidgeSummary, TrainerSummary, TrainingSummary
from hubel.storage.format_v1 import (
    decode_weights,
    encode_training_summary,
    encode_weights,
    format_card,
    parse_card,
)

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "release" / "fixtures" / "models"
FIXTURE_NAMES = sorted(
    path.stem for path in FIXTURE_DIRECTORY.glob("*.zip") if not path.stem.startswith("onnx")
)


def read_card_text(fixture_name):
    with zipfile.ZipFile(FIXTURE_DIRECTORY / f"{fixture_name}.zip") as archive:
        return archive.read("model.json").decode()


def parse_fields(fields):
    return parse_card(json.dumps(fields), "model.json")


@pytest.fixture
def fields():
    return json.loads(read_card_text("fine_tuned"))


@pytest.mark.parametrize("fixture_name", FIXTURE_NAMES)
def test_released_card_round_trips_with_its_key_order(fixture_name):
    text = read_card_text(fixture_name)
    # A float field that was stored as 0 is written as 0.0.
    expected = json.loads(text, parse_int=float)
    written = json.loads(format_card(parse_card(text, "model.json")), parse_int=float)
    # The other sections are stored as they are, and may gain keys.
    for key in ("target", "network", "training", "calibration", "scores"):
        assert json.dumps(written[key]) == json.dumps(expected[key])


def test_released_model_predicts_as_it_did():
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        archive.extractall("m")
    expected = json.loads(Path("m/expected.json").read_text())
    model = hubel.load("m", precision="float32")
    predictions = model.predict([f"m/{row['path']}" for row in expected])
    assert [(prediction.label, prediction.unfamiliar) for prediction in predictions] == [
        (row["label"], row["unfamiliar"]) for row in expected
    ]
    assert [prediction.confidence for prediction in predictions] == pytest.approx(
        [row["confidence"] for row in expected], abs=1e-3
    )


@pytest.mark.parametrize(
    ("config_type", "table"),
    [
        (TrainingSummary, format_v1._TRAINING),
        (TrainerSummary, format_v1._TRAINER),
        (AugmentationConfig, format_v1._AUGMENTATION),
        (RidgeSummary, format_v1._TRAINING.children["ridge"]),
    ],
)
def test_training_tables_cover_every_field(config_type, table):
    assert set(table.names) == set(config_type.model_fields) - {"unsupported_fields"}


def test_field_without_a_stored_name_cannot_be_saved(fields):
    card = parse_fields(fields)
    # Unlike `monkeypatch.delitem`, this restores the order of the keys, which is the stored order.
    with mock.patch.dict(format_v1._NETWORK.names) as names:
        del names["out_indices"]
        with pytest.raises(KeyError, match="out_indices"):
            format_card(card)


def test_newer_training_summary_is_saved_unchanged(fields):
    fields["training"]["tuning"] |= {"optimiser": "lion", "ema_decay": 0.99}
    fields["training"]["energy"] = {"joules": 3}
    card = parse_fields(fields)
    assert encode_training_summary(card.training) == fields["training"]
    assert card.training.uses_gradient_descent


def test_unsupported_recipe_entries_are_ignored(fields):
    fields["recipe"] |= {"ema_decay": 0.99, "optimiser": "lion", "seed": 7}
    recipe = parse_fields(fields).recipe
    assert (recipe.optimiser, recipe.seed) == (None, 7)


@pytest.mark.parametrize(
    ("key", "update"),
    [
        ("target", {"task": "segmentation"}),
        ("target", {"temperature": 2}),
        ("preprocessing", {"medium": "lidar"}),
        ("network", {"serial": {"kind": "lidar"}}),
        ("network", {"head": {"kind": "segmentation"}}),
        ("network", {"attention": True}),
    ],
)
def test_unknown_setting_asks_for_an_upgrade(fields, key, update):
    fields[key] |= update
    with pytest.raises(ModelError, match="Upgrade Hubel"):
        parse_fields(fields)


@pytest.mark.parametrize("text", ["", "[]", "3", "{}", '{"format": "x"}', '{"format": 1}'])
def test_invalid_card_is_reported_as_corrupt(text):
    with pytest.raises(ModelError, match="is corrupt"):
        parse_card(text, "model.json")


class ScaledRegressionTask(ToyRegressionTask):
    target_std: float = 1


def test_new_task_is_stored_under_its_own_field_names(fields, monkeypatch):
    monkeypatch.setitem(TASKS, "toy", f"{__name__}:ScaledRegressionTask")
    fields["target"] = {"task": "toy", "target_std": 2.5}
    assert json.loads(format_card(parse_fields(fields)))["target"] == fields["target"]


def test_tensor_table_names_only_existing_classes():
    class_names = set()
    for package in map(import_module, ["hubel.nn", "hubel.modalities", "hubel.tasks"]):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            class_names.update(vars(import_module(module.name)))
    assert set(format_v1.TENSOR_NAMES) <= class_names


def test_subclass_keeps_stored_names_of_its_base_and_adds_its_own():
    class GatedHead(Head):
        def __init__(self):
            super().__init__([4], 4, 2)
            self.gate = nn.Parameter(torch.ones(1))

    head = GatedHead()
    weights = encode_weights(head)
    assert set(weights) == {"centre", "scale", "linear.weight", "linear.bias", "gate"}
    assert list(decode_weights(head, weights)) == list(head.state_dict())


def test_tensor_without_a_stored_name_cannot_be_saved():
    head = Head([4], 4, 2)
    head.register_buffer("offset", torch.zeros(4))
    with pytest.raises(KeyError, match=r"Head\.offset"):
        encode_weights(head)


def test_foreign_class_with_a_listed_name_is_not_translated():
    module = type("Head", (nn.Module,), {})()
    module.register_buffer("center", torch.zeros(1))
    assert list(encode_weights(module)) == ["center"]


def test_weights_digest_depends_on_tensor_names():
    digests = {format_v1.compute_weights_digest({name: np.zeros(2)}) for name in "ab"}
    assert len(digests) == 2
