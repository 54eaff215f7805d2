"""How a history marks validity, as its `smartlake.history` property records it, and the queries that read one."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict
from pyspark.sql import types as T

from dbt_smartlake.config.run import Instant
from dbt_smartlake.delta.schema.types import comparable_row, find
from dbt_smartlake.sql.quoting import literal, quote


class Scd2Columns(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)

    valid_from: str = "valid_from"
    valid_to: str = "valid_to"
    #: What `valid_to` holds in an open version. NULL always means open too.
    open_end: Instant | None = None
    #: By how many microseconds a version's `valid_to` comes before the next one's `valid_from`.
    closing_gap_us: int = 0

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
        return f"(SELECT * FROM (SELECT * FROM {relation}) history WHERE {self.is_open('history')})"

    def as_of(self, relation: str, time: str) -> str:
        return f"(SELECT * FROM (SELECT * FROM {relation}) history WHERE {self.holds('history', time)})"

    def holds(self, row: str, time: str) -> str:
        return f"{row}.{quote(self.valid_from)} <= {time} AND ({self.is_open(row)} OR {self.end(row)} > {time})"

    def faults(self, relation: str, key: Sequence[str], schema: T.StructType) -> str:
        """One row per version that is empty, or that lasts into its key's next version."""
        same_key = comparable_row((field for name in key if (field := find(schema, name))), "history")
        start, is_open, end = f"history.{quote(self.valid_from)}", self.is_open("history"), self.end("history")
        shown = ", ".join(f"history.{quote(name)}" for name in (*key, self.valid_from, self.valid_to))
        in_order = f"PARTITION BY {same_key} ORDER BY {start}, {is_open}, {end}"
        return f"""SELECT * FROM (
  SELECT {shown}, CASE
      WHEN {start} IS NULL THEN 'no start'
      WHEN NOT ({is_open}) AND {end} <= {start} THEN 'empty interval'
      WHEN {is_open} AND count_if({is_open}) OVER (PARTITION BY {same_key}) > 1 THEN 'more than one open version'
      WHEN lead({start}) OVER ({in_order}) IS NULL THEN NULL
      WHEN {is_open} OR {end} > lead({start}) OVER ({in_order}) THEN 'overlaps the next version'
    END AS smartlake_fault
  FROM (SELECT * FROM {relation}) history
) WHERE smartlake_fault IS NOT NULL"""
