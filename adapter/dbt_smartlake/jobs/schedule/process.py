"""A command in a process of its own, which does not outlive the one that started it."""

from __future__ import annotations

import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from dbt_smartlake.config.job_variables import ci_schema
from dbt_smartlake.engine.detached import start_module
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.jobs import tasks
from dbt_smartlake.jobs.schedule.commands import Command

#: How long a command that is told to stop gets to cancel its Spark work.
GRACE_SECONDS = 30
_TASK, _ARGUMENTS = "task", "SMARTLAKE_TASK"


def run_command(
    command: Command,
    environment: Mapping[str, str],
    log: Path,
    should_stop: Callable[[], object],
    lock: int | None = None,
    record_as: tuple[str, int, int, int] | None = None,
) -> int:
    """Its exit code. It holds `lock` too. `record_as` is the history's folder, the run, the attempt and the step."""
    log.parent.mkdir(parents=True, exist_ok=True)
    arguments, held = json.dumps([command.words, record_as]), [] if lock is None else [lock]
    # It does not start in the project, whose files would come first on Python's path.
    process = start_module(__name__, arguments, log=log, cwd=log.parent, environment=environment, locks=held)
    assert process.stdin
    try:
        with process.stdin:
            while process.poll() is None and not should_stop():
                time.sleep(0.1)
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


def run_task(
    name: str,
    arguments: Mapping[str, object],
    environment: Mapping[str, str],
    log: Path,
    should_stop: Callable[[], object],
    lock: int | None = None,
) -> tuple[int, Any]:
    """The exit code and the result of `module:function` in `tasks`. Its arguments are on no command line."""
    with tempfile.TemporaryDirectory() as folder:
        result, variables = Path(folder, "result.json"), {**environment, _ARGUMENTS: json.dumps(arguments)}
        code = run_command(Command((_TASK, name, str(result))), variables, log, should_stop, lock)
        return code, None if code else json.loads(result.read_bytes())


def _stop_with_parent(lifeline: int) -> None:
    """The pipe closes when the parent wants this process to stop, and when the parent is killed."""
    os.read(lifeline, 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _main(words: Sequence[str], record_as: tuple[str, int, int, int] | None) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_stop_with_parent, args=(os.dup(0),), daemon=True).start()
    # A command that asks a question gets no answer, instead of waiting for one.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.chdir(os.environ["DBT_PROJECT_DIR"])
    if words[0] == "dbt":
        _dbt(Command(tuple(words)), record_as)
    elif words[0] == _TASK:
        _task(*words[1:])
    else:
        from importlib.metadata import distribution

        main = distribution("dbt-smartlake").entry_points["smartlake"].load()
        # Its commands cancel their Spark work on Ctrl-C. Not before now, since an import may swallow the interrupt.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        main(list(words[1:]), prog_name="smartlake")


def _task(name: str, result: str) -> None:
    function = pkgutil.resolve_name(f"{tasks.__name__}.{name}")
    try:
        Path(result).write_text(json.dumps(function(**json.loads(os.environ.pop(_ARGUMENTS)))), encoding="utf-8")
    except (SmartlakeError, OSError) as error:
        sys.exit(str(error))


def _dbt(command: Command, record_as: tuple[str, int, int, int] | None) -> None:
    from dbt_smartlake.jobs.schedule.history import RunHistory
    from dbt_smartlake.project.job_step import END_HOOKS, run_dbt

    if not record_as:
        return run_dbt(command.words[1:])
    folder, run, attempt, step = record_as
    history = RunHistory(Path(folder))
    done = history.nodes_done(run, step) if command.resumable and not ci_schema() else []
    if count := sum(node.kind != END_HOOKS for node in done):
        print(f"Resuming. Nodes that earlier attempts finished are left out: {count}.")
    report = partial(history.put_node, run, attempt, step) if command.runs_nodes else lambda node: None
    run_dbt(command.words[1:], done, report, partial(history.put_target, run))


if __name__ == "__main__":
    _main(*json.loads(sys.argv[1]))
