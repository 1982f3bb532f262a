"""Dynamic batching: inputs from concurrent requests run together."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from hubel.utils.threads import WorkerPool


class QueueFullError(Exception):
    """The queue has no room for all jobs of a request."""


class DynamicBatcher[Job, Result]:
    """Gives each idle worker an equal part of the queued jobs.

    No job waits for a batch to fill, and batches grow with the load. Only the event loop's thread
    touches this object's state.

    Args:
        process_batch: Maps jobs to one result each. It runs in a worker thread.
        pool: Determines the number of workers, and divides the cores among them.
        max_batch_size: The most jobs per call of `process_batch`.
        max_queue_size: The most jobs that may wait.
    """

    def __init__(
        self,
        process_batch: Callable[[list[Job]], Sequence[Result]],
        pool: WorkerPool,
        max_batch_size: int,
        max_queue_size: int,
    ) -> None:
        self._process_batch = process_batch
        self._pool = pool
        self._max_batch_size = max_batch_size
        self._max_queue_size = max_queue_size
        self._queue: deque[tuple[Job, asyncio.Future[Result]]] = deque()
        self._executor = ThreadPoolExecutor(pool.worker_count)
        self._tasks: set[asyncio.Task[None]] = set()
        self._busy_count = 0

    @property
    def queue_size(self) -> int:
        """The number of jobs that no worker has taken yet."""
        return len(self._queue)

    async def submit(self, jobs: Sequence[Job]) -> list[Result]:
        """Queue `jobs` and wait for their results, or raise `QueueFullError`."""
        if len(self._queue) + len(jobs) > self._max_queue_size:
            raise QueueFullError
        futures = [asyncio.get_running_loop().create_future() for _ in jobs]
        self._queue.extend(zip(jobs, futures, strict=True))
        for _ in range(min(self._pool.worker_count - self._busy_count, len(jobs))):
            self._busy_count += 1
            task = asyncio.create_task(self._drain_queue())
            self._tasks.add(task)  # The event loop keeps only weak references.
            task.add_done_callback(self._tasks.discard)
        return list(await asyncio.gather(*futures))

    def close(self) -> None:
        """Wait for the running batches, and cancel the others."""
        self._executor.shutdown(cancel_futures=True)

    async def _drain_queue(self) -> None:
        try:
            while self._queue:
                jobs_per_worker = math.ceil(len(self._queue) / self._pool.worker_count)
                batch_size = min(jobs_per_worker, self._max_batch_size)
                entries = [self._queue.popleft() for _ in range(batch_size)]
                if batch := [(job, future) for job, future in entries if not future.done()]:
                    await self._run_batch(batch)
        finally:
            self._busy_count -= 1

    async def _run_batch(self, batch: list[tuple[Job, asyncio.Future[Result]]]) -> None:
        exclusive = self._busy_count == 1 and not self._queue
        execution = asyncio.get_running_loop().run_in_executor(
            self._executor, self._run_in_worker, [job for job, _ in batch], exclusive
        )
        await asyncio.wait([execution])
        for index, (_, future) in enumerate(batch):
            if future.done():  # The request was canceled.
                continue
            if error := execution.exception():
                future.set_exception(error)
            else:
                future.set_result(execution.result()[index])

    def _run_in_worker(self, jobs: list[Job], exclusive: bool) -> Sequence[Result]:
        self._pool.configure_threads(exclusive)
        return self._process_batch(jobs)
