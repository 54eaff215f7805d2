"""Where a table lies, and which relation of which lake may write there."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.delta.catalog.inspect_location import exists, split_location
from dbt_smartlake.delta.catalog.listing import shared_root
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import registration, spark_detail
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, quote
from dbt_smartlake.storage import locations

#: As a table's target: the lake whose folder holds the table, wherever that lake is moved or copied.
AROUND_IT = "."


def resolve_location(lake: Lake, location: str, connection: str | None, catalog: str | None = None) -> str:
    """A model's `location` in full. A shared catalog's, or a `remote` server's warehouse, stands for the lake."""
    if not (lake.profile.has_own(catalog) or lake.profile.connection(connection).path_prefix):
        root = shared_root(lake.profile, catalog) or lake.session.setting("spark.sql.warehouse.dir")
        location = locations.join(str(root), location)
    root, path = split_location(locations.resolve(lake.profile, location, connection, lake.profile.lake))
    return lake.profile.catalog_named(catalog).spelt(root + posixpath.normpath(path or "/"))


def registered_location(lake: Lake, name: TableName) -> str | None:
    """What the catalog says, without opening the table."""
    return registration(lake.session, name).get("Location")


def same_place(lake: Lake, one: str, other: str) -> bool:
    here, there = lake.local_path(one), lake.local_path(other)
    if here and there:
        return os.path.realpath(here) == os.path.realpath(there)
    (root, path), (other_root, other_path) = split_location(one), split_location(other)
    # Spark completes a location that leaves out its scheme or its host.
    parts = zip(root.lower().partition(":")[::2], other_root.lower().partition(":")[::2], strict=True)
    agree = all(mine == theirs or not (mine.strip("/") and theirs.strip("/")) for mine, theirs in parts)
    return agree and posixpath.normpath(path) == posixpath.normpath(other_path)


def target_at(lake: Lake, name: TableName, location: str) -> str:
    """What `smartlake.target` says of a table that this lake loads at `location`."""
    return AROUND_IT if _is_in_the_lake(lake, location) else _lake_name(lake.profile, name)


def _is_in_the_lake(lake: Lake, location: str) -> bool:
    folder = lake.local_path(location)
    return folder is not None and folder.resolve().is_relative_to(lake.profile.lake)


def other_target(lake: Lake, name: TableName, location: str, found: Mapping[str, str], *, known: bool) -> str | None:
    """The other lake that loads the table, if any. `known`: this lake made it, unless the table says otherwise."""
    recorded = found.get(properties.TARGET)
    if recorded in (_lake_name(lake.profile, name), target_at(lake, name, location)) or (known and recorded is None):
        return None
    return "the lake that holds its folder" if recorded in (None, AROUND_IT) else f"the lake {recorded}"


def has_a_target(lake: Lake, location: str, found: Mapping[str, str]) -> bool:
    """Whether the table names its lake, or lies in the folder of another."""
    outside = lake.local_path(location) is not None and not _is_in_the_lake(lake, location)
    return properties.TARGET in found or (outside and not in_no_lake(lake, location))


def in_no_lake(lake: Lake, location: str) -> bool:
    folder = lake.local_path(location)
    return folder is not None and not any((each / lake.profile.state_dir.name).is_dir() for each in folder.parents)


def other_owner(lake: Lake, name: TableName, location: str, found: Mapping[str, str]) -> str | None:
    """The other relation that writes the table at `location`, if any."""
    owner = found.get(properties.OWNER)
    if owner is None:
        # A plain table in its schema's folder records no owner, but its path gives its name away.
        folder, table = posixpath.split(location)
        neighbour = TableName(posixpath.basename(folder).removesuffix(".db"), table, name.catalog)
        if neighbour.key != name.key:
            with suppress(SparkError):
                registered = registered_location(lake, neighbour)
                owner = neighbour.key if registered and same_place(lake, registered, location) else None
    return None if owner == name.key else owner


def check_not_nested(lake: Lake, location: str) -> None:
    root, path = split_location(location)
    while (path := posixpath.dirname(path)).strip("/"):
        folder = lake.local_path(root + path)
        # Access often ends somewhere above the table.
        with suppress(SparkError, OSError):
            if (folder / "_delta_log").is_dir() if folder else exists(lake.session, f"{root}{path}/_delta_log"):
                raise ValidationFailed(
                    f"{location} is inside the Delta table at {root}{path}, whose VACUUM would delete it.",
                    "Give this model a location of its own.",
                )


def properties_at(lake: Lake, location: str) -> dict[str, str]:
    return dict(spark_detail(lake, f"delta.{quote(location)}")["properties"])


def _lake_name(profile: Profile, name: TableName) -> str:
    """Without the part of a remote's URL that may hold a token. A shared catalog's is the same on every machine."""
    if root := shared_root(profile, name.catalog):
        return root
    return "/".join(profile.remote.split("/")[:3]) if profile.remote else str(profile.lake)
