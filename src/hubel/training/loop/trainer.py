"""`Trainer`: the one training loop, for every modality, task and objective."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from hubel import ranks
from hubel.config.trainer import TrainerConfig
from hubel.errors import DivergenceError
from hubel.runtime.device import DeviceContext
from hubel.runtime.random_state import fork_generators, seed_generators
from hubel.training.loop.callbacks import Callback, EpochLogger
from hubel.training.loop.checkpoint import Checkpoint
from hubel.training.loop.loaders import BatchLoader
from hubel.training.loop.objectives import Objective
from hubel.training.loop.optimizers import compute_rate_factor
from hubel.training.loop.signals import DeferredSignals
from hubel.training.loop.state import LossRecord, TrainerState
from hubel.training.loop.step import TrainingStep, broadcast_buffers
from hubel.utils.process import ignore_warnings
from hubel.utils.progress import track_progress

LOSS_RECORDS_PER_RUN = 40
MAX_LOGGED_EPOCHS = 20

# Scores the current weights on held-out samples.
Validator = Callable[[], dict[str, float]]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The circumstances of one run, as opposed to its hyperparameters.

    Attributes:
        name: The name in logs, which identifies the candidate model and the fold.
        device: The device and precision.
        seed: Together with the step, it determines every random value.
        checkpoint_path: Where to save, and to resume from.
        time_limit_seconds: The schedule is compressed so that it ends within this time.
        callbacks: The observers of the run.
    """

    name: str
    device: DeviceContext
    seed: int = 0
    checkpoint_path: Path | None = None
    time_limit_seconds: float = math.inf
    callbacks: Sequence[Callback] = ()


class Trainer:
    """Runs mini-batch gradient descent, with checkpoints, a time limit and any number of ranks.

    Args:
        config: The hyperparameters.
        options: The device, seed, checkpoint, time limit and the user's callbacks.
        callbacks: Further callbacks, which run after the user's.
    """

    def __init__(
        self, config: TrainerConfig, options: RunOptions, callbacks: Sequence[Callback] = ()
    ) -> None:
        self.config, self.options = config, options
        log_interval = math.ceil(config.epochs / MAX_LOGGED_EPOCHS)
        self.callbacks = [EpochLogger(log_interval), *options.callbacks, *callbacks]
        needs_every_epoch = (
            options.callbacks or config.early_stopping_patience or config.adversarial_epsilon
        )
        self.validation_interval = 1 if needs_every_epoch else log_interval

    def fit_model(
        self, objective: Objective, loader: BatchLoader, validate: Validator | None = None
    ) -> TrainerState:
        """Minimize `objective` on the batches of `loader`, and return the final state.

        Raises:
            DivergenceError: If the loss is not finite.
            KeyboardInterrupt: On SIGINT, after a checkpoint has been saved.
        """
        state = TrainerState(
            name=self.options.name, module=objective.trainable, epoch_count=self.config.epochs
        )
        step = TrainingStep(objective, self.config)
        checkpoint = Checkpoint(self.options.checkpoint_path, step.optimizers, self.callbacks)
        checkpoint.load_state(state)
        if state.is_finished:
            return state
        with ExitStack() as stack:
            stack.enter_context(fork_generators(device=self.options.device.device))
            stack.enter_context(self.options.device.enforce_precision())
            # The mismatch only slows a copy inside DDP, and a user cannot act on it.
            stack.enter_context(ignore_warnings(UserWarning, "Grad strides do not match bucket"))
            for callback in self.callbacks:
                callback.handle_train_begin(state)
                stack.callback(callback.handle_train_end, state)
            self._run_steps(state, step, loader, checkpoint, validate)
        broadcast_buffers(state.module)
        return state

    def _run_steps(
        self,
        state: TrainerState,
        step: TrainingStep,
        loader: BatchLoader,
        checkpoint: Checkpoint,
        validate: Validator | None,
    ) -> None:
        config, options = self.config, self.options
        steps_per_epoch = loader.sampler.steps_per_epoch
        step_count = config.epochs * steps_per_epoch
        start_time, start_progress = time.monotonic(), state.progress
        # Losses stay on the device until they are reported, so a step never waits for it.
        recent_losses: list[Tensor] = []
        epoch_losses: list[Tensor] = []

        with (
            track_progress("Training", config.estimate_cost(state.progress, 1)) as advance,
            closing(loader.iterate_batches(state)) as batches,
            DeferredSignals() as signals,
        ):
            while not state.is_finished:
                # Reseeding makes a resumed run draw the same random values.
                seed_generators(hash((options.seed, state.step)) % 2**32, options.device.device)
                state.epoch = state.step // steps_per_epoch
                for callback in self.callbacks:
                    callback.handle_step_begin(state)
                rate_factor = compute_rate_factor(state.progress + 0.5 / step_count, config)
                loss = step.run_step(next(batches), rate_factor)
                state.step += 1
                recent_losses.append(loss)
                epoch_losses.append(loss)
                for callback in self.callbacks:
                    callback.handle_step_end(state)

                # All ranks must agree on the progress, and on stopping and saving.
                time_used = (time.monotonic() - start_time) / max(options.time_limit_seconds, 1e-9)
                time_used, should_stop, is_interrupted, is_save_due = ranks.reduce_max(
                    time_used, state.should_stop, signals.is_pending, checkpoint.is_due()
                )
                time_progress = start_progress + time_used * (1 - start_progress)
                progress = 1 if should_stop else min(max(state.step / step_count, time_progress), 1)
                advance(config.estimate_cost(state.progress, progress))
                state.progress = progress

                if state.step % steps_per_epoch == 0 or state.is_finished:
                    self._finish_epoch(state, _average_losses(epoch_losses), validate)
                should_save = state.is_finished or is_interrupted or is_save_due
                if should_save or len(recent_losses) >= step_count / LOSS_RECORDS_PER_RUN:
                    record = LossRecord(
                        step=state.step,
                        epoch=state.step / steps_per_epoch,
                        loss=_average_losses(recent_losses),
                        learning_rate=rate_factor * config.learning_rate,
                    )
                    state.loss_history.append(record)
                if should_save:
                    checkpoint.save_state(state)
                if is_interrupted:
                    signals.deliver_signal()
                    if ranks.get_world_size() > 1:  # Other ranks may not have received it.
                        raise KeyboardInterrupt

    def _finish_epoch(self, state: TrainerState, loss: float, validate: Validator | None) -> None:
        metrics = {"loss": loss}
        if validate and ((state.epoch + 1) % self.validation_interval == 0 or state.is_finished):
            metrics |= ranks.run_on_rank_zero(validate)
            state.validation_history.append((state.epoch + 1, metrics["validation_loss"]))
        for callback in self.callbacks:
            callback.handle_epoch_end(state, metrics)
        if any(ranks.reduce_max(state.should_stop)):
            state.progress = 1


def _average_losses(losses: list[Tensor]) -> float:
    """Empty `losses`, and return their mean over all ranks. This waits for the device."""
    mean = float(np.mean(ranks.gather_objects(torch.stack(losses).mean().item())))
    losses.clear()
    check_finite_loss(mean, "training")
    return mean


def check_finite_loss(loss: float, split_name: str) -> None:
    """Raise `DivergenceError` if `loss` is NaN or infinite."""
    if not math.isfinite(loss):
        raise DivergenceError(
            f"The {split_name} loss became {loss}, so nothing was saved. "
            "Set a lower learning_rate in the recipe."
        )
