"""What a model's rows must meet to be loaded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.checks.contract import check_contract
from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.config.modes import InParts
from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.delta.schema.evolution import SchemaPlan
from dbt_smartlake.delta.schema.required_columns import check_schema_min
from dbt_smartlake.delta.schema.types import column, comparable, find, ordered, resolve, row_of
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.pipeline.strategy import LoadContext, LoadStrategy
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.modes.base import InputCoverage, Late, WriteMode
from dbt_smartlake.sources.row_wise_check import UNION, NotRowWise, check_row_wise, total_across

#: A small table may lose a large share of its rows on any day.
_MIN_SHRINKAGE = 100
_MAX_SHRINK_PCT = 20
_WHOLE_GROUPS = " If each delivery holds whole groups, say so with whole_groups: true in the mode."


def check_coverage(strategy: LoadStrategy[Any], coverage: InputCoverage) -> None:
    if coverage.is_partial and strategy.write_mode is WriteMode.OVERWRITES:
        raise ValidationFailed(
            "The input holds only what is new, and overwriting would lose the rest.",
            "Set save_mode to append or merge.",
        )


def checked_plan(target: TargetTable, incoming: T.StructType) -> SchemaPlan:
    """How the rows' columns go into the table, if they meet `schema_min` and the contract."""
    session, strategy, contract = target.lake.session, target.strategy, target.model.contract
    unstored = strategy.unstored_columns(incoming, target.continued.schema if target.continued else None)
    stored = T.StructType([field for field in incoming if field.name not in (*unstored, ENVELOPE)])
    meta = T.StructType(list(strategy.meta_columns().values()))
    plan = replace(target.plan_schema(stored), incoming=incoming)
    if target.config.schema_min:
        check_schema_min(session, T.StructType([*stored, *meta]), target.config.schema_min, "The model")
    if contract:
        check_contract(session, stored, contract.types, meta)
    return plan


def without_superseded(load: LoadContext, unique_key: Sequence[str]) -> str:
    """A view of the load's rows, without the late ones whose key has a later row, here or in the table."""
    late, table, incoming, final = load.coverage.late, load.table, load.schema.incoming, load.schema.final
    if late is None or table is None or not unique_key:
        return load.rows
    names = list(late.partitions[0] if late.partitions else late.order)
    if {name.lower() for name in late.order or names} <= {name.lower() for name in unique_key}:
        return load.rows
    if not all(find(incoming, name) and find(table.schema, name) for name in names):
        if late.has_later:
            raise _unordered(late, f"{table.name} has no column {', '.join(names)} to tell which row of a key is later")
        return load.rows
    rows = load.session.checkpoint(f"SELECT * FROM {load.rows}", "rows")
    key, order = ([final[name] for name in resolve(final, each, "unique_key")] for each in (unique_key, late.order))

    def described(row: str, have: T.StructType) -> tuple[str, str]:
        return (
            row_of([comparable(column(row, have, field), field.dataType) for field in key]),
            row_of([ordered(column(row, have, field), field.dataType) for field in order] or ["0"]),
        )

    def within(partitions: Sequence[Partition] | None, row: str, default: str) -> str:
        return parts.within(load.as_stored(partitions), final.fields, row) if partitions else default

    stored = (
        f"SELECT {', '.join(described('existing', table.schema))} FROM {table.name.sql} existing "
        f"WHERE {table.is_current('existing')} AND NOT ({within(load.coverage.partitions, 'existing', 'FALSE')})"
    )
    same, at = described("new", incoming)
    on = f"{same} = other.key AND {within(late.partitions, 'new', 'TRUE')}"
    if not order:
        query = f"SELECT CAST({same} AS STRING) AS key FROM {rows} new SEMI JOIN ({stored}) other (key, at) ON {on}"
        if twice := load.session.rows(f"{query} LIMIT 1"):
            raise _unordered(late, f"its key {twice[0]['key'][:200]} is in another partition too")
        return rows
    others = f"SELECT {', '.join(described('given', incoming))} FROM {rows} given UNION ALL {stored}"
    query = f"SELECT * FROM {rows} new ANTI JOIN ({others}) other (key, at) ON {on} AND {at} < other.at"
    return load.session.view(load.session.sql(query), "rows")


def _unordered(late: Late, problem: str) -> ValidationFailed:
    named = " Or name it in partition_values, to load it over the table's rows." * bool(late.partitions)
    return ValidationFailed(
        f"{late.label} comes out of order, and {problem}.",
        f"Have the model return a column that orders a key's rows, and name it in sequence_by.{named}",
    )


