"""`dbt run` on a stream: what is there now, and no more."""

from __future__ import annotations

from functools import cached_property

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.audit.record import OK, AuditRecord
from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.stream import STREAM, StreamConfig
from dbt_smartlake.delta.schema.types import columns
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ConfigError, NoData, ValidationFailed
from dbt_smartlake.materializations.stream.offsets import RENEWAL
from dbt_smartlake.materializations.stream.query import SupersededByOtherRun
from dbt_smartlake.materializations.stream.restart_loop import QueryRestartLoop
from dbt_smartlake.materializations.stream.status_files import is_started
from dbt_smartlake.merge.duplicate_keys import check_keys_are_unique
from dbt_smartlake.pipeline.materialization import Materialization, Plan
from dbt_smartlake.pipeline.strategy import LoadContext, LoadStrategy, WritePlan
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.run_condition import RunCondition
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import TableName


class StreamTable(LoadStrategy[StreamConfig]):
    """A stream's own table as the pipeline sees it: a load without rows makes it, changes its columns and keeps it."""

    name = STREAM
    config_class = StreamConfig

    @property
    def merges(self) -> bool:
        return bool(self.config.unique_key)

    def check_table(self, session: Session, table: TableSnapshot) -> None:
        if self.config.unique_key and not (table.unique_key and table.action):
            check_keys_are_unique(session, table, self.config.unique_key)

    def is_repeat(self, load: LoadContext) -> bool:
        last = load.table.metadata.reference_timestamp if load.table and load.table.metadata else None
        return last is not None and abs(load.time - last) < RENEWAL

    def changes(self, load: LoadContext) -> WritePlan:
        empty = f"SELECT {columns('new', load.schema.incoming, load.schema.written)} FROM {load.rows} new WHERE FALSE"
        return WritePlan(Counts(), None if load.table else empty)

    def summary(self, counts: Counts) -> str:
        return "the table is ready for its stream"


class Stream(Materialization):
    table_strategy = StreamTable

    @cached_property
    def config(self) -> StreamConfig:
        return pick_config(StreamConfig, self.model.config)

    def locked_table(self) -> TableName:
        """Not the table itself, whose lock is taken meanwhile by the load that makes or maintains it."""
        return self.model.relation.beside(f"{self.model.relation.name} (stream)")

    def plan(self, record: AuditRecord) -> Plan:
        lake, model, run, config = self.lake, self.model, self.run, self.config
        if is_started(lake.profile, model.relation.key):
            if (run.full_refresh and config.allow_full_refresh) or model.name in run.confirm_repair:
                raise ValidationFailed(
                    "The stream is running.", f"Stop it first, with `smartlake stream stop {model.name}`."
                )
            raise NoData("the stream is running")
        if config.execution_condition and not run.empty_or_sample:
            binder = Binder(lake.session, lake.profile, model.input)
            RunCondition(lake, run, config, model.inputs, binder, None, "").check()
        return self._batches

    def check(self, plan: Plan) -> None:
        """Each batch is checked on the server, so a dry run would have nothing to show."""
        if not self._batches.is_staged:
            raise ConfigError(
                "A stream cannot be planned, since its batches are worked out only as they are written. "
                f"`smartlake stream status {self.model.name}` says how far a started stream lags."
            )

    def record(self, record: AuditRecord) -> None:
        """Each batch has its own row in the loads log, so the run needs one only if it fails or finds nothing."""
        if record.state != OK:
            super().record(record)

    @cached_property
    def _batches(self) -> PendingBatches:
        """The same for every attempt, so that a rebuild or a repair is made once."""
        return PendingBatches(self, self.config)


class PendingBatches(QueryRestartLoop, Plan):
    is_staged = False

    def stage(self) -> None:
        self.is_staged = True

    def commit(self) -> None:
        try:
            self.follow()
        except SupersededByOtherRun:
            raise NoData("another run of the stream has taken over") from None
        if not self.metrics.get("rows_read"):
            raise NoData(f"{self.model.inputs[0].name} has nothing new")
        self.summary = self.described(self.metrics) + (f" ({self.batches} batches)" if self.batches > 1 else "")
