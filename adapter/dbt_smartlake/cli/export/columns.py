"""Spark spells the values for which a CSV file or a sheet has no type."""

from __future__ import annotations

from collections.abc import Callable

from pyspark.sql import DataFrame
from pyspark.sql import types as T

# Left to itself, to_json drops NULL fields and microseconds.
_TIME = "yyyy-MM-dd\\'T\\'HH:mm:ss.SSSSSS"
_JSON = f"map('ignoreNullFields', 'false', 'timestampFormat', '{_TIME}XXX', 'timestampNTZFormat', '{_TIME}')"


def flat(frame: DataFrame, is_kept: Callable[[T.DataType], bool]) -> DataFrame:
    """All columns but those of the kept types become text: JSON if they are nested, and hex digits if binary."""

    def value(name: str, kind: T.DataType) -> str:
        if is_kept(kind):
            return name
        if isinstance(kind, T.ArrayType | T.MapType | T.StructType):
            return f"to_json({name}, {_JSON})"
        return f"lower(hex({name}))" if isinstance(kind, T.BinaryType) else f"CAST({name} AS STRING)"

    # Columns go by their place, since a query may return a name twice.
    kinds = {f"c{at}": field.dataType for at, field in enumerate(frame.schema)}
    return frame.toDF(*kinds).selectExpr(*(f"{value(name, kind)} AS {name}" for name, kind in kinds.items()))
