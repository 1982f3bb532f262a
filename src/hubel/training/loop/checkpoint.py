"""Saves and restores a run, so that a resumed run ends with the same weights."""

import io
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch.optim import Optimizer

from hubel import ranks
from hubel.training.loop.callbacks import Callback
from hubel.training.loop.state import LossRecord, TrainerState
from hubel.utils.files import write_atomically
from hubel.utils.logging import logger

SAVE_INTERVAL_SECONDS = 30


class Checkpoint:
    """The checkpoint file of one run. With `path=None`, nothing is saved.

    All ranks hold the same state, so a run can be resumed with any number of them. `save_state`
    and `load_state` are collectives.
    """

    def __init__(
        self, path: Path | None, optimizers: Sequence[Optimizer], callbacks: Sequence[Callback]
    ) -> None:
        self.path, self.optimizers = path, optimizers
        # Keyed by class and occurrence, so that a resumed run may add or omit other callbacks.
        self.callbacks: dict[tuple[str, int], Callback] = {}
        for callback in callbacks:
            class_name = type(callback).__qualname__
            occurrence = sum(name == class_name for name, _ in self.callbacks)
            self.callbacks[class_name, occurrence] = callback
        self._last_save_time = time.monotonic()

    def is_due(self) -> bool:
        """Return whether `SAVE_INTERVAL_SECONDS` have passed since the last save."""
        return time.monotonic() - self._last_save_time >= SAVE_INTERVAL_SECONDS

    def save_state(self, state: TrainerState) -> None:
        """Replace the file with the weights, the optimizers, the callbacks and `state`."""
        if self.path:
            ranks.run_on_rank_zero(partial(self._write_file, self.path, state))
        self._last_save_time = time.monotonic()

    def load_state(self, state: TrainerState) -> None:
        """Restore everything that `save_state` wrote, if the file exists."""
        content = ranks.run_on_rank_zero(self._read_file)
        if content is None:
            return
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        state.module.load_state_dict(saved["weights"])
        state.step, state.epoch, state.progress = saved["step"], saved["epoch"], saved["progress"]
        state.loss_history = [LossRecord(*record) for record in saved["loss_history"]]
        state.validation_history = saved["validation_history"]
        for optimizer, optimizer_state in zip(self.optimizers, saved["optimizers"], strict=False):
            optimizer.load_state_dict(optimizer_state)
        for key in self.callbacks.keys() & saved["callbacks"].keys():
            self.callbacks[key].load_state(saved["callbacks"][key])
        if not state.is_finished:
            logger.info(f"Resuming from step {state.step:,}.")

    def _read_file(self) -> bytes | None:
        return self.path.read_bytes() if self.path and self.path.is_file() else None

    def _write_file(self, path: Path, state: TrainerState) -> None:
        optimizers = [] if state.is_finished else self.optimizers
        saved = {
            "weights": state.module.state_dict(),
            "step": state.step,
            "epoch": state.epoch,
            "progress": state.progress,
            "loss_history": [tuple(record) for record in state.loss_history],
            "validation_history": state.validation_history,
            "optimizers": [optimizer.state_dict() for optimizer in optimizers],
            "callbacks": {key: callback.get_state() for key, callback in self.callbacks.items()},
        }
        # Serialize to memory first: `torch.save` would report a full disk as a `RuntimeError`.
        buffer = io.BytesIO()
        torch.save(saved, buffer)
        with write_atomically(path) as file:
            file.write(buffer.getbuffer())
