"""Defers SIGINT and SIGTERM, so that training stops between two steps and can save its state."""

import signal
import threading
from typing import Any, Self


class DeferredSignals:
    """Holds back the first signal inside a `with` block. A second signal acts immediately."""

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._pending_signal: int | None = None

    @property
    def is_pending(self) -> bool:
        """Whether a signal has arrived, and has not been delivered."""
        return self._pending_signal is not None

    def __enter__(self) -> Self:
        self._install_handlers()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._restore_handlers()
        if error_type is None and self._pending_signal is not None:
            signal.raise_signal(self._pending_signal)

    def deliver_signal(self) -> None:
        """Pass any pending signal to the program's handler. If that returns, deferral resumes."""
        signal_number, self._pending_signal = self._pending_signal, None
        if signal_number is not None:
            signal.raise_signal(signal_number)
            self._install_handlers()

    def _install_handlers(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(signal_number) not in (None, signal.SIG_IGN):
                self._handlers[signal_number] = signal.signal(signal_number, self._defer_signal)

    def _restore_handlers(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _defer_signal(self, signal_number: int, frame: object) -> None:
        self._pending_signal = signal_number
        self._restore_handlers()
