"""Lines that say how long work is getting on. They are plain lines of the log, and short work has none."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Before the first line. Later pauses grow with the time spent, so that hours of work do not fill the log.
QUIET_SECONDS = 20.0
_LONGEST_PAUSE_SECONDS = 300.0


@contextmanager
def heartbeat(log: Callable[[str], None], line: Callable[[str], str]) -> Iterator[None]:
    """While the block runs, log what `line` makes of the time spent, such as "2m 05s"."""
    started, ended = time.monotonic(), threading.Event()

    def beat() -> None:
        pause = QUIET_SECONDS
        while not ended.wait(pause):
            spent = time.monotonic() - started
            log(line(elapsed(spent)))
            pause = min(max(QUIET_SECONDS, spent / 5), _LONGEST_PAUSE_SECONDS)

    # dbt tells from the context which node a line belongs to.
    thread = threading.Thread(target=contextvars.copy_context().run, args=(beat,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def elapsed(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m {rest:02}s" if minutes else f"{rest}s"
