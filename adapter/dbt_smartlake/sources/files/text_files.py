"""A source's CSV or JSON files: one read for each layout among them, and the reads joined by column name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import ddl, find
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.sources.files.folder import SourceFolder, among, bare_path, partition_values
from dbt_smartlake.sources.files.omissions import lost_columns
from dbt_smartlake.sources.files.samples import samples, validate
from dbt_smartlake.sources.files.text.csv_reader import CsvLayout, csv_layout, csv_reader
from dbt_smartlake.sources.files.text.json_reader import JsonLayout, json_keys, json_layout, json_reader, json_rows
from dbt_smartlake.sources.files.text.limits import SAMPLE_BYTES, NoHeader, about
from dbt_smartlake.sources.files.text.reader import URI, TextReader
from dbt_smartlake.sources.snapshot import File

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

#: None is that of a file without a row or a header.
Layout = CsvLayout | JsonLayout | None
#: Each reader with the files that it is for.
Readers = Sequence[tuple[TextReader, list[File]]]


@dataclass(frozen=True)
class TextFiles:
    folder: SourceFolder
    declared: T.StructType
    #: Whether a cell that does not fit its type is NULL, and its row has MISFITS.
    is_lenient: bool = False
    #: By location.
    _layouts: dict[str, Layout] = field(default_factory=dict)

    def frame(
        self,
        files: Sequence[File],
        partitions: Sequence[T.StructField],
        columns_of: Sequence[File],
        more: Mapping[str, str],
    ) -> DataFrame | None:
        """`columns_of` includes the files. `more` columns may refer to URI."""
        wanted, readers = {file.location for file in files}, []
        for reader, own in self._readers(columns_of):
            if kept := [file for file in own if file.location in wanted]:
                readers.append((reader, kept))
        return self._union(readers, {**partition_values(partitions, URI), **more}) if readers else None

    def query(self, files: Sequence[File], partitions: Sequence[T.StructField]) -> str | None:
        """For a stored view. Files that come later are read as the newest one is."""
        readers = self._readers(files, unseen=True)
        if not readers:
            return None
        newest, _ = max(readers, key=lambda each: max((file.modified, file.name) for file in each[1]))
        others = [file for reader, own in readers if reader is not newest for file in own]
        queries = []
        for reader, own in readers:
            condition = f"NOT ({among(others)})" if reader is newest else among(own)
            scan = self.folder.stored_scan(reader.format, reader.options, condition)
            queries.append(reader.query(scan, partition_values(partitions, URI)))
        return " UNION ALL ".join(queries)

    def blank(self, files: Sequence[File]) -> list[File]:
        """Those without a row or a header."""
        return self.by_layout(files).get(None, [])

    def by_layout(self, files: Sequence[File]) -> dict[Layout, list[File]]:
        for size in SAMPLE_BYTES:
            self._sample([file for file in files if file.location not in self._layouts], size)
        groups: dict[Layout, list[File]] = {}
        for file in files:
            if file.location not in self._layouts:
                raise SmartlakeError(f"{bare_path(file)} went away while it was being read. Run again.")
            groups.setdefault(self._layouts[file.location], []).append(file)
        return groups

    def _sample(self, files: Sequence[File], size: int) -> None:
        for file, sample in samples(self.folder, files, size):
            with about(bare_path(file)):
                try:
                    if self.folder.file_format == "json":
                        self._layouts[file.location] = json_layout(sample, self.folder.options)
                    else:
                        self._layouts[file.location] = csv_layout(sample, self.declared, self.folder.options)
                except NoHeader:
                    if sample.complete:
                        self._layouts[file.location] = None
                    elif size == SAMPLE_BYTES[-1]:
                        raise
            if sample.complete:
                self.folder.valid.add(file.location)

    def _readers(self, files: Sequence[File], *, unseen: bool = False) -> Readers:
        """A reader for each layout among the files, with the same columns in all. Empty if they have no column."""
        readers, how = [], {"unseen": unseen, "is_lenient": self.is_lenient}
        for layout, own in self.by_layout(files).items():
            if layout and not layout.bytewise:
                validate(self.folder, own, layout.encoding)
            if isinstance(layout, JsonLayout):
                readers.append((json_rows(layout, self.folder.options), own))
            elif layout:
                alike = (self._layouts[file.location] for file in own)
                titles = {title for each in alike if isinstance(each, CsvLayout) for title in each.titles}
                readers.append((csv_reader(layout, titles, self.declared, **how), own))
        if self.folder.file_format == "csv" or not readers:
            return self._aligned(readers)
        with about(self.folder.pattern):
            found = json_keys(self.folder.lake.session, self._union(readers, {}), self.declared)
            if not (found.fields or self.declared.fields):
                return []
            return [(json_reader(rows, found, self.declared, **how), own) for rows, own in readers]

    def _union(self, readers: Readers, more: Mapping[str, str]) -> DataFrame:
        if len(readers) > 1:  # By halves, since a long chain overflows the stack.
            middle = len(readers) // 2
            return self._union(readers[:middle], more).union(self._union(readers[middle:], more))
        reader, files = readers[0]
        return reader.project(self._scan(reader, files), more)

    def _scan(self, reader: TextReader, files: Sequence[File]) -> DataFrame:
        return self.folder.scan(reader.format, reader.options, files, reader.schema)

    def _aligned(self, readers: Readers) -> Readers:
        fields: dict[str, T.StructField] = {}
        for reader, files in readers:
            if fields and not any(name.lower() in fields for name in reader.columns):
                raise SmartlakeError(
                    f"{bare_path(files[0])} has none of the columns of {bare_path(readers[0][1][0])}: it has "
                    f"{', '.join(reader.columns)[:200]}.\n"
                    "Move it away, or narrow external.location, as in landing/*.csv."
                )
            for name in reader.columns:
                fields.setdefault(name.lower(), find(self.declared, name) or T.StructField(name, T.StringType()))
        groups = [(reader.columns, files) for reader, files in readers]
        lost = {} if self.folder.is_on("mergeSchema") else lost_columns(groups, URI)

        def columns(reader: TextReader) -> dict[str, str]:
            own = {name.lower(): value for name, value in reader.columns.items()}
            return {
                each.name: own.get(key) or f"CAST({lost.get(key, 'NULL')} AS {ddl(each.dataType)})"
                for key, each in fields.items()
            }

        return [(replace(reader, columns=columns(reader)), files) for reader, files in readers]
