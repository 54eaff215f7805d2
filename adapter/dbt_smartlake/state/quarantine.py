"""`<model>__quarantine`: the rows that row checks have set aside, with every value as text.

A load stages them in a folder before its commit, and they are published after it. So the table only ever has those of
committed loads, and what a killed run has not published, the next one does.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from pyspark.sql import types as T

from dbt_smartlake.delta.catalog import ownership
from dbt_smartlake.delta.catalog.creation import create_statement
from dbt_smartlake.delta.catalog.resolve import MissingTable, TableResolver, unless_missing
from dbt_smartlake.delta.log.commit_metadata import FORMAT
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.schema.evolution import plan_schema
from dbt_smartlake.delta.schema.types import as_text, ddl, find
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.delta.table.writer import CommitConflict, TableWriter, conflicts_raised
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.permissions import FolderPermissions
from dbt_smartlake.spark.session import ignoring, spark_errors
from dbt_smartlake.sql.quoting import TableName, literal, quote, quote_all, select_list
from dbt_smartlake.storage.locations import no_glob
from dbt_smartlake.worker.commits import TXN_APP_ID, TXN_VERSION

ACTION, _SUFFIX = "quarantine", "__quarantine"
VIOLATIONS, FILE, LOADED_AT = "smartlake_violations", "smartlake_file", "smartlake_reference_timestamp"
LOAD_ID, RUN_ID = "smartlake_load_id", "smartlake_run_id"
OWN = T.StructType().add(VIOLATIONS, T.ArrayType(T.StringType())).add(FILE, T.StringType())
OWN = OWN.add(LOADED_AT, T.TimestampType()).add(RUN_ID, T.StringType()).add(LOAD_ID, T.StringType())
#: In a staged row: its values, by their column's name in lower case.
_CELLS = "cells"
_STAGED = T.StructType([*OWN, T.StructField(_CELLS, T.MapType(T.StringType(), T.StringType()))])


def quarantine_name(model: TableName) -> TableName:
    return model.beside(model.name + _SUFFIX)


def set_aside(cells: Iterable[T.StructField] | str, violations: str, time: str, file: str = "NULL") -> str:
    """A select list for rows to be staged. `cells` are their columns, or a map of text."""
    if not isinstance(cells, str):
        pairs = (f"{literal(each.name.lower())}, {as_text(quote(each.name), each.dataType)}" for each in cells)
        cells = f"map({', '.join(pairs)})"
    return select_list({VIOLATIONS: violations, FILE: f"CAST({file} AS STRING)", LOADED_AT: time, _CELLS: cells})


@dataclass(frozen=True)
class Quarantine:
    lake: Lake
    table: TableSnapshot

    @staticmethod
    def of(lake: Lake, model: TableName) -> Quarantine | None:
        with unless_missing():
            table = reopen(lake, quarantine_name(model))
            return Quarantine(lake, table) if table.action == ACTION else None
        return None

    @staticmethod
    def prepared(
        beside: TableResolver, names: Collection[str], permissions: Callable[[str], FolderPermissions | None]
    ) -> Quarantine:
        """With a column for each of `names`. It lies beside the model's table, and has its `permissions`."""
        lake, name, location = beside.lake, quarantine_name(beside.name), beside.location and beside.location + _SUFFIX
        found = replace(beside, name=name, location=location, must_confirm=False, model_schema=T.StructType).open()
        if found.view if isinstance(found, MissingTable) else found.action != ACTION:
            raise ValidationFailed(
                f"Rows are quarantined in {name}, but that name belongs to something else.", "Rename or drop it."
            )
        if rules := permissions(found.location):
            rules.make_folder()
        distinct = {each.lower(): each for each in names if not find(OWN, each)}
        data = T.StructType([T.StructField(each, T.StringType()) for each in distinct.values()])
        if isinstance(found, MissingTable):
            with conflicts_raised():
                lake.session.sql(_create(lake, name, T.StructType([*data, *OWN]), location))
        elif (plan := plan_schema(T.StructType([f for f in found.schema if not find(OWN, f.name)]), data)).added:
            TableWriter(lake, name, found).widen_schema(plan)
        else:
            return Quarantine(lake, found)
        return Quarantine(lake, reopen(lake, name))

    @property
    def folder(self) -> str:
        """VACUUM passes over a name that starts with an underscore."""
        return f"{self.table.location}/_smartlake_staged"

    def stage(self, rows: str, run_id: str, load_id: str) -> str:
        """`rows` is a query with the columns of `set_aside`. Gives one for them as they are staged."""
        tagged = f"SELECT *, {literal(run_id)} AS {RUN_ID}, {literal(load_id)} AS {LOAD_ID} FROM ({rows})"
        with spark_errors():
            self.lake.session.lazy_sql(tagged).write.parquet(self.folder, mode="append")
        return tagged

    def insert(self, staged: str) -> str:
        """The statement that publishes a query's rows."""
        names = self.table.schema.names
        values = {name: name if find(OWN, name) else f"{_CELLS}[{literal(name.lower())}]" for name in names}
        return f"INSERT INTO {self.table.name.sql} ({quote_all(names)}) SELECT {select_list(values)} FROM ({staged})"

    def publish(self, staged: str, load_id: str, *, is_alone: bool = False) -> None:
        """Delta skips the write if another run has published that load. For that it must read the whole log."""
        once = {} if is_alone else {TXN_APP_ID: f"smartlake-{load_id}", TXN_VERSION: "1"}
        settings = {**once, "spark.databricks.delta.stats.collect": "false"}
        with suppress(CommitConflict), conflicts_raised(), self.lake.session.settings(settings):
            self.lake.session.sql(self.insert(staged))

    def catch_up(self, location: str) -> bool:
        """Publishes what killed runs have committed to the table at `location`. False if other rows are staged."""
        folder = self.lake.local_path(self.folder)
        if folder and not folder.exists():
            return True
        session, loads = self.lake.session, []
        with ignoring("PATH_NOT_FOUND"):
            view = session.view(session.spark.read.schema(_STAGED).parquet(no_glob(self.folder)), "staged")
            published = f"{self.table.name.sql} USING ({LOAD_ID})"
            loads = session.rows(f"SELECT DISTINCT {LOAD_ID} AS id FROM {view} ANTI JOIN {published}")
        notes = "".join(commit.user_metadata or "" for commit in commits(self.lake, location)) if loads else ""
        for load in (each["id"] for each in loads if each["id"] in notes):
            self.publish(f"SELECT * FROM {view} WHERE {LOAD_ID} = {literal(load)}", load)
        return all(each["id"] in notes for each in loads)

    def clear(self) -> None:
        """Once no load that has staged rows can still commit."""
        if folder := self.lake.local_path(self.folder):
            shutil.rmtree(folder, ignore_errors=True)
        else:
            with spark_errors():
                self.lake.session.spark.createDataFrame([], _STAGED).write.parquet(self.folder, mode="overwrite")

    def remove_run(self, run_id: str) -> None:
        TableWriter(self.lake, self.table.name, self.table).maintain(
            f"DELETE FROM {self.table.name.sql} WHERE {RUN_ID} = {literal(run_id)}"
        )


def _create(lake: Lake, name: TableName, schema: T.StructType, location: str | None) -> str:
    wanted = {
        properties.FORMAT: str(FORMAT),
        properties.ACTION: ACTION,
        properties.OWNER: name.key,
        properties.PROTECTED: "true",
        # Each load is published under a transaction id of its own.
        "delta.setTransactionRetentionDuration": "interval 7 days",
    }
    wanted |= {properties.TARGET: ownership.target_at(lake, name, location)} if location else {}
    wanted |= {properties.COLUMN_MAPPING: "name"} if properties.needs_column_mapping(schema) else {}
    nulls = select_list({field.name: f"CAST(NULL AS {ddl(field.dataType)})" for field in schema})
    return create_statement(lake, name, f"SELECT {nulls} LIMIT 0", location=location, table_properties=wanted)
