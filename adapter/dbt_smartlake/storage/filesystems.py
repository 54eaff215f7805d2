"""The client's own access to files, for what Spark does not do: deleting, moving and setting permissions."""

from __future__ import annotations

import posixpath
import re
import shutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.storage.locations import local_path

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

#: Hadoop's schemes that fsspec knows under another name.
_PROTOCOLS = {"s3a": "s3", "s3n": "s3", "abfss": "abfs"}


def reach(profile: Profile, location: str, connection: str | None, purpose: str) -> tuple[AbstractFileSystem, str]:
    """The file system of a location that Spark reads or writes, and the path on it. `purpose` is for errors."""
    import fsspec

    path = local_path(location)
    if path is not None:
        if profile.remote:
            raise ConfigError(
                f"{purpose} needs the files at {location}, which are on the Spark server's disk. Nothing was written.\n"
                "Keep them on storage that this machine reaches too, such as S3, or run without remote."
            )
        return fsspec.filesystem("file"), str(path)
    scheme = location.split(":")[0]
    options = storage_options(profile, location, connection)
    try:
        found: tuple[AbstractFileSystem, str] = fsspec.url_to_fs(
            re.sub("^[^:]+", _PROTOCOLS.get(scheme, scheme), location), **options
        )
    except (ImportError, ValueError) as error:
        raise ConfigError(f"{purpose} needs fsspec's driver for {scheme}: {error}") from None
    # fsspec hands out one instance per process, and an object store's remembers what it has listed.
    found[0].invalidate_cache()
    return found


def storage_options(profile: Profile, location: str, connection: str | None) -> dict[str, Any]:
    """Spark uses a connection's login and server for its whole bucket, whether or not that is named. So must dbt."""
    own, bucket = profile.connection(connection).storage_options, profile.spark_bucket(location)
    if own or not bucket:
        return own

    def folder(uri: str | None) -> str:
        return f"{(uri or '').partition('://')[2].rstrip('/')}/"

    logins = {
        name: each.storage_options
        for name, each in profile.connections.items()
        if each.storage_options and profile.spark_bucket(each.path_prefix or "") == bucket
    }
    folders = {name: folder(profile.connection(name).path_prefix) for name in logins}
    if holding := [name for name in logins if folder(location).startswith(folders[name])]:
        return logins[max(holding, key=lambda name: len(folders[name]))]
    first = next(iter(logins.values()), {})
    if any(options != first for options in logins.values()):
        raise ConfigError(
            f"The connections {' and '.join(logins)} log in to the bucket {bucket} differently, and none holds "
            f"{location}. Name one as the connection, or add one whose path_prefix holds it."
        )
    return first


def move(system: AbstractFileSystem, path: str, target_system: AbstractFileSystem, target: str) -> None:
    """fsspec's own `mv` takes names as patterns."""
    if "file" in system.protocol and "file" in target_system.protocol:
        shutil.move(path, target)
        return
    if system == target_system and not re.search(r"[*?\[]", path + target):
        system.mv(path, target)  # The bytes stay on the server.
        return
    with system.open(path, "rb") as source, target_system.open(target, "wb") as copy:
        shutil.copyfileobj(source, copy, 1 << 20)
    system.rm_file(path)


def archive_path(path: str, modified: int, exists: Callable[[str], object]) -> str:
    """Where to archive a file without replacing an earlier one: its time goes into a name that is taken."""
    while exists(path):
        stem, dot, suffix = posixpath.basename(path).partition(".")
        path = posixpath.join(posixpath.dirname(path), f"{stem}-{modified}{dot}{suffix}")
    return path
