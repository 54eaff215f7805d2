"""The folders that files are moved between, and which files a path with wildcards names."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from dbt_smartlake.config.job_variables import ci_schema
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.storage import hive_paths, locations
from dbt_smartlake.storage.file_store import FileEntry, FsspecStore, LocalStore, StorageError, Store, redacted
from dbt_smartlake.storage.filesystems import reach, storage_options

#: Senders upload under these endings, and then rename.
_UNFINISHED = (".part", ".partial", ".tmp", ".crdownload")


@dataclass(frozen=True)
class Place:
    store: Store
    root: str

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name)

    def __str__(self) -> str:
        return self.store.location(self.root)


@dataclass(frozen=True)
class Pattern:
    """A location, and the steps below it from the first that has a wildcard."""

    location: str
    steps: tuple[str, ...] = ()

    @staticmethod
    def of(profile: Profile, path: str, connection: str | None) -> Pattern:
        """Only the model's own path may hold wildcards, not the connection's prefix or the project's folder."""
        steps = path.split("/")
        first = 3 if re.match(r"[\w+.-]+://", path) else 0
        wild = next((at for at, step in enumerate(steps) if at >= first and re.search(r"[*?\[]", step)), None)
        fixed = path if wild is None else "".join(f"{step}/" for step in steps[:wild]) or "."
        return Pattern(location_of(profile, fixed, connection), () if wild is None else (*filter(None, steps[wild:]),))

    def reaches(self, location: str) -> bool:
        """Whether a file in that folder, or below it, could be one of those named."""
        return f"{self.location}/".startswith(f"{location.rstrip('/')}/") or self.holds(location)

    def holds(self, location: str) -> bool:
        """Whether listing would look into that folder."""
        inside = f"{self.location.rstrip('/')}/"
        names = [name for name in location[len(inside) :].split("/") if name]
        return f"{location}/".startswith(inside) and self.matches(names, partly=True)

    def matches(self, names: Sequence[str], partly: bool) -> bool:
        """Whether that path below the location is named. With `partly`, it is enough that one below it may be."""
        return not any(map(self.leaves_out, names)) and _matches(self.steps, names, partly)

    def leaves_out(self, name: str) -> bool:
        """An unfinished upload's ending counts, unless the pattern spells it out."""
        endings = (ending for ending in _UNFINISHED if name.lower().endswith(ending))
        return is_hidden(name) or any(not any(step.lower().endswith(end) for step in self.steps) for end in endings)


def _matches(steps: Sequence[str], names: Sequence[str], partly: bool) -> bool:
    """Once all steps are matched, whatever lies below is named."""
    if not (steps and names):
        return partly or all(step == "**" for step in steps)
    if steps[0] == "**":
        return _matches(steps[1:], names, partly) or _matches(steps, names[1:], partly)
    return fnmatchcase(names[0], steps[0]) and _matches(steps[1:], names[1:], partly)


def location_of(profile: Profile, path: str, connection: str | None) -> str:
    """In one spelling, so that locations can be compared."""
    if connection and not path and not profile.connection(connection).path_prefix:
        raise ConfigError(f"The connection {connection} has no path_prefix, and the model gives no path. Set one.")
    location = locations.resolve(profile, path, connection, profile.data_root)
    if re.match(r"[\w+.-]+://[^/]*:[^/]*@", location):
        raise ConfigError(
            "A path or a path_prefix holds a password, which would end up in logs and tables. "
            "Move it to the connection's storage_options."
        )
    local = locations.local_path(location)
    if local:
        return posixpath.normpath(local)
    address = re.match(r"[^:]*:(//[^/]*)?", location)
    end = address.end() if address else 0
    return location[:end] + posixpath.normpath(location[end:] or "/").rstrip("/")


def is_own(profile: Profile, location: str) -> bool:
    """Whether it is in the target's project, its lake or one of its `own_paths`. Local links are followed."""

    def folder(path: str) -> str:
        return (os.path.realpath(path) if path.startswith("/") else path).rstrip("/") + "/"

    own = [str(profile.data_root), str(profile.lake), *profile.own_paths]
    # A CI run shares these folders with the target's other runs.
    return not ci_schema() and any(folder(location).startswith(folder(location_of(profile, p, None))) for p in own)


def open_place(
    profile: Profile,
    location: str,
    connection: str | None,
    key: str,
    log: Callable[[str], None],
    driver: Callable[[str, str | None, str], tuple[Any, str]] | None = None,
) -> Place:
    """A local path is on this machine's disk. `driver` takes the place of `reach`."""
    if location.startswith("/"):
        return Place(LocalStore(), location)
    if is_sftp(location):
        try:
            from dbt_smartlake.storage.sftp import open_sftp
        except ImportError as error:
            raise ConfigError(
                f"{key} is on SFTP: {error}. Run pip install '.[sftp]' in a checkout of dbt-smartlake."
            ) from None
        store, path = open_sftp(profile, location, connection, log)
        return Place(store, posixpath.normpath(path))
    options = storage_options(profile, location, connection)
    try:
        system, path = (driver or partial(reach, profile))(location, connection, key)
    except Exception as error:  # Each driver has its own.
        raise ConfigError(f"Cannot reach {location}: {redacted(str(error), options)}") from None
    address = location.removesuffix(path) if location.endswith(path) else f"{location.partition(':')[0]}://"
    return Place(FsspecStore(system, address, options), path)


def is_sftp(location: str) -> bool:
    return location.lower().startswith("sftp:")


def is_hidden(name: str) -> bool:
    """As Spark has it, and the name under which WinSCP uploads."""
    return hive_paths.is_hidden(name) or name.endswith(".filepart")


def walk(place: Place, pattern: Pattern, look: Callable[[str, Sequence[str]], None]) -> Iterator[tuple[str, FileEntry]]:
    """The files, by their path below the place. `look` is shown each folder and the names in it."""
    folders: list[tuple[str, ...]] = [()]
    while folders:
        folder = folders.pop()
        path = place.path("/".join(folder)).rstrip("/") or "/"
        entries = place.store.entries(path)
        look(place.store.location(path), list(entries))
        for name, entry in entries.items():
            if pattern.matches(names := (*folder, name), partly=True):
                _check_name(place.store.location(path), name)
                # A linked folder may lead in a circle, or to files that are not this folder's to delete.
                if entry.is_folder and not entry.is_link:
                    folders.append(names)
                elif not entry.is_folder and pattern.matches(names, partly=False):
                    yield "/".join(names), entry


def _check_name(folder: str, name: str) -> None:
    """The name comes from another system, and becomes part of a path here. Windows servers split at a backslash."""
    if not name or "/" in name or "\0" in name or ".." in name.split("\\"):
        raise StorageError(
            f"{folder} lists the name {name!r}, which would lead out of the target folder. Nothing was written.\n"
            "Rename the file, or narrow from_path."
        )
    if re.search("[\ud800-\udfff]", name):
        raise StorageError(f"The name {name!r} in {folder} is not UTF-8. Nothing was written.\nRename the file.")
