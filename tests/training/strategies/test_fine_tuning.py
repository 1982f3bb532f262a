from dataclasses import replace

import pytest
import timm
import torch
from support.images import create_image_arrays

import hubel
from hubel.config.effort import EFFORT_PRESETS, SMALL_BACKBONE


@pytest.mark.slow
def test_network_from_scratch_replaces_an_uninformative_backbone(monkeypatch):
    weights = timm.create_model("test_convnext").state_dict()
    torch.save({name: tensor * 0 for name, tensor in weights.items()}, "test_convnext.pth")
    preset = replace(EFFORT_PRESETS["default"], backbone="test_convnext.pth")
    monkeypatch.setitem(EFFORT_PRESETS, "default", preset)
    model = hubel.train(create_image_arrays({"left": 110, "right": 110}, size=(16, 16)), size=32)
    assert set(model.card.training.validation_errors) == {
        "frozen backbone",
        "tuned",
        "from scratch",
    }
    assert model.card.training.method == "from scratch"
    test_data = create_image_arrays({"left": 30, "right": 30}, 1, (16, 16))
    assert model.evaluate(test_data).accuracy >= 0.9


@pytest.mark.slow
def test_best_effort_fine_tunes_and_averages_two_views(image_dataset):
    hubel.train(image_dataset, "m", effort="best", arch=SMALL_BACKBONE, size=64, epochs=1)
    model = hubel.load("m")
    assert "tuned" in model.card.training.validation_errors
    assert len(model.card.network.test_time_transforms) == 2
    assert model.evaluate(image_dataset).accuracy >= 0.9


def test_log_shows_the_probe_score_and_then_the_fine_tuning_epochs(capsys):
    data = create_image_arrays({"disc": 6, "cross": 6})
    valid = create_image_arrays({"disc": 2, "cross": 2}, 1)
    hubel.train(data, valid=valid, effort="fast", size=32, epochs=1)
    probe_line, announcement, epoch_line = capsys.readouterr().err.splitlines()[-3:]
    assert probe_line.startswith("Linear probe: validation loss")
    assert announcement == "Fine-tuning the last 40% of the backbone."
    assert epoch_line.startswith("Epoch 1/1: loss")
