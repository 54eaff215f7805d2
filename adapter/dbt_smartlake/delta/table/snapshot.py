"""A Delta table as it stood when it was opened."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.materializations.stream import STREAM
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata, Progress, check_format, read_progress
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.log.past_loads import recovered_progress
from dbt_smartlake.delta.schema.scd2_columns import Scd2Columns
from dbt_smartlake.delta.table import properties
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import Session, spark_errors
from dbt_smartlake.sql.quoting import TableName, literal, quote_namespace
from dbt_smartlake.worker.delta_log import WatchedTable, checksum_detail

#: Signs of a stored schema that Spark shows differently: Delta's own notes, NOT NULL, and types that it drops.
_RESHAPED = re.compile(r'"delta\.|"__|":false|"void"|"udt"')
#: The actions of tables that a load adds to beside its own. No commit in their logs, which get long, has its progress.
_WITHOUT_PROGRESS = re.compile(r"events_\w+|kept_out|quarantine")


@dataclass(frozen=True)
class TableSnapshot:
    name: TableName
    id: str
    location: str
    schema: T.StructType
    partition_by: list[str]
    properties: Mapping[str, str]
    comment: str
    progress: Progress
    #: Of its current version.
    files: int = 0
    bytes: int = 0

    @property
    def metadata(self) -> CommitMetadata | None:
        return self.progress.metadata

    @property
    def action(self) -> str | None:
        return self.properties.get(properties.ACTION)

    @property
    def unique_key(self) -> list[str]:
        return list(json.loads(self.properties.get(properties.UNIQUE_KEY, "[]")))

    @property
    def history(self) -> Scd2Columns | None:
        stored = self.properties.get(properties.HISTORY)
        return Scd2Columns.model_validate_json(stored) if stored else None

    def is_current(self, row: str) -> str:
        """A condition that leaves out a history's closed versions, and its records of deleted keys."""
        return self.history.is_live(row) if self.history else "TRUE"

    @property
    def current_rows(self) -> int | None:
        """What the last load counted after its commit, if nothing has been committed since."""
        metadata = self.metadata
        if metadata is None or metadata.carried_forward or metadata.repair:
            return None
        return metadata.counts.get("rows_after") if metadata.counts.get("at_version") == self.progress.version else None

    @property
    def is_placeholder(self) -> bool:
        return bool(self.metadata and self.metadata.is_placeholder)

    @property
    def protected(self) -> bool:
        return self.properties.get(properties.PROTECTED) == "true" and not self.is_placeholder


def registration(session: Session, name: TableName) -> dict[str, str]:
    """A table's `Location` and `Provider` in the catalog, without opening it. Empty for a view or an unknown name."""
    listed = session.rows(_show_entry(name))
    own = (row for row in listed if not row["isTemporary"] and row["tableName"].lower() == name.name.lower())
    text = next((row["information"] for row in own), "")
    if "\nType: VIEW\n" in text:
        return {}
    # A comment may hold such lines too. It follows the provider, and comes before the location.
    provider, location = (re.findall(rf"^{key}: (.+)$", text, flags=re.MULTILINE) for key in ("Provider", "Location"))
    return {"Provider": provider[0].lower(), "Location": location[-1]} if provider and location else {}


def describe(lake: Lake, name: TableName) -> dict[str, Any]:
    """What both `spark_detail` and Delta's checksum file give, from the cheaper. It fails where there is no table."""
    if not (lake.profile.remote or name.catalog):
        with suppress(SparkError, ValueError, KeyError, TypeError):
            entry = registration(lake.session, name)
            folder = entry.get("Provider") == "delta" and lake.local_path(entry["Location"])
            if folder and (detail := checksum_detail(folder)):
                stored = detail["schemaString"]
                schema = None if _RESHAPED.search(stored) else T.StructType.fromJson(json.loads(stored))
                return {**detail, "location": entry["Location"], "schema": schema}
    return spark_detail(lake, name.sql)


def watched(lake: Lake, name: TableName, location: str) -> WatchedTable:
    return WatchedTable(name.sql, location, None if name.catalog else lake.local_path(location), _show_entry(name))


def _show_entry(name: TableName) -> str:
    return f"SHOW TABLE EXTENDED IN {quote_namespace(name.namespace)} LIKE {literal(name.name)}"


def spark_detail(lake: Lake, table: str) -> dict[str, Any]:
    """DESCRIBE DETAIL, of a table as SQL names it."""
    detail = lake.session.rows(f"DESCRIBE DETAIL {table}")[0]
    return {**detail, "properties": dict(detail["properties"] or {})}


def log_of(name: TableName, detail: Mapping[str, Any]) -> str | TableName:
    """What `commits` goes by. A catalog-managed table's newest commits are known only to its catalog."""
    return name if "catalogManaged" in (detail.get("tableFeatures") or ()) else str(detail["location"])


def check_not_managed(name: TableName, detail: Mapping[str, Any]) -> None:
    """For a table that is to be written. Delta refuses OPTIMIZE and VACUUM on it, and any access by its path."""
    if log_of(name, detail) is name:
        raise ValidationFailed(
            f"{name} is a catalog-managed table, which can be an input but cannot be written.",
            "Have a model select from it, under another name. The table that a model makes is an external one.",
        )


def progress_of(stored: Mapping[str, str], history: Iterator[Commit]) -> Progress:
    """Of a table with the properties `stored`."""
    if not _WITHOUT_PROGRESS.fullmatch(stored.get(properties.ACTION, "")):
        return read_progress(history)
    version = next((commit.version for commit in history), -1)
    return Progress(version, seq=version + 1)


def read_table(lake: Lake, name: TableName, detail: Mapping[str, Any]) -> TableSnapshot:
    check_not_managed(name, detail)
    location, stored = detail["location"], detail["properties"]
    check_format(stored.get(properties.FORMAT, 1), f"Table {name}")
    # Progress comes first: whatever a rival commits after this point, the idempotent write notices.
    progress = progress_of(stored, commits(lake, location))
    # A stream's position is not in the commit metadata.
    if progress.expired and properties.OWNER in stored and stored.get(properties.ACTION) != STREAM:
        owner = TableName.of_key(stored[properties.OWNER])
        progress = recovered_progress(lake, name, location, owner, progress)
    schema = detail.get("schema") if detail.get("version") == progress.version else None
    if schema is None:
        with spark_errors():
            schema = lake.session.spark.table(name.sql).schema
    return TableSnapshot(
        name,
        detail["id"],
        location,
        schema,
        list(detail["partitionColumns"]),
        stored,
        detail["description"] or "",
        progress,
        detail["numFiles"] or 0,
        detail["sizeInBytes"] or 0,
    )


def reopen(lake: Lake, name: TableName) -> TableSnapshot:
    return read_table(lake, name, describe(lake, name))


def count_rows(lake: Lake, name: TableName) -> int:
    return int(lake.session.rows(f"SELECT count(*) AS n FROM {name.sql}")[0]["n"])
