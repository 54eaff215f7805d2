"""What a partition or an extract held when it was loaded, and how that differs from what it holds today.

A file source is judged by its files. Any other input is judged by a digest of its rows, so that a table which was
compacted or rebuilt with the same rows has not changed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.delta.schema.types import row_hash
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.files.source import FileInput
from dbt_smartlake.sources.modes.base import InputCoverage, ModeContext, Reread
from dbt_smartlake.sources.snapshot import File, SourceSnapshot, digest, identity, is_same
from dbt_smartlake.sources.table import DeltaInput
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import quote

_Values = tuple[str | None, ...]
#: Of each partition: the number of its rows, and the sum of their hashes.
_Sums = dict[_Values, tuple[int, int]]
#: With more partitions than this, naming them costs Spark more than reading the others.
_MAX_NAMED = 200
#: The entry of a part that was deleted or archived after its load.
_REMOVED = {"removed": True}
#: Beside the parts' entries: the version of a Delta input that an append last looked at.
VERSION = "version"


@dataclass(frozen=True)
class Part:
    """A partition or an extract."""

    #: Its entry among the processed items.
    key: str
    label: str
    partitions: Sequence[Partition] = ()
    #: Where it is no partition.
    files: Sequence[File] = ()


@dataclass(frozen=True)
class Change:
    part: Part
    #: Set where these files are all that is new, and the loaded ones are as they were or gone.
    added_files: Sequence[File] = ()
    #: Whether it has lost files or rows, which may have been withdrawn or only cleaned away.
    shrunk: bool = False


def partitions_of(found: Iterable[Part]) -> list[Partition]:
    return [each for part in found for each in part.partitions]


class PartitionContents:
    def __init__(self, now: ModeContext, columns: Sequence[T.StructField]) -> None:
        self._now, self.columns, self._processed = now, columns, now.processed
        self._main = main = now.main
        split_by = {each.name for each in main.partition_columns()}
        self._by_files = isinstance(main, FileInput) and all(each.name in split_by for each in columns)
        self._values = f"array({', '.join(f'CAST({quote(each.name)} AS STRING)' for each in columns)}) AS part"
        self._sums: _Sums = {}
        #: The keys of parts that have lost something, which the table may still hold.
        self._shrunk: set[str] = set()
        if now.appends and isinstance(main, DeltaInput):
            now.processed.add({VERSION: main.version})

    def changes(self, loaded: Sequence[Part]) -> list[Change]:
        return self._arrivals(loaded) if self._now.consuming else self._compare(loaded)

    def can_append(self, change: Change) -> bool:
        """Without the columns only added files can be. A user who confirms goes on without a part that has shrunk."""
        if self._now.lacks(self.columns):
            return bool(change.added_files) and not change.shrunk
        return not (change.shrunk and self._now.confirmed)

    def select(
        self, changed: Sequence[Change], new: Sequence[Part], coverage: InputCoverage, label: str
    ) -> tuple[SourceSnapshot, InputCoverage]:
        """What the load in hand reads of these parts, and what that stands for. `label` names the changed ones."""
        now, again = self._now, [change.part for change in changed]
        read = [*again, *new]
        self.record(read)
        coverage, files = replace(coverage, picked=partitions_of(read)), [file for part in read for file in part.files]
        if changed and (now.consuming or (now.appends and now.lacks(self.columns))):
            coverage = replace(coverage, partitions=None, is_partial=True, remainder=True)
            if not now.consuming:
                files = [file for change in changed for file in change.added_files]
                files += [file for part in new for file in self.files_of(part)]
        elif changed:
            shrunk = partitions_of(change.part for change in changed if change.shrunk)
            coverage = replace(coverage, reread=Reread(label, partitions_of(again), shrunk))
        return self._main.only(files) if files else self._main.within(coverage.picked), coverage

    def _arrivals(self, loaded: Sequence[Part]) -> list[Change]:
        """Of a part that was removed, whatever is there has come since. Any other may still hold its loaded rows."""
        now, entries = self._now, self._processed.entries
        stayed = [part for part in loaded if entries[part.key] != _REMOVED]
        known = [part for part in stayed if isinstance(entries[part.key], dict)]
        mixed = [*(change.part for change in self._compare(known)), *(part for part in stayed if part not in known)]
        if mixed and not now.confirmed:
            raise ValidationFailed(
                f"{mixed[0].label} in {self._main.source.name} has been loaded, and it is not known which of the rows "
                "that are there today came later.",
                f"Remove what was loaded from it. Then, to load all that it still holds, {now.how_to_confirm}.",
            )
        return [Change(part) for part in loaded if part not in stayed or part in mixed]

    def _compare(self, loaded: Sequence[Part]) -> list[Change]:
        """A part whose entry does not say what it held is taken to have held what it holds today."""
        entries, kind = self._processed.entries, "files" if self._by_files else "rows"
        known = {part.key: entry for part in loaded if isinstance(entry := entries[part.key], dict) and kind in entry}
        self._shrunk |= {key for key, entry in known.items() if entry.get("shrunk")}
        self.accept([part for part in loaded if part.key not in known])
        compare = self._compare_files if self._by_files else self._compare_rows
        return compare([part for part in loaded if part.key in known], known)

    def record(self, read: Sequence[Part]) -> None:
        """For the load in hand."""
        self._processed.add({part.key: _REMOVED for part in read} if self._now.consuming else self._entries(read))

    def accept(self, unread: Sequence[Part]) -> None:
        """Take these as loaded the way they are, whether or not a load follows."""
        entries = self._entries(unread)
        for key, entry in entries.items():
            # Files that are gone stay listed, since their rows stay loaded.
            if self._by_files and isinstance(earlier := self._processed.entries.get(key), dict):
                entry["files"] = earlier.get("files", {}) | entry["files"]
        self._processed.add(entries)
        self._processed.refreshed |= bool(entries)

    def has_lost(self, part: Part) -> bool:
        """After `changes`: whether it has lost files or rows since it was loaded."""
        return part.key in self._shrunk

    def take_as_whole(self, parts_read: Sequence[Part]) -> None:
        """For a load in which these replace all that the table had of them."""
        self._shrunk -= {part.key for part in parts_read}

    def files_of(self, part: Part) -> list[File]:
        """Empty unless the input is judged by its files."""
        if not self._by_files:
            return []
        return [*part.files, *(file for each in part.partitions for file in self._files[tuple(each.values())])]

    def _entries(self, found: Sequence[Part]) -> dict[str, Any]:
        if not self._by_files:
            self._sum_up(found)
        return {part.key: self._held(part) | ({"shrunk": True} if part.key in self._shrunk else {}) for part in found}

    def _held(self, part: Part) -> dict[str, Any]:
        if self._by_files:
            lake = self._main.lake
            return {"files": {file.name: identity(lake, file, by_content=True) for file in self.files_of(part)}}
        return {"rows": _rows(self._sums, part), "layout": self._layout(part)}

    def _compare_files(self, loaded: Sequence[Part], known: Mapping[str, Any]) -> list[Change]:
        changes = []
        for part in loaded:
            before, files = known[part.key]["files"], self.files_of(part)
            added = [file for file in files if file.name not in before]
            kept = [file for file in files if file.name in before]
            if len(kept) < len(before):
                self._shrunk.add(part.key)
            shrunk = part.key in self._shrunk
            if not all(is_same(self._main.lake, file, before[file.name]) for file in kept):
                changes.append(Change(part, shrunk=shrunk))
            elif added:
                changes.append(Change(part, added, shrunk))
            elif any(file.modified != before[file.name][1] for file in kept):
                self.accept([part])  # It was only touched, and need not be read for its checksum again.
        return changes

    def _compare_rows(self, loaded: Sequence[Part], known: Mapping[str, Any]) -> list[Change]:
        layouts = {part.key: self._layout(part) for part in loaded}
        moved = [part for part in loaded if not layouts[part.key] or layouts[part.key] != known[part.key]["layout"]]
        self._sum_up(moved)
        same = [part for part in moved if _rows(self._sums, part) == known[part.key]["rows"]]
        shrunk = [part for part in moved if _rows(self._sums, part)[0] < known[part.key]["rows"][0]]
        self._shrunk |= {part.key for part in shrunk}
        settled = {part.key for part in (*same, *self._only_trimmed(shrunk, known))}
        self.accept([part for part in moved if part.key in settled and layouts[part.key]])
        return [Change(part, shrunk=part.key in self._shrunk) for part in moved if part.key not in settled]

    def _only_trimmed(self, shrunk: Sequence[Part], known: Mapping[str, Any]) -> list[Part]:
        """Those that have gained no row, and so give an append nothing. A model with a clock column cannot tell."""
        main, version = self._main, self._processed.entries.get(VERSION)
        if not (shrunk and self._now.appends and isinstance(main, DeltaInput) and version is not None):
            return []
        wanted = partitions_of(shrunk)
        try:
            before = self._hashed(main.at(version), wanted)
            sums = _summed(before, wanted)
            with spark_errors():
                new = self._hashed(main, wanted).exceptAll(before).select("part").distinct().collect()
        except SparkError:  # That version can no longer be read, so the model's rows are compared.
            main.lake.session.check_not_cancelled()
            return []
        gained = {tuple(row["part"]) for row in new}
        as_loaded = (part for part in shrunk if _rows(sums, part) == known[part.key]["rows"])
        return [part for part in as_loaded if gained.isdisjoint(tuple(each.values()) for each in part.partitions)]

    @cached_property
    def _files(self) -> Mapping[_Values, list[File]]:
        files, names = self._main.files(), [each.name for each in self.columns]
        spelt = parts.restricted((file.partition for file in files), names)
        pairs = zip(spelt, parts.canonical(self._main.lake.session, spelt, self.columns), strict=True)
        values = {tuple(raw.values()): tuple(each.values()) for raw, each in pairs}
        found = defaultdict(list)
        for file in files:
            found[values[tuple(file.partition[name] for name in names)]].append(file)
        return found

    def _sum_up(self, found: Iterable[Part]) -> None:
        if wanted := [each for each in partitions_of(found) if tuple(each.values()) not in self._sums]:
            self._sums |= _summed(self._hashed(self._main, wanted), wanted)

    def _hashed(self, main: SourceSnapshot, wanted: Sequence[Partition]) -> DataFrame:
        rows = main.within(wanted) if len(wanted) <= _MAX_NAMED else main
        return rows.frame().selectExpr(
            self._values, f"CAST({row_hash(main.schema().fields)} AS DECIMAL(38, 0)) AS hashed"
        )

    def _layout(self, part: Part) -> str | None:
        """While a Delta partition has the same files with as many rows in each, it need not be read."""
        if not isinstance(self._main, DeltaInput):
            return None
        return digest(sorted(file for each in part.partitions for file in self._data_files[tuple(each.values())]))

    @cached_property
    def _data_files(self) -> Mapping[_Values, list[tuple[Any, ...]]]:
        described = ("file_name", "file_size", "file_modification_time")
        found = defaultdict(list)
        with spark_errors():
            files = self._main.frame().selectExpr(
                self._values, *(f"CAST(_metadata.{each} AS STRING) AS {each}" for each in described)
            )
            for values, *file in files.groupBy("part", *described).count().collect():
                found[tuple(values)].append(tuple(file))
        return found


def _summed(hashed: DataFrame, wanted: Sequence[Partition]) -> _Sums:
    with spark_errors():
        rows = hashed.groupBy("part").agg({"*": "count", "hashed": "sum"}).collect()
    found = {tuple(row["part"]): (row["count(1)"], int(row["sum(hashed)"])) for row in rows}
    return {tuple(each.values()): (0, 0) for each in wanted} | found


def _rows(sums: _Sums, part: Part) -> list[int]:
    """Their number, and a digest that does not depend on their order."""
    own = [sums[tuple(each.values())] for each in part.partitions]
    return [sum(count for count, _ in own), sum(total for _, total in own) % 2**53]
