"""How each column is read, so that its values arrive unchanged and filters on it still reach the database."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import types as T

from dbt_smartlake.tables.types import ddl

#: Spark would make timestamps of 1970 out of the times, and bytes out of the bits' digits.
_BETTER_AS_TEXT = ("time", "timetz", "bit")
_MOST_DIGITS, _OPEN_SCALE = 38, 18


@dataclass(frozen=True)
class Column:
    name: str
    #: In the database's SQL.
    value: str
    #: What Spark takes from the driver.
    fetched: T.DataType
    #: What models see.
    kind: T.DataType
    #: In the database's SQL: the value as text where `fetched` would round it, else NULL.
    misfit: str | None = None


def plain_column(field: T.StructField, quoted: str, declared: T.DataType | None) -> Column:
    # The driver's own text or digits are exact, where a cast would start from a value that Spark has rounded.
    direct = isinstance(field.dataType, T.DecimalType) and isinstance(declared, T.DecimalType | T.StringType)
    return Column(field.name, quoted, declared if declared and direct else field.dataType, declared or field.dataType)


def postgres_column(field: T.StructField, quoted: str, declared: T.DataType | None) -> Column:
    native, (item, depth) = str(field.metadata.get("jdbcClientType", "")), _item(field.dataType)
    odd = native.removeprefix("_") in _BETTER_AS_TEXT and not isinstance(item, T.BooleanType)
    if isinstance(declared, T.StringType) or (not depth and (odd or isinstance(item, T.StringType))):
        # Spark sends = and LIKE for whatever it holds as text, which uuid, json and enum columns refuse.
        text = {"text": quoted, "varchar": quoted, "inet": f"abbrev({quoted})"}.get(native, f"{quoted}::text")
        return Column(field.name, text, T.StringType(), declared or T.StringType())
    if odd:
        texts = _nested(T.StringType(), depth)
        return Column(field.name, f"{quoted}::text[]", texts, declared or texts)
    if isinstance(item, T.DecimalType):
        wanted = _item(declared)[0] if declared else None
        narrower = wanted if isinstance(wanted, T.DecimalType) else _nearest(item, field.metadata.get("scale", 0))
        if narrower:
            fetched = _nested(narrower, depth)
            misfit = f"CASE WHEN {quoted} <> {quoted}::{ddl(narrower)}{'[]' * depth} THEN {quoted}::text END"
            return Column(field.name, quoted, fetched, declared or fetched, misfit)
    return Column(field.name, quoted, field.dataType, declared or field.dataType)


def _nearest(guessed: T.DecimalType, scale: int) -> T.DecimalType | None:
    """The type for a numeric that no decimal covers. None where Spark's covers it."""
    if guessed.scale == scale:
        return None
    # The driver reports no scale as 0, and a negative one as above 1000.
    return T.DecimalType(_MOST_DIGITS, 0 if scale > 1000 else min(scale or _OPEN_SCALE, _OPEN_SCALE))


def _item(kind: T.DataType) -> tuple[T.DataType, int]:
    depth = 0
    while isinstance(kind, T.ArrayType):
        kind, depth = kind.elementType, depth + 1
    return kind, depth


def _nested(item: T.DataType, depth: int) -> T.DataType:
    return T.ArrayType(_nested(item, depth - 1)) if depth else item
