"""`dbt clone`: a copy of a Delta table. A shallow one shares the original's files, and so breaks when they go."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.builtin import CloneConfig
from dbt_smartlake.delta.catalog import ownership
from dbt_smartlake.delta.catalog.creation import create_statement, opening
from dbt_smartlake.delta.catalog.resolve import default_location, register
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.delta.table import portable, properties
from dbt_smartlake.delta.table.snapshot import describe
from dbt_smartlake.materializations.builtin.node import BuiltinNode, table_at
from dbt_smartlake.materializations.builtin.table import register_leftover
from dbt_smartlake.materializations.builtin.view import view_set_aside
from dbt_smartlake.spark.permissions import configured_permissions
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import TableName, key_values, quote
from dbt_smartlake.state.repair_commit import CONSTRAINT, DELTAS_OWN


def kind(node: BuiltinNode, original: TableName) -> str | None:
    """What can stand for the original: a `table`, a `view`, or nothing, where the two are one."""
    if node.name.key == original.key:
        return None
    detail, location = table_at(node.lake, original), ownership.registered_location(node.lake, node.name)
    if detail and location and ownership.same_place(node.lake, location, detail["location"]):
        return None
    return "table" if detail and detail["format"] == "delta" else "view"


def create(node: BuiltinNode, original: TableName) -> object:
    with view_set_aside(node.lake.session, node.name) if node.stored_format() == "view" else nullcontext():
        register_leftover(node)
        return _create(node, original)


def _create(node: BuiltinNode, original: TableName) -> object:
    config, detail = pick_config(CloneConfig, node.config), describe(node.lake, original)
    statement = _statement(node, original, detail, config)
    if config.shallow_clone:
        with _in_place_of_old(node, shallow=True):
            response = node.execute(statement)
            if not ownership.registered_location(node.lake, node.name):
                register(node.lake, node.name, default_location(node.lake, node.name))
            return response
    with _in_place_of_old(node, shallow=False), _restricted(node, config):
        response = node.execute(statement)
    # CREATE TABLE takes no constraints.
    for key, condition in detail["properties"].items():
        if key.startswith(CONSTRAINT):
            name = quote(key.removeprefix(CONSTRAINT))
            node.lake.session.sql(f"ALTER TABLE {node.name.sql} ADD CONSTRAINT {name} CHECK ({condition})")
    return response


def _statement(node: BuiltinNode, original: TableName, detail: Mapping[str, Any], config: CloneConfig) -> str:
    """A clone inherits the properties, but belongs to its own model."""
    name, inherited, not_its_own = node.name, detail["properties"], (*DELTAS_OWN, properties.FORMER_OWNERS)
    own = {properties.OWNER: name.key} if properties.OWNER in inherited else {}
    if properties.TARGET in inherited:
        own[properties.TARGET] = ownership.target_at(node.lake, name, default_location(node.lake, name))
    if config.shallow_clone:
        create, location = opening(node.lake, name, True, None)
        # Delta would look for a table of another catalog in the session's.
        source = f"delta.{quote(detail['location'])}" if original.catalog else original.sql
        if location:
            create = f"CREATE OR REPLACE TABLE delta.{quote(location)}"
        clone = f"{create} SHALLOW CLONE {source}"
        return f"{clone} TBLPROPERTIES ({key_values(own)})" if own else clone
    inherited = portable.of_a_copy(node.lake.profile, inherited)
    return create_statement(
        node.lake,
        name,
        f"SELECT * FROM {original.sql}",
        table_properties={key: value for key, value in inherited.items() if not key.startswith(not_its_own)} | own,
        replace=True,
        partition_by=detail["partitionColumns"],
        comment=detail["description"],
    )


@contextmanager
def _restricted(node: BuiltinNode, config: CloneConfig) -> Iterator[None]:
    """The block writes the copy, which the model's `acl` guards from its first file."""
    lake = node.lake
    connection = lake.profile.connections.get(config.connection or "")
    acl = config.acl or (connection.acl if connection else None)
    if not (acl and (acl.permission or acl.entries)):
        yield
        return
    location = ownership.registered_location(lake, node.name) or default_location(lake, node.name)
    permissions = configured_permissions(lake, acl, location)
    assert permissions
    permissions.check()
    permissions.make_folder()
    yield
    permissions.apply()


@contextmanager
def _in_place_of_old(node: BuiltinNode, *, shallow: bool) -> Iterator[None]:
    """The block makes the clone. The rows of an old Delta table come back if it fails."""
    lake, name, stored = node.lake, node.name, node.stored_format()
    if stored == "delta" and shallow:
        # Delta makes a shallow clone only over a table without rows. Dropping it would delete its files, which the
        # original reads if it is itself a shallow clone of this one.
        version = next(commits(lake, describe(lake, name)["location"])).version
        lake.session.sql(f"DELETE FROM {name.sql}")
        try:
            yield
        except BaseException:
            # Not through `session.sql`, which refuses statements once the run is cancelled.
            with spark_errors():
                lake.session.spark.sql(f"RESTORE TABLE {name.sql} TO VERSION AS OF {version}")
            raise
    else:
        if stored not in (None, "delta"):
            lake.session.sql(f"DROP TABLE {name.sql}")
        yield
