"""What a history held before each of its commits, so that it can answer as it would have at any earlier time.

The rows are copied from the table's own commits after they have landed. So only what was committed counts, and
whatever a killed run has not copied, the next one does.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from pydantic import BaseModel
from pyspark.sql import types as T

from dbt_smartlake.config.run import Instant
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.schema.evolution import plan_schema
from dbt_smartlake.delta.schema.types import (
    column,
    columns,
    comparable,
    comparable_row,
    ddl,
    find,
    renamed,
    row_of,
    storable_schema,
)
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import ConfigError, SparkError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import TableName, literal, quote, quote_all, select_list
from dbt_smartlake.state.repair_commit import rewrite
from dbt_smartlake.state.state_table import StateTable

#: Whether the row was `replaced` or `added`, when, and by which version of the history.
CHANGE, CHANGED_AT, VERSION = "smartlake_change", "smartlake_changed_at", "smartlake_version"
_OWN = T.StructType().add(CHANGE, T.StringType()).add(CHANGED_AT, T.TimestampType()).add(VERSION, T.LongType())
_WITH_CHANGE_DATA = ("MERGE", "UPDATE", "DELETE")
_FILES_ARE_GONE = (
    "FAILED_READ_FILE.FILE_NOT_EXIST",
    "DELTA_VERSION_NOT_FOUND",
    "DELTA_TRUNCATED_TRANSACTION_LOG",
    "DELTA_UNSUPPORTED_TIME_TRAVEL_BEYOND_DELETED_FILE_RETENTION_DURATION",
)
#: Commits that change no row are passed in a commit of their own after this long, before log cleanup can take them.
_PASSED_AFTER = timedelta(days=1)


class _Position(BaseModel):
    """The `inputs` of the side table's commit metadata."""

    #: The history's id, and the last of its versions that has been copied.
    id: str
    version: int
    #: From when on the history's answers are known, and whether it did not exist before.
    since: Instant
    from_start: bool


