"""`--devices`: runs the current command in several processes (ranks) on this machine."""

import logging
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from hubel import ranks
from hubel.errors import HubelError, UsageError
from hubel.utils.threads import get_cpu_count

if TYPE_CHECKING:
    from torch.multiprocessing import ProcessContext


def relaunch_on_devices(device_count: int | None, device: str | None) -> None:
    """Run the current command in `device_count` ranks, and then exit.

    It returns at once for a single device, and in a rank that was already launched.

    Args:
        device_count: The value of `--devices`.
        device: The value of `--device`. With `cpu`, the ranks share the cores.

    Raises:
        typer.Exit: When the ranks have exited, with the exit code of any that failed.
        UsageError: If the machine has fewer than `device_count` devices.
        HubelError: If a signal killed a rank.
    """
    if not device_count or device_count == 1 or ranks.get_launched_world_size() > 1:
        return
    import torch
    from torch import multiprocessing

    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    uses_gpus = torch.cuda.is_available() and device != "cpu"
    available_count = torch.cuda.device_count() if uses_gpus else get_cpu_count()
    # Two CPU ranks are always allowed, so that a distributed run can be tried on a single core.
    if device_count > max(available_count, 1 if uses_gpus else 2):
        device_type = "GPUs" if uses_gpus else "CPU cores"
        raise UsageError(
            f"--devices {device_count} exceeds the number of {device_type} "
            f"on this machine, which is {available_count}."
        )
    thread_count = max(torch.get_num_threads() // device_count, 1)
    with tempfile.TemporaryDirectory() as directory:
        environment = create_rank_environment(device_count, Path(directory, "ranks"), sys.platform)
        context = multiprocessing.start_processes(
            _run_rank, (environment, thread_count, sys.argv), device_count, join=False
        )
        assert context
        try:
            _join_ranks(context)
        except multiprocessing.ProcessExitedException as error:
            if error.exit_code > 0:  # The rank has printed its own error message.
                raise typer.Exit(error.exit_code) from None
            raise HubelError(
                f"Rank {error.error_index} was killed by {error.signal_name}, perhaps because it "
                "ran out of memory. Continue a training run with --resume."
            ) from None
    raise typer.Exit


def create_rank_environment(
    world_size: int, rendezvous_path: Path, platform: str
) -> dict[str, str]:
    """Return the environment variables that all ranks share. `platform` is a `sys.platform`."""
    environment = {
        ranks.RENDEZVOUS_FILE_VARIABLE: str(rendezvous_path),
        "WORLD_SIZE": str(world_size),
        "LOCAL_WORLD_SIZE": str(world_size),
    }
    # Bind Gloo to the loopback interface, which has no such fixed name on Windows.
    if platform != "win32":
        environment["GLOO_SOCKET_IFNAME"] = "lo0" if platform == "darwin" else "lo"
    return environment


def _join_ranks(context: "ProcessContext") -> None:
    """Wait for the ranks, and forward Ctrl-C as SIGTERM so that they save a checkpoint first."""
    while True:
        try:
            if context.join(grace_period=1):
                return
        except KeyboardInterrupt:
            for process in context.processes:
                process.terminate()


def _run_rank(rank: int, environment: dict[str, str], thread_count: int, argv: list[str]) -> None:
    import torch

    from hubel.cli import main

    if sys.platform != "win32":
        # Leave the terminal's process group, so that Ctrl-C arrives only through `_join_ranks`.
        os.setsid()
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(rank))
    torch.set_num_threads(thread_count)
    sys.argv = argv
    main()
