"""A process's attempts on their way to the loads log, and the loads that a killed process never logged."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import dataclass, field, fields

from dbt_smartlake.audit.metrics import Counts, metrics_before_commit, metrics_of_commit
from dbt_smartlake.audit.record import OK, AuditRecord, AuditRow
from dbt_smartlake.audit.table import LoadsLog, Mark
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import describe
from dbt_smartlake.errors import SmartlakeError, SparkError
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName


@dataclass
class _Trail:
    """One table, and this process's attempts at it that are not in the log yet."""

    relation: TableName
    model: str
    action: str | None = None
    location: str | None = None
    entries: list[AuditRow] = field(default_factory=list)

    def committed(self) -> list[tuple[AuditRow, CommitMetadata]]:
        return [(entry, CommitMetadata.model_validate_json(entry.marker)) for entry in self.entries if entry.marker]


class AuditBuffer:
    """Thread-safe. Give `record` to a `Lake`, and call `flush` when the work is done."""

    def __init__(self) -> None:
        self.waiting: list[tuple[AuditRecord, AuditRow]] = []
        self._lock = threading.Lock()
        self._writing = threading.Lock()

    def record(self, record: AuditRecord) -> None:
        with self._lock:
            self.waiting.append((record, AuditRow.of(record)))

    def flush(self, lake: Lake) -> list[str]:
        """One append per schema. Gives a warning for each that failed, whose attempts wait for the next flush."""
        warnings = []
        with self._writing:
            for schema in dict.fromkeys(trail.relation.namespace.lower() for trail in self._trails().values()):
                try:
                    self._write(lake, schema, self._trails())
                except Exception as error:  # Whatever it is, the loads themselves went well.
                    warnings.append(not_written(error))
        return warnings

    def forget_logged(self, lake: Lake, schema: str) -> None:
        """For attempts that have waited so long that another run may have filled them in from their commits."""
        log, trails = LoadsLog(lake, schema), self._trails()
        marks = log.marks(trails)
        # Such a run has moved the mark past them. To look in the log takes a job.
        passed = [
            entry.load_id
            for key, trail in trails.items()
            for entry, metadata in trail.committed()
            if key not in marks or metadata.seq <= marks[key].seq
        ]
        logged = log.holds(passed)
        with self._lock:
            self.waiting = [pair for pair in self.waiting if pair[1].load_id not in logged]

    def catch_up(self, lake: Lake, relation: TableName, model: str) -> None:
        """Make the stored log whole for one table, so that SQL can read it."""
        with self._writing:
            trails = self._trails()
            if relation.key not in trails and LoadsLog(lake, relation.namespace).registered_at():
                trails = {}
            trails[relation.key] = _located(lake, trails.get(relation.key) or _Trail(relation, model))
            self._write(lake, relation.namespace, trails, must_exist=True)

    def attempts(
        self, lake: Lake, relation: TableName, model: str, limit: int | None = None, *, only_loaded: bool = False
    ) -> list[AuditRow]:
        """A table's attempts, newest first: logged, waiting, or known only by their commit. Nothing is written."""
        trail = self._trails().get(relation.key) or _Trail(relation, model)
        own = [entry for entry in reversed(trail.entries) if entry.loaded or not only_loaded]
        if limit and len(own) >= limit:
            return own[:limit]
        log = LoadsLog(lake, relation.namespace)
        unlogged, _ = _follow(lake, _located(lake, trail), log.marks([relation.key]).get(relation.key))
        logged = log.holds([entry.load_id for entry in unlogged])
        unlogged = [each for each in unlogged if each.load_id not in logged and (each.loaded or not only_loaded)]
        found = {entry.load_id: entry for entry in (*unlogged, *log.read(relation, limit, only_loaded), *own)}
        return sorted(found.values(), key=lambda entry: entry.ended_at, reverse=True)[:limit]

    def _trails(self) -> dict[str, _Trail]:
        trails: dict[str, _Trail] = {}
        with self._lock:
            for record, entry in self.waiting:
                trail = trails.setdefault(entry.relation, _Trail(record.relation, record.model, record.action))
                trail.location = record.location or trail.location
                trail.entries.append(entry)
        return trails

    def _write(self, lake: Lake, schema: str, trails: dict[str, _Trail], must_exist: bool = False) -> None:
        trails = {key: trail for key, trail in trails.items() if trail.relation.namespace.lower() == schema.lower()}
        log = LoadsLog(lake, schema)
        stored = log.marks([key for key, trail in trails.items() if trail.location])
        own = [entry for trail in trails.values() for entry in trail.entries]
        followed = {key: _follow(lake, trail, stored.get(key)) for key, trail in trails.items()}
        unlogged = [entry for found, _ in followed.values() for entry in found]
        logged = log.holds([entry.load_id for entry in unlogged])
        known = {*logged, *(entry.load_id for entry in own)}
        entries = [*(entry for entry in unlogged if entry.load_id not in known), *own]
        if entries or (must_exist and not log.registered_at()):
            log.append(entries, {key: mark for key, (_, mark) in followed.items() if mark})
            written = {entry.load_id for entry in own}
            with self._lock:
                self.waiting = [pair for pair in self.waiting if pair[1].load_id not in written]
            log.maintain()


