"""Supervised runs: early stopping's samples, resuming with every option, and device transfers."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from support.images import create_image_arrays
from support.training import train_quickly
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import hubel
from hubel.errors import UsageError
from hubel.runtime.device import DeviceContext
from hubel.training.loop.loaders import InputReader, SupervisedLoader
from hubel.training.loop.state import TrainerState
from hubel.training.loop.step import TrainingStep
from hubel.training.loop.trainer import Trainer


def test_early_stopping_never_reads_the_validation_split():
    images, labels = create_image_arrays({"disc": 30, "cross": 30}, size=(8, 8))
    data = images, np.random.default_rng(0).permutation(labels)
    valid = create_image_arrays({"disc": 5, "cross": 5}, 1)
    fields = {"arch": "mlp", "patience": 2, "epochs": 200, "schedule": "constant"}
    with mock.patch.object(
        InputReader, "read_inputs", autospec=True, side_effect=InputReader.read_inputs
    ) as read_inputs:
        model = hubel.train(data, valid=valid, **fields)
    assert {index for call in read_inputs.call_args_list for index in call.args[1]} == set(
        range(60)
    )
    assert model.card.training.trainer.step_count < 100


def read_validation_losses(model_directory):
    logs = EventAccumulator(f"{model_directory}/tensorboard/from scratch 0").Reload()
    assert logs.Scalars("training/learning_rate")
    assert logs.Tags()["histograms"]
    return [(event.step, event.value) for event in logs.Scalars("validation/loss")]


def test_run_with_every_option_resumes_with_identical_weights_and_logs(request):
    fields = {
        "data": create_image_arrays({"disc": 40, "cross": 40}),
        "valid": create_image_arrays({"disc": 3, "cross": 3}, 1),
        "epochs": 4,
        "patience": 3,
        "size": 12,
        "rising_size": True,
        "tensorboard": True,
        "rotation": 20,
        "colour": 0.3,
        "upside_down": True,
        "batch_size": 16,
    }
    train_quickly(out="uninterrupted", **fields)
    request.getfixturevalue("interrupt").at_step = 7
    with pytest.raises(KeyboardInterrupt):
        train_quickly(out="resumed", **fields)
    train_quickly(out="resumed", resume=True, **fields)
    assert len(read_validation_losses("resumed")) == 4
    assert read_validation_losses("resumed") == read_validation_losses("uninterrupted")
    expected_weights = Path("uninterrupted/model.safetensors").read_bytes()
    assert Path("resumed/model.safetensors").read_bytes() == expected_weights


def test_tensorboard_requires_an_output_directory():
    with pytest.raises(UsageError, match="`out`"):
        train_quickly(create_image_arrays({"disc": 3, "cross": 3}), tensorboard=True)


def test_step_keeps_its_data_on_the_device_and_never_synchronizes(monkeypatch):
    """The meta device holds no values, so reading one from it raises an error."""
    data = create_image_arrays({"disc": 3, "cross": 3})
    with mock.patch.object(
        Trainer, "fit_model", autospec=True, side_effect=Trainer.fit_model
    ) as fit:
        train_quickly(data, size=28, augment=True, colour=0.2)
    trainer, objective, cpu_loader, _ = fit.call_args.args
    step = TrainingStep(objective, trainer.config)
    for parameter in objective.parameters():
        torch.utils.swap_tensors(parameter, nn.Parameter(parameter.to("meta")))
    for group in step.optimizers[1].param_groups:
        group["fused"] = False
    objective.to("meta").train()
    objective.device = DeviceContext(torch.device("meta"), False)
    store = cpu_loader.reader.store
    loader = SupervisedLoader(
        cpu_loader.sampler,
        InputReader(store, objective.device, None),
        *(column.numpy() for column in cpu_loader.columns),
        augmentation=cpu_loader.augmentation,
        adversary=cpu_loader.adversary,
    )
    monkeypatch.setattr(DeviceContext, "autocast", lambda _: torch.enable_grad())
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
    monkeypatch.delattr(type(store), "__getitem__")
    state = TrainerState(name="test", module=objective.trainable, epoch_count=1)
    [batch] = loader.iterate_batches(state)
    step.run_step(batch, 1)
    assert all(optimizer.state for optimizer in step.optimizers)
