"""`Trainer` on a linear regression, whose solution is known."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from hubel import Callback
from hubel.config.trainer import TrainerConfig
from hubel.errors import DivergenceError
from hubel.runtime.device import DeviceContext
from hubel.training.loop.callbacks import EarlyStopping
from hubel.training.loop.loaders import BatchLoader
from hubel.training.loop.objectives import Objective
from hubel.training.loop.samplers import BatchSampler
from hubel.training.loop.trainer import RunOptions, Trainer

INPUTS = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
TARGETS = INPUTS @ torch.tensor([1.0, -2.0, 0.5]) + 0.1 * INPUTS[:, 0].square()
CONFIG = TrainerConfig(
    epochs=3, batch_size=16, optimizer="sgd", learning_rate=0.1, momentum=0.5, weight_decay=0
)
STEP_COUNT = 12


class LeastSquares(Objective):
    def __init__(self, dropout):
        layer = nn.Linear(3, 1, bias=False)
        nn.init.zeros_(layer.weight)
        super().__init__(nn.Sequential(nn.Dropout(dropout), layer), layer)

    def forward(self, inputs, targets):
        return (self.trainable(inputs)[:, 0] - targets).square().mean()


class TensorLoader(BatchLoader):
    def read_inputs(self, indices):
        return INPUTS[indices.local_indices]

    def create_tensors(self, indices, host_inputs, state):
        return host_inputs, TARGETS[indices.local_indices]


class Recorder(Callback):
    """Records its calls, and sends SIGINT or stops the run at the given steps."""

    def __init__(self, interrupt_steps=(), stop_step=None):
        self.interrupt_steps, self.stop_step = interrupt_steps, stop_step
        self.steps, self.epoch_metrics, self.final_states = [], [], []

    def handle_step_end(self, state):
        self.steps.append(state.step)
        state.should_stop = state.step == self.stop_step
        if state.step in self.interrupt_steps:
            signal.raise_signal(signal.SIGINT)

    def handle_epoch_end(self, state, metrics):
        self.epoch_metrics.append(metrics)

    def handle_train_end(self, state):
        self.final_states.append(state.is_finished)

    def get_state(self):
        return {"steps": self.steps}

    def load_state(self, saved_state):
        self.steps = saved_state["steps"]


def fit_weights(*callbacks, config=CONFIG, dropout=0.2, validate=None, **options):
    objective = LeastSquares(dropout)
    device = DeviceContext.select("cpu", "float32")
    trainer = Trainer(
        config, RunOptions(name="test", device=device, callbacks=callbacks, **options)
    )
    trainer.fit_model(objective, TensorLoader(BatchSampler(np.arange(64), config, 0)), validate)
    return objective.output_layer.weight.detach()[0].tolist()


def test_gradient_descent_reaches_the_least_squares_solution():
    weights = fit_weights(config=CONFIG.model_copy(update={"epochs": 60}), dropout=0)
    expected = np.linalg.lstsq(INPUTS.numpy(), TARGETS.numpy())[0]
    assert weights == pytest.approx(expected, abs=2e-3)


def test_callbacks_see_every_step():
    fit_weights(recorder := Recorder())
    assert recorder.steps == list(range(1, STEP_COUNT + 1))


def test_each_epoch_reports_its_loss_and_validation_metrics():
    fit_weights(recorder := Recorder(), validate=lambda: {"validation_loss": 0.5})
    assert [list(metrics) for metrics in recorder.epoch_metrics] == [
        ["loss", "validation_loss"]
    ] * 3


def test_each_epoch_is_logged(capsys):
    fit_weights(validate=lambda: {"validation_count": 8, "validation_loss": 0.75})
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("Epoch 3/3: loss ")
    assert last_line.endswith("validation loss 0.750 (8 samples)")


def test_a_callback_stops_the_run():
    fit_weights(recorder := Recorder(stop_step=5))
    assert recorder.steps[-1] == 5


def test_a_time_limit_ends_the_schedule_early():
    fit_weights(recorder := Recorder(), time_limit_seconds=1e-6)
    assert recorder.steps == [1]


def test_a_resumed_run_ends_with_the_same_weights_and_callback_state():
    path = Path("checkpoint.pt")
    with pytest.raises(KeyboardInterrupt):
        fit_weights(Recorder(interrupt_steps=[6]), checkpoint_path=path)
    assert fit_weights(recorder := Recorder(), checkpoint_path=path) == fit_weights()
    assert recorder.steps == list(range(1, STEP_COUNT + 1))


def test_an_interrupted_run_still_ends_its_callbacks():
    with pytest.raises(KeyboardInterrupt):
        fit_weights(recorder := Recorder(interrupt_steps=[2]))
    assert recorder.final_states == [False]


@pytest.mark.parametrize("checkpoint_path", [None, Path("checkpoint.pt")])
def test_training_continues_after_a_signal_handler_returns(checkpoint_path):
    handled_signals, recorder = [], Recorder(interrupt_steps=[3, 10])
    previous = signal.signal(signal.SIGINT, lambda number, _: handled_signals.append(number))
    try:
        weights = fit_weights(recorder, checkpoint_path=checkpoint_path)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(handled_signals) == 2
    assert len(recorder.steps) == STEP_COUNT
    assert weights == fit_weights()


def test_early_stopping_restores_the_best_epoch():
    config = CONFIG.model_copy(update={"epochs": 9})
    losses = iter([3.0, 1.0, 2.0, 2.0, 0.0])
    weights = fit_weights(
        EarlyStopping("validation_loss", patience=2),
        config=config,
        validate=lambda: {"validation_loss": next(losses)},
    )
    assert weights == fit_weights(Recorder(stop_step=8), config=config)


def test_divergence_is_an_error():
    with pytest.raises(DivergenceError, match="lower learning_rate"):
        fit_weights(config=CONFIG.model_copy(update={"learning_rate": 1e12}))
