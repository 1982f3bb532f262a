import json
from pathlib import Path

import pytest
from support.images import create_image_arrays
from support.training import train_quickly
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hubel
from hubel.errors import UsageError

DATA = create_image_arrays({"disc": 12, "cross": 12})


class MetricsRecorder(hubel.Callback):
    def __init__(self):
        self.epoch_metrics = []
        self.final_metrics = []

    def handle_epoch_end(self, state, metrics):
        self.epoch_metrics.append(metrics)

    def handle_validation_end(self, metrics):
        self.final_metrics.append(metrics)


def test_callback_receives_each_epoch_and_the_final_scores():
    recorder = MetricsRecorder()
    valid = create_image_arrays({"disc": 2, "cross": 2}, 1)
    model = train_quickly(DATA, valid=valid, epochs=3, callbacks=[recorder])
    assert [metrics["validation_count"] for metrics in recorder.epoch_metrics] == [4, 4, 4]
    assert [metrics["accuracy"] for metrics in recorder.final_metrics] == [model.scores["accuracy"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"resume": True}, "resume=True requires `out`"),
        ({"tensorboard": True}, "tensorboard=True requires `out`"),
        ({"callbacks": [print]}, "list of `hubel.Callback` instances"),
        ({"callbacks": hubel.Callback()}, "list of `hubel.Callback` instances"),
        ({"unlabelled": DATA}, "--arch autoencoder or dbn"),
        ({"arch": "own module"}, "Pass that module"),
        ({"epoch": 3}, "epoch: unknown field"),
        ({"time": "soon"}, "such as 90s"),
    ],
)
def test_invalid_argument_is_rejected(arguments, message):
    with pytest.raises(UsageError, match=message):
        hubel.train(DATA, **arguments)


def test_recipe_is_saved_with_the_model():
    train_quickly(create_image_arrays({"disc": 3, "bars": 3}), "m", seed=5)
    assert json.loads(Path("m/model.json").read_text())["recipe"]["seed"] == 5


@pytest.mark.parametrize(
    ("fields", "candidate_names"),
    [({}, ["frozen backbone"]), ({"epochs": 1}, ["frozen backbone", "tuned"])],
)
def test_tensorboard_receives_scores_and_candidate_errors(fields, candidate_names):
    model = hubel.train(DATA, "m", tensorboard=True, effort="fast", size=32, report=False, **fields)
    events = EventAccumulator("m/tensorboard/scores").Reload()
    [accuracy] = events.Scalars("validation/accuracy")
    assert accuracy.value == pytest.approx(model.scores["accuracy"])
    errors = {name: events.Scalars(f"validation/error/{name}")[0].value for name in candidate_names}
    assert errors == pytest.approx(model.card.training.validation_errors)
