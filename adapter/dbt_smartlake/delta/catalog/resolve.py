"""Opening a model's table, and putting it right where the catalog and its folder disagree."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.run import how_to_confirm
from dbt_smartlake.delta.catalog import inspect_location, listing, ownership
from dbt_smartlake.delta.catalog.inspect_location import FolderContents, look_into, some_files, was_delta
from dbt_smartlake.delta.catalog.ownership import registered_location, same_place
from dbt_smartlake.delta.schema.types import ddl, find
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, describe, read_table, reopen
from dbt_smartlake.delta.table.writer import TableWriter, check_log_store
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import ignoring, spark_errors
from dbt_smartlake.sql.quoting import TableName, literal, quote
from dbt_smartlake.storage.locations import no_glob

NOT_IN_CATALOG = ("TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND")
A_VIEW = "EXPECT_TABLE_NOT_VIEW"
#: For a block that may name a table or a schema which the catalog lacks.
unless_missing = partial(ignoring, *NOT_IN_CATALOG)


@dataclass(frozen=True)
class MissingTable:
    """There is no table yet."""

    location: str
    #: Whether a view has the name, and must go first.
    view: bool = False


@dataclass(frozen=True)
class TableResolver:
    lake: Lake
    name: TableName
    #: The model's `location`, resolved. Without one, the table lies in its schema's folder.
    location: str | None
    #: Whether repairs that could hide a loss need the user's word first, and the name to give it under.
    must_confirm: bool
    model_name: str
    #: The model's columns, which type the partition columns of converted Parquet.
    model_schema: Callable[[], T.StructType]
    #: Whether the user has agreed to take the table from another relation or another lake.
    may_take_over: bool = False
    connection: str | None = None

    def open(self) -> TableSnapshot | MissingTable:
        try:
            detail = describe_intact(self.lake, self.name)
        except SparkError as error:
            view = (error.condition or "").startswith(A_VIEW)
            if view or error.condition in NOT_IN_CATALOG:
                return self._unregistered(view)
            return self._damaged(error)
        self._check_location(detail["location"], detail["properties"])
        if detail["format"] != "delta":
            return self._not_delta(detail)
        rival = self._rival(detail["location"], detail["properties"], known=True)
        return self._taken_from(rival, read_table(self.lake, self.name, detail))

    def _unregistered(self, view: bool) -> TableSnapshot | MissingTable:
        location = self._wanted()
        check_log_store(self.lake, location)
        if self.location:
            ownership.check_not_nested(self.lake, location)
        contents = look_into(self.lake.session, location)
        if contents is FolderContents.OTHER_FILES:
            raise ValidationFailed(
                f"{location} holds files that are neither a Delta table nor Parquet.",
                "Move them away, or give the model another location.",
            )
        if contents not in (FolderContents.DELTA, FolderContents.PARQUET):
            return MissingTable(location, view)
        found = ownership.properties_at(self.lake, location) if contents is FolderContents.DELTA else {}
        rival = self._rival(location, found, known=self.location is None)
        if contents is FolderContents.PARQUET:
            inspect_location.partition_columns(self.lake.session, location)
            if self.must_confirm and was_delta(self.lake.session, location):
                raise self._lost_log(location)
            self._convert(location)
        if view:
            self.lake.session.sql(f"DROP VIEW IF EXISTS {self.name.sql}")
        register(self.lake, self.name, location)
        return self._taken_from(rival, reopen(self.lake, self.name))

    def _damaged(self, error: SparkError) -> TableSnapshot | MissingTable:
        location = registered_location(self.lake, self.name)
        contents = look_into(self.lake.session, location) if location else None
        if location is None or contents in (FolderContents.DELTA, FolderContents.OTHER_FILES):
            raise error
        if contents is FolderContents.MISSING:
            return self._vanished(location)
        if not some_files(self.lake.session, location, "*.parquet"):
            raise ValidationFailed(
                f"The table is in the catalog, but its folder {location} is empty.",
                "If its disk is not mounted, mount it. Otherwise delete the folder and run again.",
            )
        self._check_location(location, {})
        if self.must_confirm:
            raise self._lost_log(location)
        self._convert(location)
        return reopen(self.lake, self.name)

    def _vanished(self, location: str) -> TableSnapshot | MissingTable:
        wanted = self._wanted()
        if not same_place(self.lake, wanted, location) and look_into(self.lake.session, wanted) is FolderContents.DELTA:
            return self._moved(location, wanted)
        if self.must_confirm:
            raise ValidationFailed(
                f"The table's folder {location} is gone.",
                "If its disk is not mounted, mount it. "
                f"To start again with an empty table, {how_to_confirm(self.model_name)}.",
            )
        forget(self.lake, self.name, location)
        return self._unregistered(view=False)

    def _moved(self, old: str, new: str) -> TableSnapshot:
        ownership.check_not_nested(self.lake, new)
        found = ownership.properties_at(self.lake, new)
        # Carried out of this lake's folder, a table has nothing yet that says whose it is.
        stray = found.get(properties.TARGET) in (None, ownership.AROUND_IT) and ownership.in_no_lake(self.lake, new)
        ours = {properties.TARGET: ownership.target_at(self.lake, self.name, new)} if stray else {}
        rival = self._rival(new, {**found, **ours}, known=self.location is None)
        forget(self.lake, self.name, old)
        register(self.lake, self.name, new)
        table = self._taken_from(rival, reopen(self.lake, self.name))
        return self._claim(table) if stray else table

    def _not_delta(self, detail: dict[str, Any]) -> TableSnapshot:
        if str(detail["format"]).lower() != "parquet":
            raise ValidationFailed(
                f"{self.name} is a {detail['format']} table, not Delta or Parquet.",
                "Drop it, or give the model another name.",
            )
        self.lake.session.sql(f"CONVERT TO DELTA {self.name.sql}")
        self.lake.log(f"{self.name}: converted the Parquet files in {detail['location']} to Delta.")
        return reopen(self.lake, self.name)

    def _convert(self, location: str) -> None:
        """Make a Delta table of a folder of Parquet files, in place."""
        session, clause = self.lake.session, ""
        if names := inspect_location.partition_columns(session, location):
            # Folder names carry no type: 007 may be text. The model knows better than Spark's guess.
            model, parquet = self.model_schema(), session.spark.read.option("pathGlobFilter", "*.parquet")
            with spark_errors():
                fields = [find(model, name) or parquet.parquet(no_glob(location)).schema[name] for name in names]
            typed = (f"{quote(name)} {ddl(field.dataType)}" for name, field in zip(names, fields, strict=True))
            clause = f" PARTITIONED BY ({', '.join(typed)})"
        if some_files(session, location, inspect_location.DELETION_VECTORS):
            self._hide_deletion_vectors(location)
        session.sql(f"CONVERT TO DELTA parquet.{quote(location)}{clause}")
        self.lake.log(f"{self.name}: converted the Parquet files in {location} to Delta.")

    def _hide_deletion_vectors(self, location: str) -> None:
        """They mean nothing without their log, and Delta would take them for Parquet files."""
        purpose = "Converting a table that has deletion vectors"
        files, folder = self.lake.reach(location, self.connection, purpose)
        for path in files.find(folder):
            parent, name = posixpath.split(path)
            if name.startswith("deletion_vector_"):
                with files.open(path) as old, files.open(f"{parent}/_{name}", "wb") as new:
                    new.write(old.read())
                files.rm_file(path)

    def _check_location(self, actual: str, found: Mapping[str, str]) -> None:
        # A table that never had a `location` may lie wherever its catalog has put it.
        if self.location is None and properties.TARGET not in found:
            return
        wanted = self._wanted()
        if not same_place(self.lake, wanted, actual):
            raise ValidationFailed(
                f"The table is at {actual}, but the model's location and connection now put it at {wanted}.",
                "Set them back. To move the table, move its folder there and run again.",
            )

    def _rival(self, location: str, found: Mapping[str, str], *, known: bool) -> str | None:
        """Whoever else loads the table. That is an error, unless the user has said to take it over."""
        rival = None
        if properties.OWNER in found or not known:
            rival = ownership.other_owner(self.lake, self.name, location, found)
        if rival is None and (properties.ACTION in found or ownership.has_a_target(self.lake, location, found)):
            lake = ownership.other_target(self.lake, self.name, location, found, known=known)
            rival = lake and f"another target, from {lake}"
        if rival and not self.may_take_over:
            raise ValidationFailed(
                f"The table at {location} is loaded by {rival}.",
                f"Give {self.name} a location of its own. "
                f"If it is meant to take the table over, {how_to_confirm(self.model_name)}.",
            )
        return rival

    def _taken_from(self, rival: str | None, table: TableSnapshot) -> TableSnapshot:
        if rival:
            table = self._claim(table)
            self.lake.log(f"{self.name}: took over the table at {table.location}, which was loaded by {rival}.")
        return table

    def _claim(self, table: TableSnapshot) -> TableSnapshot:
        claim = {
            properties.OWNER: self.name.key,
            properties.TARGET: ownership.target_at(self.lake, self.name, table.location),
        }
        if (former := table.properties.get(properties.OWNER, self.name.key)) != self.name.key:
            earlier = json.loads(table.properties.get(properties.FORMER_OWNERS, "[]"))
            claim[properties.FORMER_OWNERS] = json.dumps([former, *earlier])
        TableWriter(self.lake, self.name, table).set_properties(claim)
        return reopen(self.lake, self.name)

    def _wanted(self) -> str:
        return self.location or default_location(self.lake, self.name)

    def _lost_log(self, location: str) -> ValidationFailed:
        return ValidationFailed(
            f"The table's folder {location} has Parquet files but no Delta log.",
            "Restore its _delta_log folder if you can: converting the files would bring replaced and deleted rows "
            f"back. To convert them all the same, {how_to_confirm(self.model_name)}.",
        )


def describe_intact(lake: Lake, name: TableName) -> dict[str, Any]:
    """As `describe`, which answers from the catalog alone for a Delta table that has no log."""
    detail = describe(lake, name)
    if detail["format"] == "delta" and not detail["id"]:
        raise SparkError(f"{name} has no Delta log in {detail['location']}.")
    return detail


def default_location(lake: Lake, name: TableName) -> str:
    if not name.catalog:  # A schema of Unity Catalog's has no folder for external tables.
        with unless_missing():
            rows = lake.session.rows(f"DESCRIBE SCHEMA {quote(name.schema)}")
            folder = next(row["info_value"] for row in rows if row["info_name"] == "Location")
            return f"{folder.rstrip('/')}/{name.name.lower()}"
    # A plan makes no schema. This is where a run would put it.
    folder = listing.schema_folder(lake.profile, name.catalog, name.schema) or f"{name.schema.lower()}.db"
    return ownership.resolve_location(lake, f"{folder}/{name.name.lower()}", None)


def check_no_namesake(lake: Lake, name: TableName) -> None:
    """Before a table is entered in a named catalog. Delta would look for it in the session's, and find the other."""
    if name.catalog and name.name.lower() in listing.entries(lake.session, name.schema):
        raise ValidationFailed(
            f"Delta cannot make {name} while spark_catalog has {name.schema}.{name.name} too.",
            "Give one of them another schema or name. If that is in a local lake, give this target another path.",
        )


def register(lake: Lake, name: TableName, location: str) -> None:
    check_no_namesake(lake, name)
    lake.session.sql(f"CREATE TABLE IF NOT EXISTS {name.sql} USING delta LOCATION {literal(location)}")
    lake.log(f"{name}: registered the Delta table found in {location}.")


def forget(lake: Lake, name: TableName, location: str) -> None:
    lake.session.sql(f"DROP TABLE IF EXISTS {name.sql}")
    lake.log(f"{name}: its folder {location} is gone, so it was dropped from the catalog.")
