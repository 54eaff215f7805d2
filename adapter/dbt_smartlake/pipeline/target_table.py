"""The pipeline's "open" step: which table a load continues, replaces or must leave alone."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.checks.protection import HOW_TO_REBUILD, refuse_replacement
from dbt_smartlake.config.job_variables import ci_schema
from dbt_smartlake.config.materializations.common import TableConfig
from dbt_smartlake.config.materializations.files import TRANSFER, TRANSFORM
from dbt_smartlake.config.materializations.stream import STREAM
from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.config.run import Run, how_to_confirm
from dbt_smartlake.delta.catalog import ownership
from dbt_smartlake.delta.catalog.creation import create_statement
from dbt_smartlake.delta.catalog.resolve import MissingTable, TableResolver
from dbt_smartlake.delta.log.commit_metadata import FORMAT, MAX_PARTITIONS
from dbt_smartlake.delta.log.history import Commit
from dbt_smartlake.delta.log.past_loads import lineage
from dbt_smartlake.delta.schema.evolution import SchemaPlan, plan_schema
from dbt_smartlake.delta.schema.types import find, resolve
from dbt_smartlake.delta.table import portable, properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.delta.table.writer import CommitConflict, TableWriter
from dbt_smartlake.errors import TablePaused, ValidationFailed
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.strategy import LoadStrategy
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.state.erased_keys import ErasedKeys
from dbt_smartlake.state.pending_alter import PendingAlter


def configured_location(lake: Lake, name: TableName, location: str | None, connection: str | None) -> str | None:
    """None leaves it to the catalog, as a CI run always does."""
    if ci_schema() or (location is None and lake.profile.connection(connection).path_prefix is None):
        return None
    return ownership.resolve_location(lake, location or name.key.replace(".", "/"), connection, name.catalog)


class TargetTable:
    def __init__(
        self,
        lake: Lake,
        model: Model,
        strategy: LoadStrategy[Any],
        run: Run,
        model_schema: Callable[[], T.StructType],
    ) -> None:
        self.lake, self.model, self.strategy, self.run = lake, model, strategy, run
        self.config: TableConfig = strategy.config
        #: Whether the user has agreed to let this run through a check that asks for it, and how they can.
        self.confirmed, self.how_to_confirm = model.name in run.confirm_repair, how_to_confirm(model.name)
        self.resolver = TableResolver(
            lake,
            model.relation,
            configured_location(lake, model.relation, self.config.location, self.config.connection),
            must_confirm=strategy.protected and not self.confirmed,
            model_name=model.name,
            model_schema=model_schema,
            may_take_over=self.confirmed and not run.empty_or_sample,
            connection=self.config.connection,
        )
        found = self.resolver.open()
        if isinstance(found, TableSnapshot) and ErasedKeys(lake, model.relation).follow(found):
            found = reopen(lake, found.name)
        self._pending = PendingAlter.of(found) if isinstance(found, TableSnapshot) else None
        found = self._admitted(found) if isinstance(found, TableSnapshot) else found
        #: Where the table is, or will be.
        self.location = found.location
        self._replaces_view = isinstance(found, MissingTable) and found.view
        #: The table that is there now.
        self.existing = found if isinstance(found, TableSnapshot) else None
        #: The table that the load builds on. None for a first load and for a rebuild.
        self.continued = None if self.existing is None or self._rebuilds(self.existing) else self.existing
        self.metadata = self.continued.metadata if self.continued else None
        #: Whether the run is under --empty or --sample, and the table holds real rows.
        self.is_skipped = bool(run.empty_or_sample and self.existing and not self.existing.is_placeholder)
        #: Whether the load in hand goes into the table's past.
        self.is_late = False
        strategy.adapt_to(lake.session, self.continued)
        if self.continued and not self.is_skipped:
            self._check_continuable(self.continued)
        self.writer = TableWriter(lake, model.relation, self.existing)

    def has_loaded(self, partitions: Sequence[Partition]) -> bool:
        """Whether this run has, by an attempt that then failed or was killed, or by a task that is now repeated."""
        table, run = self.continued, self.run
        loads = lineage(self.lake, table.name, table.location, table.metadata) if table else ()
        return any(
            (load.run_id, load.partitions) == (run.run_id, list(partitions[:MAX_PARTITIONS]))
            # One run may load several times that it names, as a backfill does.
            and (
                not run.names_time or load.attempt < run.attempt or load.reference_timestamp == run.reference_timestamp
            )
            for load in itertools.islice(loads, 1 if run.is_new else None)
            if not (load.is_placeholder or load.idempotency_key or load.repair)
        )

    def plan_schema(self, incoming: T.StructType) -> SchemaPlan:
        meta = self.strategy.meta_columns()
        for key, field in meta.items():
            if find(incoming, field.name):
                raise ValidationFailed(
                    f"The model returns a column named {field.name}, which {self.strategy.name} adds itself.",
                    f"Rename the model's column, or set {key} to another name.",
                )
        table = self.continued
        ours = T.StructType(list(meta.values()))
        stored = T.StructType([field for field in table.schema if not find(ours, field.name)]) if table else None
        # What an old extract lacks has not been deleted. It may not have been there yet.
        keeping = dict.fromkeys(("ignore_old_deleted_columns", "ignore_old_deleted_nested_columns"), False)
        plan = plan_schema(stored, incoming, self.config.model_copy(update=keeping) if self.is_late else self.config)
        chosen = {**(self.existing.properties if self.existing else {}), **self.config.tblproperties}
        portable.check_change(self.lake.profile, plan, chosen, portable.BY_ALTER)
        portable.check_names(self.lake.profile, ours, chosen)
        partition_by = self.partition_by(plan)
        if table and partition_by != table.partition_by:
            raise ValidationFailed(
                f"The table is partitioned by ({', '.join(table.partition_by)}), but partition_by says "
                f"({', '.join(partition_by)}).",
                f"Set partition_by back, or change the table with `smartlake alter`. {self._how_to_rebuild()}",
            )
        return plan

    def properties(self, plan: SchemaPlan) -> dict[str, str]:
        strategy, config = self.strategy, self.config
        stored = self.continued.properties if self.continued else {}
        wanted = {
            properties.FORMAT: str(FORMAT),
            properties.ACTION: strategy.name,
            properties.OWNER: self.model.relation.key,
            properties.PROTECTED: str(strategy.protected).lower(),
            properties.UNIQUE_KEY: json.dumps(resolve(plan.final, config.unique_key, "unique_key")),
            **strategy.properties(),
        }
        if self.resolver.location or properties.TARGET in stored:
            wanted[properties.TARGET] = ownership.target_at(self.lake, self.model.relation, self.location)
        before = self.existing.properties if self.existing else {}
        wanted |= {
            key: before[key]
            for key in (properties.ERASED, properties.RENAMED, properties.FORMER_OWNERS)
            if key in before
        }
        decided = {key.lower() for key in (*config.tblproperties, *stored)}
        if strategy.merges and properties.DELETION_VECTORS.lower() not in decided:
            wanted[properties.DELETION_VECTORS] = str(not self.lake.profile.portable_tables).lower()
        if strategy.keeps_corrections:  # It saves comparing two versions of the whole table after each load.
            wanted[properties.CHANGE_FEED] = "true"
        if self.continued is None and properties.needs_column_mapping(self.whole_schema(plan)):
            wanted[properties.COLUMN_MAPPING] = "name"
        return {**wanted, **config.tblproperties}

    def create_statement(self, rows: str, plan: SchemaPlan) -> str:
        if self._replaces_view:
            self.lake.session.sql(f"DROP VIEW IF EXISTS {self.model.relation.sql}")
        if self.existing is None:
            self.lake.log(f"{self.model.relation}: there is no table yet, so it is created in {self.location}.")
        return create_statement(
            self.lake,
            self.model.relation,
            rows,
            replace=self.existing is not None,
            # A table that is replaced stays where it is.
            location=None if self.existing else self.resolver.location,
            partition_by=self.partition_by(plan),
            table_properties=properties.around_creation(self.properties(plan))[0],
        )

    def finish_creation(self, plan: SchemaPlan) -> None:
        """After the commit of `create_statement`. If it is left undone, the next load does it."""
        if later := properties.around_creation(self.properties(plan))[1]:
            self.writer.forget_properties()
            with suppress(CommitConflict):
                self.writer.set_properties(later)

    def commit(self, record: AuditRecord, statement: str, settings: Mapping[str, str], **fields: Any) -> Commit:
        """Write the next load. `fields` are those of its commit metadata that the run and `record` do not give."""
        fields |= {"fingerprint": record.fingerprint, "feed": record.feed, "partitions": record.partitions}
        metadata = self.writer.progress.next_load(self.metadata, self.run, **fields)
        commit = self.writer.commit(metadata, statement, settings)
        record.note_commit(self.writer)
        return commit

    def whole_schema(self, plan: SchemaPlan) -> T.StructType:
        """The table's columns while the load is written, meta columns included."""
        return T.StructType([*plan.written, *self.strategy.meta_columns().values()])

    def partition_by(self, plan: SchemaPlan) -> list[str]:
        return resolve(self.whole_schema(plan), self.config.partition_by, "partition_by")

    def _admitted(self, table: TableSnapshot) -> TableSnapshot:
        """Stop at a pause, and finish a change that `smartlake alter` left to this load."""
        pending, reason = self._pending, table.properties.get(properties.PAUSED)
        if reason is not None and not (pending and pending.run_id == self.run.run_id):
            if not self.run.empty_or_sample:
                TableWriter(self.lake, table.name, table).carry_metadata_forward(table)
            raise TablePaused(reason)
        narrowed = self.run.partition_values and not (self.config.execution_mode or self.run.empty_or_sample)
        if pending and pending.recreate and narrowed and self.strategy.name not in (STREAM, TRANSFER, TRANSFORM):
            raise ValidationFailed(
                f"The next load replaces all of {table.name}, and this run would read only some partitions.",
                "Run the model once without partition_values.",
            )
        if pending is None or pending.recreate or reason is not None or self.run.empty_or_sample:
            return table
        table = pending.apply(self.lake, table, self.run)
        TableWriter(self.lake, table.name, table).unset_properties([properties.ALTER])
        return reopen(self.lake, table.name)

    def _rebuilds(self, table: TableSnapshot) -> bool:
        if table.is_placeholder or (self._pending and self._pending.recreate):
            return True
        if not self.run.full_refresh or self.run.empty_or_sample:
            return False
        if self.config.allow_full_refresh or not (table.protected or self.strategy.protected):
            return True
        self.lake.log(
            f"{self.model.name}: --full-refresh is ignored, because this table cannot be rebuilt from its input. "
            "Set allow_full_refresh: true to allow it."
        )
        return False

    def _how_to_rebuild(self) -> str:
        protected = self.strategy.protected or (self.existing and self.existing.protected)
        return HOW_TO_REBUILD if protected else "To rebuild it, run with --full-refresh."

    def _check_continuable(self, table: TableSnapshot) -> None:
        strategy = self.strategy
        lost = table.progress.expired and properties.OWNER in table.properties
        if lost and getattr(self.config, "change_time", None) and not self.confirmed:
            raise ValidationFailed(
                f"The log of {table.name} has expired, and no longer says which events it has loaded.",
                "Restore a backup. To go on from its versions, without the events that made none, "
                f"{self.how_to_confirm}.",
            )
        if table.protected and (table.action != strategy.name or not strategy.protected):
            raise refuse_replacement(table, f"this {strategy.name} model")
        strategy.check_config(table)
        for key, wanted in strategy.meta_columns().items():
            field = find(table.schema, wanted.name)
            if field is None or field.dataType != wanted.dataType:
                raise ValidationFailed(
                    f"{table.name} exists, and has no {wanted.dataType.simpleString()} column {wanted.name} for "
                    f"{strategy.name} to continue.",
                    f"Set {key} to the column that it has, or give the model another name. {self._how_to_rebuild()}",
                )
        for key, value in strategy.properties().items():
            if json.loads(table.properties.get(key, value).lower()) != json.loads(value.lower()):
                raise ValidationFailed(
                    f"The table was made with {key} = {table.properties[key]}, but the model's config gives {value}.",
                    f"Set the config back. {self._how_to_rebuild()}",
                )
        stored = {name.lower().strip("`") for name in table.unique_key}
        given = {name.lower().strip("`") for name in self.config.unique_key}
        if table.protected and strategy.merges and stored and stored != given:
            raise ValidationFailed(
                f"The table's unique_key is ({', '.join(table.unique_key)}), but the model's is "
                f"({', '.join(self.config.unique_key)}).",
                f"Set unique_key back, or change the table with `smartlake alter`. {self._how_to_rebuild()}",
            )
        strategy.check_table(self.lake.session, table)
