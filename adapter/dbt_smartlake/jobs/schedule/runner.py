"""Carrying out one run: its steps in order, and its automatic retries."""

from __future__ import annotations

import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path

from dbt_smartlake.config.jobs import Job
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.jobs.schedule.commands import Command
from dbt_smartlake.jobs.schedule.deferral import deferred_state
from dbt_smartlake.jobs.schedule.freshness import record_freshness
from dbt_smartlake.jobs.schedule.process import run_command
from dbt_smartlake.jobs.schedule.queue import Queue
from dbt_smartlake.jobs.schedule.records import CHECKOUT, Status, Step
from dbt_smartlake.jobs.schedule.workplace import Workplace

Ending = tuple[Status, str]
Interruption = Callable[[], Ending | None]


def execute(queue: Queue, number: int, lock: int) -> None:
    """For a run that was claimed. It releases the job's `lock`."""
    with os.fdopen(lock):
        try:
            ending = _JobRunner(queue, number, lock).attempts()
        except (SmartlakeError, OSError) as error:
            ending = Status.ERROR, str(error)
        queue.finish(number, *ending)


def clear_leftovers(queue: Queue) -> None:
    """The checkouts and CI schemas of runs that were killed, or that could not drop them."""
    history = queue.history
    for folder in history.work_folder.glob("[0-9]*"):
        run = history.run(int(folder.name))
        # While a drop keeps failing, it is tried once an hour.
        dropped = (step for step in history.steps(run.id) if step.number == run.plan.drop_number and step.exit_code)
        failed_lately = any(time.time() - (step.finished_at or 0) < 3600 for step in dropped)
        if run.status.ended and not failed_lately and (lock := queue.lock_job(run.job)) is not None:
            with os.fdopen(lock):
                if folder.exists() and (problem := _JobRunner(queue, run.id, lock).clean_up(queue.stopping.is_set)):
                    queue.log(f"Run {run.id}: {problem}")


