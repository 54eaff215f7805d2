"""Replacing a `table` where Delta cannot do it in one statement: the old or the new one has another file format."""

from __future__ import annotations

from collections.abc import Callable

from dbt_smartlake.config.plain import PlainTableConfig
from dbt_smartlake.errors import LoadRefused, SparkError
from dbt_smartlake.sql import TableName
from dbt_smartlake.tables import catalog, plain
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.opening import NOT_IN_CATALOG
from dbt_smartlake.tables.table import describe


def replaceable_in_place(lake: Lake, name: TableName, config: PlainTableConfig) -> bool:
    """Parquet that is to become Delta is converted here, which leaves its rows as they are."""
    try:
        stored = str(describe(lake, name)["format"]).lower()
    except SparkError as error:
        # Since dbt listed it, a hook has dropped it, or its folder was found to be gone.
        if error.condition in NOT_IN_CATALOG:
            return True
        raise
    if not config.is_delta:
        return False
    if stored == "parquet":
        lake.session.sql(f"CONVERT TO DELTA {name.sql}")
        lake.say(f"{name}: converted from Parquet to Delta.")
    elif stored != "delta" and config.location_root:
        raise LoadRefused(
            f"{name} is a {stored} table, and Delta cannot take over its folder.",
            f"Set file_format: {stored}, or drop the table and empty its folder.",
        )
    return stored in ("delta", "parquet")


def swap(
    lake: Lake, name: TableName, query: str, config: PlainTableConfig, comment: str | None, run: Callable[[str], object]
) -> None:
    """The old table goes only once the new rows are written, under another name."""
    staged = TableName(name.schema, f"{name.name}__dbt_tmp")
    fields = catalog.query_fields(lake.session, query)
    in_schema = config.model_copy(update={"location_root": None})
    run(f"DROP TABLE IF EXISTS {staged.sql}")
    run(plain.table_statement(staged, query, fields, in_schema, lake.profile, comment))
    run(f"DROP TABLE {name.sql}")
    if not config.is_delta and not config.location_root:
        run(f"ALTER TABLE {staged.sql} RENAME TO {name.sql}")
        return
    # The files in its location are those of the table just dropped.
    with lake.session.settings({"spark.sql.legacy.allowNonEmptyLocationInCTAS": "true"}):
        run(plain.table_statement(name, f"SELECT * FROM {staged.sql}", fields, config, lake.profile, comment))
    run(f"DROP TABLE {staged.sql}")
