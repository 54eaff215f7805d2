"""Opening a model's table, and putting it right where the catalog and its folder disagree."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.engine.session import spark_errors
from dbt_smartlake.errors import LoadRefused, SparkError
from dbt_smartlake.sql import TableName, literal, quote
from dbt_smartlake.storage import locations
from dbt_smartlake.tables import properties
from dbt_smartlake.tables.folder import Contents, look_into, some_files, was_delta
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.table import Table, describe, read_table
from dbt_smartlake.tables.types import ddl, find

NOT_IN_CATALOG = ("TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND")
A_VIEW = "EXPECT_TABLE_NOT_VIEW"


@dataclass(frozen=True)
class Vacancy:
    """There is no table yet."""

    location: str
    #: Whether a view has the name, and must go first.
    view: bool = False


@dataclass(frozen=True)
class Opener:
    lake: Lake
    name: TableName
    #: The model's `location`, resolved. Without one, the table lies in its schema's folder.
    location: str | None
    #: Whether repairs that could hide a loss need the user's word first, and the name to give it under.
    must_confirm: bool
    model_name: str
    #: The model's columns, which type the partition columns of converted Parquet.
    model_schema: Callable[[], T.StructType]

    def open(self) -> Table | Vacancy:
        try:
            detail = describe(self.lake, self.name)
        except SparkError as error:
            if error.condition in NOT_IN_CATALOG:
                return self._unregistered(view=False)
            if (error.condition or "").startswith(A_VIEW):
                return self._unregistered(view=True)
            return self._damaged(error)
        if detail["format"] != "delta":
            return self._not_delta(detail)
        return read_table(self.lake, self.name, detail)

    def _unregistered(self, view: bool) -> Table | Vacancy:
        location = self.location or default_location(self.lake, self.name)
        contents = look_into(self.lake.session, location)
        if contents is Contents.OTHER_FILES:
            raise LoadRefused(
                f"{location} holds files that are neither a Delta table nor Parquet.",
                "Move them away, or give the model another location.",
            )
        if contents not in (Contents.DELTA, Contents.PARQUET):
            return Vacancy(location, view)
        if contents is Contents.PARQUET:
            if self.must_confirm and was_delta(self.lake.session, location):
                raise self._lost_log(location)
            self._convert(location)
        check_owner(self.name, location, self._properties_at(location))
        if view:
            self.lake.session.sql(f"DROP VIEW IF EXISTS {self.name.sql}")
        register(self.lake, self.name, location)
        return self._reopen()

    def _damaged(self, error: SparkError) -> Table | Vacancy:
        location = registered_location(self.lake, self.name)
        contents = look_into(self.lake.session, location) if location else None
        if location is None or contents in (Contents.DELTA, Contents.OTHER_FILES):
            raise error
        if contents is Contents.MISSING:
            if self.must_confirm:
                raise LoadRefused(
                    f"The table's folder {location} is gone.",
                    f"If its disk is not mounted, mount it. To start again with an empty table, {self._confirm()}.",
                )
            self.lake.session.sql(f"DROP TABLE IF EXISTS {self.name.sql}")
            self.lake.say(f"{self.name}: its folder {location} is gone, so it was dropped from the catalog.")
            return self._unregistered(view=False)
        if not some_files(self.lake.session, location, "*.parquet"):
            raise LoadRefused(
                f"The table is in the catalog, but its folder {location} is empty.",
                "If its disk is not mounted, mount it. Otherwise delete the folder and run again.",
            )
        if self.must_confirm:
            raise self._lost_log(location)
        self._convert(location)
        return self._reopen()

    def _not_delta(self, detail: dict[str, Any]) -> Table:
        if str(detail["format"]).lower() != "parquet":
            raise LoadRefused(
                f"{self.name} is a {detail['format']} table, not Delta or Parquet.",
                "Drop it, or give the model another name.",
            )
        self.lake.session.sql(f"CONVERT TO DELTA {self.name.sql}")
        self.lake.say(f"{self.name}: converted the Parquet files in {detail['location']} to Delta.")
        return self._reopen()

    def _convert(self, location: str) -> None:
        session = self.lake.session
        folders = some_files(session, location, "*.parquet")[0].split("/")[-2::-1]
        depth = next(at for at, folder in enumerate(folders) if "=" not in folder)
        clause = ""
        if depth:
            with spark_errors():
                guessed = session.spark.read.parquet(locations.no_glob(location)).schema.fields[-depth:]
            # Folder names carry no type: 007 may be text. The model knows better than Spark's guess.
            model = self.model_schema()
            typed = (f"{quote(field.name)} {ddl((find(model, field.name) or field).dataType)}" for field in guessed)
            clause = f" PARTITIONED BY ({', '.join(typed)})"
        session.sql(f"CONVERT TO DELTA parquet.{quote(location)}{clause}")
        self.lake.say(f"{self.name}: converted the Parquet files in {location} to Delta.")

    def _properties_at(self, location: str) -> dict[str, str]:
        return dict(self.lake.session.rows(f"DESCRIBE DETAIL delta.{quote(location)}")[0]["properties"])

    def _reopen(self) -> Table:
        return read_table(self.lake, self.name, describe(self.lake, self.name))

    def _lost_log(self, location: str) -> LoadRefused:
        return LoadRefused(
            f"The table's folder {location} has Parquet files but no Delta log.",
            "Restore its _delta_log folder if you can: converting the files would bring replaced and deleted rows "
            f"back. To convert them all the same, {self._confirm()}.",
        )

    def _confirm(self) -> str:
        return f"run once with --vars '{{confirm_repair: {self.model_name}}}'"


def check_owner(name: TableName, location: str, found: Mapping[str, str]) -> None:
    owner = found.get(properties.OWNER, name.key)
    if owner != name.key:
        raise LoadRefused(
            f"The table at {location} is loaded by {owner}, not by {name}.",
            "Give this model a location of its own. If it is meant to take the table over, run ALTER TABLE "
            f"delta.{quote(location)} SET TBLPROPERTIES ('{properties.OWNER}' = {literal(name.key)}).",
        )


def register(lake: Lake, name: TableName, location: str) -> None:
    lake.session.sql(f"CREATE TABLE IF NOT EXISTS {name.sql} USING delta LOCATION {literal(location)}")
    lake.say(f"{name}: registered the Delta table found in {location}.")


def default_location(lake: Lake, name: TableName) -> str:
    rows = lake.session.rows(f"DESCRIBE SCHEMA {quote(name.schema)}")
    folder = next(row["info_value"] for row in rows if row["info_name"] == "Location")
    return f"{folder.rstrip('/')}/{name.name.lower()}"


def registered_location(lake: Lake, name: TableName) -> str | None:
    """What the catalog says, without opening the table."""
    for row in lake.session.rows(f"SHOW TABLE EXTENDED IN {quote(name.schema)} LIKE {literal(name.name)}"):
        if found := re.search(r"^Location: (.+)$", row["information"], flags=re.MULTILINE):
            return found[1]
    return None
