"""Running a CI run's Python in a thread that can change no file of production's, and reach no server but Spark.

Its session is connected already, and `spark/confinement.py` watches what goes through that.
"""

from __future__ import annotations

import atexit
import contextvars
import functools
import queue
import shutil
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from dbt_smartlake.config.job_variables import HOW_TO_TRUST, confines_code
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.worker import landlock

Result = TypeVar("Result")

_thread = threading.local()
_preparing = threading.Lock()


def confined(profile: Profile, function: Callable[[], Result]) -> Result:
    """Outside a CI run, it is a plain call. A thread cannot get its rights back, so each call has a new one."""
    if not confines_code():
        return function()
    if not landlock.is_available():
        raise SmartlakeError(
            "A CI run can keep Python from production's files only on Linux 6.7 or later, with Landlock switched on. "
            f"The code was not run.\n{HOW_TO_TRUST}"
        )
    with _preparing:
        writable = [_own_temporary_folder()]
        _guard_fsspec()
    if profile.project_root != profile.data_root:  # A checkout holds no data.
        writable.append(str(profile.project_root))
    errands: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
    outcome: Future[Result] = Future()
    outcome.add_done_callback(lambda _: errands.put(None))

    def restricted() -> Result:
        landlock.restrict(writable)
        _thread.errands = errands
        return function()

    threading.Thread(target=contextvars.copy_context().run, args=(_settle, outcome, restricted), daemon=True).start()
    while errand := errands.get():
        errand()
    return outcome.result()


def unconfined(function: Callable[[], Result]) -> Result:
    """For the adapter's own work on behalf of confined code. The thread that waits for that code does it."""
    if not hasattr(_thread, "errands"):
        return function()
    outcome: Future[Result] = Future()
    _thread.errands.put(functools.partial(_settle, outcome, function))
    return outcome.result()


def _settle(outcome: Future[Result], function: Callable[[], Result]) -> None:
    try:
        outcome.set_result(function())
    except BaseException as error:
        outcome.set_exception(error)


@functools.cache
def _own_temporary_folder() -> str:
    """The machine's may hold a lake or its input."""
    folder = tempfile.tempdir = tempfile.mkdtemp(prefix="smartlake-ci-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def _guard_fsspec() -> None:
    """All its requests to object stores are made by one thread. The adapter needs that too, so it keeps its rights."""
    from fsspec.asyn import get_loop

    loop = get_loop()
    hand_over = loop.call_soon_threadsafe

    def guarded(*arguments: Any, **named: Any) -> Any:
        if landlock.is_restricted():
            raise PermissionError("fsspec may not reach a server")
        return hand_over(*arguments, **named)

    loop.call_soon_threadsafe = guarded
