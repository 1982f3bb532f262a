import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support.datasets import write_video_dataset
from support.images import create_image_arrays
from support.training import train_quickly

import hubel
from hubel.errors import DivergenceError
from hubel.training.loop.objectives import SupervisedObjective
from hubel.training.strategies import end_to_end, fine_tuning, gradient_descent

DATA = create_image_arrays({"disc": 6, "cross": 6})
VALIDATION_DATA = create_image_arrays({"disc": 2, "cross": 2}, 1)


def test_each_run_is_announced_with_its_fold(capsys):
    train_quickly(DATA)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Training")]
    assert lines[0] == f"Training the network from scratch (fold 1 of {len(lines) - 1})."
    assert lines[-1] == "Training the network from scratch (refit on all samples)."


def test_nan_loss_in_bfloat16_is_retried_in_float32(monkeypatch, capsys):
    compute_loss = SupervisedObjective.forward

    def overflow_in_bfloat16(objective, *tensors):
        return compute_loss(objective, *tensors) * (np.nan if objective.device.uses_bfloat16 else 1)

    monkeypatch.setattr(SupervisedObjective, "forward", overflow_in_bfloat16)
    model = train_quickly(create_image_arrays({"disc": 4, "cross": 4}), precision="bfloat16")
    assert "again in float32" in capsys.readouterr().err
    images, _ = create_image_arrays({"disc": 1})
    assert np.isfinite(model.predict(images)[0].probabilities).all()


@pytest.fixture
def overflow(monkeypatch):
    """Make run `run_index` diverge, and record `(step, uses_bfloat16)` of all later steps."""
    state = SimpleNamespace(run_index=0, run_count=0, later_steps=set())
    train_network = gradient_descent.train_network
    extract_features = end_to_end.extract_features

    def record_step(step, device_context):
        if state.run_count > state.run_index:
            state.later_steps.add((step, device_context.uses_bfloat16))

    def train_or_diverge(network, data, fold, config, options, **keywords):
        record_step("training", options.device)
        state.run_count += 1
        if state.run_count == state.run_index + 1:
            raise DivergenceError("The loss became nan.")
        return train_network(network, data, fold, config, options, **keywords)

    def record_extraction(network, inputs, decoded, device_context, indices):
        record_step("extraction", device_context)
        return extract_features(network, inputs, decoded, device_context, indices)

    monkeypatch.setattr(gradient_descent, "train_network", train_or_diverge)
    monkeypatch.setattr(end_to_end, "extract_features", record_extraction)
    monkeypatch.setattr(fine_tuning, "extract_features", record_extraction)
    return state


def check_float32_after_overflow(model, overflow):
    assert overflow.later_steps == {("training", False), ("extraction", False)}
    assert json.loads(Path("m/model.json").read_text())["training"]["precision"] == "float32"
    assert not model.engine.device_context.uses_bfloat16


@pytest.mark.parametrize("run_index", [0, 1])
def test_folds_after_an_overflow_use_float32(overflow, run_index):
    overflow.run_index = run_index
    check_float32_after_overflow(train_quickly(DATA, "m", precision="bfloat16"), overflow)


def test_overflow_in_the_final_refit_is_recorded(overflow):
    overflow.run_index = 1
    model = train_quickly(
        DATA, "m", valid=VALIDATION_DATA, precision="bfloat16", learn_from_valid=True
    )
    check_float32_after_overflow(model, overflow)


def test_overflow_in_fine_tuning_converts_the_linear_probe_too(overflow):
    options = {"effort": "fast", "size": 32, "epochs": 1, "report": False}
    model = hubel.train(DATA, "m", valid=VALIDATION_DATA, precision="bfloat16", **options)
    check_float32_after_overflow(model, overflow)


@pytest.mark.parametrize("run_index", [0, 1], ids=["first run", "refit"])
def test_overflow_in_an_ensemble_member_converts_the_ensemble(overflow, run_index):
    overflow.run_index = run_index
    rng = np.random.default_rng(0)
    write_video_dataset(Path("d/train"), 6, rng)
    write_video_dataset(Path("d/valid"), 3, rng)
    options = {"effort": "fast", "size": 32, "frames": 2, "epochs": 1, "report": False}
    model = hubel.train("d", "m", precision="bfloat16", learn_from_valid=True, **options)
    assert model.card.network.ensemble_member
    check_float32_after_overflow(model, overflow)
