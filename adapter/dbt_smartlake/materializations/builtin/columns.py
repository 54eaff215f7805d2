"""Changes to the columns of a table that is there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.materializations.common import TableConfig
from dbt_smartlake.delta.schema.evolution import SchemaPlan, plan_schema
from dbt_smartlake.delta.schema.types import find, resolve, storable_schema
from dbt_smartlake.delta.table import portable
from dbt_smartlake.delta.table.snapshot import reopen
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.materializations.builtin.node import BuiltinNode
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import literal, quote


def add_columns(node: BuiltinNode, fields: Sequence[T.StructField]) -> None:
    """Those of `fields` that the Delta table lacks."""
    stored = stored_schema(node)
    _change(node, stored, [*stored, *(each for each in fields if not find(stored, each.name))])


def drop(node: BuiltinNode, names: Sequence[str]) -> None:
    stored = stored_schema(node)
    dropped = resolve(stored, names, "The columns to remove")
    _change(node, stored, [field for field in stored if field.name not in dropped])


def comment(node: BuiltinNode, columns: Mapping[str, Any], is_delta: bool) -> None:
    described = {name: column["description"] for name, column in columns.items() if column.get("description")}
    changes = [f"{quote(name)} COMMENT {literal(text)}" for name, text in described.items()]
    # Only Delta takes several columns in one statement.
    for change in [", ".join(changes)] if is_delta and changes else changes:
        node.execute(f"ALTER TABLE {node.name.sql} ALTER COLUMN {change}")


def stored_schema(node: BuiltinNode) -> T.StructType:
    with spark_errors():
        return storable_schema(node.lake.session.spark.table(node.name.sql).schema)


def evolution(stored: T.StructType, wanted: T.StructType, *, drops: bool, drops_nested: bool) -> SchemaPlan:
    rules = {"ignore_old_deleted_columns": drops, "ignore_old_deleted_nested_columns": drops_nested}
    return plan_schema(stored, wanted, TableConfig.model_validate({"allow_schema_evolution": True, **rules}))


def _change(node: BuiltinNode, stored: T.StructType, wanted: list[T.StructField]) -> None:
    plan = evolution(stored, T.StructType(wanted), drops=True, drops_nested=False)
    if plan.added or plan.dropped:
        table = reopen(node.lake, node.name)
        portable.check_change(node.lake.profile, plan, table.properties, "Keep the column.")
        writer = TableWriter(node.lake, node.name, table)
        writer.widen_schema(plan)
        writer.drop_columns(plan)
