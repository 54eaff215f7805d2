"""What all repairs share: a model's table, and their way through the runner."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone

from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.config.run import Run
from dbt_smartlake.delta.catalog.resolve import A_VIEW, NOT_IN_CATALOG
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.delta.table.writer import CommitConflict, TableWriter
from dbt_smartlake.errors import ConfigError, SmartlakeError, SparkError
from dbt_smartlake.pipeline import runner
from dbt_smartlake.pipeline.materialization import Materialization, Plan
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.state.corrections import Corrections

#: Changes the table under its lock, and gives the message for the loads log.
RepairStep = Callable[[AuditRecord], str]


@dataclass(frozen=True)
class RepairTarget:
    """A model's table, and the run that works on it."""

    lake: Lake
    name: TableName
    model: str
    run: Run

    def table(self, agreed: TableSnapshot | None = None) -> TableSnapshot:
        """`agreed` is the table from which a loss was worked out that the user has agreed to. It must still be so."""
        try:
            table = reopen(self.lake, self.name)
        except SparkError as error:
            if not (error.condition or "").startswith((*NOT_IN_CATALOG, A_VIEW)):
                raise
            raise ConfigError(f"{self.model} has no table {self.name} yet. Run it first.") from None
        if table.properties.get(properties.OWNER, self.name.key) != self.name.key:
            raise ConfigError(f"{self.name} is loaded by {table.properties[properties.OWNER]}. Name that model.")
        if agreed and (agreed.id, agreed.progress.version) != (table.id, table.progress.version):
            raise CommitConflict
        return table

    def writer(self, table: TableSnapshot) -> TableWriter:
        return TableWriter(self.lake, self.name, table)

    def repair(self, kind: str, step: RepairStep, *, retries: bool = False) -> str:
        """A load in flight finishes first. Only a repair that can lose nothing `retries` after a conflict."""
        return runner.run(Repair(self, kind, step, retries)).message


class Repair(Materialization, Plan):
    """It is its own plan: what it would lose is worked out, and agreed to, before the runner gets it."""

    def __init__(self, target: RepairTarget, kind: str, step: RepairStep, retries: bool) -> None:
        super().__init__(target.lake, Model(target.model, target.name, kind, "", {}), target.run)
        self._step, self._retries = step, retries

    def plan(self, record: AuditRecord) -> Plan:
        self._record = record
        return self

    def commit(self) -> None:
        try:
            self.summary = self._step(self._record)
        except CommitConflict:
            if self._retries:
                raise
            raise SmartlakeError(
                f"Someone else wrote to {self.model.relation} meanwhile, so {self.model.action} stopped. Run it again."
            ) from None

    def after_commit(self) -> None:
        with suppress(CommitConflict):  # Another run is at it.
            Corrections(self.lake, self.model.relation).catch_up()

    def record(self, record: AuditRecord) -> None:
        record.metrics = {}
        if record.metadata and not record.metadata.load_id:  # The table's progress is unknown.
            record.metadata = record.version = None
        super().record(record)


def new_run(kind: str, target: str = "") -> Run:
    run_id = f"{kind}-{uuid.uuid4().hex[:12]}"
    return Run(run_id=run_id, attempt=1, reference_timestamp=datetime.now(timezone.utc), target=target)
