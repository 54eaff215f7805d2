"""Files as a stream's source.

Spark's query only says when files have come. The client works out how to read each, as it does for any other model,
and the sink's commits keep their names.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from pyspark.sql import DataFrame

from dbt_smartlake.config.materializations.stream import StreamConfig
from dbt_smartlake.delta.schema.types import column, find
from dbt_smartlake.errors import ConfigError, NoData, ValidationFailed
from dbt_smartlake.materializations.stream.offsets import SourceOffset
from dbt_smartlake.materializations.stream.sources import AskedSource, RestartQuery, ResyncRequired
from dbt_smartlake.sources.files.source import FileInput, no_files
from dbt_smartlake.sources.files.text.reader import MISFITS, PATH
from dbt_smartlake.sources.snapshot import File, digest, identity, is_same
from dbt_smartlake.sql.quoting import TableName, select_list
from dbt_smartlake.state.processed_items import ProcessedItems
from dbt_smartlake.worker import stream as worker
from dbt_smartlake.worker.stream import ARRIVED, BAD_ROWS, FILE, ORDER, PUT, REREAD

_LISTING = "path STRING, modificationTime TIMESTAMP, length LONG, content BINARY"


class NoFilesYet(NoData):
    """Without a file or a message, a source has no columns."""


class FileSource(AskedSource):
    def __init__(self, files: FileInput, config: StreamConfig, owner: TableName) -> None:
        if files.external.file_format == "xlsx":
            raise ConfigError(
                f"A stream cannot read the Excel files of {files.source.name}.\n"
                "Load them with copy or deduplicate, and set execution_mode to new_files."
            )
        if not files.files():
            raise no_files(files.source) if files.missing else NoFilesYet(f"{files.source.name} has no files")
        self._files, self._config, self._owner, self._lake = files, config, owner, files.lake
        self._pattern = files.folder.pattern
        self.name = self.id = files.source.name
        self.schema, self.reading = files.schema(), digest(self._pattern)
        #: The loaded files as the position stores them, and their entries.
        self._known: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
        #: The loaded files that had changed at the last look, and not yet when the query began.
        self._rewritten: set[tuple[str, int, int]] = set()

    def present(self) -> SourceOffset:
        return SourceOffset(source=self.name, files=self._with({}, self._files.files()))

    def waiting_since(self, position: SourceOffset) -> float | None:
        unread = self._unread(self._files.list_again(), position)
        before, self._rewritten = self._rewritten, _states(self._loaded_before(unread)) - _states(self._files.files())
        if before & self._rewritten:  # Spark looks at each name once. The second look says that the writing is over.
            raise RestartQuery("a file has changed")
        return min((file.modified / 1000 for file in unread), default=None)

    def was_rewritten(self, position: SourceOffset) -> bool:
        return bool(self._loaded_before(self._unread(self._files.files(), position)))

    def has_reached(self, position: SourceOffset) -> bool:
        there = {file.name for file in self._files.files()}
        return not any(file.name in there for file in self._unread(self._files.list_again(), position))

    def stream(self, position: SourceOffset) -> tuple[DataFrame, worker.BatchSource]:
        # By default, Spark passes over a file that is a week older than the newest.
        options = {"maxfileage": "36500d", **self._config.reader_options, "recursivefilelookup": "true"}
        reader = self._lake.session.spark.readStream.format("binaryFile").schema(_LISTING).options(**options)
        return reader.load(self._pattern).select("path"), worker.BatchSource(ordered=bool(self._config.unique_key))

    def answer(self, count: int, position: SourceOffset) -> dict[str, Any]:
        now = FileInput(self._lake, self._files.source, self._files.external, can_quarantine=True)
        keyed = self._config.unique_key
        new = sorted(self._unread(now.files(), position), key=lambda file: (file.modified, file.name))
        if self._config.reader_options.keys() & {"maxfilespertrigger", "maxbytespertrigger"}:
            # Files of one time stay together, or the later batch would win their ties.
            times = {file.modified for file in new[:count]} if keyed else set()
            new = [file for at, file in enumerate(new) if at < count or file.modified in times]
        newer = self._newer_than(new[0], now.files(), position) if new and keyed else []
        files = self._with(position.files, new)
        rows = self._typed(now, new, PUT)
        (rows.union(self._typed(now, newer, REREAD)) if newer else rows).createOrReplaceTempView(ARRIVED)
        return {"files": files}

    def _newer_than(self, late: File, there: list[File], position: SourceOffset) -> list[File]:
        """The loaded files whose rows outrank those of one that has come after them."""
        newer = {name for name, (_, modified, *_) in self._known[1].items() if modified > late.modified}
        gone = newer - {file.name for file in there}
        if gone and not self._config.sequence_by:
            raise ValidationFailed(
                f"{late.name} of {self.name} is older than {min(gone)}, which was loaded and is no longer there, so "
                "it is not known which of its rows are out of date.",
                f"Set sequence_by, or put {min(gone)} back. If {late.name} is the latest, give it a new time.",
            )
        newer -= {file.name for file in self._unread(there, position)}
        return [file for file in there if file.name in newer]

    def _typed(self, now: FileInput, files: list[File], kind: int) -> DataFrame:
        part = (now if files else self._files).only(files).as_additions()
        if kind == PUT and any(not find(part.schema(), each.name) for each in self.schema):
            part = part.with_all_columns()  # Reading a column that these files have lost is then refused.
        rows = part.frame()
        have = rows.schema
        if self._has_other_columns(have) and now.schema() != self.schema:
            raise RestartQuery("the columns of its files have changed")
        values = select_list({field.name: column("file", have, field) for field in self.schema})
        view = f"{ARRIVED}_{kind}"
        if kind == PUT and (bad := part.bad_rows()) is not None:
            bad.createOrReplaceTempView(f"{BAD_ROWS}_read")
            typed = self._lake.session.sql(f"SELECT {values}, {PATH}, {MISFITS} FROM {BAD_ROWS}_read file")
            typed.createOrReplaceTempView(BAD_ROWS)
        rows.alias("file").selectExpr("*", f"input_file_name() AS {FILE}").createOrReplaceTempView(view)
        return self._lake.session.sql(f"SELECT {values}, {kind}L AS {ORDER}, {FILE} FROM {view} file")

    def _loaded_before(self, unread: list[File]) -> list[File]:
        return [file for file in unread if file.name in self._known[1]]

    def _unread(self, files: list[File], position: SourceOffset) -> list[File]:
        if position.source != self.name:
            raise ResyncRequired(f"{self.name} is not the source that the stream has read so far.")
        if self._known[0] != position.files:
            self._known = (position.files, dict(ProcessedItems(self._lake, self._owner, position.files).entries))
        loaded = self._known[1]
        unread = [file for file in files if file.name not in loaded or not is_same(self._lake, file, loaded[file.name])]
        if not self._config.unique_key and (changed := self._loaded_before(unread)):
            raise ResyncRequired(
                f"{changed[0].name} of {self.name} has changed since it was loaded. If it holds only new rows, give it "
                "a new name."
            )
        return unread

    def _with(self, stored: dict[str, Any], files: Collection[File]) -> dict[str, Any]:
        processed = ProcessedItems(self._lake, self._owner, stored)
        processed.add({file.name: identity(self._lake, file, by_content=True) for file in files})
        return processed.save()


def _states(files: list[File]) -> set[tuple[str, int, int]]:
    return {(file.name, file.size, file.modified) for file in files}
