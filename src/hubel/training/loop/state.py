"""`TrainerState`: what `Trainer` shares with its callbacks, and saves in a checkpoint."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import nn


class LossRecord(NamedTuple):
    """The mean training loss over the steps since the previous record."""

    step: int
    # Fractional: 1.5 is halfway through the second epoch.
    epoch: float
    loss: float
    learning_rate: float


@dataclass(kw_only=True)
class TrainerState:
    """The progress of one run of gradient descent.

    Attributes:
        name: The run's name, which identifies the candidate model and the fold.
        module: The layers that are being trained.
        epoch_count: The number of planned epochs.
        step: The number of completed optimizer steps.
        epoch: The 0-based index of the current epoch.
        progress: The completed fraction of the learning rate schedule. A time limit can make it
            advance faster than `step`.
        loss_history: The training loss at regular intervals.
        validation_history: The 1-based epoch and the validation loss of each validation.
        should_stop: A callback sets this to end the run after the current step.
    """

    name: str
    module: "nn.Module" = field(repr=False)
    epoch_count: int
    step: int = 0
    epoch: int = 0
    progress: float = 0.0
    loss_history: list[LossRecord] = field(default_factory=list, repr=False)
    validation_history: list[tuple[int, float]] = field(default_factory=list, repr=False)
    should_stop: bool = False

    @property
    def is_finished(self) -> bool:
        """Whether the schedule has ended, or a callback has stopped the run."""
        return self.progress >= 1
