"""Collective operations for a job that runs in several processes (ranks).

Every rank runs the same program, and must call the collectives in this module in the same order.
Rank 0 alone touches the output directory and reads the clock. With a single rank each function
runs its work directly, and torch is not imported.
"""

import atexit
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import batched, chain
from typing import Any, cast
from zlib import crc32

from hubel.errors import DataError, HubelError, TrainingError, summarize_error
from hubel.utils.logging import logger

# Names a file for the rendezvous of ranks on one machine, so that no port has to be opened.
RENDEZVOUS_FILE_VARIABLE = "HUBEL_RENDEZVOUS_FILE"
# Applies to a rank that hangs. A rank that exits is detected immediately.
COLLECTIVE_TIMEOUT = timedelta(hours=2)
_MAX_GATHER_BYTES = 2**27


@dataclass
class _State:
    # A Gloo group for Python objects. Tensors use the default process group.
    object_group: Any = None
    is_distributed: bool = False


_state = _State()


def get_launched_world_size() -> int:
    """Return the number of ranks that the launcher started."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def get_world_size() -> int:
    """Return the number of ranks that share the work: 1 outside a `together` block."""
    return get_launched_world_size() if _state.is_distributed else 1


def get_rank() -> int:
    """Return this process's index among the `get_world_size()` ranks."""
    return int(os.environ["RANK"]) if _state.is_distributed else 0


def is_rank_zero() -> bool:
    """Return whether this process is the launcher's first, also outside a `together` block."""
    return get_launched_world_size() == 1 or os.environ["RANK"] == "0"


def was_restarted() -> bool:
    """Return whether torchrun restarted any rank. This is a collective."""
    # Only the launcher of the rank that failed is certain to count the restart.
    return any(gather_objects(int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))))


@contextmanager
def together() -> Iterator[None]:
    """Distribute Hubel's calls in this block over the launcher's ranks. All ranks must enter it.

    Raises:
        TrainingError: If the connection to another rank is lost.
    """
    if get_launched_world_size() == 1 or _state.is_distributed:
        yield
        return
    log_level = logger.level
    logger.setLevel(log_level if is_rank_zero() else logging.CRITICAL)
    try:
        _state.object_group = _state.object_group or _create_object_group()
        _state.is_distributed = True
        yield
    except RuntimeError as error:
        if "gloo" not in str(error).lower() and "Dist" not in type(error).__name__:
            raise
        raise TrainingError(
            f"The connection to another rank was lost ({summarize_error(error)}). "
            "Check that rank's log, then continue with --resume."
        ) from error
    finally:
        _state.is_distributed = False
        logger.setLevel(log_level)


def _create_object_group() -> Any:
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        rendezvous_file = os.environ.get(RENDEZVOUS_FILE_VARIABLE)
        url = f"file://{rendezvous_file}" if rendezvous_file else "env://"
        store, rank, world_size = next(
            distributed.rendezvous(
                url, int(os.environ["RANK"]), get_launched_world_size(), timeout=COLLECTIVE_TIMEOUT
            )
        )
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if has_nccl else "gloo",
            timeout=COLLECTIVE_TIMEOUT,
            world_size=world_size,
            rank=rank,
            store=distributed.PrefixStore(_negotiate_key_prefix(store), store),
        )
        atexit.register(distributed.destroy_process_group)
    return distributed.new_group(backend="gloo", timeout=COLLECTIVE_TIMEOUT)


def _negotiate_key_prefix(store: Any) -> str:
    """Agree on a new key prefix: after a restart, torchrun's store still has stale addresses."""
    if not is_rank_zero():
        prefix = str(store.get(f"reply {store.add('requests', 1)}").decode())
        store.add(f"{prefix} acknowledged", 1)
        return prefix
    prefix, reply_count = uuid.uuid4().hex, 0
    deadline = time.monotonic() + COLLECTIVE_TIMEOUT.total_seconds()
    while store.add(f"{prefix} acknowledged", 0) < get_launched_world_size() - 1:
        if time.monotonic() > deadline:
            raise TrainingError(
                f"Fewer than WORLD_SIZE={get_launched_world_size()} ranks started within "
                f"{COLLECTIVE_TIMEOUT}. Check --nnodes and the rendezvous address."
            )
        while reply_count < store.add("requests", 0):
            reply_count += 1
            store.set(f"reply {reply_count}", prefix)
        time.sleep(0.01)
    return prefix


