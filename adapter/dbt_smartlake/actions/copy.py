"""`copy`: the model's rows overwrite the table's, are appended to them or are merged with them."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, model_validator
from pyspark.sql import types as T

from dbt_smartlake.actions.base import Action, Changes, Counts, Load
from dbt_smartlake.actions.keyed import check_keys_are_unique
from dbt_smartlake.actions.merging import MergeOptions, merge_changes
from dbt_smartlake.checks.protection import refuse_replacement
from dbt_smartlake.config.base import Names
from dbt_smartlake.config.model import TableConfig
from dbt_smartlake.engine.session import Session
from dbt_smartlake.errors import LoadRefused
from dbt_smartlake.inputs import partitions as parts
from dbt_smartlake.inputs.batch import Effect
from dbt_smartlake.sql import all_of, quote, quote_all
from dbt_smartlake.tables.table import Table
from dbt_smartlake.tables.types import columns

_OVERWRITE_MODE = "spark.sql.sources.partitionOverwriteMode"


class CopyConfig(TableConfig):
    save_mode: Annotated[Literal["overwrite", "append", "merge"], BeforeValidator(lambda v: str(v).lower())] = (
        "overwrite"
    )
    save_mode_options: MergeOptions | None = None
    sequence_by: Names = []
    delete_data_after_read: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> CopyConfig:
        if self.save_mode == "merge" and not self.unique_key:
            raise ValueError("save_mode: merge needs a unique_key.")
        if self.save_mode_options and self.save_mode != "merge":
            raise ValueError(
                f"save_mode_options apply to save_mode: merge, not to {self.save_mode}. Set it, or remove them."
            )
        return self


class Copy(Action[CopyConfig]):
    name = "copy"
    config_class = CopyConfig

    @property
    def effect(self) -> Effect:
        return {"overwrite": Effect.OVERWRITES, "append": Effect.APPENDS, "merge": Effect.MERGES}[self.config.save_mode]

    @property
    def protected(self) -> bool:
        return self.effect is not Effect.OVERWRITES or self.deletes_input

    @property
    def deletes_input(self) -> bool:
        return self.config.delete_data_after_read

    def unstored_columns(self, incoming: T.StructType, stored: T.StructType | None) -> list[str]:
        return (self.config.save_mode_options or MergeOptions()).unstored(incoming, stored)

    def check_table(self, session: Session, table: Table) -> None:
        before = table.marker.save_mode if table.marker else None
        if self.effect is Effect.OVERWRITES and table.protected and before not in (None, "overwrite"):
            raise refuse_replacement(table, "save_mode: overwrite")
        if self.effect is Effect.MERGES and (before != "merge" or not table.unique_key):
            check_keys_are_unique(session, table, self.config.unique_key)

    def changes(self, load: Load) -> Changes:
        config, session = self.config, load.session
        if self.effect is Effect.MERGES:
            options = config.save_mode_options or MergeOptions()
            changes = merge_changes(load, options, config.unique_key, config.sequence_by)
            self.check_not_emptied(changes.counts, "delete all {} rows")
            return changes
        typed = f"SELECT {columns('new', load.schema.incoming, load.schema.written)} FROM {load.rows} new"
        rows = session.freeze(typed, "rows")
        named = load.partitions() if self._is_confined(load) else None
        inside = parts.within(named, load.schema.written.fields) if named else "TRUE"
        found = session.rows(
            f"SELECT * FROM (SELECT count(*) AS n, count_if(NOT {inside}) AS outside FROM {rows}) "
            f"CROSS JOIN ({self._replaced(load, rows, inside)})"
        )[0]
        if named and found["outside"]:
            example = session.rows(f"SELECT {quote_all(named[0])} FROM {rows} WHERE NOT {inside} LIMIT 1")
            raise LoadRefused(
                f"{found['outside']} rows lie outside the partitions of this load ({parts.listed(named)}), "
                f"such as {parts.listed(example)}.",
                "Filter the model to those partitions, or name the others too.",
            )
        counts = Counts(found["n"], found["n"], 0, found["replaced"], 0, found["n"], found["stored"])
        if self.protected:
            self.check_not_emptied(counts, "delete all {} rows")
        if load.table is None:
            return Changes(counts, f"SELECT * FROM {rows}")
        if not found["n"] and not found["replaced"]:
            return Changes(counts, None)
        table, listed = load.table.name.sql, quote_all(load.schema.written.names)
        if self.effect is Effect.APPENDS:
            return Changes(counts, f"INSERT INTO {table} ({listed}) SELECT * FROM {rows}")
        if named:
            return Changes(
                counts, f"INSERT INTO {table} REPLACE WHERE {inside} SELECT * FROM {rows}", {_OVERWRITE_MODE: "static"}
            )
        mode = "dynamic" if load.table.partition_by else "static"
        return Changes(counts, f"INSERT OVERWRITE {table} ({listed}) SELECT * FROM {rows}", {_OVERWRITE_MODE: mode})

    def summary(self, counts: Counts) -> str:
        if self.effect is Effect.MERGES:
            return super().summary(counts)
        if self.effect is Effect.APPENDS:
            return f"{counts.rows_inserted} appended"
        return f"{counts.rows_inserted} written, {counts.rows_deleted} replaced"

    def _is_confined(self, load: Load) -> bool:
        """An append is too where the run names the table's partitions: an input that is not split alike comes whole."""
        if self.effect is Effect.OVERWRITES:
            return True
        mode, named = self.config.execution_mode, load.scope.partitions
        if not named or self.deletes_input or (mode and mode.type != "fail_if_no_partition_values"):
            return False
        return {name.lower() for name in named[0]} <= {name.lower() for name in self.config.partition_by}

    def _replaced(self, load: Load, rows: str, inside: str) -> str:
        table = load.table
        if table is None or self.effect is Effect.APPENDS:
            return "SELECT 0 AS replaced, 0 AS stored"
        stored = f"(SELECT {columns('existing', table.schema, load.schema.written)} FROM {table.name.sql} existing)"
        if load.scope.partitions or not table.partition_by:
            return f"SELECT count_if({inside}) AS replaced, count(*) AS stored FROM {stored}"
        same = all_of(f"old.{quote(name)} <=> new.{quote(name)}" for name in table.partition_by)
        present = f"SELECT DISTINCT TRUE AS _smartlake_hit, {quote_all(table.partition_by)} FROM {rows}"
        joined = f"{stored} old LEFT JOIN ({present}) new ON {same}"
        return f"SELECT count(_smartlake_hit) AS replaced, count(*) AS stored FROM {joined}"
