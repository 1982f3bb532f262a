"""Ordered, bounded thread pools. Decoders and tensor kernels release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import Protocol

from hubel.utils.process import preserve_thread_count

MAX_WORKER_COUNT = 8


def get_local_world_size() -> int:
    """Return the number of ranks that the launcher started on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def get_cpu_count() -> int:
    """Return this rank's part of the cores that CPU affinity and any container quota allow."""
    from joblib import cpu_count

    return max(int(cpu_count()) // get_local_world_size(), 1)


def map_threaded[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], thread_count: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, in threads that run at most `2 * thread_count` jobs ahead of the consumer."""
    thread_count = thread_count or min(get_cpu_count(), 16)
    executor = ThreadPoolExecutor(thread_count)
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(executor.submit(function, job))
            if len(pending) > 2 * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


class WorkerPool(Protocol):
    """A runtime whose batches can run concurrently, each on a part of the cores."""

    @property
    def worker_count(self) -> int:
        """The number of batches that should run concurrently."""

    def configure_threads(self, exclusive: bool) -> None:
        """Give the calling thread all cores if `exclusive`, and otherwise one worker's part."""


def map_parallel[Job, Result](
    pool: WorkerPool,
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    *,
    deterministic: bool = False,
) -> Iterator[Result]:
    """Run one job per worker, because threads that share a batch synchronize at every layer.

    A single job gets all cores, unless `deterministic` requires the same rounding as among others.
    """
    remaining_jobs = iter(jobs)
    first_jobs = list(islice(remaining_jobs, 2))

    def run_in_worker(job: Job) -> Result:
        pool.configure_threads(exclusive=False)
        return function(job)

    if len(first_jobs) < 2 and not deterministic:
        with preserve_thread_count():
            pool.configure_threads(exclusive=True)
            results = list(map(function, first_jobs))
        yield from results
    else:
        with preserve_thread_count(resets_default=True):
            all_jobs = chain(first_jobs, remaining_jobs)
            yield from map_threaded(run_in_worker, all_jobs, pool.worker_count)
