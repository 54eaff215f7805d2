"""A change of a table's shape that the user has agreed to. It is kept in a table property until it is done.

Each step looks at the table as it is, so whoever finds the property can finish the job.
"""

from __future__ import annotations

import json
import uuid
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ConfigDict
from pyspark.sql import types as T

from dbt_smartlake.config.run import Run
from dbt_smartlake.delta.log.commit_metadata import FORMAT, check_format
from dbt_smartlake.delta.schema.evolution import common_type
from dbt_smartlake.delta.schema.types import columns, ddl, find, renamed, storable, storable_schema
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, count_rows, reopen
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import quote, select_list
from dbt_smartlake.state.corrections import Corrections
from dbt_smartlake.state.erased_keys import ErasedKeys
from dbt_smartlake.state.event_store import reshaped_events
from dbt_smartlake.state.history_refill import Refill
from dbt_smartlake.state.repair_commit import finish_rewrite, rewrite


class PendingAlter(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    format: int = FORMAT
    #: The next load replaces the table, and nothing else here applies.
    recreate: bool = False
    #: The whole schema to be, as Spark's JSON.
    columns: dict[str, Any] = {}
    renames: dict[str, str] = {}
    partition_by: list[str] = []
    unique_key: list[str] = []
    refill: Refill | None = None
    #: Under `portable_tables`: the rows are written anew where Delta would need a feature to keep them.
    portable: bool = False
    #: The one run that may load the table while it is paused for this change.
    run_id: str = ""
    backup: str | None = None

    @staticmethod
    def of(table: TableSnapshot) -> PendingAlter | None:
        if properties.ALTER not in table.properties:
            return None
        values = json.loads(table.properties[properties.ALTER])
        check_format(values.get("format"), f"The pending change of {table.name}")
        return PendingAlter.model_validate(values)

    @property
    def wanted(self) -> T.StructType:
        return T.StructType.fromJson(self.columns)

    def differences(self, table: TableSnapshot) -> Differences:
        renames = {old: new for old, new in self.renames.items() if find(table.schema, old)}
        have, wanted = renamed(storable_schema(table.schema), renames), self.wanted
        pairs = [(field, find(have, field.name)) for field in wanted]
        kept = [field.name.lower() for field in have if find(wanted, field.name)]
        retyped = [(old, field) for field, old in pairs if old and old.dataType != field.dataType]
        new_name = {old.lower(): new.lower() for old, new in renames.items()}

        def changed(before: list[str], after: list[str]) -> bool:
            return [new_name.get(name.lower(), name.lower()) for name in before] != [name.lower() for name in after]

        return Differences(
            renames,
            [field for field, old in pairs if old is None],
            [field for field in have if not find(wanted, field.name)],
            retyped,
            kept != [field.name.lower() for field, old in pairs if old],
            changed(sorted(table.unique_key), sorted(self.unique_key)),
            changed(table.partition_by, self.partition_by),
            self._refills(table),
            self.portable and bool(renames or len(kept) < len(have) or retyped),
        )

    def _refills(self, table: TableSnapshot) -> bool:
        return self.refill is not None and table.history != self.refill.after

    def renamed_rows(self, table: TableSnapshot) -> tuple[str, T.StructType]:
        have = renamed(table.schema, self.renames)
        listed = select_list({new: quote(old) for old, new in zip(table.schema.names, have.names, strict=True)})
        return f"SELECT {listed} FROM {table.name.sql}", have

    def new_rows(self, table: TableSnapshot) -> str:
        rows, have = self.renamed_rows(table)
        if self.refill and self._refills(table):
            return self.refill.rows(rows, have, self.wanted, self.unique_key)
        return f"SELECT {columns('old', have, self.wanted)} FROM ({rows}) old"

    def apply(self, lake: Lake, table: TableSnapshot, run: Run) -> TableSnapshot:
        """Change the table, and verify its columns and its number of rows."""
        table = finish_rewrite(lake, table)
        found, rows, state = self.differences(table), count_rows(lake, table.name), table.metadata
        inputs = dict(state.inputs) if state else {}
        if "events" in inputs:
            shape = self.refill.after if self.refill else table.history
            meta = shape.names if shape else []
            data = T.StructType([field for field in self.wanted if field.name not in meta])
            seq = table.progress.seq + 1
            inputs["events"] = reshaped_events(lake, table.name, inputs["events"], self.renames, data, seq)
        Corrections(lake, table.name).reshape(self.renames, self.wanted)
        ErasedKeys(lake, table.name).rename(self.renames)
        key = {properties.UNIQUE_KEY: json.dumps(self.unique_key)}
        key |= self._noted_renames(table)
        if self.refill and found.refilled:
            key[properties.HISTORY] = self.refill.after.as_property
            if not self.refill.keeps_row_count:
                rows = lake.session.rows(f"SELECT count(*) AS n FROM ({self.new_rows(table)})")[0]["n"]
        # Under the id of the run that goes on to load, a retry would take this for the load, and `undo` for part of it.
        own = f"alter-{uuid.uuid4().hex[:12]}"
        metadata = table.progress.next_change(state, run, repair="alter", inputs=inputs, fingerprint="", run_id=own)
        if not found.in_place:
            have = renamed(table.schema, self.renames)
            described = [
                T.StructField(f.name, f.dataType, True, (find(have, f.name) or f).metadata) for f in self.wanted
            ]
            like = replace(table, schema=T.StructType(described), partition_by=self.partition_by)
            rewrite(lake, table, replace(like, properties={**table.properties, **key}), self.new_rows(table), metadata)
        elif found or (state and inputs != state.inputs):
            writer = TableWriter(lake, table.name, table)
            writer.set_properties(self._noted_renames(table))
            self._in_place(writer, table, found)
            writer.set_properties(key)
            writer.commit_empty(metadata, replace(table, schema=self.wanted))
        table = reopen(lake, table.name)
        left, now = self.differences(table), count_rows(lake, table.name)
        if left or now != rows:
            problem = f"has {now} rows, and had {rows}" if now != rows else "still differs from the plan"
            way_back = f"Put it back with: smartlake restore MODEL --backup {self.backup}" if self.backup else ""
            raise SmartlakeError(
                f"After the change, {table.name} {problem}. Has someone else written to it? {way_back}"
            )
        lake.log(f"{table.name}: verified its {len(table.schema)} columns and {rows} rows.")
        return table

    def _noted_renames(self, table: TableSnapshot) -> dict[str, str]:
        """Its backups and its archive keep the old names, under which `erase` must find a key."""
        former = json.loads(table.properties.get(properties.RENAMED, "{}"))
        for old, new in ((old.lower(), new.lower()) for old, new in self.renames.items()):
            former[new] = list(dict.fromkeys([old, *former.pop(old, former.get(new, []))]))
        return {properties.RENAMED: json.dumps(former)} if former else {}

    def _in_place(self, writer: TableWriter, table: TableSnapshot, found: Differences) -> None:
        # Unity Catalog's connector renames no column by the table's name.
        alter = f"ALTER TABLE {f'delta.{quote(table.location)}' if table.name.catalog else table.name.sql}"
        if found.renamed or found.dropped or properties.needs_column_mapping(self.wanted):
            writer.map_columns()
        for old, new in found.renamed.items():
            writer.maintain(f"{alter} RENAME COLUMN {quote(old)} TO {quote(new)}")
        if found.retyped:
            writer.set_properties({properties.TYPE_WIDENING: "true"})
            types = ", ".join(f"{quote(new.name)} TYPE {ddl(new.dataType)}" for _, new in found.retyped)
            writer.maintain(f"{alter} ALTER COLUMN {types}")
        if found.added:
            listed = ", ".join(f"{quote(field.name)} {ddl(field.dataType)}" for field in found.added)
            writer.maintain(f"{alter} ADD COLUMNS ({listed})")
        if found.dropped:
            writer.maintain(f"{alter} DROP COLUMNS ({', '.join(quote(field.name) for field in found.dropped)})")
        names = self.wanted.names
        have = [field for field in renamed(table.schema, found.renamed) if find(self.wanted, field.name)]
        order = [field.name.lower() for field in (*have, *found.added)]
        for at, name in enumerate(names):
            if order[at] != name.lower():
                place = f"AFTER {quote(names[at - 1])}" if at else "FIRST"
                writer.maintain(f"{alter} ALTER COLUMN {quote(name)} {place}")
                order.insert(at, order.pop(order.index(name.lower())))


@dataclass(frozen=True)
class Differences:
    renamed: dict[str, str]
    added: list[T.StructField]
    dropped: list[T.StructField]
    retyped: list[tuple[T.StructField, T.StructField]]
    reordered: bool
    rekeyed: bool
    repartitioned: bool
    refilled: bool
    avoids_feature: bool

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def in_place(self) -> bool:
        """Whether Delta can do it without writing the rows again."""
        widens = (common_type(old.dataType, new.dataType) == storable(new.dataType) for old, new in self.retyped)
        return all(widens) and not (self.repartitioned or self.refilled or self.avoids_feature)
