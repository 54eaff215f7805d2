"""Settings for a table of very many columns, where planning a statement takes far longer than running it."""

from __future__ import annotations

from dbt_smartlake.pipeline.strategy import LoadContext

_WIDE, _FEW_ROWS = 300, 20_000
#: Spark derives facts about each column from those about every other.
_QUICKER_TO_PLAN = {"spark.sql.constraintPropagation.enabled": "false"}
_INTERPRETED = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.subexpressionElimination.enabled": "false",
}


def wide_settings(load: LoadContext) -> dict[str, str]:
    """Compiling code for so many columns pays only for many rows. The last load says how many to expect."""
    if len(load.schema.written) <= _WIDE:
        return {}
    last = load.table.metadata.counts if load.table and load.table.metadata else {}
    is_small = "rows_read" in last and last["rows_read"] + last.get("rows_before", 0) <= _FEW_ROWS
    return load.lake.unless_configured(_QUICKER_TO_PLAN | (_INTERPRETED if is_small else {}))
