"""What follows a load's commit, and the checks that keep it from failing then."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dbt_smartlake.config.maintenance import MAX_RECORDS, Housekeeping, as_settings
from dbt_smartlake.delta.catalog.ownership import registered_location
from dbt_smartlake.delta.maintenance import compaction, partition_retention, vacuum
from dbt_smartlake.delta.maintenance.partition_retention import Archive, PartitionRetention, archive_name
from dbt_smartlake.delta.schema.evolution import SchemaPlan
from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.delta.table.persist_docs import comment_statements
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.delta.table.writer import CommitConflict, TableWriter
from dbt_smartlake.errors import SmartlakeError, SparkError
from dbt_smartlake.pipeline.strategy import ArchiveRule
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.spark.permissions import FolderPermissions, configured_permissions
from dbt_smartlake.sql.quoting import enclosed
from dbt_smartlake.state.corrections import Corrections
from dbt_smartlake.state.permissions import apply_to_state_tables, guard_state_tables


class TableMaintenance:
    def __init__(self, target: TargetTable) -> None:
        self._target, self._lake, self._model, self._config = target, target.lake, target.model, target.config
        self._housekeeping = target.config.housekeeping or Housekeeping()
        #: Session settings for the statements that write rows.
        self.settings = as_settings(target.config.write_options)
        self._checked = self._loaded = False
        #: Set by `check`, where the load's rows must neither repeat nor lose what belongs in the archive.
        self.archive_rule: ArchiveRule | None = None

    def check(self, plan: SchemaPlan) -> None:
        """Before anything is written."""
        config, target = self._config, self._target
        wanted = {**(target.continued.properties if target.continued else {}), **config.tblproperties}
        if config.retention_hours is not None:
            vacuum.check_retention(self._lake, config.retention_hours, wanted, is_new=target.continued is None)
        if permissions := self.permissions(target.location):
            permissions.check()
        schema = target.whole_schema(plan)
        partition_by = [schema[name] for name in target.partition_by(plan)]
        partition_retention.check_housekeeping(self._lake.session, self._housekeeping, partition_by, wanted)
        if (due := self._housekeeping.archive) and not target.run.empty_or_sample:
            found, _ = Archive(target.resolver, schema, self.settings, self.permissions).open()
            # Where a column such as captured_at splits the table, a row that comes again lands in a new partition.
            if all(find(plan.incoming, field.name) for field in partition_by):
                self.archive_rule = ArchiveRule(due, partition_by, found if isinstance(found, TableSnapshot) else None)
        self._checked = True

    def make_folder(self) -> None:
        """Before the commit, so that no file is ever more readable than the `acl` says."""
        if permissions := self.permissions(self._target.location):
            permissions.make_folder()
            guard_state_tables(self._lake, self._model.relation, permissions)

    def keep_corrections(self) -> None:
        """Before a commit and after it, and so before any file of an earlier version is removed."""
        if self._target.strategy.keeps_corrections and not self._target.run.empty_or_sample:
            with suppress(CommitConflict):  # Another run is at it.
                Corrections(self._lake, self._model.relation).catch_up(begin=True)

    def compact(self) -> None:
        """After a merge, unless the model says how its files are to be kept. It only saves time, so it may fail."""
        target, table = self._target, self._target.continued
        if table is None or target.run.empty_or_sample or self._housekeeping.compact or MAX_RECORDS in self.settings:
            return
        try:
            compaction.compact_if_due(self._lake, table, target.writer, self.settings)
        except (CommitConflict, SparkError) as error:
            self._lake.log(f"{self._model.name}: the load is committed, but compacting its files failed: {error}")

    def maintain(self) -> None:
        """After the commit, and after a run that found nothing to load for a table that exists. Safe to repeat."""
        if self._target.is_skipped:
            return
        before, writer = self._target.existing, self._target.writer
        self._loaded = before is None or writer.progress.seq > before.progress.seq
        try:
            with self._step("persist_docs"):
                self._persist_docs(writer)
            if not (self._target.run.empty_or_sample or self._target.run.skips_housekeeping):
                if table := self._target.continued:
                    with self._step("keeping its progress"):
                        writer.carry_metadata_forward(table)
                with self._step("housekeeping"):
                    self._keep_house(writer)
                if self._config.retention_hours is not None:
                    with self._step("retention_hours"):
                        vacuum.vacuum(self._lake, self._model.relation, writer, self._config.retention_hours)
        finally:
            with self._step("acl"):
                self._apply_acl(writer)

    @contextmanager
    def _step(self, key: str) -> Iterator[None]:
        try:
            yield
        except CommitConflict:
            # It must not reach the runner, which would repeat a load that has committed.
            self._lake.log(f"{self._model.name}: another writer is at work, so {key} is left to the next run.")
        except SmartlakeError as error:
            reason = str(error).replace(" Nothing was written.", "")
            state = "the load is committed" if self._loaded else "there was nothing to load"
            error.args = (f"{self._model.name}: {state}, but {key} failed. The next run tries it again.\n{reason}",)
            raise

    def _persist_docs(self, writer: TableWriter) -> None:
        model, wanted = self._model, self._model.config.get("persist_docs") or {}
        description = model.description if wanted.get("relation") else ""
        columns = model.column_descriptions if wanted.get("columns") else {}
        if description or columns:
            table = reopen(self._lake, self._model.relation)
            for statement in comment_statements(table.name, table.comment, table.schema, description, columns):
                writer.maintain(statement)

    def _keep_house(self, writer: TableWriter) -> None:
        rules = self._housekeeping
        if not (rules.archive or rules.retain or rules.compact):
            return
        table = reopen(self._lake, self._model.relation)
        if not self._checked:  # A run with nothing to load never gets to `check`.
            partitions = [table.schema[name] for name in table.partition_by]
            partition_retention.check_housekeeping(self._lake.session, rules, partitions, table.properties)
        retention = PartitionRetention(self._lake, table, writer, self.settings)
        # First, so that a partition which meets both conditions is not lost.
        if rules.archive:
            archive = Archive(self._target.resolver, table.schema, self.settings, self.permissions)
            retention.archive(rules.archive, archive)
        if rules.retain:
            retention.retain(rules.retain)
            if self._target.strategy.keeps_corrections:
                Corrections(self._lake, table.name).forget(table, f"NOT {enclosed(rules.retain)}")
        if rules.compact:
            retention.compact(rules.compact)

    def _apply_acl(self, writer: TableWriter) -> None:
        if writer.location and (permissions := self.permissions(writer.location)):
            permissions.apply()
            apply_to_state_tables(self._lake, self._model.relation, permissions)
            archive = self._housekeeping.archive and registered_location(self._lake, archive_name(self._model.relation))
            if archive and (permissions := self.permissions(archive)):
                permissions.apply()

    def permissions(self, location: str) -> FolderPermissions | None:
        acl = self._config.acl or self._lake.profile.connection(self._config.connection).acl
        return configured_permissions(self._lake, acl, location)
