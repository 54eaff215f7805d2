"""Running a model under `change_feed`.

The model runs on the changed rows to learn which keys they touch, and those keys are then loaded from the input as
it is now. So the result is that of a full extract, also where the model maps keys or a key has several rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pyspark.sql import DataFrame

from dbt_smartlake.config.modes import ChangeFeed
from dbt_smartlake.delta.schema.types import find, row_of
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.modes.base import InputCoverage, ModeSelection
from dbt_smartlake.sources.row_wise_check import NotRowWise, check_row_wise
from dbt_smartlake.sources.snapshot import FilteredSource, SourceSnapshot
from dbt_smartlake.sql.quoting import quote


def follow_changes(
    target: TargetTable, selection: ModeSelection | None, binder: Binder, rows_of: Callable[[Binder], DataFrame]
) -> tuple[DataFrame, InputCoverage]:
    model, mode, coverage = target.model, target.config.execution_mode, binder.coverage
    if not isinstance(mode, ChangeFeed) or selection is None:
        return rows_of(binder), coverage
    check_declared_row_wise(model, mode)
    coverage = replace(coverage, propagates_deletes=not coverage.is_partial)
    if selection.changed:
        touched = rows_of(binder.narrowed([selection.changed], coverage))
        coverage = replace(coverage, touched=binder.session.view(touched, "touched"))
        if model.language == "python":
            binder = binder.narrowed([_by_key(target, selection.main, selection.changed, touched)], coverage)
    rows = rows_of(binder)
    view = binder.view(selection.main.source.relation)
    if model.language == "sql" and view:
        try:
            check_row_wise(rows, view)
        except NotRowWise as part:
            if not (mode.row_wise and part.opaque):
                raise ConfigError(
                    f"change_feed needs a model that takes {selection.main.source.name} row by row, and this one "
                    f"puts it through {part}. Move that step to a later model, or remove the mode."
                ) from None
    return rows, coverage


def check_declared_row_wise(model: Model, mode: ChangeFeed) -> None:
    if model.language == "python" and not mode.row_wise:
        raise ConfigError(
            "change_feed gives the model only some rows. If each of its rows depends on one input row alone, declare "
            "that: execution_mode: {type: change_feed, row_wise: true}."
        )


def _by_key(target: TargetTable, main: SourceSnapshot, changed: SourceSnapshot, touched: DataFrame) -> SourceSnapshot:
    """Spark cannot push a filter into Python. So where the model passes its key through, the input is cut to it."""
    schema, names = main.schema(), target.config.unique_key
    if not all(find(schema, name) and find(touched.schema, name) for name in names):
        return main
    session, key = target.lake.session, row_of([f"CAST({quote(name)} AS STRING)" for name in names])
    keys = f"SELECT {key} AS _smartlake_key FROM {session.view(changed.frame(), 'changed')}"
    if session.rows(f"SELECT {key} FROM {session.view(touched, 'touched')} EXCEPT {keys} LIMIT 1"):
        return main
    whole = session.view(main.frame(), "whole")
    return FilteredSource(main, session.sql(f"SELECT * FROM {whole} LEFT SEMI JOIN ({keys}) ON {key} = _smartlake_key"))
