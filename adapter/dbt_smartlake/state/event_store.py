"""Every change event that a history was given. A late event needs those around it, also ones that made no version."""

from __future__ import annotations

import hashlib
import uuid
from collections.abc import Mapping
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.delta.maintenance import compaction
from dbt_smartlake.delta.schema.evolution import plan_schema
from dbt_smartlake.delta.schema.types import columns, ddl, find, renamed
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, any_of, literal, quote, quote_all
from dbt_smartlake.state.processed_items import ProcessedItems
from dbt_smartlake.state.state_table import StateTable

TIME, DELETED, LOAD = "_smartlake_time", "_smartlake_deleted", "_smartlake_load"
_OWN = [T.StructField(TIME, T.TimestampType()), T.StructField(DELETED, T.BooleanType())]
#: A checkpoint of Delta's log costs as much as four appends, and few loads read the store.
_PROPERTIES = {properties.COLUMN_MAPPING: "name", "delta.checkpointInterval": "50"}
#: An event's times and position are its own. Parquet would spend half of a write on dictionaries that it then drops.
_WRITE_SETTINGS = {
    "parquet.dictionary.page.size": str(32 << 10),
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}
_ENVELOPE = {
    "time": T.TimestampType(),
    "position": T.StringType(),
    "sent": T.TimestampType(),
    "offset": T.LongType(),
    "is_delete": T.BooleanType(),
}
#: Of an event that came as a message. Its `time` and `position` are the change's, and the next two are the message's.
ENVELOPE_FIELD = T.StructField(ENVELOPE, T.StructType([T.StructField(*each) for each in _ENVELOPE.items()]))


def envelope_of(time: str, position: str, sent: str, is_delete: str) -> str:
    """SQL for that of an event which no message has brought. It comes before the messages that were `sent` with it."""
    return f"CAST(struct({time}, {position}, {sent}, -1, {is_delete}) AS {ddl(ENVELOPE_FIELD.dataType)})"


#: The series and number of this process's last saves. Only it adds to such a series, and only after that one committed.
_LAST_SAVED: dict[tuple[str, int], bool] = {}


def _tag(series: str, number: int) -> str:
    return series if number == 1 else f"{series}.{number:010}"


class EventStore:
    """Rows are tagged with their load, and the history's commit metadata lists the loads that committed.

    A process's loads are numbered in one series, so that the list stays short for a history that is kept running.
    """

    def __init__(
        self, lake: Lake, owner: TableName, stored: Mapping[str, Any] | None, data: T.StructType, seq: int
    ) -> None:
        self._lake = lake
        #: The columns of an event.
        self.schema = T.StructType([*_OWN, *data])
        self.is_new = stored is None
        # A rebuilt history gets a store of its own: the old one counts until the rebuild has committed.
        self._id = stored["store"] if stored else hashlib.sha256(f"{seq} {ddl(data)}".encode()).hexdigest()[:8]
        self._loads = ProcessedItems(lake, owner, stored and stored["loads"])
        listed = ", ".join(f"{quote(field.name)} {ddl(field.dataType)}" for field in self.schema)
        self._table = StateTable(lake, owner, f"events_{self._id}", f"{LOAD} STRING, {listed}", _PROPERTIES)

    def committed(self, *, tagged: bool = False) -> str | None:
        """A query for the events of all committed loads."""
        if not self._loads.entries:
            return None
        table = self._opened()
        entries = self._loads.entries
        firsts = f"{LOAD} IN ({', '.join(map(literal, entries))})"
        later = (
            f"{LOAD} BETWEEN '{_tag(name, 2)}' AND '{_tag(name, last)}'" for name, last in entries.items() if last > 1
        )
        listed = f"{LOAD}, " * tagged + columns("e", table.schema, self.schema)
        return f"SELECT {listed} FROM {table.name.sql} e WHERE {any_of([firsts, *later])}"

    def save(self, events: str) -> dict[str, Any]:
        """Store a query's events, if there is one, and give what the commit metadata's `inputs` hold."""
        if events:
            going_on = (each for each in self._loads.entries.items() if _LAST_SAVED.pop(each, False))
            series, last = next(going_on, (uuid.uuid4().hex[:12], 0))
            self._insert(f"SELECT '{_tag(series, last + 1)}' AS {LOAD}, {quote_all(self.schema.names)} FROM ({events})")
            self._loads.add({series: last + 1})
            _LAST_SAVED[series, last + 1] = True
        return {"events": {"store": self._id, "loads": self._loads.save()}}

    def _insert(self, tagged: str) -> None:
        name = self._table.name
        table = self._table.registered() or reopen(self._lake, self._table.ensure())
        wanted = T.StructType([T.StructField(LOAD, T.StringType()), *self.schema])
        plan = plan_schema(table.schema, wanted)
        TableWriter(self._lake, name, table).widen_schema(plan)
        with self._lake.session.settings(_WRITE_SETTINGS):
            self._lake.session.sql(
                f"INSERT INTO {name.sql} ({quote_all(plan.written.names)}) "
                f"SELECT {columns('e', wanted, plan.written)} FROM ({tagged}) e"
            )
        compaction.merge_small_files(self._lake, name, table.progress.version + 1)

    def _opened(self) -> TableSnapshot:
        name, table = self._table.name, self._table.registered()
        if table is None or table.progress.version == 0:
            raise ValidationFailed(
                f"{name}, which holds this history's events, is gone.",
                "Restore it from a backup, or load all events again with allow_full_refresh and --full-refresh.",
            )
        return table


def reshaped_events(
    lake: Lake, owner: TableName, stored: Mapping[str, Any], renames: Mapping[str, str], data: T.StructType, seq: int
) -> Mapping[str, Any]:
    """Progress for a store in the history's new columns. The old store stays, for backups and earlier versions."""
    old = EventStore(lake, owner, stored, T.StructType(), seq)
    if not old._loads.entries:
        return stored
    have = T.StructType([field for field in old._opened().schema if field.name not in (LOAD, TIME, DELETED)])
    data = T.StructType([*data, ENVELOPE_FIELD]) if find(have, ENVELOPE) else data
    if all((find(data, field.name) or T.StructField("", T.NullType())).dataType == field.dataType for field in have):
        return stored
    old, new = EventStore(lake, owner, stored, have, seq), EventStore(lake, owner, None, data, seq)
    named = renamed(old.schema, renames)
    # Each event keeps its load, so that `rewind` finds those of an earlier time in the new columns too.
    rows = f"({old.committed(tagged=True)}) e ({LOAD}, {quote_all(named.names)})"
    new._insert(f"SELECT {LOAD}, {columns('e', named, new.schema)} FROM {rows}")
    return {**stored, "store": new._id}
