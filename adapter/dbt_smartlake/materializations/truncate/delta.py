"""Truncating a Delta table: one DELETE, which only edits the log."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.config.materializations.truncate import TruncateConfig
from dbt_smartlake.delta.catalog.resolve import A_VIEW
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import describe, read_table
from dbt_smartlake.delta.table.writer import TableWriter, conflicts_raised
from dbt_smartlake.errors import ConfigError, SparkError, TablePaused
from dbt_smartlake.materializations.truncate.truncation import Truncation
from dbt_smartlake.pipeline.materialization import Materialization
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName


def loaded_as(lake: Lake, name: TableName) -> TableName | None:
    """The name under which our loads lock the table, which a path or a second catalog entry does not tell."""
    owner = _detail(lake, name)["properties"].get(properties.OWNER)
    return TableName.of_key(owner) if owner else None


class DeltaTable(Truncation):
    def __init__(
        self, of: Materialization, config: TruncateConfig, label: str, name: TableName, record: AuditRecord
    ) -> None:
        super().__init__(of, config, label)
        self._table = table = read_table(self.lake, name, _detail(self.lake, name))
        self.rows, self.location, self.protected, self._record = name.sql, table.location, table.protected, record
        self.partition_columns = T.StructType([table.schema[column] for column in table.partition_by])

    def query(self) -> str:
        return f"SELECT * FROM {self.rows}"

    def select(self) -> None:
        if properties.PAUSED in self._table.properties:
            raise TablePaused(self._table.properties[properties.PAUSED])
        if rows := self.count(self.condition):
            self.note(rows, count_all=True)

    def delete(self) -> None:
        table, record, statement = self._table, self._record, f"DELETE FROM {self.rows} WHERE {self.condition}"
        if properties.OWNER not in table.properties:
            with conflicts_raised():
                self.lake.session.sql(statement)
            return
        inputs = dict(table.metadata.inputs) if table.metadata else {}
        if self.condition == "TRUE":  # Or a history would take its stored events for those of deleted versions.
            inputs.pop("events", None)
        # It takes the next transaction version, so a load that worked from the deleted rows starts again.
        metadata = table.progress.next_change(
            table.metadata,
            record.run,
            inputs=inputs,
            fingerprint="",
            feed=record.feed,
            partitions=[],
            counts=asdict(replace(self.counts, rows_unchanged=0)),
        )
        record.version = TableWriter(self.lake, table.name, table).commit(metadata, statement, {}).version
        # No `record.location`: the log would take the table's loads for this model's.
        if metadata.load_id:
            record.metadata = metadata.model_copy(update={"reference_timestamp": record.run.reference_timestamp})


def _detail(lake: Lake, name: TableName) -> dict[str, Any]:
    try:
        detail = describe(lake, name)
    except SparkError as error:
        if (error.condition or "").startswith((A_VIEW, "DELTA_CANNOT_DESCRIBE_VIEW")):
            raise ConfigError(
                f"{name} is a view, which holds no rows of its own. Nothing was deleted.\nName the table behind it."
            ) from None
        raise
    if detail["format"] != "delta":
        raise ConfigError(
            f"{name} is not a Delta table. Nothing was deleted.\n"
            "To truncate a folder of files, give its location and format in a source's external, or in relation."
        )
    return detail
