"""One whole dbt command: how long it takes, and the memory that it and Spark need meanwhile."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

_DBT = Path(sys.executable).parent / "dbt"


@dataclass
class Reading:
    seconds: float = 0
    #: Peak resident memory, in bytes.
    dbt_memory: int = 0
    spark_memory: int = 0
    bytes_written: int = 0
    output: str = ""


def time_dbt(
    root: Path, arguments: Sequence[str], environment: Mapping[str, str], engine_pid: Callable[[], int | None]
) -> Reading:
    reading, ended = Reading(), threading.Event()

    def watch(dbt: psutil.Process) -> None:
        while not ended.wait(0.1):
            with suppress(psutil.Error):
                reading.dbt_memory = max(reading.dbt_memory, dbt.memory_info().rss)
                engine = engine_pid()
                for process in [psutil.Process(engine)] if engine else dbt.children():
                    reading.spark_memory = max(reading.spark_memory, process.memory_info().rss)

    # A file, since a pipe would stay open until the last child has left.
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        dbt = subprocess.Popen(
            [_DBT, *arguments], cwd=root, env={**os.environ, **environment}, stdout=output, stderr=output
        )
        threading.Thread(target=watch, args=(psutil.Process(dbt.pid),), daemon=True).start()
        try:
            code = dbt.wait(3600)
        finally:
            ended.set()
            dbt.kill()
        reading.seconds = time.perf_counter() - started
        output.seek(0)
        reading.output = output.read()
    if code:
        raise SystemExit(f"dbt {' '.join(arguments)} failed in {root}:\n{reading.output[-4000:]}")
    return reading