def gather_objects[T](value: T) -> list[T]:
    """Return every rank's `value`, in rank order."""
    if get_world_size() == 1:
        return [value]
    from torch import distributed

    values: list[Any] = [None] * get_world_size()
    distributed.all_gather_object(values, value, _state.object_group)
    return values


def reduce_max(*values: float) -> list[float]:
    """Return the maximum of each value over the ranks. It is cheap enough for every step."""
    if get_world_size() == 1:
        return list(values)
    import torch
    from torch import distributed

    tensor = torch.tensor(values, dtype=torch.float64)
    distributed.all_reduce(tensor, distributed.ReduceOp.MAX, _state.object_group)
    return tensor.tolist()


def run_on_rank_zero[T](function: Callable[[], T]) -> T:
    """Call `function` on rank 0 only. Every rank returns its result or raises its error."""
    if get_world_size() == 1:
        return function()
    from torch import distributed

    outcomes = [_run_locally(function) if is_rank_zero() else None]
    distributed.broadcast_object_list(outcomes, 0, _state.object_group)
    return cast(_Outcome[T], outcomes[0]).get_result()


def broadcast_value[T](value: T) -> T:
    """Return rank 0's `value`, so that ranks with different rounding or clocks decide alike."""
    return run_on_rank_zero(lambda: value)


def map_distributed[Job, Result](
    process_jobs: Callable[[Iterable[Job]], Iterable[Result]],
    jobs: Iterable[Job],
    result_bytes: int,
    get_job_key: Callable[[Job], object] = lambda job: None,
) -> Iterator[Result]:
    """Run each job on one rank, and yield all results in order on every rank.

    Each rank takes consecutive jobs, which often read the same part of a file.

    Args:
        process_jobs: Maps jobs to one result each.
        jobs: The same jobs on every rank.
        result_bytes: The approximate size of one result, which bounds each exchange.
        get_job_key: Identifies a job, to verify that all ranks have the same jobs.

    Raises:
        DataError: If the keys differ between ranks.
    """
    world_size, rank = get_world_size(), get_rank()
    if world_size == 1:
        yield from process_jobs(jobs)
        return
    jobs_per_rank = min(max(_MAX_GATHER_BYTES // (world_size * max(result_bytes, 1)), 1), 256)
    # The final empty chunk detects a rank that has more jobs than the others.
    for chunk in chain(batched(jobs, world_size * jobs_per_rank), [()]):
        check_same_on_all_ranks(list(map(get_job_key, chunk)))
        local_jobs = chunk[len(chunk) * rank // world_size : len(chunk) * (rank + 1) // world_size]
        for outcome in gather_objects(_run_locally(partial(_collect, process_jobs, local_jobs))):
            yield from outcome.get_result()


def check_same_on_all_ranks(listing: object) -> None:
    """Raise `DataError` unless `listing` is equal on all ranks, which share sample indices."""
    checksums = gather_objects(crc32(ascii(listing).encode()))
    for rank, checksum in enumerate(checksums):
        if checksum != checksums[0]:
            raise DataError(
                f"Rank {rank} found different samples or labels than rank 0. "
                "Every node must have access to the whole dataset."
            )


@dataclass(frozen=True)
class _Outcome[T]:
    result: T | None = None
    error: Exception | None = None

    def get_result(self) -> T:
        if self.error:
            raise self.error
        return cast(T, self.result)


def _collect[Job, Result](
    process_jobs: Callable[[Iterable[Job]], Iterable[Result]], jobs: Iterable[Job]
) -> list[Result]:
    return list(process_jobs(jobs))


def _run_locally[T](function: Callable[[], T]) -> _Outcome[T]:
    """Call `function` with collectives disabled, and capture errors that all ranks must raise."""
    _state.is_distributed = False
    try:
        return _Outcome(result=function())
    except (HubelError, OSError) as error:
        return _Outcome(error=error)
    finally:
        _state.is_distributed = True
