"""The history's SQLite file: its tables, and how an older one gets those that it lacks."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.storage import locks

_FORMAT_1 = """
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, job TEXT NOT NULL, job_id INTEGER NOT NULL, name TEXT NOT NULL,
    origin TEXT NOT NULL, cause TEXT NOT NULL, plan TEXT NOT NULL, run_id TEXT NOT NULL DEFAULT '',
    status INTEGER NOT NULL DEFAULT 1, attempt INTEGER NOT NULL DEFAULT 1, message TEXT NOT NULL DEFAULT '',
    reference_timestamp TEXT, owner TEXT, cancelling INTEGER NOT NULL DEFAULT 0, pruned INTEGER NOT NULL DEFAULT 0,
    created_at REAL NOT NULL, queued_at REAL NOT NULL, started_at REAL, finished_at REAL);
CREATE INDEX runs_by_job ON runs (job, id);
CREATE INDEX runs_by_status ON runs (status);
CREATE TABLE steps (
    run INTEGER NOT NULL, attempt INTEGER NOT NULL, number INTEGER NOT NULL, command TEXT NOT NULL,
    status INTEGER NOT NULL, exit_code INTEGER, started_at REAL, finished_at REAL,
    PRIMARY KEY (run, attempt, number));
CREATE TABLE nodes (
    run INTEGER NOT NULL, attempt INTEGER NOT NULL, step INTEGER NOT NULL, unique_id TEXT NOT NULL,
    name TEXT NOT NULL, kind TEXT NOT NULL, status TEXT NOT NULL, started_at REAL NOT NULL, finished_at REAL,
    message TEXT NOT NULL, inserted INTEGER, updated INTEGER, deleted INTEGER,
    PRIMARY KEY (run, attempt, step, unique_id));
CREATE INDEX loads_by_model ON nodes (unique_id, finished_at) WHERE inserted IS NOT NULL;
CREATE TABLE schedules (job TEXT PRIMARY KEY, rule TEXT NOT NULL, due_at REAL NOT NULL);
PRAGMA user_version = 1;
COMMIT;
"""
_OWED = """(
    run INTEGER NOT NULL, attempt INTEGER NOT NULL, job TEXT NOT NULL, status INTEGER NOT NULL, body TEXT NOT NULL,
    created_at REAL NOT NULL, due_at REAL NOT NULL, PRIMARY KEY (run, attempt))"""
#: Some histories of format 1 have `webhooks` already.
_FORMAT_2 = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS webhooks {_OWED};
CREATE TABLE mails {_OWED};
ALTER TABLE runs ADD started_by TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD retried_by TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD git_branch TEXT;
ALTER TABLE runs ADD git_sha TEXT;
ALTER TABLE runs ADD deferred_run INTEGER;
ALTER TABLE nodes ADD quarantined INTEGER;
ALTER TABLE nodes ADD relation TEXT NOT NULL DEFAULT '';
CREATE TABLE targets (
    run INTEGER NOT NULL, profiles_dir TEXT NOT NULL, profile TEXT NOT NULL, target TEXT NOT NULL, vars TEXT NOT NULL,
    PRIMARY KEY (run, profiles_dir, profile, target, vars));
CREATE TABLE freshness (
    target TEXT NOT NULL, unique_id TEXT NOT NULL, run INTEGER NOT NULL, status TEXT NOT NULL, loaded_at REAL,
    checked_at REAL NOT NULL, criteria TEXT NOT NULL, PRIMARY KEY (target, unique_id));
CREATE TABLE tokens (name TEXT PRIMARY KEY, scope TEXT NOT NULL, digest TEXT NOT NULL, created_at REAL NOT NULL);
CREATE TABLE sessions (digest TEXT PRIMARY KEY, token TEXT NOT NULL, expires_at REAL NOT NULL);
PRAGMA user_version = 2;
COMMIT;
"""
#: Each takes a file from the format before it to its own, in one transaction.
_FORMATS = (_FORMAT_1, _FORMAT_2)
VERSION = len(_FORMATS)


class HistoryDatabase:
    """Threads take turns on one connection. Other processes have their own."""

    def __init__(self, path: Path) -> None:
        self._path, self._turn = path, threading.RLock()
        with self._errors(), locks.holding(path.with_suffix(".lock")):
            self._connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            version = self._connection.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                raise SmartlakeError(
                    f"{path} has format {version}, and this version reads {VERSION}. Upgrade dbt-smartlake."
                )
            for script in _FORMATS[version:]:
                self._connection.executescript(script)

    def execute(self, statement: str, *values: object) -> list[dict[str, Any]]:
        with self._turn, self._errors():
            return [dict(row) for row in self._connection.execute(statement, [_storable(each) for each in values])]

    def put(self, table: str, **row: object) -> None:
        marks = ", ".join("?" * len(row))
        self.execute(f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", *row.values())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Nobody else writes in the meantime. One inside another is part of it."""
        with self._turn:
            if self._connection.in_transaction:
                yield
                return
            self.execute("BEGIN IMMEDIATE")
            with self._errors(), self._connection:
                yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise SmartlakeError(
                f"The run history {self._path} cannot be used: {error}. If it is damaged, move its folder away."
            ) from None


def _storable(value: object) -> object:
    """SQLite refuses lone surrogates, and integers beyond 64 bits."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return float(max(-(2**64), min(value, 2**64))) if isinstance(value, int) and abs(value) >= 2**63 else value
