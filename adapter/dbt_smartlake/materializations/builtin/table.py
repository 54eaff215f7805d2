"""A table that is built anew, in a way that either replaces the old relation or leaves it."""

from __future__ import annotations

from pyspark.sql import types as T

from dbt_smartlake.checks.protection import check_owner
from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.builtin import PlainTableConfig
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.delta.catalog import ownership
from dbt_smartlake.delta.catalog.creation import create_statement
from dbt_smartlake.delta.catalog.inspect_location import FolderContents, look_into
from dbt_smartlake.delta.catalog.listing import shared_root
from dbt_smartlake.delta.catalog.resolve import default_location, register
from dbt_smartlake.delta.schema.types import resolve
from dbt_smartlake.delta.table import portable, properties
from dbt_smartlake.errors import ConfigError, NoData, ValidationFailed
from dbt_smartlake.materializations.builtin.node import BuiltinNode
from dbt_smartlake.materializations.builtin.view import view_set_aside
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.model_rows import model_rows
from dbt_smartlake.pipeline.runner import RunResult, no_data
from dbt_smartlake.python.to_spark import untyped_as_text
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import TableName, key_values, quote_all
from dbt_smartlake.storage import locations

_FORMATS = ("delta", "parquet", "orc", "csv", "json")


def statement(node: BuiltinNode, query: str) -> str:
    """dbt's `create_table_as`, which seeds, snapshots and the stored failures of tests use too."""
    config, kind = pick_config(PlainTableConfig, node.config), node.config["materialized"]
    if kind == "snapshot" and not config.is_delta:
        raise ConfigError(f"A snapshot needs Delta, but file_format is {config.file_format}. Remove it.")
    if config.file_format.lower() not in _FORMATS:
        raise ConfigError(
            f"{node.name}: file_format is {config.file_format}. "
            f"Remove file_format, or set it to one of {', '.join(_FORMATS)}."
        )
    if node.name.catalog and not config.is_delta:
        raise ConfigError(f"{node.name}: tables in the catalog {node.name.catalog} are Delta. Remove file_format.")
    schema = node.schema_of(node.bound(query))
    # Delta would leave such a column out, and with it every later value.
    untyped = [field.name for field in schema if field.dataType == T.NullType()]
    if untyped and kind in ("snapshot", "incremental"):
        raise ValidationFailed(
            f"Column {untyped[0]} is only NULL and has no type.", "Give it one, as in cast(null as string)."
        )
    check_location_root(node.lake, node.name, config)
    register_leftover(node, _location(node.name, config, node.lake.profile))
    return _create(node, node.name, node.constrained(query), schema, config)


def register_leftover(node: BuiltinNode, configured: str | None = None) -> None:
    """Dropping a table of Unity Catalog's leaves its files, among which Delta makes no table. It replaces one."""
    lake, name = node.lake, node.name
    if name.catalog and node.stored_format() is None:
        location = configured or default_location(lake, name)
        if _holds_a_replaceable_table(lake, name, location, known=not configured):
            register(lake, name, location)


def replace(node: BuiltinNode, create: str, query: str) -> object:
    """Run the statement that creates the table from `query`. So far it may be a view, or have another format."""
    config, stored = pick_config(PlainTableConfig, node.config), node.stored_format()
    if stored == "view":
        with view_set_aside(node.lake.session, node.name):
            # Only now can the files of an earlier table get the name back.
            return node.execute(statement(node, query) if node.name.catalog else create)
    if stored is None or (config.is_delta and stored == "delta"):
        return node.execute(create)
    if node.name.catalog:
        raise ValidationFailed(f"{node.name} is a {stored} table, which the model would replace.", "Drop it first.")
    return _swap(node, node.constrained(node.bound(query)), config)


def _swap(node: BuiltinNode, query: str, config: PlainTableConfig) -> object:
    """Only Delta replaces a table in one statement. Here the old one goes once the rows are under another name.

    CONVERT TO DELTA is no way round this, since Hive's catalog then refuses to have the table replaced.
    """
    name, session, schema = node.name, node.lake.session, node.schema_of(query)
    staged = name.beside(f"{name.name}__dbt_tmp")
    node.execute(f"DROP TABLE IF EXISTS {staged.sql}")
    node.execute(_create(node, staged, query, schema, config.model_copy(update={"location_root": None})))
    location = ownership.registered_location(node.lake, name)
    node.execute(f"DROP TABLE {name.sql}")
    if not config.is_delta and not config.location_root:
        return node.execute(f"ALTER TABLE {staged.sql} RENAME TO {name.sql}")
    # The files in its location are those of the table just dropped.
    if config.is_delta and config.location_root and location:
        # Delta creates no table among other files, but replaces one that has a log. VACUUM removes them later.
        with spark_errors():
            session.spark.range(0).write.format("delta").mode("overwrite").save(location)
    with session.settings({"spark.sql.legacy.allowNonEmptyLocationInCTAS": "true"}):
        node.execute(_create(node, name, f"SELECT * FROM {staged.sql}", schema, config))
    return node.execute(f"DROP TABLE {staged.sql}")


