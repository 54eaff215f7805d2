"""A Delta table as it stood when it was opened."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.engine.session import spark_errors
from dbt_smartlake.sql import TableName
from dbt_smartlake.tables import properties
from dbt_smartlake.tables.commits import commits
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.marker import Marker, Progress, check_format, read_progress


@dataclass(frozen=True)
class Table:
    name: TableName
    id: str
    location: str
    schema: T.StructType
    partition_by: list[str]
    properties: Mapping[str, str]
    comment: str
    progress: Progress

    @property
    def marker(self) -> Marker | None:
        return self.progress.marker

    @property
    def action(self) -> str | None:
        return self.properties.get(properties.ACTION)

    @property
    def unique_key(self) -> list[str]:
        return list(json.loads(self.properties.get(properties.UNIQUE_KEY, "[]")))

    @property
    def rehearsal(self) -> bool:
        return bool(self.marker and self.marker.rehearsal)

    @property
    def protected(self) -> bool:
        return self.properties.get(properties.PROTECTED) == "true" and not self.rehearsal


def describe(lake: Lake, name: TableName) -> dict[str, Any]:
    """Spark's DESCRIBE DETAIL. It fails where there is no table."""
    detail = lake.session.rows(f"DESCRIBE DETAIL {name.sql}")[0]
    return {**detail, "properties": dict(detail["properties"] or {})}


def read_table(lake: Lake, name: TableName, detail: Mapping[str, Any]) -> Table:
    check_format(detail["properties"].get(properties.FORMAT, 1), f"Table {name}")
    # Progress comes first: whatever a rival commits after this point, the fence notices.
    progress = read_progress(commits(lake, detail["location"]))
    with spark_errors():
        schema = lake.session.spark.table(name.sql).schema
    return Table(
        name,
        detail["id"],
        detail["location"],
        schema,
        list(detail["partitionColumns"]),
        detail["properties"],
        detail["description"] or "",
        progress,
    )


def reopen(lake: Lake, name: TableName) -> Table:
    return read_table(lake, name, describe(lake, name))


def count_rows(lake: Lake, table: Table) -> int:
    return int(lake.session.rows(f"SELECT count(*) AS n FROM {table.name.sql}")[0]["n"])
