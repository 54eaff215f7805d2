"""A table's `acl` on what is kept of it elsewhere: its events, progress and backups."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager

from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.resolve import default_location
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.permissions import FolderPermissions, HdfsPermissions
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.state.state_table import state_folder
from dbt_smartlake.storage.acl import Permissions, make_private
from dbt_smartlake.storage.locations import is_hdfs


def guard_state_tables(lake: Lake, owner: TableName, permissions: FolderPermissions) -> None:
    """Before a load writes them. In a local lake, their folder is private from the start."""
    if isinstance(permissions, HdfsPermissions) and (states := _on_hdfs(lake, owner)):
        permissions.at(lake, states).make_private()


def apply_to_state_tables(lake: Lake, owner: TableName, permissions: FolderPermissions) -> None:
    """Those on another kind of file system than the table's stay as private as their folder is."""
    # Not those of `<table>__<output>`, which is a table of its own.
    own = re.compile(rf"{re.escape(owner.name.lower())}_(_[a-z0-9]+)+")
    if isinstance(permissions, HdfsPermissions):
        if states := _on_hdfs(lake, owner):
            permissions.at(lake, states).make_private()
            for name in filter(own.fullmatch, permissions.at(lake, states).children()):
                permissions.at(lake, f"{states}/{name}").apply()
    elif (folder := state_folder(lake, owner) or lake.local_path(_folder(lake, owner))) and folder.is_dir():
        make_private(folder)
        for table in folder.iterdir():
            if own.fullmatch(table.name):
                permissions.at(table).apply()


@contextmanager
def inheriting_acl(lake: Lake, original: str, location: str) -> Iterator[None]:
    """For a block that copies the rows of the table at `original` to a new one: no more people can read the copy."""
    source, folder = lake.local_path(original), lake.local_path(location)
    permissions: FolderPermissions
    if source and folder:
        permissions = Permissions.of(source).at(folder)
    elif is_hdfs(location) and is_hdfs(original):
        permissions = HdfsPermissions.of(lake, original).at(lake, location)
    elif is_hdfs(location) and source:  # The users of a disk are not those of HDFS. The next load applies `acl`.
        permissions = HdfsPermissions(*lake.hdfs(location), 0o700)
    else:
        yield
        return
    permissions.make_folder()
    yield
    permissions.apply()


def _on_hdfs(lake: Lake, owner: TableName) -> str | None:
    """The folder of the owner's state tables, if it is there."""
    return folder if is_hdfs(folder := _folder(lake, owner)) else None


def _folder(lake: Lake, owner: TableName) -> str:
    return posixpath.dirname(default_location(lake, listing.state_name(owner, owner.name)))
