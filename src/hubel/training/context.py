"""`RunContext`: the deadline, the directory and the callbacks of a training run."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from hubel.training.loop.callbacks import Callback
from hubel.training.run_directory import RunDirectory

# Reserved for solving the head, saving the model and writing the report.
FINISHING_SECONDS = 2.5


class Deadline:
    """The moment `time_limit_seconds` from now. With None, it never arrives."""

    def __init__(self, time_limit_seconds: float | None = None) -> None:
        self._end_time = time.monotonic() + (time_limit_seconds or math.inf)

    @property
    def is_unlimited(self) -> bool:
        """Whether there is no time limit."""
        return math.isinf(self._end_time)

    def get_remaining_seconds(self) -> float:
        """Return the time left on this rank's clock. Broadcast any decision that depends on it."""
        return self._end_time - time.monotonic() - FINISHING_SECONDS


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """The circumstances of a run. By default it has no time limit and saves nothing.

    Attributes:
        deadline: When the run must have finished.
        directory: Where the run keeps the state that `--resume` needs.
        callbacks: The observers of every run of gradient descent, and of the final scores.
    """

    deadline: Deadline = field(default_factory=Deadline)
    directory: RunDirectory = field(default_factory=RunDirectory)
    callbacks: Sequence[Callback] = ()


DEFAULT_CONTEXT = RunContext()
