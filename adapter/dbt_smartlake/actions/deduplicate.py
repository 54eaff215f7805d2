"""`deduplicate`: the last record of every key that was ever seen."""

from __future__ import annotations

from pydantic import Field
from pyspark.sql import types as T

from dbt_smartlake.actions.base import Action, Changes, Counts, Load
from dbt_smartlake.actions.keyed import (
    CHANGED,
    IGNORED,
    NEW,
    SAME,
    STATE,
    TIME,
    UNMATCHED,
    Keyed,
    check_keys_are_unique,
)
from dbt_smartlake.actions.repeats import in_sequence
from dbt_smartlake.config.base import Names
from dbt_smartlake.config.model import TableConfig
from dbt_smartlake.engine.session import Session
from dbt_smartlake.sql import assignments, enclosed, insert_clause, literal, quote, select_list
from dbt_smartlake.tables.table import Table


class DeduplicateConfig(TableConfig):
    unique_key: Names = Field(min_length=1)
    sequence_by: Names = []
    update_captured_column_only_when_changed: bool = False
    merge_predicate: str | None = Field(None, min_length=1)
    captured_column: str = Field("captured_at", min_length=1)


class Deduplicate(Action[DeduplicateConfig]):
    name = "deduplicate"
    config_class = DeduplicateConfig

    def technical_columns(self) -> dict[str, T.StructField]:
        return {"captured_column": T.StructField(self.config.captured_column, T.TimestampType())}

    def check_table(self, session: Session, table: Table) -> None:
        if table.action != self.name:
            check_keys_are_unique(session, table, self.config.unique_key)

    def changes(self, load: Load) -> Changes:
        config = self.config
        keyed = Keyed(load, config.unique_key, config.sequence_by)
        older = f"{in_sequence('new', keyed.sequence)} < {in_sequence('existing', keyed.sequence)}"
        same = keyed.same(name for name in load.schema.final.names if name.lower() not in load.scope.dating)
        predicate = enclosed(config.merge_predicate or "TRUE")
        found = keyed.compare(
            f"CASE WHEN {UNMATCHED} THEN '{NEW}' WHEN {older if keyed.sequence else 'FALSE'} THEN '{IGNORED}' "
            f"WHEN {same} THEN '{SAME}' ELSE '{CHANGED}' END",
            where=config.merge_predicate,
        )
        written = (NEW, CHANGED) if config.update_captured_column_only_when_changed else (NEW, CHANGED, SAME)
        count = found.count
        records = sum(count[state] for state in written)
        unchanged = count[SAME] + count[IGNORED]
        counts = Counts(found.rows_read, count[NEW], count[CHANGED], 0, unchanged, records, found.rows_before)
        if load.table is None:
            values = {**keyed.values("new"), config.captured_column: literal(load.time)}
            return keyed.changes(found, counts, f"SELECT {select_list(values)} FROM {found.view} new")
        if not records:
            return keyed.changes(found, counts, None)
        seen = f"greatest(existing.{quote(config.captured_column)}, new.{TIME})"
        # Packed into one struct, the comparison's columns cannot clash with those that merge_predicate names.
        source = keyed.merge_source(found, "struct(found.*) AS _row", dict.fromkeys(written, ("write",)))
        values = {**keyed.values("new._row"), config.captured_column: f"new.{TIME}"}
        updated = {**values, config.captured_column: f"IF(new._row.{STATE} = '{SAME}', {seen}, new.{TIME})"}
        statement = f"""MERGE INTO {load.table.name.sql} existing
USING {source}
ON {keyed.merge_condition("new._row")} AND {predicate}
WHEN MATCHED THEN UPDATE SET {assignments(updated)}
WHEN NOT MATCHED THEN {insert_clause(values)}"""
        return keyed.changes(found, counts, statement)

    def summary(self, counts: Counts) -> str:
        return f"{counts.rows_inserted} new, {counts.rows_updated} changed, {counts.rows_unchanged} unchanged"
