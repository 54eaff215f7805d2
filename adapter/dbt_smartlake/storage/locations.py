"""Locations as users write them and as Spark reads them."""

from __future__ import annotations

import os
import re
from pathlib import Path

from dbt_smartlake.config.profile import Profile


def stands_alone(location: str) -> bool:
    """Whether it is a URI or an absolute path."""
    return bool(re.match(r"/|~/|[A-Za-z][A-Za-z0-9+.-]*:/", location))


def join(base: str, location: str) -> str:
    if stands_alone(location):
        return os.path.expanduser(location)
    return f"{base.rstrip('/')}/{location.removeprefix('./')}"


def local_path(location: str) -> Path | None:
    """The path of a location on a local disk; None for any other file system."""
    path = re.sub(r"^file:(//(localhost)?(?=/))?", "", location)
    return Path(path) if path.startswith("/") else None


def is_hdfs(location: str) -> bool:
    return location.lower().startswith("hdfs:")


def no_glob(location: str) -> str:
    """Spark's readers take every path as a pattern. This one matches itself alone."""
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", location)


def resolve(profile: Profile, location: str, connection: str | None, base: Path) -> str:
    """A URI or absolute path stands alone. Any other is under the connection's `path_prefix`, else under `base`."""
    prefix = profile.connection(connection).path_prefix
    return join(join(str(profile.data_root), prefix) if prefix else str(base), location)


def resolve_pattern(profile: Profile, location: str, connection: str | None) -> str:
    """For a source. Only its own location may hold wildcards."""
    return join(no_glob(resolve(profile, "", connection, profile.data_root)), location)
