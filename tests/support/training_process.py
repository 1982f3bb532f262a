"""Training runs in child processes, which a test can kill or limit."""

import multiprocessing
import os
import resource
import signal

import hubel
from hubel.training.loop import checkpoint

TIMEOUT_SECONDS = 120

# A child that is forked from a server with these imports starts in milliseconds.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "hubel.training.pipeline",
        "hubel.api.train",
        "torch._dynamo",
        "scipy.sparse.csgraph",
        "pytest",
    ]
)


def _run_training(output_directory, fields, cache_directory, max_file_bytes, ready):
    os.environ["HUBEL_CACHE"] = cache_directory
    checkpoint.SAVE_INTERVAL_SECONDS = 0.1
    if max_file_bytes:  # A larger write then fails partway, as on a full disk.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    ready.set()
    hubel.train("data", output_directory, **fields)


def start_training(output_directory, fields, max_file_bytes=None):
    """Return a process that has begun `hubel.train("data", output_directory, **fields)`."""
    ready = _CONTEXT.Event()
    arguments = (output_directory, fields, os.environ["HUBEL_CACHE"], max_file_bytes, ready)
    process = _CONTEXT.Process(target=_run_training, args=arguments)
    process.start()
    assert ready.wait(TIMEOUT_SECONDS)
    return process


def wait_for_exit(process):
    """Return the exit code of `process`, or None after the timeout."""
    process.join(TIMEOUT_SECONDS)
    return process.exitcode
