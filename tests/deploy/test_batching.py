import asyncio
import threading
from types import SimpleNamespace

import pytest

from hubel.deploy.batching import DynamicBatcher, QueueFullError


@pytest.fixture(scope="module")
def overload():
    """Submit jobs 0..6 while the only worker is blocked on job 0, which then fails."""
    batches, unblocked = [], threading.Event()

    def process_batch(jobs):
        unblocked.wait()
        batches.append(jobs)
        return [10 // job for job in jobs]

    async def submit_jobs():
        pool = SimpleNamespace(worker_count=1, configure_threads=lambda exclusive: None)
        batcher = DynamicBatcher(process_batch, pool, max_batch_size=3, max_queue_size=5)
        tasks = []
        for job in range(7):
            tasks.append(asyncio.create_task(batcher.submit([job])))
            await asyncio.sleep(0.01)
        unblocked.set()
        return await asyncio.gather(*tasks, return_exceptions=True)

    return SimpleNamespace(results=asyncio.run(submit_jobs()), batches=batches)


def test_queued_jobs_are_batched(overload):
    assert overload.batches == [[0], [1, 2, 3], [4, 5]]


def test_error_affects_only_its_own_batch(overload):
    assert isinstance(overload.results[0], ZeroDivisionError)
    assert overload.results[1:6] == [[10], [5], [3], [2], [2]]


def test_job_beyond_the_queue_size_is_rejected(overload):
    assert isinstance(overload.results[6], QueueFullError)
