"""The loads log of one schema: a Delta table that is only ever appended to, so that its writers never conflict."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from dbt_smartlake.audit.record import COLUMNS, LOADED, AuditRow
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.creation import create_statement
from dbt_smartlake.delta.catalog.inspect_location import FolderContents, look_into
from dbt_smartlake.delta.catalog.resolve import default_location, register, unless_missing
from dbt_smartlake.delta.log.commit_metadata import FORMAT, check_format
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.log.past_loads import loads_log_name
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.lock import table_lock
from dbt_smartlake.delta.table.snapshot import describe
from dbt_smartlake.errors import SparkError
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, literal, quote_all
from dbt_smartlake.worker.commits import USER_METADATA

#: Commits between two compactions, and between two removals of the files that those replaced.
COMPACT_EVERY, VACUUM_EVERY = 50, 500
_LOOK_BACK = 128
_COMPACTION = {
    "spark.databricks.delta.optimize.minFileSize": str(4 << 20),
    # VACUUM would list the one folder in 10,000 tasks.
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
}


class Mark(NamedTuple):
    """The log holds a table's loads up to this one. An append notes it in its commit, to be read without a job."""

    seq: int
    load_id: str


class LoadsLog:
    def __init__(self, lake: Lake, namespace: str) -> None:
        self._lake = lake
        self.name = loads_log_name(namespace)
        #: As `marks` found it. -1 where there is no log yet.
        self._version = -1

    def marks(self, relations: Collection[str]) -> dict[str, Mark]:
        """Looks back a little way for the marks of `relations`. A mark that is not found only costs a read."""
        marks, location = dict[str, Mark](), self._location()
        for commit in itertools.islice(commits(self._lake, location), _LOOK_BACK) if location else ():
            self._version = max(self._version, commit.version)
            if note := commit.note("format", "logged"):
                check_format(note["format"], f"The loads log {self.name}")
                marks = {key: Mark(*mark) for key, mark in note["logged"].items()} | marks
                if marks.keys() >= set(relations):
                    break
        return marks

    def query(self, relation: TableName) -> str:
        """A table's attempts, each once. A load that is filled in while its own process still runs is stored twice."""
        return (
            f"SELECT {quote_all(COLUMNS)} FROM (\n"
            "  SELECT *, row_number() OVER (PARTITION BY load_id ORDER BY recovered) AS copy\n"
            f"  FROM {self.name.sql} WHERE relation = {literal(relation.key)}\n) WHERE copy = 1"
        )

    def read(self, relation: TableName, limit: int | None, only_loaded: bool) -> list[AuditRow]:
        """Newest first."""
        rows = self._rows(
            f"{self.query(relation)} AND {LOADED if only_loaded else 'TRUE'} "
            f"ORDER BY ended_at DESC LIMIT {limit or 'ALL'}"
        )
        # Arrow gives a map as a list of pairs.
        return [
            AuditRow(**{**row, "metrics": dict(row["metrics"]), "partitions": list(map(dict, row["partitions"]))})
            for row in rows
        ]

    def holds(self, load_ids: Collection[str]) -> set[str]:
        query = f"SELECT load_id FROM {self.name.sql} WHERE load_id IN ({', '.join(map(literal, load_ids))})"
        return {row["load_id"] for row in self._rows(query)} if load_ids else set()

    def append(self, entries: Sequence[AuditRow], marks: Mapping[str, Mark]) -> None:
        """After `marks`: one commit with one file. It makes the log where there is none."""
        # One JSON text is one task and so one file. Its plan is the same on every run, so Spark compiles it once.
        kind = "array<struct<" + ", ".join(f"{name}: {kind}" for name, kind in COLUMNS.items()) + ">>"
        text = "[" + ",".join(entry.model_dump_json() for entry in entries) + "]"
        rows = f"SELECT inline(from_json({literal(text)}, {literal(kind)}, map('mode', 'FAILFAST')))"
        note = {USER_METADATA: json.dumps({"format": FORMAT, "logged": marks})}
        if self._version >= 0:
            with unless_missing():
                self._insert(rows, note)
                return
        self._create_or_insert(rows, note)

    def maintain(self) -> None:
        """After `append`. A turn that is missed or lost to a rival is made up by the next."""
        version = self._version + 1
        if version and version % COMPACT_EVERY == 0:
            with suppress(SparkError), self._lake.session.settings(_COMPACTION):
                self._lake.session.sql(f"OPTIMIZE {self.name.sql}")
                if version % VACUUM_EVERY == 0:
                    self._lake.session.sql(f"VACUUM {self.name.sql}")

    def registered_at(self) -> str | None:
        """Its location, if the catalog has it."""
        with unless_missing():
            detail = describe(self._lake, self.name)
            check_format(detail["properties"].get(properties.FORMAT, FORMAT), f"The loads log {self.name}")
            return str(detail["location"])
        return None

    def _insert(self, rows: str, note: Mapping[str, str]) -> None:
        # Statistics would slow each append, and compaction collects them for the files that last.
        with self._lake.session.settings({**note, "spark.databricks.delta.stats.collect": "false"}):
            self._lake.session.sql(f"INSERT INTO {self.name.sql} ({quote_all(COLUMNS)}) {rows}")

    def _create_or_insert(self, rows: str, note: Mapping[str, str]) -> None:
        lake = self._lake
        own = {
            properties.FORMAT: str(FORMAT),
            properties.ACTION: "log",
            properties.OWNER: self.name.key,
            properties.PROTECTED: "true",
            "delta.checkpointInterval": str(COMPACT_EVERY),
            "delta.dataSkippingStatsColumns": "relation,ended_at",
        }
        with table_lock(lake, self.name):
            listing.create_schema(lake.session, lake.profile, self.name.namespace)
            try:
                with lake.session.settings(note):
                    lake.session.sql(create_statement(lake, self.name, rows, table_properties=own))
                return
            except SparkError:
                # A rival has made it, or the catalog has forgotten it.
                if not self.registered_at():
                    location = default_location(lake, self.name)
                    if look_into(lake.session, location) is not FolderContents.DELTA:
                        raise
                    register(lake, self.name, location)
            self._insert(rows, note)

    def _location(self) -> str | None:
        if self._lake.profile.has_own(self.name.catalog):
            usual = self._lake.profile.lake / self.name.schema / self.name.name
            if (usual / "_delta_log").is_dir():
                return str(usual)
        return self.registered_at()

    def _rows(self, query: str) -> list[dict[str, Any]]:
        with unless_missing():
            return self._lake.session.rows(query)
        return []
