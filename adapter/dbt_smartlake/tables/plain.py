"""Tables and views that each run builds anew, in one statement that either replaces the old one or leaves it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from dbt_smartlake.config.base import did_you_mean
from dbt_smartlake.config.plain import PlainTableConfig
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.session import Session, spark_errors
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql import TableName, all_of, enclosed, key_values, literal, quote, quote_all

if TYPE_CHECKING:
    from pyspark.sql.types import StructField

_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")


def table_statement(
    name: TableName,
    query: str,
    fields: Sequence[StructField],
    config: PlainTableConfig,
    profile: Profile,
    comment: str | None,
) -> str:
    if config.file_format.lower() != "delta":
        raise ConfigError(
            f"{name}: file_format is {config.file_format}, but only Delta tables can be replaced safely. "
            "Remove file_format, or set it to delta."
        )
    properties = dict(config.tblproperties)
    if any(_NEEDS_MAPPING.search(each) for each in _all_names(fields)):
        properties.setdefault("delta.columnMapping.mode", "name")
    lines = [f"CREATE OR REPLACE TABLE {name.sql}", "USING delta"]
    if config.options:
        lines.append(f"OPTIONS ({key_values(config.options)})")
    if config.partition_by:
        lines.append(f"PARTITIONED BY ({quote_all(_column(name, each, fields) for each in config.partition_by)})")
    if config.location_root:
        lines.append(f"LOCATION {literal(_location(config.location_root, name, profile))}")
    if comment:
        lines.append(f"COMMENT {literal(comment)}")
    if properties:
        lines.append(f"TBLPROPERTIES ({key_values(properties)})")
    return "\n".join([*lines, "AS", query])


def constrained(query: str, conditions: Mapping[str, str]) -> str:
    """The query, failing on a row for which a named condition is false, and so before its table is replaced."""
    if not conditions:
        return query
    checks = (
        f"if({enclosed(condition)} IS FALSE, raise_error({literal(_broken(name))}), TRUE)"
        for name, condition in conditions.items()
    )
    return f"SELECT * FROM {enclosed(query)} WHERE {all_of(checks)}"


def _broken(constraint: str) -> str:
    return f"A row breaks the constraint {constraint}. Nothing was written. Correct the row or the contract."


def view_statement(name: TableName, query: str, comment: str | None, columns: Mapping[str, str | None]) -> str:
    """`columns` holds all of the query's columns with their comments, or none of them."""
    lines = [f"CREATE OR REPLACE VIEW {name.sql}"]
    if columns:
        listed = (quote(column) + (f" COMMENT {literal(text)}" if text else "") for column, text in columns.items())
        lines.append(f"({', '.join(listed)})")
    if comment:
        lines.append(f"COMMENT {literal(comment)}")
    return "\n".join([*lines, "AS", query])


def comments_statement(name: TableName, comments: Mapping[str, str]) -> str:
    changes = ", ".join(f"{quote(column)} COMMENT {literal(text)}" for column, text in comments.items())
    return f"ALTER TABLE {name.sql} ALTER COLUMN {changes}"


@contextmanager
def view_set_aside(session: Session, view: TableName) -> Iterator[None]:
    """Free a view's name for a table. The view comes back if the block fails."""
    aside = TableName(view.schema, f"{view.name}__dbt_backup")
    session.sql(f"DROP VIEW IF EXISTS {aside.sql}")
    session.sql(f"ALTER VIEW {view.sql} RENAME TO {aside.sql}")
    try:
        yield
    except BaseException:
        # Not through `session.sql`, which refuses statements once the run is cancelled.
        with spark_errors():
            session.spark.sql(f"ALTER VIEW {aside.sql} RENAME TO {view.sql}")
        raise
    session.sql(f"DROP VIEW {aside.sql}")


def _all_names(fields: Iterable[StructField]) -> Iterator[str]:
    for field in fields:
        yield field.name
        types: list[Any] = [field.dataType]
        while types:
            kind = types.pop()
            yield from _all_names(getattr(kind, "fields", ()))
            types += [getattr(kind, part) for part in ("elementType", "keyType", "valueType") if hasattr(kind, part)]


def _column(table: TableName, wanted: str, fields: Sequence[StructField]) -> str:
    names = {field.name.lower(): field.name for field in fields}
    found = names.get(wanted.lower()) or names.get(wanted.lower().strip("`"))
    if found is None:
        hint = did_you_mean(wanted, names) or f" The columns are {', '.join(names.values())}."
        raise ConfigError(f"{table}: partition_by names {wanted}, which is not a column.{hint}")
    return found


def _location(root: str, table: TableName, profile: Profile) -> str:
    if profile.remote or re.match(r"/|[A-Za-z][\w+.-]*:/", root):
        return f"{root.rstrip('/')}/{table.name}"
    return str(profile.lake / root / table.name)
