"""Every commit that a load makes: its rows as an idempotent write, and changes to schema and properties around them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from operator import attrgetter
from typing import Any

from dbt_smartlake.delta.log.commit_metadata import CommitMetadata, Progress
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.log.past_loads import APP_ID
from dbt_smartlake.delta.schema.evolution import SchemaPlan
from dbt_smartlake.delta.schema.types import ddl
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, describe, spark_detail
from dbt_smartlake.engine.settings import ANY_LOG_STORE, OUR_S3_LOG_STORE, S3_LOG_STORES
from dbt_smartlake.errors import SmartlakeError, SparkError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import TableName, key_values, literal, quote, quote_path
from dbt_smartlake.worker.commits import CONFLICTS, TXN_APP_ID, TXN_VERSION, USER_METADATA

#: Delta keeps a commit for 30 days.
_CARRIED_FORWARD_AFTER = timedelta(days=7)
_IDENTITY = attrgetter("load_id", "seq", "carried_forward")


class CommitConflict(Exception):
    """Another writer committed first. The load starts again from the table as it is now."""


@contextmanager
def conflicts_raised() -> Iterator[None]:
    """Turn Delta's errors for a lost race into `CommitConflict`."""
    try:
        yield
    except SparkError as error:
        if (error.condition or "").startswith(CONFLICTS):
            raise CommitConflict(str(error)) from None
        raise


def check_log_store(lake: Lake, location: str) -> None:
    """On S3, Delta's default log store lets two servers take the same version, and one commit is then lost.

    The lake's own engine always has ours. Whoever starts a server may choose another, but must choose.
    """
    key = S3_LOG_STORES.get(location.lower().partition("://")[0])
    if lake.profile.remote and key and not any(map(lake.session.setting, (key, ANY_LOG_STORE))):
        raise ValidationFailed(
            f"The `remote` server has no log store for S3, so another writer could overwrite a commit to {location}.",
            f"Start it with the jar that `smartlake engine jar` prints, and with {key}={OUR_S3_LOG_STORE}. "
            "If nothing else ever writes its tables, name io.delta.storage.S3SingleDriverLogStore there instead.",
        )


