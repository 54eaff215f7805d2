"""The view that a `truncate` node becomes, and the query that verifies it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.materializations.truncate import truncate_config
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.resolve import A_VIEW, NOT_IN_CATALOG
from dbt_smartlake.delta.log.commit_metadata import FORMAT
from dbt_smartlake.delta.schema.types import ddl
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import describe
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.materializations.builtin.view import create_view
from dbt_smartlake.materializations.truncate.partition_predicate import selected
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import TableName, key_values, literal, quote
from dbt_smartlake.storage.locations import local_path

#: The one column of a view over a folder that has never had a file.
NO_COLUMNS = "no_columns_yet"
_DEFINITION = "smartlake.definition"
# The location is no pattern, and Hive, which would create a missing folder, is not told of it.
_OPTIONS = {"__globPaths__": False, "skipHiveMetadata": True}


def make_view(lake: Lake, model: Model, query: str, location: str) -> None:
    """The caller has made sure that a table of the node's name is not protected."""
    persisted = model.config.get("persist_docs") or {}
    columns = {}
    if persisted.get("columns") and model.column_descriptions:
        described = {name.lower(): text for name, text in model.column_descriptions.items()}
        columns = {each.name: described.get(each.name.lower()) for each in listing.query_fields(lake.session, query)}
    _drop_table(lake, model.relation, location)
    comment = model.description if persisted.get("relation") else None
    create_view(lake.session, model.relation, query, comment, columns)


def _drop_table(lake: Lake, name: TableName, truncated: str) -> None:
    """The model may have been a table so far."""
    try:
        location = describe(lake, name)["location"]
    except SparkError as error:
        if (error.condition or "").startswith((*NOT_IN_CATALOG, A_VIEW)):
            return
        raise
    if _folder(truncated).startswith(_folder(location)):
        raise ConfigError(
            f"The model's view would take the place of {name}, the table that it truncates. Nothing was deleted.\n"
            "Give the model another name."
        )
    lake.session.sql(f"DROP TABLE {name.sql}")


def _folder(location: str) -> str:
    path = local_path(location)
    return f"{path.resolve() if path else location.rstrip('/')}/"


def rows_left(
    lake: Lake, view: TableName, relation: str, config: Mapping[str, Any], databases: Sequence[TableName]
) -> str:
    """A query for the rows that the model of `view` would delete. `relation` is the view as dbt rendered it.

    `databases` are the model's sources in databases. The view of one has only its columns, and names it.
    """
    everything = f"SELECT * FROM {relation}"
    try:
        columns = T.StructType(listing.query_fields(lake.session, f"SELECT * FROM {view.sql}"))
    except SparkError as error:
        if error.condition in NOT_IN_CATALOG:  # Compiling needs no view, and running will say that it is missing.
            return everything
        raise
    if columns.names == [NO_COLUMNS]:
        return everything
    definition = str(lake.session.rows(f"DESCRIBE TABLE EXTENDED {view.sql}")) if databases else ""
    if source := next((each for each in databases if database_mark(each) in definition), None):
        everything = f"SELECT * FROM {source.sql}"
    return f"{everything} WHERE {selected(truncate_config(config), columns)}"


def database_mark(source: TableName) -> str:
    return f"database_{hashlib.sha256(source.key.encode()).hexdigest()[:16]}"


class FolderTable:
    """What a folder's view reads. Unlike a bare path, a catalog table keeps its columns once the files are gone."""

    def __init__(self, lake: Lake, node: TableName) -> None:
        self._lake = lake
        self.name = listing.state_name(node, f"{node.name}__folder")

    def columns(self) -> T.StructType:
        try:
            with spark_errors():
                return self._lake.session.spark.table(self.name.sql).schema
        except SparkError:  # There is no table yet, or the files have outgrown it.
            return T.StructType()

    def define(self, schema: T.StructType, file_format: str, options: Mapping[str, str], location: str) -> None:
        session, location = self._lake.session, self._lake.profile.catalog_named(self.name.catalog).spelt(location)
        columns = ", ".join(f"{quote(field.name)} {ddl(field.dataType)}" for field in schema)
        # Without PARTITIONED BY, Spark finds the partitions in the folder on each read, and needs no repair.
        create = (
            f"CREATE TABLE {self.name.sql} ({columns}) USING {file_format} "
            f"OPTIONS ({key_values({**options, **_OPTIONS})}) LOCATION {literal(location)}"
        )
        digest = hashlib.sha256(create.encode()).hexdigest()[:16]
        if self._definition() != digest:
            listing.create_schema(session, self._lake.profile, self.name.namespace)
            session.sql(f"DROP TABLE IF EXISTS {self.name.sql}")
            session.sql(f"{create} TBLPROPERTIES ({key_values({properties.FORMAT: FORMAT, _DEFINITION: digest})})")
        self.forget_files()

    def forget_files(self) -> None:
        """A session keeps a table's list of files, and the node's children may run in this one."""
        self._lake.session.sql(f"REFRESH TABLE {self.name.sql}")

    def _definition(self) -> str | None:
        try:
            rows = self._lake.session.rows(f"SHOW TBLPROPERTIES {self.name.sql}")
        except SparkError as error:
            if error.condition in NOT_IN_CATALOG:
                return None
            raise
        return next((row["value"] for row in rows if row["key"].removeprefix("option.") == _DEFINITION), None)
