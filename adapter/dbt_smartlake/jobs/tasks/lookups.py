"""The few rows that the page shows of a table. Every value comes back as text, or as None for NULL."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import as_text, ddl, find
from dbt_smartlake.delta.table.snapshot import reopen
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.tasks.lakes import lake_of
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import all_of, literal, quote
from dbt_smartlake.sql.rewrite import relations
from dbt_smartlake.state import quarantine

_LONGEST_VALUE = 500


def quarantined_rows(target: Mapping[str, str], relation: str, limit: int) -> dict[str, Any]:
    """The newest, and how many there are."""
    with lake_of(target) as lake:
        found = quarantine.Quarantine.of(lake, relations(relation)[0])
        if found is None:
            return {"total": 0, "columns": [], "rows": []}
        name, loaded = found.table.name.sql, quarantine.LOADED_AT
        data = [field for field in found.table.schema if not find(quarantine.OWN, field.name)]
        about = {
            "loaded_at": f"unix_seconds({loaded})",
            "violations": quarantine.VIOLATIONS,
            "file": quarantine.FILE,
            "run_id": quarantine.RUN_ID,
        }
        rows = _rows(lake, about, data, f"{name} t ORDER BY {loaded} DESC LIMIT {limit:d}")
        total = lake.session.rows(f"SELECT count(*) AS n FROM {name}")[0]["n"]
        return {"total": total, "columns": [field.name for field in data], "rows": rows}


def versions(target: Mapping[str, str], relation: str, key: Sequence[str], limit: int) -> dict[str, Any]:
    """The newest of one key, oldest first. Without a value for each of its columns, `rows` is None."""
    with lake_of(target) as lake:
        table = reopen(lake, relations(relation)[0])
        if (shape := table.history) is None:
            raise ConfigError(f"{table.name} is not a history, so its keys have no versions.")
        keys = [field for name in table.unique_key if (field := find(table.schema, name))]
        left_out = {name.lower() for name in (*shape.names, *table.unique_key)}
        data = [field for field in table.schema if field.name.lower() not in left_out]
        found = {"key": [field.name for field in keys], "columns": [field.name for field in data], "rows": None}
        if len(key) != len(keys):
            return found
        about = {
            "start": f"unix_micros(timestamp({shape.start('t')})) / 1e6",
            "end": f"unix_micros(timestamp({shape.until('t')})) / 1e6",
            "is_deletion": shape.marks_deletion("t"),
        }
        rest = f"{table.name.sql} t WHERE {all_of(map(_matches, keys, key))} ORDER BY {shape.start('t')} DESC"
        return {**found, "rows": _rows(lake, about, data, f"{rest} LIMIT {limit:d}")[::-1]}


def _matches(field: T.StructField, typed: str) -> str:
    """An empty field finds NULL. Where it can, it compares in the column's type, which lets Delta skip files."""
    column = f"t.{quote(field.name)}"
    if typed and not isinstance(field.dataType, T.StructType | T.ArrayType | T.MapType | T.BinaryType):
        return f"{column} = try_cast({literal(typed)} AS {ddl(field.dataType)})"
    return f"coalesce({as_text(column, field.dataType)}, '') = {literal(typed)}"


def _rows(lake: Lake, about: Mapping[str, str], data: Iterable[T.StructField], rest: str) -> list[dict[str, Any]]:
    """Each has what `about` names, and `cells`. Their `digests` tell apart values that are cut short alike."""
    texts = [as_text(f"t.{quote(field.name)}", field.dataType) for field in data]
    cut = (f"IF(length({text}) > {_LONGEST_VALUE}, left({text}, {_LONGEST_VALUE}) || '…', {text})" for text in texts)
    lists = {"cells": cut, "digests": (f"md5({text})" for text in texts)}
    values = {**about, **{name: f"CAST(array({', '.join(each)}) AS array<string>)" for name, each in lists.items()}}
    # In a struct, since a column of the table may have one of these names.
    pairs = ", ".join(f"{literal(name)}, {value}" for name, value in values.items())
    return [
        row["smartlake_row"] for row in lake.session.rows(f"SELECT named_struct({pairs}) AS smartlake_row FROM {rest}")
    ]
