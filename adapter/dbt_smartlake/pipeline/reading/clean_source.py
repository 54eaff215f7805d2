"""Deleting or archiving input once it is loaded.

The commit metadata lists the loaded files that may still be there. They are hidden from the next load, and removed
after each run, so a crash between the commit and the removal neither loses nor doubles a row.
"""

from __future__ import annotations

import itertools
import json
import os
import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pyspark.sql import DataFrame

from dbt_smartlake.delta.log.history import Commit
from dbt_smartlake.delta.table import properties
from dbt_smartlake.errors import ConfigError, NoData, SmartlakeError, ValidationFailed
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.files.folder import base_of
from dbt_smartlake.sources.files.source import FileInput
from dbt_smartlake.sources.row_wise_check import filters_multiplied_rows
from dbt_smartlake.sources.snapshot import File, FilteredSource, SourceSnapshot, identity, is_same
from dbt_smartlake.sources.table import DeltaInput, among
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import all_of, quote, quote_all
from dbt_smartlake.state.processed_items import ProcessedItems
from dbt_smartlake.storage import locations
from dbt_smartlake.storage.filesystems import archive_path, move
from dbt_smartlake.worker.commits import USER_METADATA

_REWRITES = ("OPTIMIZE", "UPDATE", "MERGE", "DELETE", "REORG")


def changed_files(source: FileInput, files: Sequence[File]) -> list[File]:
    """Those that are no longer as they were listed."""
    now = {(file.name, file.size, file.modified) for file in source.list_again()}
    return [file for file in files if (file.name, file.size, file.modified) not in now]


def check_no_row_is_left_out(read: SourceSnapshot, binder: Binder, outputs: Sequence[DataFrame], at_least: int) -> None:
    """The `outputs` have `at_least` so many rows."""
    name, view = read.source.name, binder.view(read.source.relation)
    with spark_errors():
        had = read.frame().count()
        has = at_least if at_least >= had else sum(rows.count() for rows in outputs)
    if has < had:
        problem = f"returns {has} rows for the {had} that it reads of {name}"
    elif view and all(filters_multiplied_rows(rows, view) for rows in outputs):
        problem = f"both multiplies and filters the rows of {name}, so it may leave some out"
    else:
        return
    raise ValidationFailed(
        f"The model {problem}, and delete_data_after_read would delete them all.",
        "Load every row, and filter in a later model. Or keep the files, with the archive of new_files. If the rows "
        "are not needed, set delete_unloaded_rows: true.",
    )


def _files(part: SourceSnapshot) -> list[File]:
    if isinstance(part, FilteredSource):
        raise ConfigError(
            f"The execution mode picks rows of {part.source.name} that share files with others, and "
            "delete_data_after_read deletes whole files. Pick by its partition columns, or remove one of the two."
        )
    return part.files()


