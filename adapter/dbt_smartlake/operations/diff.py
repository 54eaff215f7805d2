"""What changed in a history between two times."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from dbt_smartlake.delta.schema.scd2_columns import Scd2Columns
from dbt_smartlake.delta.schema.types import comparable, row_of
from dbt_smartlake.delta.table import properties
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.historize.columns import OTHER_COLUMNS
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.sql.quoting import literal, quote

KINDS = ("new", "changed", "deleted")


def diff(target: RepairTarget, start: datetime, end: datetime, limit: int) -> tuple[dict[str, int], list[Any]]:
    """How many keys there are of each kind, and the first of them.

    Each has `change`, `key`, and the columns that differ under `before` and `after`. Values are text.
    """
    table, session = target.table(), target.lake.session
    if properties.HISTORY not in table.properties:
        raise ConfigError(f"{target.model} is not a history. Name a historize model.")
    shape, key = Scd2Columns.model_validate_json(table.properties[properties.HISTORY]), table.unique_key
    meta = {name.lower() for name in (*shape.names, *OTHER_COLUMNS, *key)}
    data = [field for field in table.schema if field.name.lower() not in meta]

    def at(time: datetime) -> str:
        same = row_of([comparable(quote(name), table.schema[name].dataType) for name in key])
        return f"(SELECT {same} AS _smartlake_key, * FROM {shape.as_of(table.name.sql, literal(time))} h)"

    entries = ", ".join(
        f"IF({comparable(f'a.{quote(f.name)}', f.dataType)} <=> {comparable(f'b.{quote(f.name)}', f.dataType)}, NULL, "
        f"struct({literal(f.name)} AS name, string(a.{quote(f.name)}) AS before, string(b.{quote(f.name)}) AS after))"
        for f in data
    )
    shown = ", ".join(f"string(IF(a._smartlake_key IS NULL, b.{quote(name)}, a.{quote(name)}))" for name in key)
    compared = (
        "SELECT CASE WHEN a._smartlake_key IS NULL THEN 'new' WHEN b._smartlake_key IS NULL THEN 'deleted' "
        f"ELSE 'changed' END AS change, coalesce(a._smartlake_key, b._smartlake_key) AS place, array({shown}) AS key, "
        f"array_compact(array({entries})) AS columns FROM {at(start)} a FULL JOIN {at(end)} b "
        "ON a._smartlake_key = b._smartlake_key"
    )
    found = session.checkpoint(f"SELECT * FROM ({compared}) c WHERE change != 'changed' OR size(columns) > 0", "diff")
    counted = ", ".join(f"count_if(change = {literal(kind)}) AS {quote(kind)}" for kind in KINDS)
    rows = session.rows(f"SELECT change, key, columns FROM {found} ORDER BY place LIMIT {limit or 'ALL'}")
    keys = [
        {
            "change": row["change"],
            "key": dict(zip(key, row["key"], strict=True)),
            **{side: {each["name"]: each[side] for each in row["columns"]} for side in ("before", "after")},
        }
        for row in rows
    ]
    return session.rows(f"SELECT {counted} FROM {found}")[0], keys
