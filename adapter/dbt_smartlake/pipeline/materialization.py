"""What the runner asks of a materialization: a plan, which it then checks and commits."""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any

from dbt_smartlake.audit.metrics import Counts, metrics_before_commit
from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.checks.metrics import check_metrics
from dbt_smartlake.config.run import Run
from dbt_smartlake.lineage.attempt import Attempt
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import TableName


class Plan(abc.ABC):
    """What one load would do. A dry run stops after `check`, and leaves out `stage`."""

    #: The result line, such as "2 new, 1 changed, 0 deleted".
    summary: str = ""
    counts: Counts = Counts()
    #: The `metrics_fail_condition` that applies to it.
    fail_condition: str | None = None
    #: Whether the run goes on to another load of the model.
    more: bool = False
    #: How many dated extracts it loads, if it loads any.
    extracts: int = 1

    @property
    def metrics(self) -> dict[str, float]:
        """As far as they are known by now. They are read before the check, and again after the commit."""
        return metrics_before_commit(self.counts)

    def sample(self, limit: int) -> list[dict[str, Any]]:
        """Up to `limit` rows for each kind of change, which the first column, `change`, names."""
        return []

    def stage(self) -> None:  # noqa: B027
        """Write, where no reader looks, what the metrics are taken from."""

    def abort(self, error: BaseException) -> None:  # noqa: B027
        """Clear up after `stage`, since it, the check or the commit has failed."""

    @abc.abstractmethod
    def commit(self) -> None:
        """Raises `CommitConflict` if another writer was first, and the runner then asks for a new plan."""

    def after_commit(self) -> None:  # noqa: B027
        """Steps that are safe to repeat, since a run may be killed among them."""


def sample_rows(session: Session, query: str, limit: int) -> list[dict[str, Any]]:
    """For `Plan.sample`, from a query whose first column is `change`."""
    numbered = f"SELECT *, row_number() OVER (PARTITION BY `change` ORDER BY 1) AS _smartlake_row FROM ({query})"
    first = f"SELECT * EXCEPT (_smartlake_row) FROM ({numbered}) WHERE _smartlake_row <= {limit}"
    return session.rows(f"SELECT CAST(`change` AS STRING), * EXCEPT (`change`) FROM ({first}) ORDER BY 1")


class Materialization(abc.ABC):
    def __init__(self, lake: Lake, model: Model, run: Run) -> None:
        self.lake, self.model, self.run = lake, model, run

    def locked_table(self) -> TableName:
        return self.model.relation

    @abc.abstractmethod
    def plan(self, record: AuditRecord) -> Plan:
        """Read and check, and change no rows. Raises `NoData` if there is nothing to do.

        `record` goes to the loads log however the attempt ends, so fill it in as things become known.
        """

    def check(self, plan: Plan) -> None:
        if not self.run.empty_or_sample:
            check_metrics(self.lake.session, self.model.name, plan.fail_condition, plan.metrics)

    def without_data(self) -> None:  # noqa: B027
        """What is left to do after `plan` has raised `NoData`. Safe to repeat."""

    def close(self) -> None:  # noqa: B027
        """Give up what the plans hold open, however the run has ended."""

    def new_record(self) -> AuditRecord:
        model, feed = self.model, self.model.config.get("feed")
        inputs = [each.name for each in model.inputs]
        return AuditRecord(
            model.relation, model.name, model.action, self.run, None if feed is None else str(feed), inputs
        )

    def lineage(self, record: AuditRecord, table: TableName | None = None) -> Attempt:
        """`table` gets the rows, where that is not the model's own."""
        return Attempt(self.lake, record, table or self.model.relation, self.model.inputs, self.model.config)

    def record(self, record: AuditRecord) -> None:
        """Hand an attempt that has ended to the loads log."""
        self.lake.record(record)

    def summary_of_several(self, counts: Counts, metrics: Mapping[str, float]) -> str:
        """The result line of a run that made several loads."""
        return f"{counts.records_written} rows written"
