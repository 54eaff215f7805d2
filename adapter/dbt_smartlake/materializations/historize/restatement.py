"""Making the versions of some keys anew: how they differ from the stored ones, and the MERGE that closes the gap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import VERSIONS_REWRITTEN, Counts
from dbt_smartlake.config.materializations.historize import HistorizeConfig
from dbt_smartlake.delta.catalog.ownership import registered_location
from dbt_smartlake.delta.maintenance.partition_retention import archive_name
from dbt_smartlake.delta.schema.scd2_columns import surrogate_key
from dbt_smartlake.delta.schema.types import columns, comparable_row, find
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.materializations.historize.columns import Scd2Layout
from dbt_smartlake.materializations.historize.dimension import (
    END,
    FRESH,
    GONE,
    OLD_END,
    STEP,
    SURROGATE,
    overwritten,
    with_deletions,
    with_surrogate_keys,
)
from dbt_smartlake.merge.diff import KeyDiff
from dbt_smartlake.merge.duplicate_keys import KEY
from dbt_smartlake.merge.join_strategy import hashed
from dbt_smartlake.merge.spark_conf import SMALL_ROWS, merge_settings
from dbt_smartlake.pipeline.strategy import LoadContext, WritePlan
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import quote, select_list
from dbt_smartlake.state.event_store import TIME

#: Whether the stored version was open, and whether more happens to it than that it ends or follows later values.
_WAS_OPEN, _IS_REWRITTEN = "_smartlake_was_open", "_smartlake_rewritten"
_IS_OPEN = f"{STEP} != 'delete' AND {END} IS NULL AND NOT {GONE}"
_MOVING = f"{STEP} IN ('insert', 'update', 'delete')"
#: What happens to a key, as an aggregate of its steps.
_CHANGE = f"""CASE WHEN bool_and({STEP} = 'insert') OR bool_or({_IS_OPEN}) AND NOT bool_or({_WAS_OPEN}) THEN 'new'
  WHEN bool_or({_WAS_OPEN}) AND NOT bool_or({_IS_OPEN}) THEN 'deleted'
  WHEN bool_or({STEP} != 'keep') THEN 'changed' ELSE 'unchanged' END"""
_COUNTED_AS = {"new": "inserted", "changed": "updated", "deleted": "deleted", "unchanged": "unchanged"}
_TOTALS = {
    "written": f"count_if({STEP} IN ('insert', 'update'))",
    "moved": f"count_if({_MOVING})",
    "closed": f"count_if({STEP} IN ('update', 'delete') AND {OLD_END} IS NOT NULL)",
    "opened": f"count_if({_IS_OPEN}) - count_if({_WAS_OPEN})",
    "rewritten": f"count_if({_IS_REWRITTEN})",
}


@dataclass(frozen=True)
class ColumnRoles:
    """What a change in each of a history's data columns does."""

    #: It makes a version.
    compared: Sequence[T.StructField]
    #: It is written into the version that holds, or also into all others of the key.
    in_place: Sequence[T.StructField]
    overwritten: Sequence[T.StructField]


def archive_of(load: LoadContext, config: HistorizeConfig) -> TableSnapshot | None:
    name, rules = archive_name(load.name), config.housekeeping
    return reopen(load.lake, name) if rules and rules.archive and registered_location(load.lake, name) else None


def _by_key(steps: str) -> str:
    """A query for each KEY's `change` and its share of the totals."""
    return f"SELECT {KEY}, {_CHANGE} AS change, {select_list(_TOTALS)} FROM {steps} GROUP BY {KEY}"