def not_written(cause: object) -> str:
    return (
        f"The loads log could not be written: {cause}\nNo load is affected. Those that committed are filled in from "
        "their tables later; failed and empty attempts will be missing from the log."
    )


def _located(lake: Lake, trail: _Trail) -> _Trail:
    if trail.location is None:
        with suppress(SparkError):  # A table that is missing or damaged still has its logged attempts.
            detail = describe(lake, trail.relation)
            trail.location, trail.action = detail["location"], detail["properties"].get(properties.ACTION)
    return trail


def _follow(lake: Lake, trail: _Trail, mark: Mark | None) -> tuple[list[AuditRow], Mark | None]:
    """The loads of other processes since `mark`, and the mark once they are logged. Fills in the trail's versions."""
    own = trail.committed()
    newest = max((Mark(each.seq, each.load_id) for _, each in own), default=None)
    if trail.location is None:
        return [], None
    if own and all(entry.table_version is not None for entry, _ in own) and not lake.local_path(trail.location):
        # Here the history costs a job, which an unbroken sequence makes needless.
        first = mark.seq + 1 if mark else 1
        if sorted(each.seq for _, each in own) == list(range(first, first + len(own))):
            return [], newest
    unseen = {entry.load_id: entry for entry, _ in own}
    own_ids = set(unseen)
    others: dict[str, AuditRow] = {}
    try:
        for commit in commits(lake, trail.location):
            if not ((metadata := CommitMetadata.of(commit)) and metadata.load_id):
                continue
            newest = newest or Mark(metadata.seq, metadata.load_id)
            if metadata.load_id in own_ids:
                if not metadata.carried_forward and metadata.load_id in unseen:
                    unseen.pop(metadata.load_id).table_version = commit.version
            elif mark and metadata.load_id == mark.load_id:
                if not unseen and not metadata.carried_forward:
                    break
            elif metadata.seq <= newest.seq:  # A later load's process is likely alive, and logs it in full.
                others[metadata.load_id] = _recovered(trail, commit, metadata)
    except (OSError, SmartlakeError):  # The table went, or is no Delta table. Without a mark, the next run looks again.
        return list(others.values()), None
    return list(others.values()), newest


def _recovered(trail: _Trail, commit: Commit, metadata: CommitMetadata) -> AuditRow:
    """Metadata that was carried forward stands in only where log cleanup has taken the load's own commit."""
    counts = Counts(**{each.name: metadata.counts.get(each.name, 0) for each in fields(Counts)})
    same = {"load_id", "feed", "run_id", "attempt", "reference_timestamp", "partitions", "fingerprint"}
    return AuditRow(
        **metadata.model_dump(include=same),
        relation=trail.relation.key,
        model=trail.model,
        action=trail.action,
        target=metadata.target or None,
        ended_at=commit.time,
        state=OK,
        message="filled in from the table's marker",
        metrics={**metrics_before_commit(counts), **({} if metadata.carried_forward else metrics_of_commit(commit))},
        table_version=None if metadata.carried_forward else commit.version,
        marker=metadata.model_copy(update={"carried_forward": False}).model_dump_json(),
        rehearsal=metadata.is_placeholder,
        recovered=True,
    )
