"""The rows of a model that are kept out of its table: those of erased keys."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dbt_smartlake.audit.metrics import ROWS_ERASED
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.state.erased_keys import IS_ERASED, ErasedKeys


@dataclass(frozen=True)
class Screened:
    load: LoadContext
    metrics: Mapping[str, float]


def screen(load: LoadContext, target: TargetTable) -> Screened:
    session, erased = load.session, ErasedKeys(load.lake, load.name)
    if not erased.column_sets():
        return Screened(load, {})
    marked = session.checkpoint(erased.marked(load.rows, load.schema.incoming, load.schema.final), "screened")
    count = session.rows(f"SELECT count_if({IS_ERASED}) AS n FROM {marked}")[0]["n"]
    rows = session.view(session.sql(f"SELECT * EXCEPT ({IS_ERASED}) FROM {marked} WHERE NOT {IS_ERASED}"), "rows")
    return Screened(replace(load, rows=rows), {ROWS_ERASED: count})
