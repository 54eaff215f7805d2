"""Leaving no file of a Delta table with what was deleted from it. Each step is safe to repeat."""

from __future__ import annotations

import json
import posixpath
import re
from contextlib import suppress

from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.maintenance.vacuum import vacuum_all
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.operations.stream_offsets import landing_at, properties_at
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.state.corrections import Corrections

#: With these, the next commit writes a checkpoint that lists no removed file.
_CHECKPOINT_NOW = {"delta.checkpointInterval": "1", "delta.deletedFileRetentionDuration": "interval 0 seconds"}
_VERSIONED = re.compile(r"\.?(\d{20})\.(checkpoint\.)?")


def purge(lake: Lake, table: TableSnapshot, connection: str | None) -> None:
    """Nobody else may write to the table meanwhile. Its old versions are gone afterwards."""
    writer = TableWriter(lake, table.name, table)
    # A deletion vector only hides a row, in a file that the table still uses.
    writer.maintain(f"REORG TABLE {table.name.sql} APPLY (PURGE)")
    # A partition's folder is named by its value, and goes once a pass has found it empty.
    for _ in range(1 + len(table.partition_by)):
        vacuum_all(lake, table.name, writer)
    system, log = lake.reach(f"{table.location}/_delta_log", connection, "Erasing")
    sidecars = system.ls(f"{log}/_sidecars", detail=False) if system.exists(f"{log}/_sidecars") else []
    version = _checkpoint(lake, reopen(lake, table.name))
    Corrections(lake, table.name).catch_up(wholly=True)  # They follow the log, which is about to be cut.
    system.invalidate_cache()
    files = [
        (found, path) for path in system.ls(log, detail=False) if (found := _VERSIONED.match(posixpath.basename(path)))
    ]
    if not any(int(found[1]) == version and found[2] for found, _ in files):
        raise SmartlakeError(f"Delta wrote no checkpoint of {table.name}, so its log was left whole. Run this again.")
    # Commits and checkpoints hold the smallest and the largest value of each file that they name.
    older = sorted((int(found[1]), path) for found, path in files if int(found[1]) < version)
    for path in (*(path for _, path in older), *sidecars):
        with suppress(FileNotFoundError):
            system.rm_file(path)
    _put_properties_back(lake, reopen(lake, table.name))


def _checkpoint(lake: Lake, table: TableSnapshot) -> int:
    """Gives its version. The commit repeats the table's progress and its streams' offsets."""
    table = _put_properties_back(lake, table)
    before = {key: table.properties.get(key) for key in _CHECKPOINT_NOW}
    wanted = landing_at(lake, table, properties_at(lake, table, table.progress.version))
    TableWriter(lake, table.name, table).set_properties(
        {**wanted, **_CHECKPOINT_NOW, properties.ERASING: json.dumps(before)}
    )
    return next(commits(lake, table.location)).version


def _put_properties_back(lake: Lake, table: TableSnapshot) -> TableSnapshot:
    if properties.ERASING not in table.properties:
        return table
    before, writer = json.loads(table.properties[properties.ERASING]), TableWriter(lake, table.name, table)
    writer.set_properties({key: value for key, value in before.items() if value is not None})
    writer.unset_properties([*(key for key, value in before.items() if value is None), properties.ERASING])
    return reopen(lake, table.name)
