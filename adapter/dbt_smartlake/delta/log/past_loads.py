"""A table's earlier commit metadata. Delta's log forgets it after 30 days, and the loads log does not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from typing import Any, NamedTuple

from dbt_smartlake.delta.log.commit_metadata import CommitMetadata, Progress
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import ignoring
from dbt_smartlake.sql.quoting import TableName, any_of, literal
from dbt_smartlake.storage.locations import no_glob

#: The transaction id that loads commit under.
APP_ID = "smartlake"
_LONG_AGO = datetime.fromtimestamp(0, timezone.utc)


class _Logged(NamedTuple):
    metadata: CommitMetadata
    metrics: dict[str, float]
    #: None where the row was filled in from the table.
    started: datetime | None
    ended: datetime

    @property
    def changed_rows(self) -> bool:
        counted = self.metrics.get("records_written") or self.metrics.get("rows_deleted")
        return bool(counted) or self.metadata.repair in ("undo", "rewind", "restore")


def loads_log_name(namespace: str) -> TableName:
    return TableName.within(f"{namespace}__smartlake", "loads")


def lineage(lake: Lake, name: TableName, location: str, metadata: CommitMetadata | None) -> Iterator[CommitMetadata]:
    """`metadata`, the load that it built on, and so on. That leaves out the loads that were taken back."""
    stored, seen = _stored(lake, name, location), dict[str, CommitMetadata]()
    while metadata:
        yield metadata
        if not (wanted := metadata.previous):
            return
        # Metadata that was carried forward may have learnt more since, so the load's own counts.
        while (wanted not in seen or seen[wanted].carried_forward) and (found := next(stored, None)):
            seen[found.load_id] = found
        metadata = seen.get(wanted)


def recovered_progress(lake: Lake, name: TableName, location: str, owner: TableName, expired: Progress) -> Progress:
    """The loads log lacks a load whose process was killed, and knows of no RESTORE. So the table must bear it out."""
    logged = _logged(lake, owner)
    if not logged or not _is_last_load(lake, name, location, logged[0]):
        return expired
    if any(commit.operation == "RESTORE" for commit in commits(lake, location)):
        return expired
    # A RESTORE may have expired too.
    rows = lake.session.rows(f"SELECT count(*) AS n FROM {name.sql}")[0]["n"]
    if not (_has_all_appended_rows(logged, rows) or _has_last_files(lake, name, owner, logged, rows)):
        return expired
    return replace(expired, metadata=logged[0].metadata, touched=True, stated=_LONG_AGO, expired=False)


def _stored(lake: Lake, name: TableName, location: str) -> Iterator[CommitMetadata]:
    yield from filter(None, map(CommitMetadata.of, commits(lake, location)))
    yield from (each.metadata for each in _logged(lake, name))


def _logged(lake: Lake, name: TableName) -> list[_Logged]:
    """The table's loads and repairs that committed, newest first."""
    rows = _attempts(lake, name, "marker, metrics, started_at, ended_at", "marker IS NOT NULL")
    return [
        _Logged(CommitMetadata.model_validate_json(stored), dict(metrics), started, ended)
        for stored, metrics, started, ended in rows
    ]


def _attempts(lake: Lake, name: TableName, columns: str, condition: str) -> list[tuple[Any, ...]]:
    query = f"SELECT {columns} FROM {loads_log_name(name.namespace).sql} WHERE relation = {literal(name.key)}"
    with ignoring("TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND"):
        return [tuple(row.values()) for row in lake.session.rows(f"{query} AND {condition} ORDER BY ended_at DESC")]
    return []


def _is_last_load(lake: Lake, name: TableName, location: str, load: _Logged) -> bool:
    """Delta's checkpoints drop commit metadata, but keep the version and the time of the last idempotent write."""
    spark, ours = lake.session.spark, [f"max(txn.version) = {load.metadata.seq}"]
    with ignoring("PATH_NOT_FOUND"):
        # Housekeeping follows the load with writes of its own. What it notes of an archive is not in the loads log.
        if not spark.catalog.tableExists(name.beside(f"{name.name}__archive").sql):
            ours.append(f"timestamp_millis(max(txn.lastUpdated)) {_between(load.started, load.ended)}")
        reader = spark.read.schema("txn STRUCT<appId: STRING, version: BIGINT, lastUpdated: BIGINT>")
        checkpoints = reader.parquet(f"{no_glob(location)}/_delta_log/*.checkpoint*.parquet")
        return bool(checkpoints.where(f"txn.appId = {literal(APP_ID)}").selectExpr(any_of(ours)).collect()[0][0])
    return False


def _has_last_files(lake: Lake, name: TableName, owner: TableName, logged: Sequence[_Logged], rows: int) -> bool:
    """A RESTORE takes away every file of the last change. Later files prove nothing, unless our own runs wrote them."""
    changes = [at for at, each in enumerate(logged) if each.changed_rows]
    if rows == logged[0].metadata.counts.get("rows_after"):  # That vouches for loads which only deleted.
        changes = [at for at in changes if logged[at].metrics.get("files_written") != 0]
    is_whole = logged[-1].metadata.previous is None  # Users may prune the loads log.
    if not changes:
        return is_whole
    (last, *earlier), until = logged[changes[0] :], logged[0].ended
    ended_before = earlier[0].ended if earlier else _LONG_AGO if is_whole else None
    # A run with nothing to load may still compact.
    idle = _attempts(lake, owner, "started_at, ended_at", f"state = 'NO_DATA' AND ended_at > {literal(until)}")
    spans = [(last.started or ended_before, until), *idle]
    ours = any_of(f"_metadata.file_modification_time {_between(*span)}" for span in spans)
    return bool(lake.session.rows(f"SELECT 1 FROM {name.sql} WHERE {ours} LIMIT 1"))


def _between(start: datetime | None, end: datetime) -> str:
    return f"BETWEEN {literal(start)} AND {literal(end)}"


def _has_all_appended_rows(logged: Sequence[_Logged], rows: int) -> bool:
    """Where someone has compacted the files, a table that only ever grew still shows a RESTORE by its size."""
    if logged[-1].metadata.previous or any(
        each.metadata.save_mode != "append" or each.metadata.repair or each.metrics.get("rows_deleted")
        for each in logged
    ):
        return False
    appended = {each.metadata.load_id: each.metadata.counts.get("rows_inserted", 0) for each in logged}
    return rows == sum(appended.values())
