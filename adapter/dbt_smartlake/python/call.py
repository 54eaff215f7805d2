"""Calling the user's Python: what it prints goes to the log, and what it raises names its file and line."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dbt_smartlake.config.job_variables import WHY_DENIED, confines_code
from dbt_smartlake.errors import NoData, SmartlakeError, SparkError
from dbt_smartlake.python.confinement import Result, confined, unconfined
from dbt_smartlake.spark._compat import replace_add_artifacts
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import translated


def prepare_session(lake: Lake) -> None:
    """Before the user's code gets it."""
    lake.session.is_dirty = True
    lake.session.activate()
    if not lake.profile.remote:
        replace_add_artifacts(lake.session.spark, _refuse_artifacts)
    # Without it, pyspark.sql.functions and Window look for a JVM in this process.
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"


def call_user_code(lake: Lake, label: str, function: Callable[[], Result], code: str | None = None) -> Result:
    """`code` is the text of what was compiled from no file, under the name `label`."""

    def call() -> Result:
        lake.session.activate()
        with _STDOUT.sent_to(lambda line: unconfined(lambda: lake.log(f"{label}: {line}"))):
            return function()

    prepare_session(lake)
    try:
        return confined(lake.profile, call)
    except NoData:
        raise
    except (Exception, SystemExit) as error:
        cause = translated(error) or error
        if isinstance(cause, SmartlakeError) and not isinstance(cause, SparkError):
            raise cause from None
        heading = f"{label} failed{_places(lake, error, label, code)}\n"
        if isinstance(cause, SparkError):
            raise SparkError(heading + str(cause), cause.condition, cause.detail) from None
        said = "".join(traceback.format_exception_only(error)).rstrip()
        if confines_code() and (isinstance(error, OSError) or "denied" in said.lower()):
            said += f"\n{WHY_DENIED}"
        raise SmartlakeError(heading + said) from None


def _refuse_artifacts(*paths: str, **kinds: bool) -> None:
    raise SmartlakeError(
        "addArtifacts cannot be used on the lake's own engine, where its files would reach every other session.\n"
        "Put modules and their data in python_paths, and jars in the profile's jars."
    )


def _places(lake: Lake, error: BaseException, label: str, code: str | None) -> str:
    """The traceback, without the frames of the adapter and of libraries."""
    root = lake.profile.project_root.resolve()
    folders = [lake.profile.in_project(path) for path in lake.profile.python_paths]
    lines = []
    for frame in traceback.extract_tb(error.__traceback__):
        path, text = Path(frame.filename), frame.line
        if code and frame.filename == label:
            text = code.split("\n")[(frame.lineno or 1) - 1].strip()
        elif not any(path.is_relative_to(folder) for folder in folders):
            continue
        shown = path.relative_to(root) if path.is_relative_to(root) else path
        lines.append(f'\n  File "{shown}", line {frame.lineno}, in {frame.name}\n    {text}')
    return ":" + "".join(lines[-20:])


class _Stdout:
    """Stands in for `sys.stdout`, which all threads share, while any of them runs user code."""

    def __init__(self) -> None:
        self._real: Any = sys.stdout
        self._lock = threading.Lock()
        self._users = 0
        self._thread = threading.local()

    @contextmanager
    def sent_to(self, log: Callable[[str], None]) -> Iterator[None]:
        outer = dict(vars(self._thread))
        self._thread.log, self._thread.unfinished = log, ""
        with self._lock:
            self._users += 1
            if self._users == 1 and sys.stdout is not self:  # type: ignore[comparison-overlap,unused-ignore]
                self._real, sys.stdout = sys.stdout, self
        try:
            yield
        finally:
            if self._thread.unfinished:
                self.write("\n")
            self._thread.log, self._thread.unfinished = outer.get("log"), outer.get("unfinished", "")
            with self._lock:
                self._users -= 1
                if not self._users and sys.stdout is self:  # type: ignore[comparison-overlap,unused-ignore]
                    sys.stdout = self._real

    def write(self, text: str) -> int:
        log = getattr(self._thread, "log", None)
        if log is None:
            return int(self._real.write(text))
        *lines, self._thread.unfinished = (self._thread.unfinished + text).split("\n")
        # The log may itself write to `sys.stdout`.
        self._thread.log = None
        try:
            for line in lines:
                log(line)
        finally:
            self._thread.log = log
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


_STDOUT = _Stdout()