def _create(node: BuiltinNode, name: TableName, query: str, schema: T.StructType, config: PlainTableConfig) -> str:
    wanted, kind, profile = dict(config.tblproperties), node.config["materialized"], node.lake.profile
    if kind == "snapshot":
        wanted[properties.SNAPSHOT] = "true"
    if kind == "incremental" and node.run.empty_or_sample:
        wanted[properties.PLACEHOLDER] = node.run.empty_or_sample
    if config.is_delta and properties.needs_column_mapping(schema):
        portable.check_names(profile, schema, wanted)
        wanted.setdefault(properties.COLUMN_MAPPING, "name")
    if location := _location(name, config, profile):
        wanted |= {properties.OWNER: name.key, properties.TARGET: ownership.target_at(node.lake, name, location)}
    using = config.file_format.lower()
    if config.options:
        using += f"\nOPTIONS ({key_values(config.options)})"
    # Delta has no buckets.
    if config.clustered_by and config.buckets and not config.is_delta:
        listed = quote_all(resolve(schema, config.clustered_by, "clustered_by"))
        using += f"\nCLUSTERED BY ({listed}) INTO {config.buckets} BUCKETS"
    return create_statement(
        node.lake,
        name,
        query,
        table_properties=wanted,
        # A snapshot that the catalog has lost may still lie in its location.
        replace=config.is_delta and kind != "snapshot",
        location=location,
        partition_by=resolve(schema, config.partition_by, "partition_by"),
        comment=node.comment,
        using=using,
    )


def _location(table: TableName, config: PlainTableConfig, profile: Profile) -> str | None:
    if not config.location_root:
        return None
    folder = f"{config.location_root.rstrip('/')}/{table.name}"
    if root := shared_root(profile, table.catalog):
        return profile.catalog_named(table.catalog).spelt(locations.join(root, folder))
    return folder if profile.remote else locations.resolve(profile, folder, None, profile.lake)


def check_location_root(lake: Lake, name: TableName, config: PlainTableConfig) -> None:
    """Before a `table` model or a seed is written: its `location_root` must not lead into another's table."""
    location = _location(name, config, lake.profile)
    if location is None:
        return
    if not locations.stands_alone(location):  # A remote Spark takes it from the schema's folder.
        location = locations.join(default_location(lake, name).rpartition("/")[0], location)
    registered = ownership.registered_location(lake, name)
    if registered and not ownership.same_place(lake, registered, location):
        raise ValidationFailed(
            f"{name} is at {registered}, but location_root now puts it at {location}.",
            "Set location_root back, or drop the table first.",
        )
    ownership.check_not_nested(lake, location)
    # `check_replaceable` has judged the table that is in the catalog under this name.
    if not registered:
        _holds_a_replaceable_table(lake, name, location, known=False)


def _holds_a_replaceable_table(lake: Lake, name: TableName, location: str, *, known: bool) -> bool:
    """One that is another's, or is protected, is an error."""
    if look_into(lake.session, location) is not FolderContents.DELTA:
        return False
    found = ownership.properties_at(lake, location)
    check_owner(lake, name, location, found, known=known)
    if found.get(properties.PROTECTED) == "true":
        raise ValidationFailed(
            f"{location} holds a protected {found.get(properties.ACTION)} table, whose rows cannot be rebuilt, "
            f"and {name} would replace it.",
            "Give this model a location of its own.",
        )
    return True


def python_query(node: BuiltinNode, model: Model) -> str | RunResult:
    """Run a Python model. Gives a query for its rows, or else the result that says there are none."""
    lake = node.lake
    try:
        rows = model_rows(lake, model, Binder(lake.session, lake.profile, model.input))
    except NoData as reason:
        return no_data(str(reason))
    if model.action == "table":
        rows = untyped_as_text(rows)
    # A model may get its rows from elsewhere than its inputs, which is all that --empty shrinks.
    limit = " LIMIT 0" if node.run.empty_or_sample == "--empty" else ""
    return f"SELECT * FROM {lake.session.view(rows, model.name)}{limit}"
