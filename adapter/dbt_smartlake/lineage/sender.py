"""Hands events to OpenLineage's client on a thread of its own, so no load waits for the server or fails with it."""

from __future__ import annotations

import atexit
import os
import queue
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_smartlake.config.job_variables import DATA_DIR
from dbt_smartlake.lineage.event import Event

if TYPE_CHECKING:
    from openlineage.client import OpenLineageClient

Log = Callable[[str], None]

_FILE = "openlineage.yml"
_VARIABLE = re.compile(r"OPENLINEAGE_(URL|CONFIG|_.+)")
_MOST_WAITING = 10_000
#: A command that has ended waits this long for any one event, and that long for all.
_EVENT_SECONDS, _FLUSH_SECONDS = 3.0, 15.0
_SENDERS: dict[Path, Sender] = {}
_FIRST_USE = threading.Lock()


def sender_for(project_root: Path) -> Sender | None:
    """None unless the client would find settings of its own, or the project has its file."""
    by_variable = any(_VARIABLE.fullmatch(name) and os.environ.get(name) for name in os.environ)
    folders = (str(_folder(project_root)), ".", os.path.expanduser("~/.openlineage"))
    is_configured = by_variable or any(os.path.isfile(os.path.join(folder, _FILE)) for folder in folders)
    if not is_configured or os.environ.get("OPENLINEAGE_DISABLED", "").strip().lower() == "true":
        return None
    with _FIRST_USE:
        if project_root not in _SENDERS:
            _SENDERS[project_root] = Sender(project_root)
        return _SENDERS[project_root]


def _folder(project_root: Path) -> Path:
    """That of the project's file. A job's checkout need not have it."""
    return project_root if (project_root / _FILE).exists() else Path(os.environ.get(DATA_DIR) or project_root)


def flush(project_root: Path, log: Log) -> None:
    """At the end of a command, since the sender's thread ends with the process."""
    if sender := _SENDERS.get(project_root):
        sender.flush(log)


class Sender:
    def __init__(self, project_root: Path) -> None:
        self._file = _folder(project_root) / _FILE
        self._waiting: queue.Queue[tuple[Event, Log]] = queue.Queue(_MOST_WAITING)
        self._client: OpenLineageClient | None = None
        #: When the event in hand went to the client.
        self._sending_since: float | None = None
        #: Whether the user has been told of a failure, and nothing has gone through since.
        self._is_failing = False
        threading.Thread(target=self._work, daemon=True).start()

    def send(self, event: Event, log: Log) -> None:
        try:
            self._waiting.put_nowait((event, log))
        except queue.Full:
            self._failed("The server does not keep up.", log)

    def flush(self, log: Log) -> None:
        began = time.monotonic()
        while self._waiting.unfinished_tasks:
            now, patience = time.monotonic(), _EVENT_SECONDS if self._is_failing else _FLUSH_SECONDS
            if now - (self._sending_since or now) > _EVENT_SECONDS or now - began > patience:
                self._failed("The server does not answer in time.", log)
                return
            time.sleep(0.02)

    def _work(self) -> None:
        while True:
            event, log = self._waiting.get()
            try:
                self._emit(event)
                self._is_failing = False
            except ImportError as error:
                self._failed(f"{error}. Run pip install '.[openlineage]' in a checkout of dbt-smartlake.", log)
            except Exception as error:
                # Its own message may quote a URL with a login, or a line of the settings.
                status = getattr(getattr(error, "response", None), "status_code", None)
                cause = f"The server answers {status}" if status else f"The client raises {type(error).__name__}"
                self._failed(f"{cause}. Check the server, and {_FILE} or the OPENLINEAGE variables.", log)
            finally:
                self._sending_since = None
                self._waiting.task_done()

    def _emit(self, event: Event) -> None:
        import yaml
        from openlineage.client import OpenLineageClient

        from dbt_smartlake.lineage.facets import run_event

        if self._client is None:
            # The client looks only in the working folder, which need not be the project's.
            is_own = self._file.is_file() and not os.environ.get("OPENLINEAGE_CONFIG")
            self._client = OpenLineageClient(config=yaml.safe_load(self._file.read_bytes()) if is_own else None)
            atexit.register(self._close, self._client)
        self._sending_since = time.monotonic()
        self._client.emit(run_event(event))

    def _close(self, client: OpenLineageClient) -> None:
        """Some transports keep a queue of their own."""
        with suppress(Exception):
            client.close(_EVENT_SECONDS)

    def _failed(self, why: str, log: Log) -> None:
        if not self._is_failing:
            self._is_failing = True
            with suppress(Exception):  # The thread must outlive a log that has been closed.
                log(f"warning: OpenLineage events are not getting through. The loads are not affected. {why}")