class CleanSource:
    def __init__(
        self, target: TargetTable, main: SourceSnapshot, stored: Mapping[str, Any], archive: str | None
    ) -> None:
        self._target, self._lake, self._main, self._stored = target, target.lake, main, stored
        source, lake, profile = main.source, target.lake, target.lake.profile
        self._connection = source.external.connection if source.external else None
        self._archive = archive and locations.resolve(profile, archive, self._connection, profile.data_root)
        change = f"removes what it has loaded from {source.name}"
        self._read_only = source.is_spared(profile, target.run.own_schemas, change)
        self._processed = ProcessedItems(lake, target.model.relation, stored.get("files"))
        self._present = main.files()
        self._doubtful: list[File] = []
        self._known = known = self._known_files()
        #: Files whose rows are in the table, or will be once the load in hand commits.
        self._loaded = [file for file in self._present if file.name in known and is_same(lake, file, known[file.name])]
        self._reading: list[File] = []
        self._check()

    def unread(self, part: SourceSnapshot) -> SourceSnapshot:
        """What is left to load of `part`, which is the input or some of its partitions."""
        remedy = f"Delete the loaded rows from it. Then, to load all that it holds, {self._target.how_to_confirm}."
        if isinstance(self._main, DeltaInput) and not self._target.confirmed and (commit := self._rewrite(self._main)):
            raise ValidationFailed(
                f"{self._main.source.name} was rewritten by {commit.operation} (version {commit.version}) while it "
                "still held loaded rows, so these cannot be told from new ones.",
                remedy,
            )
        if self._doubtful and not self._target.confirmed:
            raise ValidationFailed(
                f"Several files of {self._main.source.name} have the name of one that was loaded, such as "
                f"{self._doubtful[0].name}, so it is not known which of them are new.",
                remedy,
            )
        loaded = {file.name for file in self._loaded}
        unread = [file for file in (self._present if part is self._main else _files(part)) if file.name not in loaded]
        if not unread:
            raise NoData(f"{self._main.source.name} has nothing new")
        return part.only(unread)

    def note_read(self, read: SourceSnapshot) -> None:
        self._reading, known = _files(read), self._known
        by_content = self._read_only and isinstance(self._main, FileInput)
        self._processed.forget()
        self._processed.add({file.name: [file.size, file.modified, *known[file.name][2:]] for file in self._loaded})
        self._processed.add({file.name: identity(self._lake, file, by_content=by_content) for file in self._reading})

    def save(self) -> dict[str, Any]:
        """What the commit metadata holds."""
        return {"files": self._processed.save(), **(self._main.position if isinstance(self._main, DeltaInput) else {})}

    def remove(self, committed: bool) -> None:
        files, name = self._loaded + (self._reading if committed else []), self._main.source.name
        if not files:
            return
        if self._read_only:
            self._lake.log(f"read_only_sources: {len(files)} loaded files of {name} stay where they are.")
        elif isinstance(self._main, DeltaInput):
            self._delete_rows(self._main, files)
        elif isinstance(self._main, FileInput):
            self._remove_files(self._main, files)

    def _known_files(self) -> Mapping[str, Any]:
        """The processed files by path. Those of size 0 give only the last part of a Delta file's path."""
        entries, main = self._processed.entries, self._main
        bare = {name for name, known in entries.items() if not known[0]}
        if not (bare and isinstance(main, DeltaInput)):
            return entries
        if self._stored.get("id") != main.id:
            return {}
        if any(map(self._is_complete_deletion, main.commits_since(self._stored["version"]))):
            return {}
        alike = [file for file in self._present if posixpath.basename(file.name) in bare]
        copies = Counter(posixpath.basename(file.name) for file in alike)
        self._doubtful = [file for file in alike if copies[posixpath.basename(file.name)] > 1]
        return {file.name: [file.size, file.modified] for file in alike if file not in self._doubtful}

    def _check(self) -> None:
        main, name = self._main, self._main.source.name
        if isinstance(main, DeltaInput):
            action = "catalog-managed" if main.log != main.location else main.properties.get(properties.ACTION)
            if action in ("catalog-managed", "historize", "deduplicate") or main.travels:
                kind = "an earlier version of a table" if main.travels else f"a {action} table"
                raise ConfigError(f"{name} is {kind}, which is never deleted from. Read it without deleting.")
        elif self._present and not self._read_only:
            system, _ = self._lake.reach(self._present[0].location, self._connection, "Removing loaded files")
            try:
                if hasattr(system, "check_closed"):  # Only HDFS can tell.
                    system.check_closed([file.location for file in self._present])
            except OSError as error:
                raise ValidationFailed(
                    f"The files of {name} cannot be loaded and removed: {error.strerror}.",
                    "Run again once it is whole.",
                ) from None
            if self._archive:
                _, archive = self._lake.reach(self._archive, self._connection, "archive")
                if any(f"{posixpath.normpath(archive)}/" in file.location for file in self._present):
                    raise ConfigError(f"{name} reads the files in its own archive. Put the archive elsewhere.")

    def _rewrite(self, main: DeltaInput) -> Commit | None:
        if self._stored.get("id") != main.id:
            return None
        for commit in reversed(main.commits_since(self._stored["version"])):
            if self._is_complete_deletion(commit):
                return None
            if commit.operation == "RESTORE" or (commit.operation in _REWRITES and commit.files_added):
                return commit
        return None

    def _is_complete_deletion(self, commit: Commit) -> bool:
        return commit.user_metadata == self._note(complete=True)

    def _note(self, complete: bool) -> str:
        return json.dumps({"smartlake_consumed_by": self._target.model.relation.key, "complete": complete})

    def _delete_rows(self, main: DeltaInput, files: Sequence[File]) -> None:
        """Delta cannot delete by file. So a partition goes once one statement sees all its files loaded."""
        session, columns = self._lake.session, main.partition_columns()
        names = [each.name for each in columns]
        partitions = parts.restricted((file.partition for file in files), names)
        read = f"FROM {main.table} WHERE {parts.within(partitions, columns) if names else 'TRUE'}"
        complete = not session.rows(f"SELECT 1 {read} AND NOT {among(files)} LIMIT 1")
        grouped = f"GROUP BY {quote_all(names)}" if names else ""
        finished = f"SELECT {quote_all(names) or 1} {read} {grouped} HAVING bool_and({among(files)})"
        same = [f"input.{quote(name)} <=> finished.{quote(name)}" for name in names]
        on = all_of([*same, parts.within(partitions, columns, "input") if names else "TRUE"])
        with session.settings({USER_METADATA: self._note(complete)}):
            session.sql(Merge(f"{main.table} input", f"({finished}) finished", on).when_matched_delete().sql)
        left = "" if complete else " Where more have arrived, they go with the next load."
        self._lake.log(f"Deleted the loaded rows from {main.source.name}.{left}")

    def _remove_files(self, main: FileInput, files: Sequence[File]) -> None:
        changed = changed_files(main, files)
        files = [file for file in files if file not in changed]
        for file in files:
            try:
                self._remove_file(file)
            except OSError as error:
                raise SmartlakeError(
                    f"The load is committed, but {file.location} could not be removed: {error.strerror or error}.\n"
                    "Put that right and run again. The file will not be loaded twice."
                ) from None
        done = f"Moved to {self._archive}" if self._archive else "Deleted"
        self._lake.log(f"{done}: {len(files)} loaded files of {main.source.name}.")

    def _remove_file(self, file: File) -> None:
        system, path = self._lake.reach(file.location, self._connection, "Removing loaded files")
        local = self._lake.local_path(file.location)
        if local and local.stat().st_mtime_ns // 10**6 != file.modified:
            return
        if self._archive:
            archive_system, folder = self._lake.reach(self._archive, self._connection, "archive")
            target = archive_path(posixpath.join(folder, file.name), file.modified, archive_system.exists)
            archive_system.makedirs(posixpath.dirname(target), exist_ok=True)
            move(system, path, archive_system, target)
        else:
            system.rm_file(path)
        if local:
            local.with_name(f".{local.name}.crc").unlink(missing_ok=True)
            with suppress(OSError):  # A folder that still holds something stays.
                for above in itertools.takewhile(lambda each: f"file:{each}" != base_of(file), local.parents):
                    if "=" in above.name:
                        os.rmdir(above)
