"""Ctrl-C and SIGTERM. dbt ignores the second, and cancels on the first only while nodes are running."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_PYTHONS_OWN = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


class Interrupts:
    """While installed, either signal calls `cancel` and then unwinds dbt as Ctrl-C does."""

    def __init__(self, cancel: Callable[[], object]) -> None:
        self._cancel = cancel
        self._replaced: dict[signal.Signals, Any] = {}

    def install(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number, default in _PYTHONS_OWN.items():
            # A program that embeds dbt keeps the handlers it has set.
            if signal.getsignal(number) == default:
                self._replaced[number] = signal.signal(number, self._interrupt)

    def remove(self) -> None:
        if threading.current_thread() is threading.main_thread():
            while self._replaced:
                signal.signal(*self._replaced.popitem())

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        # A second signal is no longer caught, so that it ends a process whose cancelling is stuck.
        self.remove()
        # The interrupted code may hold a lock that cancelling needs.
        threading.Thread(target=self._cancel, name="smartlake-cancel", daemon=True).start()
        raise KeyboardInterrupt
