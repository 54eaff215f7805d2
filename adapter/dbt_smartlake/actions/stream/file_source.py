"""Files as a stream's source.

Spark's query only says when files have come. The client works out how to read each, as it does for any other model,
and the sink's commits keep their names.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from dbt_smartlake.actions.stream.position import Position
from dbt_smartlake.actions.stream.sources import Again, Broken, Source
from dbt_smartlake.config.stream import StreamConfig
from dbt_smartlake.errors import NoData
from dbt_smartlake.inputs.files import FileInput, no_files, pattern_of
from dbt_smartlake.inputs.identity import identity, is_same
from dbt_smartlake.inputs.opened import File, digest
from dbt_smartlake.sql import TableName, select_list
from dbt_smartlake.tables.ledger import Ledger
from dbt_smartlake.tables.types import column, find
from dbt_smartlake.worker import stream as worker
from dbt_smartlake.worker.stream import ARRIVED, FILE, ORDER, PUT

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_LISTING = "path STRING, modificationTime TIMESTAMP, length LONG, content BINARY"


class NoFilesYet(NoData):
    """Without a file, a source has no columns."""


class FileSource(Source):
    def __init__(self, files: FileInput, config: StreamConfig, owner: TableName) -> None:
        if not files.files():
            raise no_files(files.source) if files.missing else NoFilesYet(f"{files.source.name} has no files")
        self._files, self._config, self._owner, self._lake = files, config, owner, files.lake
        self._pattern = pattern_of(self._lake.profile, files.external)
        self.name, self.schema, self.reading = files.source.name, files.schema(), digest(self._pattern)
        #: The ledger as it was stored, and its entries.
        self._known: tuple[dict[str, Any], dict[str, Any]] = ({}, {})

    def beginning(self) -> Position:
        return Position(source=self.name)

    def present(self) -> Position:
        return Position(source=self.name, files=self._with({}, self._files.files()))

    def waiting_since(self, position: Position) -> float | None:
        return min((file.modified / 1000 for file in self._unread(self._files.list_again(), position)), default=None)

    def has_reached(self, position: Position) -> bool:
        there = {file.name for file in self._files.files()}
        return not any(file.name in there for file in self._unread(self._files.list_again(), position))

    def stream(self, position: Position) -> tuple[DataFrame, worker.Source]:
        # By default, Spark passes over a file that is a week older than the newest.
        options = {"maxfileage": "36500d", **self._config.reader_options, "recursivefilelookup": "true"}
        reader = self._lake.session.spark.readStream.format("binaryFile").schema(_LISTING).options(**options)
        return reader.load(self._pattern).select("path"), worker.Source(by_file_time=bool(self._config.unique_key))

    def answer(self, count: int, position: Position) -> dict[str, Any]:
        session, source = self._lake.session, self._files.source
        now = FileInput(self._lake, source, self._files.external)
        new = sorted(self._unread(now.files(), position), key=lambda file: (file.modified, file.name))
        if self._config.reader_options.keys() & {"maxfilespertrigger", "maxbytespertrigger"}:
            new = new[:count]
        files = self._with(position.files, new)
        rows = now.only(new).frame() if new else self._files.frame().limit(0)
        have = rows.schema
        unknown = any(not (old := find(self.schema, each.name)) or old.dataType != each.dataType for each in have)
        if unknown and now.schema() != self.schema:
            raise Again("the columns of its files have changed")
        values = select_list({field.name: column("file", have, field) for field in self.schema})
        rows.alias("file").selectExpr("*", f"input_file_name() AS {FILE}").createOrReplaceTempView(f"{ARRIVED}_raw")
        typed = session.sql(f"SELECT {values}, {PUT}L AS {ORDER}, {FILE} FROM {ARRIVED}_raw file")
        typed.createOrReplaceTempView(ARRIVED)
        return {"files": files}

    def _unread(self, files: list[File], position: Position) -> list[File]:
        if position.source != self.name:
            raise Broken(f"{self.name} is not the source that the stream has read so far.")
        if self._known[0] != position.files:
            self._known = (position.files, dict(Ledger(self._lake, self._owner, position.files).entries))
        loaded = self._known[1]
        unread = [file for file in files if file.name not in loaded or not is_same(self._lake, file, loaded[file.name])]
        changed = next((file for file in unread if file.name in loaded), None)
        if changed and not self._config.unique_key:
            raise Broken(
                f"{changed.name} of {self.name} has changed since it was loaded. If it holds only new rows, give it "
                "a new name."
            )
        return unread

    def _with(self, stored: dict[str, Any], files: Collection[File]) -> dict[str, Any]:
        ledger = Ledger(self._lake, self._owner, stored)
        ledger.add({file.name: identity(self._lake, file, by_content=True) for file in files})
        return ledger.save()
