"""Progress on stderr: a bar in a terminal, and periodic lines in a notebook or log file."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from hubel.utils.logging import format_duration, logger

LOG_INTERVAL_SECONDS = 10


@contextmanager
def track_progress(
    description: str, total: float | None, *, enabled: bool = True
) -> Iterator[Callable[[float], None]]:
    """Show the progress and remaining time of a job.

    Args:
        description: The name of the job.
        total: The amount of work in the job, or None if it is unknown.
        enabled: Whether to show anything.

    Yields:
        A function that takes each increment of completed work.
    """
    if not (enabled and logger.isEnabledFor(logging.INFO)):
        yield lambda increment: None
    elif sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            yield partial(bar.advance, bar.add_task(description, total=total))
    else:
        yield _ProgressLog(description, total).advance


class _ProgressLog:
    def __init__(self, description: str, total: float | None) -> None:
        self.description, self.total, self.completed = description, total, 0.0
        self.start_time = self.last_log_time = time.monotonic()

    def advance(self, increment: float) -> None:
        self.completed += increment
        now = time.monotonic()
        if not self.completed or now - self.last_log_time < LOG_INTERVAL_SECONDS:
            return
        self.last_log_time = now
        if self.total:
            fraction = self.completed / self.total
            remaining = format_duration((now - self.start_time) * max(1 / fraction - 1, 0))
            logger.info(f"{self.description}: {fraction:.0%}, {remaining} left")
        else:
            logger.info(f"{self.description}: {self.completed:,.0f} done")
