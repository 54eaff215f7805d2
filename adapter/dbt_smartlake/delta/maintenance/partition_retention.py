"""`housekeeping`: archiving, deleting and compacting partitions by conditions on their values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timezone

from pyspark.sql import types as T

from dbt_smartlake.config.maintenance import MAX_RECORDS, Housekeeping
from dbt_smartlake.delta.catalog import listing, ownership
from dbt_smartlake.delta.catalog.creation import create_statement
from dbt_smartlake.delta.catalog.resolve import MissingTable, TableResolver
from dbt_smartlake.delta.log.commit_metadata import FORMAT, CommitMetadata, read_progress
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.schema.evolution import SchemaPlan, plan_schema
from dbt_smartlake.delta.schema.types import columns, ddl
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.net_rows import gained, netted
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.delta.table.writer import CommitConflict, TableWriter
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.permissions import FolderPermissions
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import TableName, all_of, any_of, enclosed, literal, quote, quote_all

#: In the table's commit metadata: the seq of the archive's last copy whose rows have left the table.
_ARCHIVED = "archived_seq"
_SUFFIX = "__archive"
_ACTION = "archive"

Opened = tuple[TableSnapshot | MissingTable, SchemaPlan]


def archive_name(table: TableName) -> TableName:
    return table.beside(table.name + _SUFFIX)


@dataclass
class Archive:
    """`<table>__archive`. Each copy is a load of it, with a txnVersion of its own, and only ever adds rows."""

    #: That of the table whose rows it takes.
    beside: TableResolver
    schema: T.StructType
    settings: Mapping[str, str]
    permissions: Callable[[str], FolderPermissions | None]

    def __post_init__(self) -> None:
        self.name = archive_name(self.beside.name)
        self.resolver = replace(
            self.beside,
            name=self.name,
            location=self.beside.location and self.beside.location + _SUFFIX,
            must_confirm=not self.beside.may_take_over,
            model_schema=lambda: self.schema,
        )

    def open(self) -> Opened:
        """The archive as it is, and what it must become to take the table's rows."""
        found = self.resolver.open()
        table = found if isinstance(found, TableSnapshot) else None
        taken = found.view if isinstance(found, MissingTable) else found.action != _ACTION
        if taken and not (table and table.action is None and self.resolver.may_take_over):
            raise ValidationFailed(
                f"housekeeping archives into {self.name}, but that name belongs to something else.",
                "Rename or drop it.",
            )
        try:
            return found, plan_schema(table.schema if table else None, self.schema)
        except ValidationFailed:
            raise ValidationFailed(
                f"The columns of {self.name} have types that cannot take the table's rows.",
                "Rename the archive, so that a new one is started.",
            ) from None

    def copy(self, opened: Opened, source: TableSnapshot, relation: str, condition: str, settled: int) -> int:
        """Copy the rows of `relation` that meet `condition`, and give the copy's seq.

        Copies after seq `settled` were never deleted from the table, so their rows are not copied again.
        """
        found, plan = opened
        table = found if isinstance(found, TableSnapshot) else None
        if permissions := self.permissions(found.location):
            permissions.make_folder()
        writer = TableWriter(self.resolver.lake, self.name, table)
        rows = f"SELECT {columns('moved', source.schema, plan.written)} FROM (SELECT * FROM {relation}) moved"
        rows += f" WHERE {condition}"
        if table is None:
            statement = create_statement(
                self.resolver.lake,
                self.name,
                rows,
                location=self.resolver.location,
                partition_by=source.partition_by,
                table_properties=self._properties(plan, is_new=True),
            )
        else:
            writer.set_properties(self._properties(plan, is_new=False))
            writer.widen_schema(plan)
            if since := self._unsettled_since(table, settled, source):
                # Older files do not count: a late row may equal one that was archived long ago.
                recent = f"{condition} AND _metadata.file_modification_time > {literal(since)}"
                copied = f"SELECT {quote_all(plan.written.names)} FROM {self.name.sql} WHERE {recent}"
                rows = gained(f"({netted(rows, copied, plan.written)})")
            statement = f"INSERT INTO {self.name.sql} {rows}"
        metadata = writer.progress.next_load(None, None)
        writer.commit(metadata, statement, self.settings)
        return metadata.seq

    def _properties(self, plan: SchemaPlan, *, is_new: bool) -> dict[str, str]:
        wanted = {
            properties.FORMAT: str(FORMAT),
            properties.ACTION: _ACTION,
            properties.OWNER: self.name.key,
            properties.PROTECTED: "true",
        }
        if self.resolver.location:
            wanted[properties.TARGET] = ownership.target_at(self.resolver.lake, self.name, self.resolver.location)
        if is_new and properties.needs_column_mapping(plan.written):
            wanted[properties.COLUMN_MAPPING] = "name"
        return wanted

    def _unsettled_since(self, table: TableSnapshot, settled: int, source: TableSnapshot) -> datetime | None:
        """The time of the last settled copy, if there are later ones."""
        if table.progress.seq <= settled:
            return None
        for commit in commits(self.resolver.lake, table.location):
            metadata = CommitMetadata.of(commit)
            if metadata and not metadata.carried_forward and metadata.seq <= settled:
                return commit.time
        # A `copy` that was rebuilt has left out what the archive had by then, so an equal row is one more.
        history = commits(self.resolver.lake, source.location)
        made = next((commit for commit in history if "AS SELECT" in commit.operation), None)
        if made and source.action == "copy" and (metadata := CommitMetadata.of(made)) and not metadata.repair:
            return made.time
        return datetime.fromtimestamp(0, timezone.utc)


