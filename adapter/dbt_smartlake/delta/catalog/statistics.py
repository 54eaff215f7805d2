"""What the docs and source freshness say of a relation, from its metadata."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

from dbt_smartlake.delta.catalog.resolve import A_VIEW, describe_intact
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.table.snapshot import count_rows, log_of
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName

_ABOUT_COLUMNS = ("ADD COLUMNS", "CHANGE COLUMN", "DROP COLUMNS", "RENAME COLUMN", "ADD CONSTRAINT", "DROP CONSTRAINT")


def statistics(lake: Lake, name: TableName, is_view: bool) -> dict[str, Any]:
    """Its `comment`. Of a Delta table also `rows` and `bytes`, since only Delta knows its size without a scan."""
    if is_view:
        described = lake.session.arrow(f"DESCRIBE EXTENDED {name.sql} AS JSON").column(0)[0].as_py()
        return {"comment": json.loads(described).get("comment") or None}
    detail = describe_intact(lake, name)
    found = {"comment": detail["description"] or None}
    if detail["format"] == "delta":
        found |= {"rows": count_rows(lake, name), "bytes": detail["sizeInBytes"]}
    return found


def last_change(lake: Lake, name: TableName) -> datetime:
    try:
        detail = describe_intact(lake, name)
    except SparkError as error:
        if (error.condition or "").startswith(A_VIEW):
            raise no_history(name, "a view") from None
        raise
    if detail["format"] != "delta":
        raise no_history(name, f"a {detail['format']} table")
    return last_change_at(lake, log_of(name, detail))


def last_change_at(lake: Lake, log: str | TableName) -> datetime:
    """When a Delta table's rows last changed. If the log no longer reaches that far, its oldest commit's time."""
    for commit in commits(lake, log):
        if _changes_rows(commit):
            break
    return commit.time


def no_history(name: object, kind: str) -> ConfigError:
    return ConfigError(
        f"{name} is {kind}, which does not record when it last changed. Set loaded_at_field or loaded_at_query."
    )


def _changes_rows(commit: Commit) -> bool:
    if not commit.changes_data or commit.operation.startswith(_ABOUT_COLUMNS):
        return False
    if commit.operation == "WRITE" and commit.parameters.get("mode") == "Append":
        return commit.metrics.get("numOutputRows") != "0"
    return commit.metrics.get({"DELETE": "numDeletedRows", "UPDATE": "numUpdatedRows"}.get(commit.operation, "")) != "0"
