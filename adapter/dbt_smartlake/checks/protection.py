"""Keeps what cannot be rebuilt from being replaced by something that is not its own materialization."""

from __future__ import annotations

from collections.abc import Mapping

from dbt_smartlake.delta.catalog import ownership
from dbt_smartlake.delta.catalog.inspect_location import FolderContents, look_into
from dbt_smartlake.delta.catalog.ownership import registered_location
from dbt_smartlake.delta.catalog.resolve import (
    A_VIEW,
    NOT_IN_CATALOG,
    default_location,
    describe_intact,
    forget,
    register,
)
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, check_not_managed, read_table
from dbt_smartlake.delta.table.writer import check_log_store
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, key_values, quote

HOW_TO_REBUILD = "To discard it and start again, set allow_full_refresh: true and run with --full-refresh."


def refuse_replacement(table: TableSnapshot, by: str) -> ValidationFailed:
    return ValidationFailed(
        f"{table.name} is a protected {table.action} table, whose rows cannot be rebuilt, and {by} would replace it.",
        f"Change the model back, or give it another name. {HOW_TO_REBUILD}",
    )


def check_replaceable(
    lake: Lake, name: TableName, by: str, *, look_in_folder: bool, keep_snapshot: bool = False
) -> None:
    """Ask the table itself, never a cached listing, which may have missed it.

    With `look_in_folder`, a table that the catalog has forgotten is found too: a new table would land on top of it.
    """
    try:
        detail = describe_intact(lake, name)
    except SparkError as error:
        if error.condition in NOT_IN_CATALOG or (error.condition or "").startswith(A_VIEW):
            if look_in_folder and error.condition in NOT_IN_CATALOG and _register_forgotten(lake, name):
                check_replaceable(lake, name, by, look_in_folder=False, keep_snapshot=keep_snapshot)
            return
        location = registered_location(lake, name)
        if location is None or look_into(lake.session, location) is not FolderContents.MISSING:
            raise ValidationFailed(
                f"{name} cannot be opened, so it is not known whether it may be replaced: {error}",
                "Repair the table's folder, or drop the table.",
            ) from None
        forget(lake, name, location)
        return
    check_not_managed(name, detail)
    if look_in_folder and detail["format"] == "delta":
        check_log_store(lake, detail["location"])
    if detail["properties"].get(properties.PROTECTED) == "true":
        table = read_table(lake, name, detail)
        if table.protected:
            raise refuse_replacement(table, by)
    if look_in_folder and properties.OWNER in detail["properties"]:
        check_owner(lake, name, detail["location"], detail["properties"], known=True)
    if keep_snapshot and properties.SNAPSHOT in detail["properties"]:
        raise ValidationFailed(
            f"{name} is a snapshot, whose rows cannot be rebuilt, and {by} would replace it.",
            f"Give the model another name. {HOW_TO_REBUILD}",
        )


def check_owner(lake: Lake, name: TableName, location: str, found: Mapping[str, str], *, known: bool) -> None:
    if owner := ownership.other_owner(lake, name, location, found):
        raise ValidationFailed(
            f"The table at {location} is loaded by {owner}, and {name} would replace it.",
            "Give one of them another name or location.",
        )
    if ownership.has_a_target(lake, location, found) and (
        other := ownership.other_target(lake, name, location, found, known=known)
    ):
        raise ValidationFailed(
            f"The table at {location} is loaded by another target, from {other}, and {name} would replace it.",
            "Give each target a location of its own. If this one is meant to take the table over, run once: "
            f"ALTER TABLE delta.{quote(location)} SET TBLPROPERTIES "
            f"({key_values({properties.TARGET: ownership.target_at(lake, name, location)})})",
        )


def _register_forgotten(lake: Lake, name: TableName) -> bool:
    location = default_location(lake, name)
    found = look_into(lake.session, location) is FolderContents.DELTA
    if found:
        check_owner(lake, name, location, ownership.properties_at(lake, location), known=True)
        register(lake, name, location)
    return found
