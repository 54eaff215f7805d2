"""How runs come to wait, start and end. Any number of processes may do so at once.

Whoever runs a job holds that job's lock, and so does the step's process. A run that is marked as running while its
lock is free has therefore lost its process.
"""

from __future__ import annotations

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path

from dbt_smartlake.config.job_variables import TRUSTED_CODE
from dbt_smartlake.config.jobs import Job
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.jobs.schedule.cron import next_due
from dbt_smartlake.jobs.schedule.definitions import Definitions, JobPaths
from dbt_smartlake.jobs.schedule.history import RunHistory
from dbt_smartlake.jobs.schedule.outbox import Outbox
from dbt_smartlake.jobs.schedule.records import JobPlan, JobRun, Status
from dbt_smartlake.storage import locks

MAX_WAITING = 200
_AT_WORK = (Status.STARTING, Status.RUNNING)


class QueueFull(SmartlakeError):
    """Too many runs are waiting."""


class WrongState(SmartlakeError):
    """The run is in no state for that."""


class Queue:
    def __init__(self, paths: JobPaths, definitions: Definitions, log: Callable[[str], None]) -> None:
        self.paths, self.definitions, self.log = paths, definitions, log
        self.history = RunHistory(paths.state_dir)
        self.outbox = Outbox(self.history, paths.root.name)
        #: Set while this process runs what it queues, in place of the server.
        self.owner: str | None = None
        #: Set as this process shuts down, which ends the runs that it has at work.
        self.stopping = threading.Event()
        #: Held by whoever reads the jobs anew, so that an older reading does not replace a newer.
        self.reloading = threading.Lock()

    @contextmanager
    def owned(self) -> Iterator[None]:
        self.owner = secrets.token_hex(8)
        lock = self._lock("owner", self.owner)
        try:
            with locks.holding(lock):
                yield
        finally:
            lock.unlink(missing_ok=True)
            self.owner = None

    def variables_of(self, job: str) -> dict[str, str]:
        """The environment variables of a process that works for the job, if that still exists."""
        found = self.definitions.jobs.get(job)
        trust = {TRUSTED_CODE: "1"} if found and found.trusted_code else {}
        return {**self.paths.environment(), **(found.custom_environment_variables if found else {}), **trust}

    def add(self, job: Job, origin: str, cause: str, plan: JobPlan | None = None, **columns: str | None) -> JobRun:
        """A schedule or a chain needs no room in the queue, since it has at most one run waiting."""
        db, plan = self.history.db, plan or JobPlan.of(job, self.paths.target)
        asked = {"origin": origin, "cause": cause, "plan": plan.model_dump_json(), **columns}
        with db.transaction():
            if origin not in ("schedule", "chain"):
                self._need_room()
            times = dict.fromkeys(("created_at", "queued_at"), time.time())
            db.put("runs", job=job.key, job_id=job.id, name=job.name, owner=self.owner, **asked, **times)
            number = db.execute("SELECT last_insert_rowid() AS id")[0]["id"]
            return self.history.update(number, run_id=f"{number}-{secrets.token_hex(4)}")

    def add_due(self, now: float) -> list[JobRun]:
        """One run for each schedule that has come due, however often. A new or changed schedule counts from now."""
        db, added = self.history.db, []
        with db.transaction():
            known = {row["job"]: row for row in db.execute("SELECT * FROM schedules")}
            for job in self.definitions.jobs.values():
                if not job.cron:
                    continue
                rule, row = f"{job.cron} {job.timezone}", known.pop(job.key, None)
                if row and row["rule"] == rule:
                    if now < row["due_at"]:
                        continue
                    if not self._waits(job, "schedule"):
                        cause = "Missed schedule" if now - row["due_at"] > 60 else "Schedule"
                        added.append(self.add(job, "schedule", cause))
                db.put("schedules", job=job.key, rule=rule, due_at=next_due(job.cron, job.timezone, now))
            for key in known:
                db.execute("DELETE FROM schedules WHERE job = ?", key)
        return added

    def retry(self, number: int, by: str = "") -> JobRun:
        with self.history.db.transaction():
            run = self.history.run(number)
            if not run.can_retry:
                state = f"over ({run.status.word})" if run.status.ended else run.status.word
                raise WrongState(f"Run {number} is {state}. Only one that failed or was cancelled can be retried.")
            self.definitions.job(run.job)
            self._need_room()
            self.history.update(number, message="", pruned=False, started_at=None, finished_at=None)
            again = {"attempt": run.attempt + 1, "queued_at": time.time(), "owner": self.owner, "retried_by": by}
            return self.history.update(number, status=Status.QUEUED, **again)

    def cancel(self, number: int) -> JobRun:
        """A run that is at work ends once its process has seen the request."""
        with self.history.db.transaction():
            run = self.history.run(number)
            if run.status.ended:
                raise WrongState(f"Run {number} is over ({run.status.word}), so there is nothing to cancel.")
            if run.status == Status.QUEUED:
                return self._drop(run, "Cancelled while it waited.")
            return self.history.update(number, cancelling=True)

    def lock_job(self, job: str) -> int | None:
        """None while the job is at work."""
        return locks.acquire_within(self._lock("job", job), 0)

    def claim(self, run: JobRun) -> int | None:
        """Marks it as starting and gives its job's lock, unless the job is at work or the run waits no more."""
        if (lock := self.lock_job(run.job)) is None:
            return None
        with os.fdopen(lock):
            self._end_killed_runs(run.job)
            with self.history.db.transaction():
                run, now = self.history.run(run.id), time.time()
                if (run.status, run.owner) == (Status.QUEUED, self.owner):
                    as_of = run.reference_timestamp or datetime.fromtimestamp(now, timezone.utc).isoformat()
                    self.history.update(run.id, status=Status.STARTING, started_at=now, reference_timestamp=as_of)
                    return os.dup(lock)
        return None

    def finish(self, number: int, status: Status, message: str) -> None:
        """Its alerts and the runs that follow it are queued in the same commit. The caller holds the job's lock."""
        with self.history.db.transaction():
            self.history.close_open(number, status, time.time())
            run = self.history.update(number, status=status, message=message, finished_at=time.time(), cancelling=False)
            self.outbox.add(run, self.definitions)
            for job in self.definitions.followers(run.job, status):
                if not self._waits(job, "chain"):
                    self.add(job, "chain", f"After run {number} of {run.job}")
        self.log(f"Run {number} of {run.job}: {status.word}. {message}".rstrip())
        self.outbox.send_due(self.definitions, time.time(), self.log)

    def recover(self) -> None:
        """Ends the runs whose process was killed, and sends the alerts that are owed."""
        self.outbox.send_due(self.definitions, time.time(), self.log)
        for run in self.history.runs(status=[Status.QUEUED, *_AT_WORK]):
            if run.status in _AT_WORK:
                with suppress(BlockingIOError), locks.holding(self._lock("job", run.job), wait=False):
                    self._end_killed_runs(run.job)
            elif run.owner and not locks.is_owned(self._lock("owner", run.owner)):
                with self.history.db.transaction():
                    if self.history.run(run.id) == run:
                        self._drop(run, "The command that waited to run it has ended.")

    def prune(self) -> None:
        self.history.prune(time.time() - self.definitions.keep_logs_days * 86400)

    def _end_killed_runs(self, job: str) -> None:
        for run in self.history.runs(job=[job], status=_AT_WORK):
            status = Status.CANCELLED if run.cancelling else Status.ERROR
            self.finish(run.id, status, "Interrupted: the process that ran it was killed.")
            if run.owner and not locks.is_owned(lock := self._lock("owner", run.owner)):
                lock.unlink(missing_ok=True)

    def _waits(self, job: Job, origin: str) -> bool:
        waiting = self.history.runs(job=[job.key], origin=[origin], status=[Status.QUEUED], attempt=[1])
        return any(run.owner == self.owner for run in waiting)

    def _need_room(self) -> None:
        if self.history.count(status=[Status.QUEUED]) >= MAX_WAITING:
            raise QueueFull(f"{MAX_WAITING} runs are waiting, which is the limit. Try again later, or cancel some.")

    def _drop(self, run: JobRun, message: str) -> JobRun:
        return self.history.update(run.id, status=Status.CANCELLED, message=message, finished_at=time.time())

    def _lock(self, kind: str, name: str) -> Path:
        return self.history.folder / "locks" / f"{kind}-{name}"
