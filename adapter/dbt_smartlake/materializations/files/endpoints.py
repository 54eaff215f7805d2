"""Where a model's files come from and where they go."""

from __future__ import annotations

import posixpath
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

from dbt_smartlake.config.materializations.files import FilesConfig, TransferConfig
from dbt_smartlake.errors import ConfigError, ValidationFailed
from dbt_smartlake.sources.snapshot import File
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.storage.file_store import NO_SIZE, NO_TIME, FileEntry
from dbt_smartlake.storage.globs import Pattern, Place, is_hidden, location_of, open_place, walk
from dbt_smartlake.storage.hive_paths import TABLE_LOGS, partition_of

A = TypeVar("A")
R = TypeVar("R")

#: Before a source is removed, which would cut a paused upload short for good.
_MIN_AGE_SECONDS = 60


class Endpoints:
    """Making one checks the config, and touches no file system."""

    def __init__(self, lake: Lake, config: FilesConfig, closing: ExitStack) -> None:
        self.lake, self.config, self._closing = lake, config, closing
        profile = lake.profile
        self.pattern = Pattern.of(profile, config.from_path, config.from_connection)
        self.to = location_of(profile, config.to_path, config.to_connection)
        if profile.remote and self.to.startswith("/"):
            raise ValidationFailed(
                f"to_path ({self.to}) is on a local disk, and under remote Spark and dbt do not share one.",
                "Send the files to storage that both reach, such as S3, or run without remote.",
            )
        self._check_outside(self.to, "to_path")
        self.source = self._open(self.pattern.location, config.from_connection, "from_path")
        self.target = self._open(self.to, config.to_connection, "to_path")
        self.archive: Place | None = None
        if config.archive:
            archive = location_of(profile, config.archive, config.from_connection)
            self._check_outside(archive, "archive")
            if archive == self.to:
                raise ConfigError("archive and to_path are the same folder. Put the archive elsewhere.")
            self.archive = self._open(archive, config.from_connection, "archive")
            if self.archive.store.address != self.source.store.address:
                raise ConfigError("archive must be on the same file system as from_path. Name a folder there.")

    def files(self) -> list[File] | None:
        """None where from_path is not there at all."""
        found = self.source.store.stat(self.source.root)
        if found is None:
            return None
        if found.is_folder:
            entries = dict(walk(self.source, self.pattern, self._check_is_no_table))
        else:
            folder, name = posixpath.split(self.source.root)
            self.source, entries = replace(self.source, root=folder or "."), {name: found}
        return [
            File(name, self.source.path(name), entry.size, entry.modified, partition_of(name.split("/")[:-1]))
            for name, entry in sorted(entries.items())
        ]

    def holds_still(self, file: File) -> bool:
        """Whether it is as it was listed."""
        now = self.source.store.stat(file.location)
        return now is not None and is_as_listed(file, now)

    def settled_at(self, files: Sequence[File], listed_at: float, removes: bool) -> float:
        """When these files will be old enough."""
        min_age = self.config.min_age_seconds
        if min_age is None:
            min_age = _MIN_AGE_SECONDS if removes and self.source.store.shows_uploads else 0
        if min_age and (timeless := [file for file in files if file.modified == NO_TIME]):
            raise ValidationFailed(
                f"{self.source} gives no time for {names(timeless)}, so an unfinished upload cannot be told from a "
                "file.",
                "Have senders upload under a hidden name and rename, and then set min_age_seconds: 0.",
            )
        # A time after the listing comes from a clock that is ahead.
        ripe_at = [min(file.modified / 1000, listed_at) + min_age for file in files]
        # Where times are whole seconds, only a write in a later second than the listing's is sure to show.
        return max([*ripe_at, listed_at + any(file.modified % 1000 == 0 for file in files)])

    def wait(self, until: float) -> None:
        """A run waits rather than leave young files behind, so that it loads what arrived just before it."""
        if (seconds := until - time.time()) > 2:
            min_age = self.config.min_age_seconds or _MIN_AGE_SECONDS
            self.lake.log(
                f"{self.source} has files younger than min_age_seconds ({min_age:g}): waiting {seconds:.0f} s."
            )
        while (seconds := until - time.time()) > 0:
            self.lake.session.check_not_cancelled()
            time.sleep(min(seconds, 0.25))

    def destination(self, file: File) -> str:
        return self.target.path(self.config.renamed(file.name))

    def shown(self, place: Place, path: str) -> str:
        """For the table. Inside the project it is relative, so that moving the project sends nothing again."""
        return place.store.location(path).removeprefix(f"{self.lake.profile.data_root}/")

    def each(self, work: Callable[[A], R], items: Sequence[A]) -> list[R]:
        """Work on several files at once. After a failure, no more are begun."""
        stopping = threading.Event()

        def guarded(item: A) -> list[R]:
            try:
                self.lake.session.check_not_cancelled()
                return [] if stopping.is_set() else [work(item)]
            except BaseException:
                stopping.set()
                raise

        with ThreadPoolExecutor(getattr(self.config, "parallelism", 4)) as pool:
            try:
                return [result for results in pool.map(guarded, items) for result in results]
            finally:
                stopping.set()

    def where(self, holds: Callable[[A], bool], items: Sequence[A]) -> list[A]:
        return [item for item, held in zip(items, self.each(holds, items), strict=True) if held]

    def check(self, files: Sequence[File]) -> None:
        """Whether each file has a destination of its own."""
        if (found := self.target.store.stat(self.target.root)) and not found.is_folder:
            raise ValidationFailed(f"to_path ({self.target}) is a file.", "Name a folder.")
        seen: dict[str, str] = {}
        for file in files if self.config.replace_suffix else ():
            name = self.config.renamed(file.name)
            if is_hidden(posixpath.basename(name) or "."):
                raise ValidationFailed(f"replace_suffix leaves {file.name} no name that readers see.", "Correct it.")
            if seen.setdefault(name, file.name) != file.name:
                raise ValidationFailed(
                    f"replace_suffix gives both {seen[name]} and {file.name} the name {name}.",
                    "Narrow from_path, or remove one of the files.",
                )

    def _open(self, location: str, connection: str | None, key: str) -> Place:
        # The executors of a file_transform open the files too, and have no session to do it through.
        driver = self.lake.reach if isinstance(self.config, TransferConfig) else None
        place = open_place(self.lake.profile, location, connection, key, self.lake.log, driver)
        self._closing.callback(place.store.close)
        return place

    def _check_outside(self, location: str, key: str) -> None:
        if self.pattern.holds(location):
            raise ConfigError(f"{key} lies within from_path, so each run would read what the last wrote. Move it.")

    def _check_is_no_table(self, folder: str, names: Sequence[str]) -> None:
        if self.config.consumes and (logs := TABLE_LOGS.keys() & names):
            raise ValidationFailed(
                f"{folder} is a table with a log ({min(logs)}), which removing its files would break.",
                "Narrow from_path, or leave the files where they are.",
            )


def is_as_listed(file: File, now: FileEntry) -> bool:
    return now.size in (file.size, NO_SIZE) and now.modified in (file.modified, NO_TIME)


def shows_changes(file: File) -> bool:
    """Without both a size and a time, only its content tells whether a file has changed."""
    return file.size != NO_SIZE and file.modified != NO_TIME


def names(files: Sequence[File]) -> str:
    return ", ".join(file.name for file in files[:5]) + (f" and {len(files) - 5} more" if files[5:] else "")
