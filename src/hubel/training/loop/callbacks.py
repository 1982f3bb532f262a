"""The `Callback` interface, and the callbacks that Hubel itself uses."""

import copy
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

from hubel import ranks
from hubel.training.loop.state import TrainerState
from hubel.utils.logging import logger

# A rise in the adversarial error that counts as catastrophic overfitting.
CATASTROPHIC_ERROR_INCREASE = 0.2


class Callback:
    """Observes or stops training. Subclass it, and pass instances as `hubel.train(callbacks=...)`.

    One call of `hubel.train` can run gradient descent several times, for each candidate model and
    fold, or never, if a linear probe is enough. With several ranks, every rank calls its callbacks.
    """

    def handle_train_begin(self, state: TrainerState) -> None:
        """Called before the first step of a run, and again when the run is resumed."""

    def handle_step_begin(self, state: TrainerState) -> None:
        """Called before each batch is loaded."""

    def handle_step_end(self, state: TrainerState) -> None:
        """Called after each optimizer step."""

    def handle_epoch_end(self, state: TrainerState, metrics: Mapping[str, float]) -> None:
        """Called after each epoch, including one that is cut short.

        Args:
            state: The trainer's state.
            metrics: The mean training `loss`. If samples are held out, also `validation_count`,
                `validation_loss`, `validation_error`, and the task's main metric, such as
                `validation_accuracy`.
        """

    def handle_train_end(self, state: TrainerState) -> None:
        """Called when a run ends for any reason. `state.is_finished` is False after an error."""

    def handle_validation_end(self, metrics: Mapping[str, float]) -> None:
        """Called with the final validation scores of the selected model, if there are any."""

    def get_state(self) -> dict[str, Any]:
        """Return tensors and plain Python values to save in a checkpoint."""
        return {}

    def load_state(self, saved_state: dict[str, Any]) -> None:
        """Restore the result of `get_state` when a run is resumed."""


class EpochLogger(Callback):
    """Logs the loss and the validation scores of every `interval`-th epoch, and of the last."""

    def __init__(self, interval: int = 1) -> None:
        self.interval = interval

    @override
    def handle_epoch_end(self, state: TrainerState, metrics: Mapping[str, float]) -> None:
        if (state.epoch + 1) % self.interval and not state.is_finished:
            return
        scores = ", ".join(
            f"{key.replace('_', ' ')} {value:.3f}"
            for key, value in metrics.items()
            if key not in ("validation_count", "validation_error")
        )
        sample_count = metrics.get("validation_count")
        suffix = f" ({sample_count:,} samples)" if sample_count else ""
        logger.info(f"Epoch {state.epoch + 1}/{state.epoch_count}: {scores}{suffix}")


class EarlyStopping(Callback):
    """Stops when a metric stops decreasing, and restores the weights of the best epoch.

    Args:
        monitor: The key of the metric to minimize.
        patience: The number of epochs without a new minimum after which to stop.
        max_increase: A rise above the minimum that stops the run immediately.
    """

    def __init__(
        self, monitor: str, patience: float = math.inf, max_increase: float = math.inf
    ) -> None:
        self.monitor, self.patience, self.max_increase = monitor, patience, max_increase
        self.values: list[float] = []
        self.best_weights: dict[str, Any] = {}

    @override
    def handle_epoch_end(self, state: TrainerState, metrics: Mapping[str, float]) -> None:
        value = metrics[self.monitor]
        if value <= min(self.values, default=math.inf):
            self.best_weights = copy.deepcopy(state.module.state_dict())
        self.values.append(value)
        # Among equal values the latest epoch counts as the best.
        stalled_epochs = self.values[::-1].index(min(self.values))
        has_collapsed = value > min(self.values) + self.max_increase
        if not state.is_finished and (stalled_epochs >= self.patience or has_collapsed):
            logger.info(
                f"Stopping early after epoch {len(self.values)}. "
                f"Restoring the weights of epoch {len(self.values) - stalled_epochs}."
            )
            state.should_stop = True
        if (state.is_finished or state.should_stop) and self.best_weights:
            state.module.load_state_dict(self.best_weights)
            self.best_weights = {}

    @override
    def get_state(self) -> dict[str, Any]:
        return {"values": self.values, "best_weights": self.best_weights}

    @override
    def load_state(self, saved_state: dict[str, Any]) -> None:
        self.values, self.best_weights = saved_state["values"], saved_state["best_weights"]


class BatchNormWarmup(Callback):
    """Starts batch norm's momentum at 1, so that a short run forgets its initial statistics."""

    @override
    def handle_train_begin(self, state: TrainerState) -> None:
        from torch.nn.modules.batchnorm import _BatchNorm

        self.layers = [layer for layer in state.module.modules() if isinstance(layer, _BatchNorm)]

    @override
    def handle_step_begin(self, state: TrainerState) -> None:
        for layer in self.layers:
            layer.momentum = min(max(4 / (state.step + 1), 0.1), 1)


class TensorBoardLogger(Callback):
    """Writes scalars and weight histograms from rank 0, to one subdirectory for each run."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._writer: Any = None
        self._written_record_count = 0

    @override
    def handle_train_begin(self, state: TrainerState) -> None:
        self._written_record_count = len(state.loss_history)
        if ranks.is_rank_zero():
            # `purge_step` hides what an interrupted run wrote after its last checkpoint.
            self._writer = self._open_writer(state.name, purge_step=state.step + 1)

    @override
    def handle_step_end(self, state: TrainerState) -> None:
        for record in state.loss_history[self._written_record_count :] if self._writer else ():
            self._writer.add_scalar("training/loss", record.loss, record.step)
            self._writer.add_scalar("training/learning_rate", record.learning_rate, record.step)
        self._written_record_count = len(state.loss_history)

    @override
    def handle_epoch_end(self, state: TrainerState, metrics: Mapping[str, float]) -> None:
        if not self._writer:
            return
        for key, value in metrics.items():
            if key.startswith("validation_"):
                self._writer.add_scalar(key.replace("_", "/", 1), value, state.step)
        for name, weight in state.module.named_parameters():
            if weight.ndim > 1 and weight.isfinite().all():
                self._writer.add_histogram(f"weights/{name}", weight, state.step)

    @override
    def handle_train_end(self, state: TrainerState) -> None:
        self.handle_step_end(state)
        if self._writer:
            self._writer.close()
        self._writer = None

    @override
    def handle_validation_end(self, metrics: Mapping[str, float]) -> None:
        if ranks.is_rank_zero():
            with self._open_writer("scores", purge_step=0) as writer:
                for key, value in metrics.items():
                    writer.add_scalar(f"validation/{key}", value, 0)

    def _open_writer(self, name: str, purge_step: int) -> Any:
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(self.directory / name, purge_step=purge_step, flush_secs=10)