class Corrections:
    def __init__(self, lake: Lake, owner: TableName) -> None:
        self._lake, self._owner = lake, owner
        own = ", ".join(f"{field.name} {ddl(field.dataType)}" for field in _OWN)
        self._table = StateTable(lake, owner, "corrections", own, {properties.COLUMN_MAPPING: "name"})

    def catch_up(self, *, begin: bool = False, wholly: bool = False) -> None:
        """Without `begin`, only for a history that keeps them already. `wholly` also passes idle commits."""
        side = self._table.opened()
        if not (side or begin) or (history := reopen(self._lake, self._owner)).is_placeholder:
            return
        side = side or reopen(self._lake, self._table.ensure())
        position = _position(side)
        unseen = self._unseen(history, position) if position else None
        if position is None or unseen is None:
            self._start(side, history, "its log no longer reaches back to the last run" if position else None)
            return
        for commit in filter(_changes_answers, unseen):
            position = position.model_copy(update={"id": history.id, "version": commit.version})
            if problem := self._copy(commit, history, position):
                self._start(reopen(self._lake, side.name), history, problem)
                return
        left = [commit for commit in unseen if commit.version > position.version]
        if left and (wholly or datetime.now(timezone.utc) - left[0].time > _PASSED_AFTER):
            side = reopen(self._lake, side.name)
            writer, passed = TableWriter(self._lake, side.name, side), {"id": history.id, "version": left[-1].version}
            writer.commit_empty(_at(writer, position.model_copy(update=passed)), side)

    def as_known(self, history: TableSnapshot, relation: str, known_at: str) -> str:
        """A subquery for the rows that `relation`, which reads the history, had at the time `known_at`."""
        side = self._table.opened()
        position = _position(side) if side else None
        unseen = self._unseen(history, position) if position else None
        if side is None or position is None or unseen is None or any(map(_changes_answers, unseen)):
            raise ConfigError(
                f"known_at needs the corrections of {history.name}, which are not kept or not up to date. "
                "Set keep_corrections: true on its model, and run it."
            )
        since, schema = literal(position.since), storable_schema(history.schema)
        too_early = literal(f"{history.name} keeps its corrections since {position.since.isoformat()}, not before.")
        is_known = f"IF({known_at} < {since}, {'FALSE' if position.from_start else f'raise_error({too_early})'}, TRUE)"
        names, of_version = quote_all(schema.names), f"PARTITION BY {comparable_row(_version(history))}"
        signed = (
            f"SELECT {columns('c', side.schema, schema)}, IF({CHANGE} = 'added', -1, 1) AS _sign, {VERSION} "
            f"FROM {side.name.sql} c WHERE {CHANGED_AT} > {known_at} UNION ALL SELECT {names}, 1, NULL FROM {relation}"
        )
        netted = (
            f"SELECT {select_list({name: f'first({quote(name)})' for name in schema.names})}, sum(_sign) AS _net, "
            f"min({VERSION}) AS {VERSION} FROM ({signed}) GROUP BY {comparable_row(schema)}"
        )
        # Where `alter` has filled a column since, an added row no longer equals the stored one. Their numbers agree.
        so_far = f"sum(greatest(_net, 0)) OVER ({of_version} ORDER BY {VERSION} NULLS LAST ROWS UNBOUNDED PRECEDING)"
        counted = f"SELECT *, {so_far} <= sum(_net) OVER ({of_version}) AS _was_there FROM ({netted})"
        return (
            f"(SELECT {names} FROM ({counted}) LATERAL VIEW explode(array_repeat(0, int(_net))) copies AS _copy "
            f"WHERE _was_there AND {is_known})"
        )

    def forget(self, history: TableSnapshot, condition: str) -> None:
        """The rows that meet `condition`, of versions which the history no longer has."""
        if (side := self._table.opened()) is None or not all(find(side.schema, n) for n in history.partition_by):
            return
        version = _version(history)
        own, stored = (
            row_of([comparable(column(row, have, field), field.dataType) for field in version])
            for row, have in (("c", side.schema), ("h", history.schema))
        )
        rows = f"(SELECT * FROM {side.name.sql} WHERE {condition}) c"
        gone = f"SELECT DISTINCT {own} AS version FROM {rows} ANTI JOIN {history.name.sql} h ON {own} = {stored}"
        view = self._lake.session.checkpoint(gone, "gone")
        if self._lake.session.rows(f"SELECT 1 FROM {view} LIMIT 1"):
            merge = Merge(f"{side.name.sql} c", f"{view} gone", f"{own} = gone.version")
            TableWriter(self._lake, side.name, side).maintain(merge.when_matched_delete().sql)

    def reshape(self, renames: dict[str, str], wanted: T.StructType) -> None:
        """Into the columns that `alter` gives the history. It is safe to repeat."""
        side, schema = self._table.opened(), T.StructType([*_OWN, *wanted])
        if side is None or storable_schema(side.schema) == schema:
            return
        have = renamed(side.schema, {old: new for old, new in renames.items() if not find(side.schema, new)})
        rows = f"SELECT {columns('c', have, schema)} FROM {side.name.sql} c ({quote_all(have.names)})"
        rewrite(self._lake, side, replace(side, schema=schema), rows, side.progress.next_carried_forward())

    def _unseen(self, history: TableSnapshot, position: _Position) -> list[Commit] | None:
        """Oldest first. None where the log does not have them all."""
        found = list(itertools.takewhile(lambda each: each.version > position.version, self._commits(history)))
        is_same = history.id == position.id or any("REPLACE" in commit.operation for commit in found)
        return found[::-1] if is_same and len(found) == history.progress.version - position.version else None

    def _commits(self, history: TableSnapshot) -> Iterator[Commit]:
        return (each for each in commits(self._lake, history.location) if each.version <= history.progress.version)

    def _start(self, side: TableSnapshot, history: TableSnapshot, problem: str | None) -> None:
        """The history has given the same answers since its last change."""
        log = list(self._commits(history))
        last = next(filter(_changes_answers, log), log[-1])
        earlier = [CommitMetadata.of(commit) for commit in log if commit.version < last.version]
        from_start = log[-1].version == 0 and all(each and each.is_placeholder for each in earlier)
        position = _Position(id=history.id, version=history.progress.version, since=last.time, from_start=from_start)
        if problem:
            self._lake.log(f"{history.name}: {problem}, so known_at now starts at {last.time.isoformat()}.")
        writer = TableWriter(self._lake, side.name, side)
        writer.commit_empty(_at(writer, position), side)

    def _copy(self, commit: Commit, history: TableSnapshot, position: _Position) -> str | None:
        """Gives the reason, where that can no longer be done."""
        side = reopen(self._lake, self._table.name)
        writer = TableWriter(self._lake, side.name, side)
        try:
            changes, schema = self._changes(commit, history)
            plan = plan_schema(side.schema, T.StructType([*_OWN, *schema]))
        except ValidationFailed:
            return "it was made anew with other types"
        except SparkError as error:
            if error.condition not in _FILES_ARE_GONE:
                raise
            return f"the files of its version {commit.version} are gone"
        writer.widen_schema(plan)
        rows = f"SELECT *, {literal(commit.time)} AS {CHANGED_AT}, {commit.version}L AS {VERSION} FROM {changes}"
        listed = columns("c", T.StructType([*_OWN, *schema]), plan.written)
        statement = f"INSERT INTO {side.name.sql} ({quote_all(plan.written.names)}) SELECT {listed} FROM ({rows}) c"
        writer.commit(_at(writer, position), statement, {})
        return None

    def _changes(self, commit: Commit, history: TableSnapshot) -> tuple[str, T.StructType]:
        """A checkpoint of the rows that a commit replaced and added, and their columns."""
        session, name = self._lake.session, history.name.sql
        if commit.operation in _WITH_CHANGE_DATA:
            feed = f"table_changes({literal(name)}, {commit.version}, {commit.version})"
            came = "_change_type IN ('insert', 'update_postimage')"
            rows = f"SELECT * EXCEPT (_change_type, _commit_version, _commit_timestamp) FROM {feed} WHERE"
            try:
                return self._netted(f"{rows} NOT {came}", f"{rows} {came}")
            except SparkError:  # It was not recorded, so the two versions are compared.
                session.check_not_cancelled()
        return self._netted(
            *(f"SELECT * FROM {name} VERSION AS OF {at}" for at in (commit.version - 1, commit.version))
        )

    def _netted(self, before: str, after: str) -> tuple[str, T.StructType]:
        session = self._lake.session
        with spark_errors():
            old, new = (storable_schema(session.sql(query).schema) for query in (before, after))
        schema = plan_schema(old, new).written
        both = (
            f"SELECT {columns('r', old, schema)}, -1 AS _smartlake_sign FROM ({before}) r UNION ALL "
            f"SELECT {columns('r', new, schema)}, 1 FROM ({after}) r"
        )
        values = ", ".join(f"first({quote(name)}) AS {quote(name)}" for name in schema.names)
        query = (
            f"SELECT IF(sum(_smartlake_sign) > 0, 'added', 'replaced') AS {CHANGE}, {values} FROM ({both}) r "
            f"GROUP BY {comparable_row(schema, 'r')} HAVING sum(_smartlake_sign) != 0"
        )
        return session.checkpoint(query, "corrections"), schema


def _version(history: TableSnapshot) -> list[T.StructField]:
    """The columns that tell its versions apart."""
    assert history.history
    return [
        field for name in (*history.unique_key, history.history.valid_from) if (field := find(history.schema, name))
    ]


def _position(side: TableSnapshot) -> _Position | None:
    return _Position.model_validate(side.metadata.inputs) if side.metadata else None


def _at(writer: TableWriter, position: _Position) -> CommitMetadata:
    return writer.progress.next_load(None, None, inputs=position.model_dump(mode="json"))


def _changes_answers(commit: Commit) -> bool:
    """What housekeeping deletes or an erasure removes is not to be kept here, and `alter` only changes the shape."""
    metadata = CommitMetadata.of(commit)
    return commit.changes_data and not (metadata and (metadata.carried_forward or metadata.repair == "alter"))
