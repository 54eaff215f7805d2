"""The alerts that are owed. Each is recorded in the commit that ends its run, and stays until it is received."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dbt_smartlake.jobs.schedule.definitions import Definitions
from dbt_smartlake.jobs.schedule.history import RunHistory
from dbt_smartlake.jobs.schedule.mail import send_mail
from dbt_smartlake.jobs.schedule.records import JobRun
from dbt_smartlake.jobs.schedule.webhook import Undelivered, deliver, payload
from dbt_smartlake.storage import locks

_GIVE_UP_SECONDS = 3 * 86400
_SHORTEST_PAUSE, _LONGEST_PAUSE = 60, 3600
_MOST_NODES = 20
_ONE = "WHERE run = ? AND attempt = ?"
#: By the table that holds them: what to say of one that has not arrived.
_FAILURES = {
    "webhooks": "The webhook of {job} was not told of run {run}",
    "mails": "The e-mail about run {run} of {job} was not delivered",
}

Row = dict[str, Any]
Delivery = Callable[[bytes], Undelivered | None]


class Outbox:
    def __init__(self, history: RunHistory, project: str) -> None:
        self._history, self._db, self._project = history, history.db, project

    def add(self, run: JobRun, definitions: Definitions) -> None:
        """Whether the job wants it is judged later, since a command may end a run while jobs.yml is broken."""
        now, nodes = time.time(), self._history.nodes(run.id, run.attempt)
        failed = [node.name for node in nodes if node.status in ("error", "fail")][:_MOST_NODES]
        body = payload(run, self._project, definitions.environment_number(run.plan.environment), failed)
        values = (run.id, run.attempt, run.job, run.status, json.dumps(body), now, now)
        for table in _FAILURES:
            self._db.execute(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?)", *values)

    def send_due(self, definitions: Definitions, now: float, log: Callable[[str], None]) -> list[threading.Thread]:
        """A slow receiver holds up no run. The process waits for the threads as it exits."""
        senders = []
        for table in _FAILURES:
            for row in self._db.execute(f"SELECT * FROM {table} WHERE due_at <= ? ORDER BY created_at", now):
                if delivery := _delivery(definitions, table, row):
                    if (lock := locks.acquire_within(self._lock(table, row), 0)) is None:  # It is being sent.
                        continue
                    arguments = (delivery, table, row, lock, log)
                    senders.append(threading.Thread(target=self._send, args=arguments, daemon=False))
                    senders[-1].start()
                elif row["job"] in definitions.jobs or now - row["created_at"] > _GIVE_UP_SECONDS:
                    self._remove(table, row)
        return senders

    def _send(self, delivery: Delivery, table: str, row: Row, lock: int, log: Callable[[str], None]) -> None:
        key = row["run"], row["attempt"]
        with os.fdopen(lock):
            # Another process may have sent it before this one had the lock.
            if self._db.execute(f"SELECT * FROM {table} {_ONE}", *key) != [row]:
                return
            failure, age = delivery(row["body"].encode()), time.time() - row["created_at"]
            if failure is None or failure.is_final or age > _GIVE_UP_SECONDS:
                self._remove(table, row)
                then = "It is given up."
            else:
                pause = max(min(max(age, _SHORTEST_PAUSE), _LONGEST_PAUSE), min(failure.seconds, _GIVE_UP_SECONDS))
                self._db.execute(f"UPDATE {table} SET due_at = ? {_ONE}", time.time() + pause, *key)
                then = "It will be tried again."
            if failure:
                log(f"{_FAILURES[table].format(**row)}: {failure.problem}. {then}")

    def _remove(self, table: str, row: Row) -> None:
        self._db.execute(f"DELETE FROM {table} {_ONE}", row["run"], row["attempt"])
        self._lock(table, row).unlink(missing_ok=True)

    def _lock(self, table: str, row: Row) -> Path:
        return self._history.folder / "locks" / f"{table}-{row['run']}-{row['attempt']}"


def _delivery(definitions: Definitions, table: str, row: Row) -> Delivery | None:
    """None unless the job wants this ending reported that way."""
    job = definitions.jobs.get(row["job"])
    if table == "webhooks":
        return partial(deliver, job.webhook) if job and job.webhook and row["status"] in job.webhook.statuses else None
    if job and job.email and definitions.smtp and row["status"] in job.email.statuses:
        return partial(send_mail, definitions.smtp, job.email)
    return None