def check_not_cut(strategy: LoadStrategy[Any], load: LoadContext, counts: Counts) -> None:
    """A file that was cut between two rows looks whole. Keys may come and go freely, as long as their number holds."""
    coverage, appends = load.coverage, strategy.write_mode is WriteMode.APPENDS
    # There is a default where input that is cut would do lasting harm.
    by_absence = (strategy.keeps_history and strategy.latest_by) or coverage.propagates_deletes
    limit = strategy.config.max_shrink_pct
    if limit is None and (by_absence or (appends and coverage.reread)):
        limit = _MAX_SHRINK_PCT
    if limit is None or counts.rows_deleted < _MIN_SHRINKAGE or load.confirmed:
        return
    if strategy.config.allow_empty_input and not counts.rows_read:
        return
    before = counts.rows_deleted + counts.rows_updated + counts.rows_unchanged
    before = before if coverage.partitions else counts.rows_before
    sizes = [] if appends else [(before, before - counts.rows_deleted + counts.rows_inserted)]
    # New partitions in the same load must not make up for one that is cut.
    if partition := _most_shrunk(load, keeps_shrunk=appends):
        sizes.append(partition)
    for had, has in sizes:
        if had - has < _MIN_SHRINKAGE or 100 * (had - has) <= limit * had:
            continue
        where = " in the partitions that it reads" * bool(coverage.partitions or coverage.reread)
        raise ValidationFailed(
            f"This load would leave {has} of {had} current rows{where}, which is more than "
            f"{limit:g}% fewer. Its input may have been cut short.",
            f"Check the input. If it is whole, {load.how_to_confirm}. If that is usual here, raise max_shrink_pct.",
        )


def _most_shrunk(load: LoadContext, *, keeps_shrunk: bool) -> tuple[int, int] | None:
    """The current rows before and after, of the partition that is read again and loses the largest share of them."""
    reread, table, incoming = load.coverage.reread, load.table, load.schema.incoming
    again = [each for each in reread.partitions if not (keeps_shrunk and each in reread.shrunk)] if reread else []
    if table is None or not again:
        return None
    again, fields = load.as_stored(again), load.schema.final.fields

    def counted(rows: str, have: T.StructType, where: str, before: int) -> str:
        values = row_of([column("r", have, field) for field in parts.fields_of(again, fields)])
        inside = parts.within(again, fields, "r")
        return f"SELECT {values} AS part, {before} AS was FROM {rows} r WHERE {where} AND ({inside})"

    both = f"{counted(table.name.sql, table.schema, table.is_current('r'), 1)} UNION ALL "
    both += counted(load.rows, incoming, "TRUE", 0)
    found = load.session.rows(
        f"SELECT sum(was) AS had, sum(1 - was) AS has FROM ({both}) GROUP BY part "
        f"HAVING had - has >= {_MIN_SHRINKAGE} ORDER BY has / had LIMIT 1"
    )
    return (found[0]["had"], found[0]["has"]) if found else None


def check_totals(strategy: LoadStrategy[Any], binder: Binder, rows: DataFrame, counts: Counts) -> None:
    """A total over a part of the input must not be taken for the total over all of it."""
    coverage, mode = binder.coverage, strategy.config.execution_mode
    if coverage.remainder and strategy.write_mode is WriteMode.APPENDS:
        _check_no_union(binder, rows)
    if isinstance(mode, InParts) and mode.whole_groups:
        return
    names = [name.lower() for name in coverage.partitions[0]] if coverage.partitions else []
    if coverage.partitions:
        identified_by = strategy.config.unique_key if strategy.merges else rows.columns
        per_batch = strategy.write_mode is WriteMode.APPENDS and isinstance(mode, InParts)
        if per_batch or set(names) <= {name.lower() for name in identified_by}:
            return
    elif not (coverage.is_partial and isinstance(mode, InParts) and counts.rows_updated):
        return
    for source, view in binder.narrowed_views():
        if total := total_across(binder.session, rows, view, names):
            if not coverage.partitions:
                raise ValidationFailed(
                    f"This load reads only the new rows of {source.name}, and the model puts them through {total}. "
                    f"That would replace the earlier result for {counts.rows_updated} keys with a partial one.",
                    f"Load the rows with this model, and add them up in a later one.{_WHOLE_GROUPS}",
                )
            raise ValidationFailed(
                f"This load reads only {parts.listed(coverage.partitions)} of {source.name}, but the model puts it "
                f"through {total} across partitions, so its result would be a partial one.",
                f"Group by {', '.join(names)} too, or set execution_mode to process_all."
                + _WHOLE_GROUPS * isinstance(mode, InParts),
            )


def _check_no_union(binder: Binder, rows: DataFrame) -> None:
    for source, view in binder.narrowed_views():
        try:
            check_row_wise(rows, view)
        except NotRowWise as part:
            if str(part) == UNION:
                raise ValidationFailed(
                    f"Files were added to a part of the input that is loaded, and the model puts {source.name} "
                    f"through {part}, which would be appended again.",
                    "Move the new files to a new partition or date.",
                ) from None
