"""The statement that creates or replaces a table, in the lake's catalog or in a shared one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dbt_smartlake.delta.catalog.ownership import registered_location
from dbt_smartlake.delta.catalog.resolve import check_no_namesake, default_location
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, key_values, literal, quote, quote_all


def create_statement(
    lake: Lake,
    name: TableName,
    rows: str,
    *,
    table_properties: Mapping[str, str],
    replace: bool = False,
    location: str | None = None,
    partition_by: Sequence[str] = (),
    comment: str | None = None,
    using: str = "delta",
) -> str:
    """The one builder of CREATE TABLE. Without `replace`, it fails if a rival has made the table meanwhile.

    `using` is the format, followed by its OPTIONS and buckets, if it has any.
    """
    create, location = opening(lake, name, replace, location)
    clauses = [f"{create} USING {using}"]
    if partition_by:
        clauses.append(f"PARTITIONED BY ({quote_all(partition_by)})")
    if location:
        clauses.append(f"LOCATION {literal(location)}")
    if comment:
        clauses.append(f"COMMENT {literal(comment)}")
    if table_properties:
        clauses.append(f"TBLPROPERTIES ({key_values(table_properties)})")
    return "\n".join([*clauses, f"AS {rows}"])


def opening(lake: Lake, name: TableName, replace: bool, location: str | None) -> tuple[str, str | None]:
    """The statement's first words, and the location that it must name.

    In Unity Catalog, our tables are external ones. Its connector cannot replace those, so that is done by their path,
    which leaves the catalog's entry and its grants as they are.
    """
    if not name.catalog:
        return f"CREATE {'OR REPLACE ' * replace}TABLE {name.sql}", location
    if replace and (registered := registered_location(lake, name)):
        return f"CREATE OR REPLACE TABLE delta.{quote(registered)}", None
    check_no_namesake(lake, name)
    return f"CREATE TABLE {name.sql}", location or default_location(lake, name)
