"""Where a folder's truncated files wait, as a Delta table's do until it is vacuumed.

It lies inside the folder, where the same permissions hold and a move is a rename.
"""

from __future__ import annotations

import posixpath
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING

from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.storage.filesystems import move

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

#: Each truncation has a folder of this name. Hadoop takes no colon in a path.
_TIME = "%Y%m%dT%H%M%S.%fZ"


class Trash:
    def __init__(self, system: AbstractFileSystem, root: str, retention_hours: int) -> None:
        self._system, self._root, self._retention = system, root.rstrip("/"), timedelta(hours=retention_hours)
        self._path, self._now = f"{self._root}/.smartlake-trash", datetime.now(timezone.utc)
        #: Where this truncation's files go. None if they are not kept.
        self.folder = f"{self._path}/{self._now:{_TIME}}" if retention_hours else None

    def put(self, path: str) -> None:
        if self.folder is None:
            self._system.rm_file(path)
            return
        folder, name = posixpath.split(self.folder + path.removeprefix(self._root))
        self._system.makedirs(folder, exist_ok=True)
        # A reader's wildcards reach into hidden folders, so the name itself must not pass for data.
        move(self._system, path, self._system, f"{folder}/.{name}.deleted")

    def remove_expired(self) -> None:
        try:
            if not self._system.exists(self._path):
                return
            for path in self._system.ls(self._path, detail=False):
                if self._has_expired(posixpath.basename(path.rstrip("/"))):
                    self._remove(path.rstrip("/"))
            self._remove_if_empty(self._path)
        except OSError as error:
            raise SmartlakeError(f"Cannot delete in {self._path}: {error}.\nPut that right and run again.") from None

    def _has_expired(self, name: str) -> bool:
        try:
            return datetime.strptime(name, _TIME).replace(tzinfo=timezone.utc) + self._retention <= self._now
        except ValueError:  # It is not ours.
            return False

    def _remove(self, folder: str) -> None:
        """fsspec's own `rm` takes names as patterns."""
        for entry in self._system.ls(folder, detail=True):
            path = entry["name"].rstrip("/")
            if entry["type"] != "directory" or entry.get("islink"):
                self._system.rm_file(entry["name"])
            elif path != folder:
                self._remove(path)
        self._remove_if_empty(folder)

    def _remove_if_empty(self, folder: str) -> None:
        with suppress(OSError):  # An object store has no folders to remove.
            if not self._system.ls(folder):
                self._system.rmdir(folder)
