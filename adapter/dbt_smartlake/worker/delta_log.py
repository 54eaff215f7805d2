"""Reading a Delta log on this disk. Spark runs a job or several to say the same."""

from __future__ import annotations

import itertools
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

#: A commit's version and time, and its `commitInfo`.
CommitSummary = tuple[int, datetime, Mapping[str, Any]]


def summaries(folder: Path) -> Iterator[CommitSummary]:
    """Of the table in `folder`, newest first."""
    log = folder / "_delta_log"
    for version in range(_newest_version(log), -1, -1):
        try:
            with (log / f"{version:020}.json").open(encoding="utf-8") as file:
                time = datetime.fromtimestamp(os.fstat(file.fileno()).st_mtime, timezone.utc)
                actions = (json.loads(line) for line in file if '"commitInfo"' in line)
                info: dict[str, Any] = next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
        except FileNotFoundError:  # Log cleanup got here first.
            return
        yield version, time, info


def checksum_detail(folder: Path) -> dict[str, Any] | None:
    """Most of DESCRIBE DETAIL. None if the newest commit has no checksum, as after a kill or another engine's write."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        version = _newest_version(folder / "_delta_log")
        checksum = json.loads((folder / "_delta_log" / f"{version:020}.crc").read_bytes())
        metadata = checksum["metadata"]
        return {
            "format": "delta",
            "id": metadata["id"],
            "description": metadata.get("description"),
            "partitionColumns": metadata["partitionColumns"],
            "properties": metadata["configuration"],
            "numFiles": checksum["numFiles"],
            "sizeInBytes": checksum["tableSizeBytes"],
            "version": version,
            "schemaString": metadata["schemaString"],
        }
    return None


def _newest_version(log: Path) -> int:
    """From the last checkpoint on, if there is one. A stream's log is too long to list for each batch."""
    with suppress(OSError, ValueError, KeyError):
        version = int(json.loads((log / "_last_checkpoint").read_bytes())["version"])
        if (log / f"{version:020}.json").exists():
            while (log / f"{version + 1:020}.json").exists():
                version += 1
            return version
    return max((int(name[:20]) for name in os.listdir(log) if re.fullmatch(r"\d{20}\.json", name)), default=-1)


@dataclass
class WatchedTable:
    """A stream's source or sink, which each batch looks at."""

    #: As in SQL.
    name: str
    location: str
    #: Where the location is on the disk of Spark's driver: its path, and a statement that lists the catalog's entry.
    folder: Path | None = None
    show_entry: str = ""

    def detail(self, spark: Any) -> Mapping[str, Any]:
        """Its `id`, `properties` and `sizeInBytes`."""
        if (folder := self._registered_folder(spark)) and (detail := checksum_detail(folder)):
            return detail
        described = spark.sql(f"DESCRIBE DETAIL {self.name}").select("id", "properties", "sizeInBytes")
        return dict(described.collect()[0].asDict())

    def commits_after(self, spark: Any, version: int) -> list[tuple[int, str, str | None]]:
        """The version, operation and user metadata of each, newest first. At least the newest commit is there."""
        if self.folder:  # If the name has come to mean another table, `detail` says so before the next write.
            with suppress(OSError, StopIteration):
                log = summaries(self.folder)
                found = [next(log), *itertools.takewhile(lambda each: each[0] > version, log)]
                return [(at, info.get("operation") or "", info.get("userMetadata")) for at, _, info in found]
        limit = 3
        while True:
            history = spark.sql(f"DESCRIBE HISTORY {self.name} LIMIT {limit}")
            commits = history.select("version", "operation", "userMetadata").collect()
            if len(commits) < limit or commits[-1][0] <= version + 1:
                return list(commits)
            limit = commits[0][0] - version + 2

    def read_ahead(self, spark: Any) -> None:
        """Have Delta build the table's state meanwhile, as it must for the first scan after each commit."""

        def plan_a_scan() -> None:
            with suppress(Exception):  # The scan itself will meet the same fault.
                spark.sql(f"EXPLAIN SELECT 1 FROM {self.name} LIMIT 1")

        threading.Thread(target=plan_a_scan, daemon=True).start()

    def _registered_folder(self, spark: Any) -> Path | None:
        """Statements go by the name, which may have come to mean another table."""
        entries = spark.sql(self.show_entry).collect() if self.folder else ()
        return self.folder if any(f"\nLocation: {self.location}\n" in row["information"] for row in entries) else None
