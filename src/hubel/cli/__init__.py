"""The `hubel` command. It parses arguments, calls the public functions and prints their results."""

import atexit
import errno
import gc
import os
import signal
import sys
import time
from contextlib import suppress

from hubel import ranks
from hubel.errors import HubelError, UsageError
from hubel.utils.logging import escape_control_characters
from hubel.utils.process import retain_freed_memory

# How long the other ranks wait before they print an error. Rank 0 usually has the same error, and
# its exit terminates them, so the message appears once.
NON_ZERO_RANK_DELAY_SECONDS = 5


def main() -> None:
    """Run the command in `sys.argv`, and exit with 2 for invalid usage and 1 for other errors."""
    from hubel.cli.app import app

    _tune_process()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="hubel")
    except (HubelError, OSError) as error:
        if not ranks.is_rank_zero():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            time.sleep(NON_ZERO_RANK_DELAY_SECONDS)
        _report_error(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _report_error(error: Exception) -> None:
    if isinstance(error, BrokenPipeError):
        # Python flushes stdout again at exit, which would raise the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    message = escape_control_characters(error)
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        message += (
            ". Free some disk space, for example with `hubel cache --clear`. "
            "Continue a training run with --resume."
        )
    print(f"Error: {message}", file=sys.stderr)


def _tune_process() -> None:
    """Apply permanent, process-wide settings, which the library must not impose on a program."""
    # By default OpenMP threads spin for milliseconds at each barrier, which on a busy machine takes
    # the core from the thread that they wait for. OpenMP reads this when torch is imported.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # Importing torch allocates a million objects that the collector would traverse repeatedly.
    gc.set_threshold(200_000)
    retain_freed_memory()
    # Register before any library does, because exit handlers run in reverse order.
    atexit.unregister(_skip_final_collection)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Skip collecting torch's objects at exit, which takes much of a short command's time.

    nanobind then prints the uncollected objects as leaks, and Python cannot disable that. So file
    descriptor 2 is redirected to the null device, and `sys.stderr` continues on a duplicate.
    """
    gc.freeze()
    with suppress(AttributeError, OSError, ValueError):  # stderr may be closed
        sys.stderr.flush()
        sys.stderr = os.fdopen(os.dup(2), "w", 1, errors="backslashreplace", closefd=False)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
