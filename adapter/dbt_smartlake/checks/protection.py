"""Keeps what cannot be rebuilt from being replaced by something that is not its own action."""

from __future__ import annotations

from dbt_smartlake.errors import LoadRefused, SparkError
from dbt_smartlake.sql import TableName
from dbt_smartlake.tables import properties
from dbt_smartlake.tables.folder import Contents, look_into
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.opening import A_VIEW, NOT_IN_CATALOG, default_location, register, registered_location
from dbt_smartlake.tables.table import Table, describe, read_table

HOW_TO_REBUILD = "To discard it and start again, set allow_full_refresh: true and run with --full-refresh."


def refuse_replacement(table: Table, by: str) -> LoadRefused:
    return LoadRefused(
        f"{table.name} is a protected {table.action} table, whose rows cannot be rebuilt, and {by} would replace it.",
        f"Change the model back, or give it another name. {HOW_TO_REBUILD}",
    )


def check_replaceable(lake: Lake, name: TableName, by: str, *, look_in_folder: bool) -> None:
    """Ask the table itself, never a cached listing, which may have missed it.

    With `look_in_folder`, a table that the catalog has forgotten is found too: a new table would land on top of it.
    """
    try:
        detail = describe(lake, name)
    except SparkError as error:
        if error.condition in NOT_IN_CATALOG or (error.condition or "").startswith(A_VIEW):
            if look_in_folder and error.condition in NOT_IN_CATALOG and _register_forgotten(lake, name):
                check_replaceable(lake, name, by, look_in_folder=False)
            return
        location = registered_location(lake, name)
        if location is None or look_into(lake.session, location) is not Contents.MISSING:
            raise LoadRefused(
                f"{name} cannot be opened, so it is not known whether it may be replaced: {error}",
                "Repair the table's folder, or drop the table.",
            ) from None
        lake.session.sql(f"DROP TABLE IF EXISTS {name.sql}")
        lake.say(f"{name}: its folder {location} is gone, so it was dropped from the catalog.")
        return
    if detail["properties"].get(properties.PROTECTED) == "true":
        table = read_table(lake, name, detail)
        if table.protected:
            raise refuse_replacement(table, by)


def _register_forgotten(lake: Lake, name: TableName) -> bool:
    try:
        location = default_location(lake, name)
    except SparkError as error:
        if error.condition in NOT_IN_CATALOG:
            return False
        raise
    found = look_into(lake.session, location) is Contents.DELTA
    if found:
        register(lake, name, location)
    return found
