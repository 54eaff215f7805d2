"""A Delta table's commits, newest first, and what they did to its files where their summaries leave that unsaid."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import cached_property, partial
from typing import Any
from urllib.parse import unquote

from dbt_smartlake.config.run import instant
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import ignoring
from dbt_smartlake.sql.quoting import TableName, quote
from dbt_smartlake.storage.locations import no_glob
from dbt_smartlake.worker.delta_log import CommitSummary, summaries

#: As Spark names the metric in different operations.
_FILES_ADDED = ("numFiles", "numAddedFiles", "numTargetFilesAdded")
_NO_CHANGE = (
    "OPTIMIZE",
    "REORG",
    "VACUUM",
    "SET TBLPROPERTIES",
    "UNSET TBLPROPERTIES",
    "UPGRADE PROTOCOL",
    "COMPUTE STATS",
)
#: Every zone's offset from UTC is among these.
_OFFSETS = [timedelta(minutes=minutes) for minutes in range(-12 * 60, 14 * 60 + 1, 15)]
#: A path and its deletion vector. The same path with another vector holds other rows.
LogicalFile = tuple[str, object]


@dataclass
class FileActions:
    #: As its writer recorded it. Unlike the time of the commit's file, it survives a copy.
    time: datetime | None = None
    added: set[LogicalFile] = field(default_factory=set)
    removed: set[LogicalFile] = field(default_factory=set)


@dataclass(frozen=True)
class Commit:
    version: int
    #: Delta's own idea of it, by which log cleanup goes: as a rule, the time of the commit's file.
    time: datetime
    operation: str
    parameters: Mapping[str, Any]
    metrics: Mapping[str, str]
    user_metadata: str | None
    #: Reads any version of the same log in full. Gives None once log cleanup has taken it.
    read: Callable[[int], FileActions | None] = field(default=lambda version: None, compare=False, repr=False)

    def note(self, *keys: str) -> dict[str, Any] | None:
        """Its user metadata, if that is a JSON object with these keys. Other writers put anything there."""
        try:
            values = json.loads(self.user_metadata or "null")
        except ValueError:
            return None
        return values if isinstance(values, dict) and values.keys() >= set(keys) else None

    @property
    def files_added(self) -> int:
        if reported := [int(self.metrics[name]) for name in _FILES_ADDED if name in self.metrics]:
            return sum(reported)
        # Each engine has metrics of its own, or none.
        actions = self.read(self.version)
        return len({path for path, _ in actions.added} - {path for path, _ in actions.removed}) if actions else 1

    @cached_property
    def restored(self) -> list[int]:
        """Of a RESTORE: the version that it went back to. Several, oldest first, where the log cannot tell which."""
        named = str(self.parameters.get("version"))
        return [int(named)] if named.isdigit() else _restored_versions(self)

    @property
    def changes_data(self) -> bool:
        """False only where readers are sure to see the same rows and columns as before."""
        if self.operation == "MERGE":
            return any(self.metrics.get(f"numTargetRows{what}") != "0" for what in ("Inserted", "Updated", "Deleted"))
        return not self.operation.startswith(_NO_CHANGE)


def commits(lake: Lake, log: str | TableName) -> Iterator[Commit]:
    """By a table's location or name. DESCRIBE HISTORY is a Spark job, so a log on this disk is read directly."""
    read: Callable[[int], FileActions | None]
    if isinstance(log, TableName):
        found, read = _from_spark(lake, log.sql), lambda version: None
    else:
        folder, read = lake.local_path(log), partial(_read_actions, lake, log)
        found = summaries(folder) if folder else _from_spark(lake, f"delta.{quote(log)}")
    for version, time, info in found:
        parameters = dict(info.get("operationParameters") or {})
        metrics = {name: str(value) for name, value in dict(info.get("operationMetrics") or {}).items()}
        yield Commit(version, time, info.get("operation") or "", parameters, metrics, info.get("userMetadata"), read)


def _from_spark(lake: Lake, table: str) -> Iterator[CommitSummary]:
    limit, oldest = 8, None
    while True:
        rows = lake.session.rows(f"DESCRIBE HISTORY {table} LIMIT {limit}")
        for row in rows:
            if oldest is None or row["version"] < oldest:
                oldest = row["version"]
                yield row["version"], row["timestamp"], row
        if len(rows) < limit:
            return
        limit *= 16


def _read_actions(lake: Lake, location: str, version: int) -> FileActions | None:
    name, folder = f"_delta_log/{version:020}.json", lake.local_path(location)
    with suppress(FileNotFoundError), ignoring("PATH_NOT_FOUND"):
        if folder:
            return _parsed((folder / name).read_bytes().splitlines())
        return _parsed(row[0] for row in lake.session.spark.read.text(no_glob(f"{location}/{name}")).collect())
    return None


def _restored_versions(restore: Commit) -> list[int]:
    """The versions that a RESTORE to a time may have gone back to, oldest first.

    Delta records the time alone, and Spark spells it in its JVM's zone without naming that. But the table then has
    exactly the files of that version, so the time only has to choose among the versions that have them.
    """
    times = _possible_times(restore.parameters)
    same_files: list[int] = []
    in_time: list[int] = []
    # Of each file that has come or gone since the version in hand: whether the restored table has it, and that version.
    now: dict[LogicalFile, bool] = {}
    differing: set[LogicalFile] = set()
    version, later = restore.version, restore.read(restore.version)
    while later and version > 0:
        for file in later.added ^ later.removed:
            was_there = file in later.removed
            (differing.discard if now.setdefault(file, not was_there) == was_there else differing.add)(file)
        version -= 1
        actions = restore.read(version)
        since, until = actions.time if actions else None, later.time
        if not differing:
            same_files.append(version)
            if any((since is None or since <= time) and (until is None or time < until) for time in times):
                in_time.append(version)
        if same_files and since and times and since <= min(times):
            break
        later = actions
    return sorted(in_time or same_files or {version, restore.version - 1})


def _possible_times(parameters: Mapping[str, Any]) -> list[datetime]:
    if str(milliseconds := parameters.get("datetime")).isdigit():  # delta-rs
        return [_from_milliseconds(milliseconds)]
    try:
        written = instant(str(parameters.get("timestamp")).strip('"'))
    except ValueError:
        return []
    return [written - offset for offset in _OFFSETS]


def _parsed(lines: Iterable[str | bytes]) -> FileActions:
    found = FileActions()
    for action in (json.loads(line) for line in lines if line.strip()):
        info = action.get("commitInfo") or {}
        if milliseconds := info.get("inCommitTimestamp") or info.get("timestamp"):
            found.time = _from_milliseconds(milliseconds)
        for kind, files in (("add", found.added), ("remove", found.removed)):
            if file := action.get(kind):
                vector = file.get("deletionVector") or {}
                files.add((unquote(file["path"]), (vector.get("pathOrInlineDv"), vector.get("offset"))))
    return found


def _from_milliseconds(value: Any) -> datetime:
    return datetime.fromtimestamp(int(value) / 1000, timezone.utc)