class _JobRunner:
    def __init__(self, queue: Queue, number: int, lock: int) -> None:
        self._queue, self._history, self._lock = queue, queue.history, lock
        self._run = queue.history.run(number)
        #: The folder of the artifacts that it defers to.
        self._state: Path | None = None

    @cached_property
    def _job(self) -> Job:
        return self._queue.definitions.job(self._run.job)

    @property
    def _timeout(self) -> int:
        given = self._run.plan.timeout_seconds
        return self._job.execution.timeout_seconds if given is None else given

    @property
    def _workplace(self) -> Workplace:
        return Workplace(self._queue, self._run, self._lock)

    def attempts(self) -> Ending:
        """Between automatic attempts it still counts as running, so that nobody acts on a failure too early."""
        number = self._run.id
        self._history.update(number, status=Status.RUNNING)
        self._queue.log(f"Run {number} of {self._job.key} has started.")
        for _ in range(self._job.retries):
            status, message = self._attempt()
            if status != Status.ERROR or self._queue.stopping.is_set():
                return status, message
            self._history.update(number, message=f"{message} It will be retried.")
            self._queue.log(f"Run {number}: {message} Retrying in {self._job.retry_delay_seconds:g} s.")
            resume = time.monotonic() + self._job.retry_delay_seconds
            while time.monotonic() < resume:
                if stop := self._interruption():
                    return stop
                time.sleep(0.2)
            self._run = self._history.update(number, attempt=self._run.attempt + 1, message="")
        return self._attempt()

    def clean_up(self, should_stop: Callable[[], object] = bool) -> str:
        """Says what is left, if anything. By default neither a cancel nor the end of the server cuts it short."""
        place, plan, code = self._workplace, self._run.plan, 0
        if plan.ci and self._history.targets(self._run.id):
            code, _ = self._step(
                plan.drop_number, lambda step: place.drop_schemas(self._history.log(step), should_stop)
            )
        place.close(for_good=not code)
        return f"The schemas {self._run.ci_schema}* are not all dropped yet. That is tried again later." if code else ""

    def _attempt(self) -> Ending:
        interruption = partial(self._interruption, time.monotonic() + (self._timeout or math.inf))
        self._state = deferred_state(self._queue, self._job, self._history.run(self._run.id))
        self._workplace.open()
        try:
            status, message = self._steps(interruption)
        finally:
            left = self.clean_up()
        return status, f"{message} {left}".strip()

    def _steps(self, interruption: Interruption) -> Ending:
        plan, warnings = self._run.plan, []
        steps = [step for step in self._history.current_steps(self._run) if step.number < plan.drop_number]
        # An optional step that failed is not gone back to once a later one has begun.
        first = max((step.number for step in steps if step.started_at), default=1)
        for step in steps:
            if step.number != CHECKOUT and (step.number < first or step.status == Status.SUCCESS):
                continue
            if stop := interruption():
                return stop
            work = self._check_out if step.number == CHECKOUT else self._command
            code, stop = self._step(step.number, partial(work, interruption), interruption)
            if code and stop:
                return stop
            if code:
                how = f"with exit code {code}" if code > 0 else f"on signal {-code}"
                warnings.append(f"Step {step.number} ({step.command}) failed {how}.")
                if not plan.numbered[step.number].optional:
                    return Status.ERROR, warnings[-1]
        return Status.SUCCESS, " ".join(warnings)

    def _step(
        self, number: int, work: Callable[[Step], int], interruption: Interruption = lambda: None
    ) -> tuple[int, Ending | None]:
        history, run = self._history, self._run
        step = Step(
            run.id, run.attempt, number, run.plan.numbered[number].command, Status.RUNNING, started_at=time.time()
        )
        history.db.put("steps", **asdict(step))
        try:
            code = work(step)
        except BaseException:
            history.close_open(run.id, Status.ERROR, time.time())
            raise
        stop = interruption()
        status = Status.SUCCESS if code == 0 else stop[0] if stop else Status.ERROR
        history.db.put("steps", **asdict(replace(step, status=status, exit_code=code, finished_at=time.time())))
        history.close_open(run.id, status, time.time())
        return code, stop

    def _check_out(self, interruption: Interruption, step: Step) -> int:
        return self._workplace.check_out(self._history.log(step), interruption, self._environment())

    def _command(self, interruption: Interruption, step: Step) -> int:
        history, run = self._history, self._run
        command = Command.of(step.command).with_threads(run.plan.threads or self._job.settings.threads)
        record_as = (str(history.folder), run.id, run.attempt, step.number)
        # What dbt has parsed holds the checkout's path and the CI schema's name.
        parsed = nullcontext() if run.plan.checks_out or run.plan.ci else self._parse_cache()
        with parsed, history.keeping_results(step):
            code = run_command(command, self._environment(), history.log(step), interruption, self._lock, record_as)
        if not run.plan.ci:
            record_freshness(history, run, step)
        return code

    def _interruption(self, deadline: float = math.inf) -> Ending | None:
        if self._history.run(self._run.id).cancelling:
            return Status.CANCELLED, "Cancelled on request."
        if self._queue.stopping.is_set():
            if self._queue.owner:
                return Status.CANCELLED, "The command that ran it was stopped."
            return Status.ERROR, "Interrupted: the server was stopped."
        if time.monotonic() > deadline:
            return Status.ERROR, f"Timed out after {self._timeout} s."
        return None

    def _environment(self) -> dict[str, str]:
        run = self._run
        return {
            **self._queue.variables_of(run.job),
            **self._workplace.variables(),
            **({"DBT_STATE": str(self._state), "DBT_DEFER": "true"} if self._state else {}),
            **({"DBT_TARGET": run.plan.target} if run.plan.target else {}),
            "DBT_TARGET_PATH": str(self._history.target_folder(run.id)),
            "DBT_LOG_PATH": str(self._history.run_folder(run.id)),
            # dbt copies these into its artifacts, where clients of dbt Cloud look for them.
            "DBT_ENV_CUSTOM_ENV_DBT_CLOUD_RUN_ID": str(run.id),
            "DBT_ENV_CUSTOM_ENV_DBT_CLOUD_JOB_ID": str(run.job_id),
            "SMARTLAKE_RUN_ID": run.run_id,
            "SMARTLAKE_ATTEMPT": str(run.attempt),
            "SMARTLAKE_REFERENCE_TIMESTAMP": run.reference_timestamp or "",
        }

    @contextmanager
    def _parse_cache(self) -> Iterator[None]:
        """Each run has its own target folder, so dbt's partial parse is handed on from one to the next."""
        kept = self._history.folder / "parsed" / f"{self._job.key}.msgpack"
        lent = self._history.target_folder(self._run.id) / "partial_parse.msgpack"
        for folder in (kept.parent, lent.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.move(kept, lent)
        yield
        with suppress(FileNotFoundError):
            shutil.move(lent, kept)
