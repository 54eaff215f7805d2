"""`dbt clone`: a table that shares another's files until either changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dbt_smartlake.engine.session import spark_errors
from dbt_smartlake.sql import TableName, key_values
from dbt_smartlake.tables import ownership, properties
from dbt_smartlake.tables.commits import commits
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.opening import default_location
from dbt_smartlake.tables.table import describe


def clone_statement(lake: Lake, name: TableName, original: TableName) -> str:
    """A clone inherits the properties, but belongs to its own model."""
    inherited: Mapping[str, Any] = describe(lake, original)["properties"]
    own = {properties.OWNER: name.key} if properties.OWNER in inherited else {}
    if properties.TARGET in inherited:
        own[properties.TARGET] = ownership.target_at(lake, default_location(lake, name))
    statement = f"CREATE OR REPLACE TABLE {name.sql} SHALLOW CLONE {original.sql}"
    return f"{statement} TBLPROPERTIES ({key_values(own)})" if own else statement


@contextmanager
def emptied(lake: Lake, name: TableName) -> Iterator[None]:
    """Delta clones only over a table without rows. They come back if the block fails.

    Dropping it would delete its files, which the original reads if it is itself a clone of this one.
    """
    detail = describe(lake, name)
    if detail["format"] != "delta":
        lake.session.sql(f"DROP TABLE {name.sql}")
        yield
        return
    version = next(commits(lake, detail["location"])).version
    lake.session.sql(f"DELETE FROM {name.sql}")
    try:
        yield
    except BaseException:
        # Not through `session.sql`, which refuses statements once the run is cancelled.
        with spark_errors():
            lake.session.spark.sql(f"RESTORE TABLE {name.sql} TO VERSION AS OF {version}")
        raise
