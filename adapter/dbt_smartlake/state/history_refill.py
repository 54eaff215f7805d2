"""The part of a pending change that brings a history's old rows in line with its new config."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pydantic import BaseModel, ConfigDict
from pyspark.sql import types as T

from dbt_smartlake.delta.schema.scd2_columns import Scd2Columns, deletion_flag, surrogate_key
from dbt_smartlake.delta.schema.types import column, comparable_row, find
from dbt_smartlake.sql.quoting import quote, quote_all, select_list

_KEY, _START, _END, _GONE, _OWN = (f"_smartlake_{name}" for name in ("key", "start", "end", "gone", "surrogate"))
_IN_TIME = f"OVER (PARTITION BY {_KEY} ORDER BY {_START})"


class Refill(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    #: With the columns' new names.
    before: Scd2Columns
    after: Scd2Columns
    #: Whether versions that differ in no compared column are joined, as they are in a history of events.
    joins: bool = False
    #: For that: the columns that events may leave out, those that are compared, and those that follow.
    unsent: list[str] = []
    compared: list[str] = []
    in_place: list[str] = []

    @property
    def keeps_row_count(self) -> bool:
        return bool(self.before.is_deleted) == bool(self.after.is_deleted) and not self.joins

    def described(self) -> list[str]:
        before, after = self.before, self.after
        lines = {
            f"end open versions at {after.open_end and after.open_end.isoformat()}": before.open_end != after.open_end,
            "give each version a surrogate key": after.surrogate_key and not before.surrogate_key,
            "flag the open versions": after.is_current and not before.is_current,
            "add a record for each deletion": after.is_deleted and not before.is_deleted,
            "remove the records of deletions": before.is_deleted and not after.is_deleted,
            f"give all versions of a key its latest {', '.join(self.overwrites)}": self.overwrites,
            "fill each NULL from the version before": self._fills_nulls,
            "join the versions that no longer differ": self.joins,
        }
        return [line for line, applies in lines.items() if applies] or ["note the history's new config"]

    @property
    def overwrites(self) -> list[str]:
        return [name for name in self.after.overwritten if name not in self.before.overwritten]

    @property
    def _fills_nulls(self) -> bool:
        return self.after.skips_nulls and not self.before.skips_nulls

    def rows(self, old: str, have: T.StructType, wanted: T.StructType, unique_key: Sequence[str]) -> str:
        """In the columns `wanted`. Rows that are filled already stay as they are."""
        before, after = self.before, self.after
        meta = {name.lower() for name in after.names}
        data = {field.name: column("old", have, field) for field in wanted if field.name.lower() not in meta}
        own = find(have, after.surrogate_key or "") if before.surrogate_key else None
        is_open = f"{before.is_open('old')} OR {after.is_open('old')}"
        typed = (
            f"SELECT {before.start('old')} AS {_START}, IF({is_open}, NULL, {before.end('old')}) AS {_END}, "
            f"{before.marks_deletion('old')} AS {_GONE}, {f'old.{quote(own.name)}' if own else 'NULL'} AS {_OWN}, "
            f"{select_list(data)} FROM ({old}) old"
        )
        rows = f"SELECT {comparable_row(wanted[name] for name in unique_key)} AS {_KEY}, * FROM ({typed})"
        rows += f" WHERE NOT {_GONE}" * (not after.is_deleted)
        if self.joins:
            rows = self._joined(rows, wanted)
        when, of_key = f"IF({_GONE}, NULL, {_START})", f"OVER (PARTITION BY {_KEY})"
        names = [field.name for name in self.overwrites if (field := find(wanted, name))]
        rows = _replaced(rows, {name: f"max_by({quote(name)}, {when}) {of_key}" for name in names})
        if after.is_deleted and not before.is_deleted:
            rows = _with_deletions(rows, list(data))
        values = {name.lower(): value for name, value in self._meta(wanted).items()}
        return f"SELECT {select_list({n: values.get(n.lower(), quote(n)) for n in wanted.names})} FROM ({rows})"

    def _meta(self, wanted: T.StructType) -> dict[str, str]:
        after = self.after
        values = {after.valid_from: _START, after.valid_to: after.closing(_END)}
        if after.surrogate_key:
            values[after.surrogate_key] = f"coalesce(CAST({_OWN} AS STRING), {surrogate_key(_KEY, _START)})"
        if after.is_current:
            values[after.is_current] = f"{_END} IS NULL"
        if after.is_deleted:
            values[after.is_deleted] = deletion_flag(_GONE, wanted[after.is_deleted].dataType)
        return values

    def _joined(self, rows: str, wanted: T.StructType) -> str:
        """With NULLs filled first. There, a key that comes back starts afresh."""
        goes_on = f"lag({_END}) {_IN_TIME} <=> {_START} AND NOT lag({_GONE}) {_IN_TIME}"
        marked = f"SELECT *, ({goes_on}) IS TRUE AS _goes_on FROM ({rows})"
        lives = f"SELECT *, count_if(NOT _goes_on) {_IN_TIME} AS _life FROM ({marked})"
        in_life = f"OVER (PARTITION BY {_KEY}, _life ORDER BY {_START})"
        unsent = self.unsent if self._fills_nulls else []
        filled = _replaced(lives, {name: f"last_value({quote(name)}, TRUE) {in_life}" for name in unsent})
        state = comparable_row(wanted[name] for name in self.compared)
        joins = f"_goes_on AND NOT {_GONE} AND lag({state}) {_IN_TIME} <=> {state}"
        runs = f"SELECT *, count_if(NOT _joins) {_IN_TIME} AS _run FROM (SELECT *, {joins} AS _joins FROM ({filled}))"
        last = {n: f"max_by({quote(n)}, {_START}) OVER (PARTITION BY {_KEY}, _run)" for n in (_END, *self.in_place)}
        return f"SELECT * FROM ({_replaced(runs, last)}) WHERE NOT _joins"


def _replaced(rows: str, values: Mapping[str, str]) -> str:
    return f"SELECT * EXCEPT ({quote_all(values)}), {select_list(values)} FROM ({rows})" if values else rows


def _with_deletions(rows: str, data: Sequence[str]) -> str:
    followed = f"SELECT *, lead({_START}) {_IN_TIME} AS _smartlake_next FROM ({rows})"
    # A snapshot's own columns identify and date a version too.
    own = {"dbt_scd_id": f"md5(dbt_scd_id || unix_micros({_END}))", "dbt_updated_at": _END}
    copied = ", ".join(own.get(name.lower(), quote(name)) for name in data)
    return (
        f"SELECT {_KEY}, {_START}, {_END}, {_GONE}, {_OWN}, {quote_all(data)} FROM ({rows}) UNION ALL "
        f"SELECT {_KEY}, {_END}, _smartlake_next, TRUE, NULL, {copied} FROM ({followed}) "
        f"WHERE {_END} IS NOT NULL AND NOT {_END} <=> _smartlake_next"
    )