class TableWriter:
    def __init__(self, lake: Lake, name: TableName, table: TableSnapshot | None) -> None:
        if table:
            check_log_store(lake, table.location)
        self._lake = lake
        self._name = name
        self.location = table.location if table else None
        self._properties = dict(table.properties) if table else {}
        self.progress = table.progress if table else Progress()

    def commit(self, metadata: CommitMetadata, statement: str, settings: Mapping[str, str]) -> Commit:
        """Run the load's one statement as an idempotent write, and confirm that the commit is ours."""
        idempotent = {USER_METADATA: metadata.model_dump_json(), TXN_APP_ID: APP_ID, TXN_VERSION: str(metadata.seq)}
        conflict = None
        try:
            with conflicts_raised(), self._lake.session.settings({**settings, **idempotent}):
                self._lake.session.sql(statement)
        except CommitConflict as error:
            conflict = str(error)
        # Delta skips a late loser without a word, and a CREATE can commit and still fail to register.
        try:
            self.location = self.location or describe(self._lake, self._name)["location"]
        except SparkError as error:
            raise CommitConflict(conflict or str(error)) from None
        history, has_rival = commits(self._lake, self.location), False
        for commit in itertools.takewhile(lambda commit: commit.version > self.progress.version, history):
            found = CommitMetadata.of(commit)
            if found and _IDENTITY(found) == _IDENTITY(metadata):
                self.progress = Progress(commit.version, metadata.seq, found)
                return commit
            has_rival |= found is not None
        # Only another load can make Delta skip a write. To try again here would write the rows again.
        if self._lake.profile.remote and not (conflict or has_rival):
            raise SmartlakeError(
                f"The `remote` server ran the write to {self._name}, but stored no commit metadata with it. The rows "
                "may be in the table, with no record of the load: see DESCRIBE HISTORY before you run it again.\n"
                f"Use a server whose Delta honours {USER_METADATA} and {TXN_APP_ID}."
            )
        raise CommitConflict(conflict or "another load took its place in the sequence")

    def commit_empty(self, metadata: CommitMetadata, table: TableSnapshot) -> Commit:
        return self.commit(metadata, self.empty_commit_sql(table.schema.names[0]), {})

    def maintain(self, statement: str, settings: Mapping[str, str] | None = None) -> None:
        """Run a statement that is no load."""
        with self.maintaining(settings or {}):
            self._lake.session.sql(statement)

    @contextmanager
    def maintaining(self, settings: Mapping[str, str]) -> Iterator[None]:
        """The block's commits repeat the metadata, so that log cleanup cannot take the newest."""
        repeated = {USER_METADATA: self.progress.carried_forward().model_dump_json()}
        with conflicts_raised(), self._lake.session.settings({**settings, **repeated}):
            yield

    def carry_metadata_forward(self, table: TableSnapshot) -> None:
        """Repeat metadata that is getting old, before log cleanup takes it and the version that `undo` goes back to."""
        stated = self.progress.stated
        if stated and datetime.now(timezone.utc) - stated > _CARRIED_FORWARD_AFTER:
            # Without a txnVersion, which must stay that of the last load. A lost race is made up next time.
            with suppress(CommitConflict):
                self.maintain(
                    self.empty_commit_sql(table.schema.names[0]),
                    {"spark.databricks.delta.skipRecordingEmptyCommits": "false"},
                )
            self.progress = replace(self.progress, stated=None)

    def set_properties(self, wanted: Mapping[str, str]) -> None:
        have = {_spelling(key): value for key, value in self._properties.items()}
        changed = {key: value for key, value in wanted.items() if have.get(_spelling(key)) != value}
        # Delta keeps these requests in the protocol, not among the properties.
        if requests := [key for key in changed if key.lower().startswith(("delta.feature.", "delta.min"))]:
            detail = spark_detail(self._lake, self._name.sql)
            changed = {
                key: value for key, value in changed.items() if key not in requests or not _met(detail, key, value)
            }
        if changed:
            self.maintain(f"ALTER TABLE {self._name.sql} SET TBLPROPERTIES ({key_values(changed)})")
            self._properties.update(changed)

    def forget_properties(self) -> None:
        """After the table was replaced."""
        self._properties = {}

    def unset_properties(self, keys: Sequence[str]) -> None:
        if present := [key for key in keys if self._properties.pop(key, None) is not None]:
            self.maintain(f"ALTER TABLE {self._name.sql} UNSET TBLPROPERTIES ({', '.join(map(literal, present))})")

    def widen_schema(self, plan: SchemaPlan) -> None:
        """Add and widen columns. New ones go after the data columns, so that meta columns stay last."""
        if plan.widened:
            self.set_properties({properties.TYPE_WIDENING: "true"})
            changes = ", ".join(f"{quote_path(path)} TYPE {ddl(kind)}" for path, kind in plan.widened)
            self.maintain(f"ALTER TABLE {self._name.sql} ALTER COLUMN {changes}")
        if plan.added:
            if properties.needs_column_mapping(plan.written):
                self.map_columns()
            last, additions = plan.stored.names[-1], []
            for path, kind in plan.added:
                additions.append(f"{quote_path(path)} {ddl(kind)}" + (f" AFTER {quote(last)}" if not path[1:] else ""))
                last = last if path[1:] else path[0]
            self.maintain(f"ALTER TABLE {self._name.sql} ADD COLUMNS ({', '.join(additions)})")

    def drop_columns(self, plan: SchemaPlan) -> None:
        if not plan.dropped:
            return
        try:
            self.map_columns()
            self.maintain(f"ALTER TABLE {self._name.sql} DROP COLUMNS ({', '.join(map(quote_path, plan.dropped))})")
        except CommitConflict:
            # The load has committed, and must not start again.
            self._lake.log(f"{self._name}: another writer is at work, so dropping columns is left to the next run.")

    def empty_commit_sql(self, column: str) -> str:
        """A statement that commits and writes no file. An empty INSERT leaves one; an empty DELETE does not commit."""
        append_only = self._properties.get("delta.appendOnly", "").lower() == "true"
        merge = Merge(self._name.sql, "(SELECT 1 AS _none WHERE FALSE)", "FALSE")
        return (merge.when_not_matched_insert({column: "NULL"}) if append_only else merge.when_matched_delete()).sql

    def map_columns(self) -> None:
        if self._properties.get(properties.COLUMN_MAPPING, "none") == "none":
            self.set_properties({properties.COLUMN_MAPPING: "name"})


def _spelling(key: str) -> str:
    """Delta respells the case of its own keys."""
    return key.lower() if key.lower().startswith("delta.") else key


def _met(detail: Mapping[str, Any], key: str, value: str) -> bool:
    name = key.lower().rpartition(".")[2]
    version = {"minreaderversion": detail["minReaderVersion"], "minwriterversion": detail["minWriterVersion"]}.get(name)
    if version is None:
        return name in map(str.lower, detail["tableFeatures"] or ())
    return value.isdecimal() and int(value) <= version