def check_housekeeping(
    session: Session, config: Housekeeping, partitions: list[T.StructField], table_properties: Mapping[str, str]
) -> None:
    append_only = any(
        (key.lower(), value.lower()) == ("delta.appendonly", "true") for key, value in table_properties.items()
    )
    row = ", ".join(f"CAST(NULL AS {ddl(field.dataType)}) AS {quote(field.name)}" for field in partitions) or "NULL"
    for key, condition in config.model_dump(exclude_none=True).items():
        if key != "compact" and not partitions:
            raise ValidationFailed(
                f"housekeeping's {key} works on partitions, and the table has none.", "Set partition_by."
            )
        if key != "compact" and append_only:
            raise ValidationFailed(
                f"housekeeping's {key} deletes rows, which delta.appendOnly forbids.", "Remove either."
            )
        try:
            # Inside a lambda, Spark also refuses subqueries and anything that is not a boolean.
            listing.query_fields(
                session, f"SELECT 1 FROM (SELECT {row}) WHERE exists(array(1), _each -> {enclosed(condition)})"
            )
        except SparkError as error:
            reason = str(error).split(" SQLSTATE")[0]
            raise ValidationFailed(
                f"housekeeping's {key} is not a condition on the partition columns "
                f"({', '.join(field.name for field in partitions) or 'there are none'}): {reason}",
                "Write an expression that is true or false, and uses no other column and no subquery.",
            ) from None


class PartitionRetention:
    def __init__(self, lake: Lake, table: TableSnapshot, writer: TableWriter, settings: Mapping[str, str]) -> None:
        self._lake, self._table, self._writer, self._settings = lake, table, writer, settings

    def archive(self, condition: str, archive: Archive) -> None:
        count, rows = self._removable(enclosed(condition))
        if not count:
            return
        table, progress = self._table, self._writer.progress
        settled = ((progress.metadata and progress.metadata.model_extra) or {}).get(_ARCHIVED, 0)
        opened = archive.open()
        if read_progress(commits(self._lake, table.location)).seq != progress.seq:
            # A later load may have archived these rows already.
            raise CommitConflict("another load has committed")
        copy = archive.copy(opened, table, table.name.sql, rows, settled)
        deleted = self._delete(rows, {_ARCHIVED: copy})
        if deleted > table.progress.version + 1:
            # The txnVersion holds back loads only. What another writer added meanwhile has been deleted too.
            before = f"{table.name.sql} VERSION AS OF {deleted - 1}"
            archive.copy(archive.open(), table, before, rows, settled)
        self._lake.log(f"{table.name}: moved {self._shown(count)} to {archive.name}.")

    def retain(self, condition: str) -> None:
        count, rows = self._removable(f"NOT {enclosed(condition)}")
        if count:
            self._delete(rows, {})
            self._lake.log(f"{self._table.name}: deleted {self._shown(count)} that housekeeping does not retain.")

    def compact(self, condition: str) -> None:
        """Delta commits only if it finds files to merge."""
        statement = f"OPTIMIZE {self._table.name.sql}"
        if self._table.partition_by:
            statement += f" WHERE {enclosed(condition)}"
        elif not self._lake.session.rows(f"SELECT 1 WHERE {enclosed(condition)}"):
            return
        # Files that were split again would be compacted again on every run.
        self._writer.maintain(statement, {**self._settings, MAX_RECORDS: "0"})

    def _removable(self, condition: str) -> tuple[int, str]:
        """How many partitions have rows to give up, and a condition for those rows that no clock can change."""
        table = self._table
        # Without its open version, a key would come back as new with the next load.
        closed = [f"NOT ({table.history.is_open('')})"] if table.history else []
        rows = f"{table.name.sql} WHERE {all_of([condition, *closed])}"
        partitions = self._lake.session.rows(f"SELECT DISTINCT {quote_all(table.partition_by)} FROM {rows}")
        named = (all_of(f"{quote(name)} <=> {literal(value)}" for name, value in each.items()) for each in partitions)
        return len(partitions), all_of([any_of(named), *closed])

    def _delete(self, rows: str, notes: Mapping[str, int]) -> int:
        """Under a txnVersion, so that it cannot take rows which a later load has brought. Gives the version."""
        metadata = self._writer.progress.next_carried_forward(**notes)
        return self._writer.commit(metadata, f"DELETE FROM {self._table.name.sql} WHERE {rows}", self._settings).version

    def _shown(self, count: int) -> str:
        what = "the closed versions of " if properties.HISTORY in self._table.properties else ""
        return f"{what}{count} partition{'' if count == 1 else 's'}"
