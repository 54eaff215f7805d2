"""The files of the stream model that a CREATE ETL statement stands for."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import yaml

from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.resolve import unless_missing
from dbt_smartlake.delta.schema.types import resolve
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, describe, read_table
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.materializations.stream.udfs import register_udfs
from dbt_smartlake.project.etl.statement import Etl
from dbt_smartlake.project.manifest import relation_of
from dbt_smartlake.project.workspace import Workspace
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import SESSION_CATALOG, TableName, quote_all
from dbt_smartlake.storage import locations

_FEED = "delta.enableChangeDataFeed"


def model_name(etl_name: str) -> str:
    """Two names that differ never share a model."""
    if re.fullmatch(r"[a-z][a-z0-9_]{0,99}", etl_name):
        return etl_name
    stem = re.sub(r"[^a-z0-9]+", "_", etl_name.lower()).strip("_")[:80]
    return f"etl_{stem}_{hashlib.sha256(etl_name.encode()).hexdigest()[:6]}"


def exists(project: Workspace, etl: Etl) -> bool:
    name = model_name(etl.name)
    node: Any = next((node for node in project.nodes.manifest.nodes.values() if node.name == name), None)
    if node is not None and node.config.meta.get("etl_name") != etl.name:
        raise ConfigError(f"This project already has a {node.resource_type} named {name}. Give the ETL another name.")
    return node is not None


def write(project: Workspace, lake: Lake, etl: Etl, key: Sequence[str], log: Callable[[str], None]) -> None:
    name, paths = model_name(etl.name), project.nodes.config.model_paths or ["models"]
    folder = project.profile.project_root / paths[0] / "etl"
    sink = _opened(lake, _meant(lake, etl.sink), "sink")
    columns = resolve(sink.schema, etl.columns, "INSERT INTO")
    named, files = _meant(lake, etl.source), {}
    source = _source_table(project, lake, named)
    unique_key = _key(etl, sink, source, resolve(sink.schema, key, "--key"))
    if missing := [column for column in unique_key if column not in columns]:
        raise ConfigError(f"The key of {sink.name} includes {missing[0]}. Add that column to the INSERT.")
    _check_properties(lake, etl)
    reference = _known(project, named)
    if reference is None:
        reference = f"source({_literal(name)}, {_literal(named.name)})"
        declared = {"name": name, "schema": named.schema, "tables": [{"name": named.name}]}
        declared |= {"database": catalog} if (catalog := _unless_default(lake, named)) else {}
        files[folder / f"{name}.yml"] = yaml.safe_dump({"sources": [declared]}, sort_keys=False)
    before, after = map(_as_text, etl.select)
    query = f"{before}{{{{ {reference} }}}}{after}"
    if not etl.names_match:
        query = f"SELECT * FROM (\n{query}\n) AS mapped ({_as_text(quote_all(columns))})"
    whole = ".".join(filter(None, (_unless_default(lake, sink.name), sink.name.schema, sink.name.name)))
    config = {"materialized": "stream", "sink": whole, **({"unique_key": unique_key} if unique_key else {})}
    settings = {**config, **etl.config, "meta": {"etl_name": etl.name}}
    listed = ",\n".join(f"    {each}={_literal(value)}" for each, value in settings.items())
    files[folder / f"{name}.sql"] = f"{{{{ config(\n{listed}\n) }}}}\n\n{query}\n"
    if taken := next((path for path in files if path.exists()), None):
        raise ConfigError(f"{taken} exists, and is never overwritten. Give the ETL another name.")
    if source:
        _switch_feed_on(project, lake, etl, source, bool(unique_key))
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
        log(f"Wrote {path}")
    if not unique_key:
        log("Neither table records a key for these columns, and --key names none, so rows are only appended.")


def _unless_default(lake: Lake, table: TableName) -> str | None:
    """Its catalog, where that must be named."""
    catalog = table.catalog or SESSION_CATALOG
    return None if catalog == (lake.profile.catalog or SESSION_CATALOG).lower() else catalog


def _meant(lake: Lake, table: TableName) -> TableName:
    """Lindorm's `default` is where its bare names go, and ours go to the target's schema."""
    own = TableName(lake.profile.schema_name, table.name, table.catalog)

    def is_there(name: TableName) -> bool:
        return name.name.lower() in map(str.lower, listing.entries(lake.session, name.namespace))

    return own if table.schema.lower() == "default" and not is_there(table) and is_there(own) else table


def _source_table(project: Workspace, lake: Lake, name: TableName) -> TableSnapshot | None:
    """None for a source of files."""
    source = project.nodes.external_source(name)
    if source is None:
        return _opened(lake, name, "source")
    if source.external and source.external.file_format == "delta":
        external, profile = source.external, lake.profile
        location = locations.resolve(profile, external.location, external.connection, profile.project_root)
        return _opened(lake, TableName("delta", location), "source")
    return None


def _key(etl: Etl, sink: TableSnapshot, source: TableSnapshot | None, given: list[str]) -> list[str]:
    """The sink's own, else the given one, else the columns into which the source's key is copied."""
    if given and sink.unique_key and set(given) != set(sink.unique_key):
        raise ConfigError(f"{sink.name} records the key ({', '.join(sink.unique_key)}). Leave --key out.")
    if sink.unique_key or given or source is None:
        return sink.unique_key or given
    # A history has several rows for a key, and an append may.
    if properties.HISTORY in source.properties or (source.metadata and source.metadata.save_mode == "append"):
        return []
    copied = source.schema.names if etl.copied is None else etl.copied
    into = {name.lower(): column for name, column in zip(copied, etl.columns, strict=False) if name}
    mapped = [into[name.lower()] for name in source.unique_key if name.lower() in into]
    return resolve(sink.schema, mapped, "INSERT INTO") if len(mapped) == len(source.unique_key) else []


def _check_properties(lake: Lake, etl: Etl) -> None:
    register_udfs(lake, etl.config.get("udfs", {}))
    for key, value in etl.config.get("stream_options", {}).items():
        with spark_errors():
            if key.startswith("spark.") and not lake.session.spark.conf.isModifiable(key):
                raise ConfigError(f"stream.{key} would have no effect: a Spark session has no such setting. Remove it.")
        with lake.session.settings({key: value} if key.startswith("spark.") else {}):
            pass  # Spark refuses a value that does not fit.


def _switch_feed_on(project: Workspace, lake: Lake, etl: Etl, source: TableSnapshot, has_key: bool) -> None:
    """Only the change feed tells which rows were updated or deleted. An ETL that only appends needs none."""
    is_set = {key.lower() for key, value in source.properties.items() if value.lower() == "true"}
    options, nodes = etl.config.get("stream_options", {}), project.nodes
    if str(options.get("skipChangeCommits")).lower() == "true":
        if _FEED.lower() in is_set:
            raise ConfigError(f"stream.skipChangeCommits would have no effect: {source.name} has a change feed.")
        return
    if is_set & {_FEED.lower(), "delta.appendonly"} or not (has_key or etl.config.get("ignore_update_before")):
        return
    streams = (node for node in nodes.models() if relation_of(node).key in nodes.streams)
    readers = [
        node.name for node in streams if any(each.relation.key == source.name.key for each in nodes.inputs(node))
    ]
    is_own = source.name.namespace.lower() in {*nodes.own_schemas, lake.profile.namespace.lower()}
    if "startingTimestamp" in options or options.get("startingVersion", "latest").lower() != "latest":
        remedy = "A feed has no past, so leave the start out."
    elif readers:
        remedy = f"A feed has no past, so let {readers[0]} read all that is there, and then set {_FEED} to true."
    elif not is_own and lake.profile.leaves_out(f"switches on the change feed of {source.name}"):
        remedy = f"This target has read_only_sources. Have its owner set the table property {_FEED} to true."
    else:
        TableWriter(lake, source.name, source).set_properties({_FEED: "true"})
        lake.log(f"Switched on the change feed of {source.name}, by which its updates and deletes are followed.")
        return
    raise ConfigError(f"{source.name} has no change feed, so its first update or delete would stop the ETL.\n{remedy}")


def _opened(lake: Lake, table: TableName, role: str) -> TableSnapshot:
    with unless_missing():
        detail = describe(lake, table)
        if detail["format"] != "delta":
            raise ConfigError(f"The {role} {table} is not a Delta table. Convert it first.")
        return read_table(lake, table, detail)
    raise ConfigError(f"The {role} {table} does not exist. Create it first, or correct its name.")


def _known(project: Workspace, table: TableName) -> str | None:
    """How the project already names the table, so that lineage follows."""
    manifest: Any = project.nodes.manifest
    for node in manifest.nodes.values():
        if node.is_refable and node.is_relational and relation_of(node).key == table.key:
            return f"ref({_literal(node.name)})"
    for source in manifest.sources.values():
        if relation_of(source).key == table.key:
            return f"source({_literal(source.source_name)}, {_literal(source.name)})"
    return None


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_text(sql: str) -> str:
    """So that Jinja gives it back as it is."""
    return re.sub(r"\{(?=[{%#]|$)", "{{ '{' }}", sql)
