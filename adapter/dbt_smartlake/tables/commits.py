"""A Delta table's commits, newest first."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from dbt_smartlake.sql import quote
from dbt_smartlake.tables.lake import Lake

USER_METADATA = "spark.databricks.delta.commitInfo.userMetadata"
_NO_CHANGE = (
    "OPTIMIZE",
    "REORG",
    "VACUUM",
    "SET TBLPROPERTIES",
    "UNSET TBLPROPERTIES",
    "UPGRADE PROTOCOL",
    "COMPUTE STATS",
)


@dataclass(frozen=True)
class Commit:
    version: int
    time: datetime
    operation: str
    parameters: Mapping[str, Any]
    metrics: Mapping[str, str]
    user_metadata: str | None

    @property
    def files_added(self) -> int:
        return sum(int(self.metrics.get(name, 0)) for name in ("numFiles", "numAddedFiles", "numTargetFilesAdded"))

    @property
    def changes_data(self) -> bool:
        """False only where readers are sure to see the same rows and columns as before."""
        if self.operation == "MERGE":
            return any(self.metrics.get(f"numTargetRows{what}") != "0" for what in ("Inserted", "Updated", "Deleted"))
        return not self.operation.startswith(_NO_CHANGE)


def commits(lake: Lake, location: str) -> Iterator[Commit]:
    """DESCRIBE HISTORY is a Spark job, so a log on this disk is read directly."""
    folder = lake.on_this_disk(location)
    return _from_disk(folder / "_delta_log") if folder else _from_spark(lake, location)


def _from_disk(log: Path) -> Iterator[Commit]:
    for name in sorted((name for name in os.listdir(log) if re.fullmatch(r"\d{20}\.json", name)), reverse=True):
        try:
            with (log / name).open(encoding="utf-8") as file:
                time = datetime.fromtimestamp(os.fstat(file.fileno()).st_mtime, timezone.utc)
                actions = (json.loads(line) for line in file if '"commitInfo"' in line)
                info: dict[str, Any] = next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
        except FileNotFoundError:  # Log cleanup got here first.
            return
        yield _commit(int(name[:20]), time, info)


def _from_spark(lake: Lake, location: str) -> Iterator[Commit]:
    limit, oldest = 8, None
    while True:
        rows = lake.session.rows(f"DESCRIBE HISTORY delta.{quote(location)} LIMIT {limit}")
        for row in rows:
            if oldest is None or row["version"] < oldest:
                oldest = row["version"]
                yield _commit(row["version"], row["timestamp"], row)
        if len(rows) < limit:
            return
        limit *= 16


def _commit(version: int, time: datetime, info: Mapping[str, Any]) -> Commit:
    return Commit(
        version,
        time,
        info.get("operation") or "",
        dict(info.get("operationParameters") or {}),
        dict(info.get("operationMetrics") or {}),
        info.get("userMetadata"),
    )
