"""Telling a file's good rows from those with a cell that does not fit its type, and what is kept of the latter."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyspark.sql import types as T

from dbt_smartlake.config.row_checks import BAD_VALUE
from dbt_smartlake.delta.schema.types import as_text, find
from dbt_smartlake.sources.files.text.reader import MISFITS, PATH
from dbt_smartlake.sql.quoting import literal, quote
from dbt_smartlake.state.erased_keys import IS_ERASED, ErasedKeys
from dbt_smartlake.state.quarantine import set_aside

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

IS_BAD = f"size({MISFITS}) > 0"


def without_marks(rows: DataFrame) -> DataFrame:
    return rows.drop(MISFITS, PATH)


def has_erased_columns(schema: T.StructType, erased: ErasedKeys) -> bool:
    return all(find(schema, name) for names in erased.column_sets() for name in names)


def as_quarantined(
    view: str, schema: T.StructType, time: str, erased: ErasedKeys, table: T.StructType, *, keeps_values: bool
) -> str:
    """A query that stages the bad rows of a source with this `schema`. A bad cell has the text that the file has.

    The values are not kept where a row may be that of an erased key, and does not show it.
    """
    pairs = (f"{literal(field.name.lower())}, {as_text(quote(field.name), field.dataType)}" for field in schema)
    cells = f"transform_values(map({', '.join(pairs)}), (name, text) -> coalesce({MISFITS}[name], text))"
    cells = cells if keeps_values else f"transform_values({MISFITS}, (name, text) -> '(not kept)')"
    if erased.column_sets() and has_erased_columns(schema, erased):
        view = f"({erased.marked(view, schema, table)}) WHERE NOT {IS_ERASED}"
    violations = f"concat(array('{BAD_VALUE}'), transform(map_keys({MISFITS}), name -> '{BAD_VALUE}.' || name))"
    return f"SELECT {set_aside(cells, violations, time, PATH)} FROM {view}"
