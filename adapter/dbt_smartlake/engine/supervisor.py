"""The background process that starts a lake's JVM, and ends it when it is idle, told to stop or left without a lake.

It works in `<lake>/.smartlake` and uses relative paths, which stay right if the lake is moved.
"""

from __future__ import annotations

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbt_smartlake.engine.jvm.class_archive import build_archive
from dbt_smartlake.engine.server import LaunchPlan, start_jvm, start_spark
from dbt_smartlake.engine.state_files import Engine, EngineFiles
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.storage import locks

TICK = 0.2
SHUTDOWN_SECONDS = 15
_PREFIX, _LOCK = "smartlake-engine-", "supervisor.lock"


class Supervisor:
    def __init__(self, plan: LaunchPlan, own_lock: int, jvm_lock: int) -> None:
        self._plan = plan
        self._own_lock = own_lock
        self._jvm_lock = jvm_lock
        self._files = EngineFiles(Path())
        self._scratch = claim_scratch()
        self._gateway: Any = None
        self._class_path = ""
        self._ready = self._dismissed = False
        self._signalled = threading.Event()
        self._last_use = time.time()

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._signalled.set())
        starting = threading.Thread(target=self._start, daemon=True)
        starting.start()
        try:
            while not (reason := self._reason_to_leave(starting)):
                time.sleep(TICK)
            _log(f"Leaving: {reason}.")
            self._files.record.unlink(missing_ok=True)
            if self._gateway:
                self._stop(self._gateway.proc)
            if self._ready and self._plan.archive:
                os.chdir(self._scratch)
                os.close(self._own_lock)
                build_archive(Path(self._plan.archive), self._scratch, self._plan.java, self._class_path)
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
        # Whatever is left of our own process group: Python workers, or a JVM that was still starting.
        os.killpg(os.getpid(), signal.SIGKILL)

    def _start(self) -> None:
        began, token = time.time(), secrets.token_hex(32)
        try:
            self._gateway = start_jvm(self._plan, self._scratch, token, self._jvm_lock)
            self._class_path = self._gateway.jvm.System.getProperty("java.class.path")
            context, port = start_spark(self._gateway, self._plan, self._scratch)
            if not self._plan.single_machine:
                threading.Thread(target=self._watch, args=(context,), daemon=True).start()
            self._files.write(
                Engine(
                    lake=self._plan.lake,
                    host=socket.gethostname(),
                    port=port,
                    token=token,
                    supervisor_pid=os.getpid(),
                    jvm_pid=self._gateway.proc.pid,
                    started_at=began,
                    fingerprint=self._plan.fingerprint,
                )
            )
        except Exception as error:
            traceback.print_exc()
            self._files.failure.write_text(_cause(error))
        else:
            _log(f"Ready on port {port} after {time.time() - began:.1f} s.")
            self._last_use = time.time()
            self._ready = True

    def _watch(self, context: Any) -> None:
        """Spark stops within a JVM that lives on when a cluster's master ends the application."""
        with suppress(Exception):  # The JVM has ended, which `_reason_to_leave` sees for itself.
            while not context.isStopped():
                time.sleep(1)
            self._dismissed = True

    def _stop(self, jvm: subprocess.Popen[bytes]) -> None:
        # An orderly shutdown writes to the catalog under its old path, where another lake may be by now.
        if self._lake_is_in_place():
            jvm.terminate()
            with suppress(subprocess.TimeoutExpired):
                jvm.wait(SHUTDOWN_SECONDS)
        jvm.kill()
        jvm.wait()

    def _reason_to_leave(self, starting: threading.Thread) -> str | None:
        if not self._lake_is_in_place():
            return "the lake was moved or deleted"
        if self._signalled.is_set() or self._files.stop_request.exists():
            return "told to stop"
        if starting.is_alive():
            return None
        if not self._ready:
            return "Spark did not start"
        if (code := self._gateway.proc.poll()) is not None:
            return f"the JVM ended with code {code}"
        if self._dismissed:
            return "the cluster ended its application"
        return "idle" if self._retire_if_idle() else None

    def _lake_is_in_place(self) -> bool:
        try:
            expected = EngineFiles(Path(self._plan.lake, ".smartlake")).supervisor
            return os.path.samestat(os.fstat(self._own_lock), expected.stat())
        except OSError:
            return False

    def _retire_if_idle(self) -> bool:
        files = self._files
        with suppress(OSError), locks.holding(files.gate, wait=False):
            if not locks.is_used(files.clients):
                # A client may have come and gone between two looks.
                idle = time.time() - max(self._last_use, files.clients.stat().st_mtime)
                if idle < float(files.clients.read_text() or 0):
                    return False
                files.record.unlink(missing_ok=True)
                return True
            self._last_use = time.time()
        return False


def claim_scratch() -> Path:
    """A folder for shuffle and spill that is this process's for life. Those of killed engines are removed."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
        with suppress(OSError), locks.holding(lock, wait=False):
            shutil.rmtree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    # Under its own name only once it is held, so that no other engine takes the folder for abandoned.
    locks.acquire(folder / "draft")
    (folder / "draft").rename(folder / _LOCK)
    return folder


def _cause(error: Exception) -> str:
    """Empty if only the log can tell."""
    if isinstance(error, SmartlakeError):
        return str(error)
    with suppress(Exception):
        cause = error.java_exception  # type: ignore[attr-defined]
        while cause.getCause():
            cause = cause.getCause()
        return str(cause.toString())
    return "" if "JAVA_GATEWAY_EXITED" in str(error) else str(error)


def _log(message: str) -> None:
    print(time.strftime("%y/%m/%d %H:%M:%S"), "smartlake:", message, flush=True)


if __name__ == "__main__":
    Supervisor(LaunchPlan(**json.load(sys.stdin)), int(sys.argv[1]), int(sys.argv[2])).run()
