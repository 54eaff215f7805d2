"""How a history marks validity, as its `smartlake.history` property records it, and the queries that read one."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict
from pyspark.sql import types as T

from dbt_smartlake.config.run import Instant
from dbt_smartlake.delta.schema.types import comparable_row, find
from dbt_smartlake.sql.quoting import literal, quote

_OPTIONAL = ("surrogate_key", "is_current", "is_deleted", "overwritten", "updated", "skips_nulls")


def surrogate_key(key: str, start: str) -> str:
    """Of a new version. `key` is a struct. The value is the same in every lake and time zone."""
    options = "'ignoreNullFields', 'false', 'timeZone', 'UTC', "
    options += ", ".join(f"'{kind}Format', 'yyyy-MM-dd HH:mm:ss.SSSSSS'" for kind in ("timestamp", "timestampNTZ"))
    return f"md5(concat(to_json({key}, map({options})), unix_micros({start})))"


def deletion_flag(is_deleted: str, kind: T.DataType) -> str:
    return f"IF({is_deleted}, 'True', 'False')" if kind == T.StringType() else is_deleted


class Scd2Columns(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    valid_from: str = "valid_from"
    valid_to: str = "valid_to"
    #: What `valid_to` holds in an open version. NULL always means open too.
    open_end: Instant | None = None
    #: By how many microseconds a version's `valid_to` comes before the next one's `valid_from`.
    closing_gap_us: int = 0
    #: The names of a dimension's further columns.
    surrogate_key: str | None = None
    is_current: str | None = None
    is_deleted: str | None = None
    #: The columns, in lower case, in which all versions of a key have its latest values.
    overwritten: tuple[str, ...] = ()
    #: Of a history of events: those that make no version. It would otherwise lose versions as it makes them anew.
    updated: tuple[str, ...] = ()
    #: Whether an event's NULL has left the earlier value.
    skips_nulls: bool = False

    @property
    def as_property(self) -> str:
        return self.model_dump_json(exclude={key for key in _OPTIONAL if not getattr(self, key)})

    @property
    def names(self) -> list[str]:
        named = (self.surrogate_key, self.valid_from, self.valid_to, self.is_current, self.is_deleted)
        return [name for name in named if name]

    def marks_deletion(self, row: str) -> str:
        """Whether the row only records that its key was deleted. A snapshot has the flag as text."""
        return f"try_cast({row}.{quote(self.is_deleted)} AS BOOLEAN) IS TRUE" if self.is_deleted else "FALSE"

    def is_live(self, row: str) -> str:
        """Whether the row is the open version of a key that exists."""
        return self._unless_deleted(self.is_open(row), row)

    def _unless_deleted(self, condition: str, row: str) -> str:
        return f"({condition} AND NOT ({self.marks_deletion(row)}))" if self.is_deleted else condition

    def is_open(self, row: str) -> str:
        end = f"{row}.{quote(self.valid_to)}" if row else quote(self.valid_to)
        return f"{end} IS NULL" if self.open_end is None else f"({end} IS NULL OR {end} = {literal(self.open_end)})"

    def closing(self, end: str) -> str:
        """What `valid_to` holds for a version that lasts until just before `end`, which is NULL while it is open."""
        end = f"CAST({end} AS TIMESTAMP)"
        end = f"timestampadd(MICROSECOND, {-self.closing_gap_us}, {end})" if self.closing_gap_us else end
        return f"coalesce({end}, {literal(self.open_end)})" if self.open_end else end

    def start(self, row: str) -> str:
        return f"{row}.{quote(self.valid_from)}"

    def until(self, row: str) -> str:
        """As `end`, and NULL for an open version."""
        return f"IF({self.is_open(row)}, NULL, {self.end(row)})"

    def end(self, row: str) -> str:
        """The first instant at which a closed version no longer holds."""
        end = f"{row}.{quote(self.valid_to)}"
        return f"timestampadd(MICROSECOND, {self.closing_gap_us}, {end})" if self.closing_gap_us else end

    def current(self, relation: str) -> str:
        return f"(SELECT * FROM (SELECT * FROM {relation}) history WHERE {self.is_live('history')})"

    def as_of(self, relation: str, time: str) -> str:
        return f"(SELECT * FROM (SELECT * FROM {relation}) history WHERE {self.holds('history', time)})"

    def holds(self, row: str, time: str) -> str:
        return self._unless_deleted(
            f"{self.start(row)} <= {time} AND ({self.is_open(row)} OR {self.end(row)} > {time})", row
        )

    def faults(self, relation: str, key: Sequence[str], schema: T.StructType) -> str:
        """One row per version that is empty, lasts into its key's next one, or has a wrong flag or surrogate key."""
        same_key = comparable_row((field for name in key if (field := find(schema, name))), "history")
        start, is_open, end = f"history.{quote(self.valid_from)}", self.is_open("history"), self.end("history")
        shown = ", ".join(f"history.{quote(name)}" for name in (*key, self.valid_from, self.valid_to))
        following = f"lead({start}) OVER (PARTITION BY {same_key} ORDER BY {start}, {is_open}, {end})"
        more = ""
        if self.is_current:
            more += f"WHEN NOT history.{quote(self.is_current)} <=> ({is_open}) THEN 'wrong current flag' "
        if self.surrogate_key:
            own = f"history.{quote(self.surrogate_key)}"
            more += f"WHEN {own} IS NULL OR count(*) OVER (PARTITION BY {own}) > 1 THEN 'no surrogate key of its own'"
        return f"""SELECT * FROM (
  SELECT {shown}, CASE
      WHEN {start} IS NULL THEN 'no start'
      WHEN NOT ({is_open}) AND {end} <= {start} THEN 'empty interval'
      WHEN {is_open} AND count_if({is_open}) OVER (PARTITION BY {same_key}) > 1 THEN 'more than one open version'
      WHEN {following} IS NOT NULL AND ({is_open} OR {end} > {following}) THEN 'overlaps the next version'
      {more}
    END AS smartlake_fault
  FROM (SELECT * FROM {relation}) history
) WHERE smartlake_fault IS NOT NULL"""