class Restatement:
    def __init__(
        self, load: LoadContext, keyed: KeyDiff, layout: Scd2Layout, roles: ColumnRoles, own: Sequence[T.StructField]
    ) -> None:
        """A FRESH version replaces the values of a stored one if they differ in the columns `own`."""
        self._load, self._keyed, self._layout, self._roles = load, keyed, layout, roles
        self._data, self._own = load.schema.final, [field for field in own if field not in roles.in_place]

    def stored(self, table: TableSnapshot, where: str = "TRUE") -> str:
        """A query for its versions `h`: KEY, TIME, END, GONE, SURROGATE and the data columns."""
        shape = self._layout.shape
        has_key = shape.surrogate_key and find(table.schema, shape.surrogate_key)
        surrogate = f"h.{quote(has_key.name)}" if has_key else "CAST(NULL AS STRING)"
        gone = shape.marks_deletion("h") if find(table.schema, shape.is_deleted or "") else "FALSE"
        return (
            f"SELECT {self._keyed.key_of('h', table.schema)}, {shape.start('h')} AS {TIME}, "
            f"{shape.until('h')} AS {END}, {gone} AS {GONE}, {surrogate} AS {SURROGATE}, "
            f"{columns('h', table.schema, self._data)} FROM {table.name.sql} h WHERE {where}"
        )

    def rows(self, versions: str) -> str:
        """The `versions` in the table's columns."""
        return self._in_columns(self._inserted(self._finished(versions, None)))

    def steps(self, versions: str, stored: str | None, by: Sequence[str] = (KEY,)) -> str:
        """A checkpoint of each version of the keys, old or new, with what must happen to it. Both have `by`."""
        session, shape = self._load.session, self._layout.shape
        if shape.is_deleted and stored:  # They are read twice.
            versions = f"SELECT * FROM {session.checkpoint(versions, 'versions')}"
        versions = self._finished(versions, stored)
        query = self._beside_stored(versions, stored, by) if stored else self._inserted(versions)
        steps = session.checkpoint(hashed(query), "versions")
        if not (shape.surrogate_key and stored):
            return steps
        state = (comparable_row(self._roles.compared, "new"), comparable_row(self._roles.compared, "old"))
        return session.checkpoint(with_surrogate_keys(steps, state, self._load.seq), "versions")

    def _finished(self, versions: str, stored: str | None) -> str:
        versions = overwritten(versions, [field.name for field in self._roles.overwritten])
        if self._layout.shape.is_deleted:
            return with_deletions(versions, stored, self._data.names)
        return f"SELECT *, FALSE AS {GONE} FROM ({versions})"

    def _inserted(self, versions: str) -> str:
        return (
            f"SELECT *, {surrogate_key(KEY, TIME) if self._layout.shape.surrogate_key else 'NULL'} AS {SURROGATE}, "
            f"'insert' AS {STEP}, {END} AS {OLD_END}, FALSE AS {_WAS_OPEN}, FALSE AS {_IS_REWRITTEN} FROM ({versions})"
        )

    def _in_columns(self, steps: str) -> str:
        return f"SELECT {select_list(self._values())} FROM ({steps}) new"

    def totals(self, steps: str, rewrites: str) -> str:
        """A query for the one row that `write_plan` needs. A step that meets `rewrites` changes the past too."""
        return f"SELECT {select_list(_TOTALS | {'rewritten': f'count_if({_IS_REWRITTEN} OR {rewrites})'})} FROM {steps}"

    def totals_and_keys(self, steps: str) -> str:
        """As `totals`, with the counts of keys by the names that `Counts` has for them."""
        sums = {name: f"coalesce(sum({name}), 0)" for name in _TOTALS}
        keys = {f"rows_{name}": f"count_if(change = '{change}')" for change, name in _COUNTED_AS.items()}
        return f"SELECT {select_list(sums | keys)} FROM ({_by_key(steps)})"

    def write_plan(self, steps: str, totals: dict[str, int], counts: Counts) -> WritePlan:
        load, moving = self._load, f"SELECT * FROM {steps} WHERE {_MOVING}"
        shown = f"SELECT step.* FROM ({moving}) step JOIN ({_by_key(steps)}) keys USING ({KEY}) WHERE keys.change ="
        preview = load.preview({change: f"{shown} '{change}'" for change in ("new", "changed", "deleted")})
        counts = replace(counts, records_written=totals["written"])
        metrics = {VERSIONS_REWRITTEN: totals["rewritten"]}
        if load.table is None:
            return WritePlan(counts, self._in_columns(moving), preview=preview, metrics=metrics)
        only_open = not totals["closed"]
        settings = merge_settings(load.lake, load.table, counts.rows_before, totals["moved"], only_open=only_open)
        if totals["moved"] - totals["opened"] > max(SMALL_ROWS, counts.rows_before):
            # Many are closed already. Where Spark broadcasts the table's keys, each branch gets files of its own.
            moving = f"{moving} AND {END} IS NOT NULL UNION ALL {moving} AND {END} IS NULL"
        elif totals["moved"] < counts.rows_before <= SMALL_ROWS:
            # Spark takes a checkpoint for as large as the join that made it, and would broadcast the table.
            moving = f"SELECT /*+ BROADCAST(few) */ * FROM ({moving}) few"
        # Delta then skips the files that have only closed versions.
        merge = self._merge(moving, self._layout.shape.is_open("existing") if only_open else "TRUE")
        sql = merge.sql if totals["moved"] else None
        return WritePlan(counts, sql, settings, preview=preview, metrics=metrics, after=merge.as_query)

    def _beside_stored(self, versions: str, stored: str, by: Sequence[str]) -> str:
        def same(fields: Sequence[T.StructField]) -> str:
            return f"{comparable_row(fields, 'new')} <=> {comparable_row(fields, 'old')}"

        keeps_values = f"(new.{GONE} = old.{GONE} AND (NOT new.{FRESH} OR {same(self._own)}))"
        # Only new input changes a stored version's values, so what was corrected or blanked by hand stays so.
        stays = f"old.{KEY} IS NOT NULL AND (new.{KEY} IS NULL OR {keeps_values})"
        data = {
            field.name: f"IF({f'new.{KEY} IS NULL' if field in self._roles.in_place else stays}, "
            f"old.{quote(field.name)}, new.{quote(field.name)})"
            for field in self._data
        }
        return f"""SELECT coalesce(new.{KEY}, old.{KEY}) AS {KEY}, coalesce(new.{TIME}, old.{TIME}) AS {TIME},
  new.{END}, old.{END} AS {OLD_END}, coalesce(new.{GONE}, old.{GONE}) AS {GONE}, old.{SURROGATE}, {select_list(data)},
  CASE WHEN old.{KEY} IS NULL THEN 'insert' WHEN new.{KEY} IS NULL THEN 'delete'
       WHEN new.{END} <=> old.{END} AND {keeps_values} AND {same(self._roles.in_place)} THEN 'keep'
       ELSE 'update' END AS {STEP},
  old.{KEY} IS NOT NULL AND old.{END} IS NULL AND NOT old.{GONE} AS {_WAS_OPEN},
  old.{KEY} IS NOT NULL AND (new.{KEY} IS NULL OR NOT {keeps_values}
    OR old.{END} IS NOT NULL AND NOT new.{END} <=> old.{END}) AS {_IS_REWRITTEN}
FROM ({versions}) new FULL JOIN ({stored}) old
ON {" AND ".join(f"new.{name} = old.{name}" for name in (*by, TIME))}"""

    def _merge(self, steps: str, among: str) -> Merge:
        values, kept = self._values(), {field.name for field in self._layout.others}
        same_start = f"{self._layout.shape.start('existing')} = new.{TIME}"
        on = f"{self._keyed.same_hash} AND {self._keyed.matches('new')} AND {same_start} AND {among}"
        on += f" AND new.{STEP} != 'insert'"  # Only the last of Delta's three joins then handles the new versions.
        merge = Merge(f"{self._load.name.sql} existing", f"({steps}) new", on)
        merge.when_matched_delete(f"new.{STEP} = 'delete'")
        merge.when_matched_update({name: value for name, value in values.items() if name not in kept})
        return merge.when_not_matched_insert(values, f"new.{STEP} = 'insert'")

    def _values(self) -> dict[str, str]:
        meta = self._layout.values(f"new.{KEY}", f"new.{TIME}", f"new.{END}", f"new.{GONE}")
        if name := self._layout.shape.surrogate_key:
            meta[name] = f"new.{SURROGATE}"
        return self._keyed.values("new") | meta
