"""Scoped changes to process-wide state. Only the command makes permanent ones."""

import ctypes
import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, cast

# The cleanup stack of the outermost public call in this thread.
_call_cleanup: ContextVar[ExitStack | None] = ContextVar("call_cleanup", default=None)


def isolate_call[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Restore torch's CPU random state and thread count after a call, and release freed memory."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if _call_cleanup.get() is not None:
            return function(*args, **kwargs)
        with ExitStack() as cleanup:
            cleanup.callback(_call_cleanup.reset, _call_cleanup.set(cleanup))
            cleanup.callback(_release_freed_memory)
            if torch := sys.modules.get("torch"):
                cleanup.callback(torch.set_rng_state, torch.get_rng_state())
                cleanup.enter_context(preserve_thread_count(resets_default=True))
                limit_thread_count()
            return function(*args, **kwargs)

    return call


@contextmanager
def preserve_thread_count(resets_default: bool = False) -> Iterator[None]:
    """Restore torch's thread count for the calling thread, if torch is imported.

    `torch.set_num_threads` in a worker also sets the count with which every new thread starts.
    `resets_default` undoes that.
    """
    torch = sys.modules.get("torch")
    thread_count = torch.get_num_threads() if torch else None
    try:
        yield
    finally:
        if torch and (resets_default or torch.get_num_threads() != thread_count):
            torch.set_num_threads(thread_count)


def limit_thread_count() -> None:
    """Until the enclosing `isolate_call` ends, apply the CPU quota, which torch ignores."""
    import torch

    from hubel.utils.threads import get_cpu_count

    cleanup = _call_cleanup.get()
    if cleanup is not None and (thread_count := torch.get_num_threads()) > get_cpu_count():
        cleanup.callback(torch.set_num_threads, thread_count)
        torch.set_num_threads(get_cpu_count())


class SharedOverride:
    """A global setting for overlapping threads: the first applies it and the last restores it."""

    def __init__(self, override: Callable[[], AbstractContextManager[object]]) -> None:
        self._override = override
        self._lock, self._cleanup, self._entry_count = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._cleanup.enter_context(self._override())
            self._entry_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                self._cleanup.close()


@contextmanager
def override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Set `owner.name` to `value` inside the block."""
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)


@contextmanager
def set_default_environment(name: str, value: str) -> Iterator[None]:
    """Set an environment variable inside the block, unless it is set already."""
    was_set = name in os.environ
    os.environ.setdefault(name, value)
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(name, None)


@contextmanager
def ignore_warnings(category: type[Warning], message: str = "", module: str = "") -> Iterator[None]:
    """Add one filter and remove it again. Unlike `catch_warnings`, threads may overlap in it."""
    entry = ("ignore", re.compile(message), category, re.compile(module), 0)
    filters = cast(list[Any], warnings.filters)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # `resetwarnings` was called meanwhile
            filters.remove(entry)


def retain_freed_memory() -> None:
    """Stop glibc from unmapping large freed blocks, which the next batch would fault in again.

    This cannot be undone: `mallopt` has no getter, and it disables the dynamic mmap threshold.
    """
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    mallopt = _find_libc_function("mallopt")
    # Before glibc 2.35 the maximum is 32 MB.
    if mallopt and any(mallopt(mmap_threshold, megabytes * 2**20) for megabytes in (256, 32)):
        mallopt(trim_threshold, 2**30)
        mallopt(top_pad, 2**26)  # otherwise a thread's heaps, of this size, are unmapped when empty


def _release_freed_memory() -> None:
    if malloc_trim := _find_libc_function("malloc_trim"):
        malloc_trim(ctypes.c_size_t(0))


@cache
def _find_libc_function(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None
