"""Keeps a table that is merged into quick to read: each load adds a small file, and hides rows in the others.

A history's closed versions go into files of their own, which later loads skip by Delta's statistics. OPTIMIZE would mix
them with the open ones, and leaves a large file as it is however many of its rows are hidden. So the lake's own engine
rewrites the files that are chosen here (`engine/jars/Compaction.java`).
"""

from __future__ import annotations

import math
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dbt_smartlake.delta.maintenance.vacuum import vacuum_state_table
from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.delta.table.snapshot import TableSnapshot, spark_detail
from dbt_smartlake.delta.table.writer import CommitConflict, TableWriter, conflicts_raised
from dbt_smartlake.spark.java import call_java
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import error_from_text
from dbt_smartlake.sql.quoting import TableName, quote_all

#: Loads between two compactions. A prime, since deletes by partition retention or truncate may take every other seq.
EVERY = 17
_SMALL, _LARGE, _WASTE = (
    f"spark.databricks.delta.optimize.{name}" for name in ("minFileSize", "maxFileSize", "maxDeletedRowsRatio")
)
_SETTINGS = {
    _SMALL: str(32 << 20),
    # One task writes each file.
    _LARGE: str(128 << 20),
    # A larger file is rewritten only once loads read this share of its rows in vain.
    _WASTE: "0.4",
}
#: Table features for which a rewrite must do more than copy rows.
_LEFT_TO_DELTA = {"clustering", "rowTracking", "catalogManaged"}


@dataclass(frozen=True)
class DataFile:
    name: str
    partition: str
    bytes: int
    #: Its rows: all that it stores, and of those that no deletion vector hides, the open and the closed versions.
    stored: int
    open: int
    closed: int

    @property
    def waste(self) -> float:
        return 1 - (self.open or self.closed) / self.stored


def compact_if_due(lake: Lake, before: TableSnapshot, writer: TableWriter, settings: Mapping[str, str]) -> None:
    """After a load of the table, which was as `before` says."""
    if writer.progress.seq % EVERY or before.files <= 2:
        return
    settings = {**settings, **lake.unless_configured(_SETTINGS)}
    if _is_left_to_delta(lake, before):
        writer.maintain(f"OPTIMIZE {before.name.sql}", settings)
        return
    with writer.maintaining(settings):
        small, large, waste = (float(lake.session.setting(key) or 0) for key in (_SMALL, _LARGE, _WASTE))
        if files := worth_rewriting(_data_files(lake, before), small, waste):
            view = f"smartlake_compacted_{uuid.uuid4().hex}"
            queries = _queries(before, view, files, large)
            arguments = before.location, "/".join(file.name for file in files), view, "\0".join(queries)
            if failure := call_java(lake.session, "Compaction.rewrite", *arguments, purpose="Compacting"):
                raise error_from_text(failure)


def merge_small_files(lake: Lake, name: TableName, version: int) -> None:
    """Of a state table, after an append has made this `version`. It only saves time, so it may lose to another writer.

    Files are merged in two rounds, so that no row is rewritten often.
    """
    if version % EVERY:
        return
    is_second_round = version % EVERY**2 == 0
    sizes = {_SMALL: _SETTINGS[_SMALL] if is_second_round else str(1 << 20), _LARGE: _SETTINGS[_LARGE]}
    with suppress(CommitConflict), conflicts_raised(), lake.session.settings(sizes):
        lake.session.sql(f"OPTIMIZE {name.sql}")
        if is_second_round:
            vacuum_state_table(lake, name)


def worth_rewriting(files: Iterable[DataFile], small_bytes: float, most_waste: float) -> list[DataFile]:
    """Wasteful files, and small ones unless each is already the only one of its kind in its partition."""
    candidates = defaultdict(list)
    for file in files:
        if file.bytes < small_bytes or file.waste > most_waste:
            candidates[file.partition, bool(file.open)].append(file)
    return [file for kind in candidates.values() for file in kind if kind[1:] or file.waste > most_waste]


def _is_left_to_delta(lake: Lake, table: TableSnapshot) -> bool:
    if lake.profile.remote or find(table.schema, "_metadata"):
        return True
    return bool(_LEFT_TO_DELTA.intersection(spark_detail(lake, table.name.sql)["tableFeatures"] or ()))


def _is_open(table: TableSnapshot) -> str:
    """In a table that is no history, every row counts as open."""
    return table.history.is_open("") if table.history else "TRUE"


def _data_files(lake: Lake, table: TableSnapshot) -> Iterator[DataFile]:
    is_open = _is_open(table)
    partition = f"to_json(struct(0, {quote_all(table.partition_by)}))" if table.partition_by else "''"
    for row in lake.session.rows(
        f"SELECT _metadata.file_name AS name, {partition} AS `partition`, max(_metadata.file_size) AS bytes, "
        f"max(_metadata.row_index) + 1 AS stored, count_if({is_open}) AS open, "
        f"count(*) - count_if({is_open}) AS closed FROM {table.name.sql} GROUP BY 1, 2"
    ):
        yield DataFile(**row)


def _queries(table: TableSnapshot, view: str, files: Sequence[DataFile], large_bytes: float) -> Iterator[str]:
    """Together they give every row of `view` once, whatever has become of the files since they were counted."""

    def rows(condition: str, size: float) -> str:
        whole = f"COALESCE({max(1, math.ceil(size / large_bytes))})"
        hint = f"REBALANCE({quote_all(table.partition_by)})" if table.partition_by else whole
        return f"SELECT /*+ {hint} */ * FROM {view} WHERE {condition}"

    is_open = _is_open(table)
    yield rows(f"({is_open}) IS TRUE", sum(file.bytes * file.open / file.stored for file in files))
    if table.history:
        yield rows(f"({is_open}) IS NOT TRUE", sum(file.bytes * file.closed / file.stored for file in files))
