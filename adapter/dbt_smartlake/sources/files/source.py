"""Reading a file source."""

from __future__ import annotations

import copy
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pyspark.sql import types as T

from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.config.source import External
from dbt_smartlake.delta.catalog.statistics import last_change_at
from dbt_smartlake.delta.schema.required_columns import declared_schema
from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.delta.table.snapshot import spark_detail
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.files import omissions
from dbt_smartlake.sources.files.bad_rows import IS_BAD
from dbt_smartlake.sources.files.excel_files import ExcelFiles
from dbt_smartlake.sources.files.folder import SourceFolder, bare_path
from dbt_smartlake.sources.files.spark_reader import SparkReader, left_to_spark
from dbt_smartlake.sources.files.text.csv_reader import CsvLayout
from dbt_smartlake.sources.files.text.reader import MISFITS, PATH, URI, path_of
from dbt_smartlake.sources.files.text_files import TextFiles
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sources.snapshot import File, SourceSnapshot, digest
from dbt_smartlake.sources.table import DeltaInput
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import key_values, quote
from dbt_smartlake.storage import locations

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_GUESSES = ((r"0|-?[1-9]\d{0,8}", T.IntegerType()), (r"0|-?[1-9]\d{0,17}", T.LongType()))
_DATE = (r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])", T.DateType())


class NoFiles(ConfigError):
    """A source's location is missing or empty."""


class FileInput(SourceSnapshot):
    def __init__(self, lake: Lake, source: Input, external: External, *, can_quarantine: bool = False) -> None:
        """Only a reader that `can_quarantine` the `bad_rows` gets the others without an error."""
        super().__init__(lake, source)
        self.external, self.folder = external, SourceFolder(lake, external)
        listing = self.folder.listing()
        self.missing = listing.missing
        self._all = self._files = listing.files
        self._frame: DataFrame | None = None
        self._has_all_columns = self._has_paths = False
        types = {} if external.file_format == "parquet" else source.column_types
        reader = ExcelFiles if external.file_format == "xlsx" else TextFiles
        is_lenient = can_quarantine and external.on_bad_value == "quarantine"
        self._text = reader(self.folder, declared_schema(lake.session, types, f"Source {source.name}"), is_lenient)
        data = omissions.named_like_data(external.file_format, self._all)
        #: The empty files that belong with the files to read. None where these say nothing of the rows that they lack.
        self._empty: list[File] | None = [file for file in listing.empty if re.fullmatch(data, bare_path(file))]
        if "recursivefilelookup" not in self.folder.options:
            self.folder.refuse_subfolders(source, listing.nested, data)

    def list_again(self) -> list[File]:
        return self.folder.listing().files

    def frame(self) -> DataFrame:
        self._refuse_empty_files()
        return self._rows()

    def bad_rows(self) -> DataFrame | None:
        return self._marked_rows().where(IS_BAD) if self._text.is_lenient else None

    def schema(self) -> T.StructType:
        with spark_errors():
            return self._rows().schema

    def stored(self) -> str:
        """The source as it can stand in a stored view."""
        if not self._all:
            raise no_files(self.source)
        self._refuse_empty_files()
        with _explained(self.source):
            if left_to_spark(self.folder):
                return f"({SparkReader(self._text, self._all, self._columns).query(self.source.name)})"
            if query := self._text.query(self._all, self._columns):
                return f"({query})"
        raise _only_empty_files(self.source)

    def as_additions(self) -> FileInput:
        """For a reader of what is new. To it an empty file is one that has yet to come."""
        return self._with(_empty=None)

    def as_extract(self, last_load: datetime) -> FileInput:
        """For a history. The files written since its last load are one extract, so they must all have its columns."""
        since = last_load.timestamp() * 1000
        return self._with(_files=[replace(file, is_new_part=file.modified > since) for file in self._files])

    def with_all_columns(self) -> FileInput:
        """With the columns of the source's other files too, so that one which these have lost is refused."""
        return self._with(_has_all_columns=True)

    def with_paths(self) -> FileInput:
        """With the column PATH."""
        return self._with(_has_paths=True)

    def columns_of(self, files: Sequence[File]) -> Hashable:
        """Equal for sets of files that have the same columns. None where only reading them would tell."""
        found: set[Hashable] = {None}
        if self.external.file_format == "csv" and not left_to_spark(self.folder):
            found = {each.checks.names if isinstance(each, CsvLayout) else None for each in self._text.by_layout(files)}
        elif self.external.file_format == "parquet":
            from pyarrow import parquet

            paths = (self.lake.local_path(file.location) for file in files)
            with suppress(OSError, ValueError):  # Reading it will say what is wrong.
                found = {path and parquet.read_schema(path).remove_metadata() for path in paths}
        return found.pop() if len(found) == 1 else None

    def _with(self, **changes: object) -> FileInput:
        changed = copy.copy(self)
        vars(changed).update(changes, _frame=None)
        return changed

    def _rows(self) -> DataFrame:
        rows = self._marked_rows()
        if not self._text.is_lenient:
            return rows
        return rows.where(f"NOT {IS_BAD}").drop(MISFITS, *[PATH] * (not self._has_paths))

    def _marked_rows(self) -> DataFrame:
        if not self._all:
            raise no_files(self.source)
        with _explained(self.source):
            if self._frame is None and self._files:
                self._frame = self._read(self._files)
            if self._frame is None:  # These files have no columns to go by, so the others lend theirs.
                if (whole := self._read(self._all)) is None:
                    raise _only_empty_files(self.source)
                self._frame = whole.limit(0)
        return self._frame

    def _read(self, files: Sequence[File]) -> DataFrame | None:
        columns_of = self._all if self._has_all_columns else files
        more = {PATH: path_of(URI)} if self._has_paths or self._text.is_lenient else {}
        if left_to_spark(self.folder):
            return SparkReader(self._text, files, self._columns).frame(columns_of, more)
        return self._text.frame(files, self._columns, columns_of, more)

    def _refuse_empty_files(self) -> None:
        if self._empty is not None and self._files:
            blank = [] if left_to_spark(self.folder) else self._text.blank(self._files)
            omissions.refuse_empty(self.lake, self.source.name, [*self._empty, *blank])

    def partition_columns(self) -> list[T.StructField]:
        return self._columns

    def partitions(self, columns: Sequence[T.StructField]) -> list[Partition]:
        names = [each.name for each in columns]
        if not set(names) <= {each.name for each in self._columns}:
            return super().partitions(columns)
        return parts.restricted((self._canonical[file.name] for file in self._files), names)

    def within(self, partitions: Sequence[Partition]) -> SourceSnapshot:
        if partitions and len(parts.fields_of(partitions, self._columns)) < len(partitions[0]):
            return super().within(partitions)
        wanted = {
            frozenset(each.items()) for each in parts.restricted(partitions, (each.name for each in self._columns))
        }
        names = {name for each in wanted for name, _ in each}
        return self.only(
            [file for file in self._files if frozenset((n, self._canonical[file.name][n]) for n in names) in wanted]
        )

    def files(self) -> list[File]:
        return self._files

    def only(self, files: Sequence[File]) -> FileInput:
        return self._with(_files=list(files), _empty=self._empty and omissions.empty_among(self._empty, files))

    def stamp(self) -> str | None:
        files = [(file.name, file.size, file.modified) for file in self._all]
        return digest([self.external.model_dump(), self.source.column_types, files])

    @cached_property
    def _canonical(self) -> dict[str, Partition]:
        distinct = parts.restricted((file.partition for file in self._all), (each.name for each in self._columns))
        spelt = parts.canonical(self.lake.session, distinct, self._columns)
        by_values = {tuple(raw.values()): each for raw, each in zip(distinct, spelt, strict=True)}
        return {file.name: by_values.get(tuple(file.partition.values()), {}) for file in self._all}

    @cached_property
    def _columns(self) -> list[T.StructField]:
        if not self._all:
            return []
        names = list(self._all[0].partition)
        if odd := next((file for file in self._all if list(file.partition) != names), None):
            raise ConfigError(
                f"Source {self.source.name} has files in different kinds of folders: {self._all[0].name} and "
                f"{odd.name}. Move one, or narrow external.location."
            )
        if absent := [each.name for each in self.external.partitions if each.name.lower() not in map(str.lower, names)]:
            raise ConfigError(
                f"Source {self.source.name} declares the partition column {absent[0]}, but {self._all[0].name} lies "
                f"in no folder named {absent[0]}=…. Correct external.partitions or external.location."
            )
        types = {name.lower(): kind for name, kind in self.source.column_types.items()}
        types |= {each.name.lower(): each.data_type for each in self.external.partitions if each.data_type}
        given = {name: types[name.lower()] for name in names if name.lower() in types}
        declared = declared_schema(self.lake.session, given, f"external.partitions of source {self.source.name}")
        return [find(declared, name) or T.StructField(name, self._guess(name)) for name in names]

    def _guess(self, name: str) -> T.DataType:
        values = {value for file in self._all if (value := file.partition[name]) is not None}
        if self.external.file_format in ("csv", "xlsx") or not values:
            return T.StringType()
        fitting = (kind for form, kind in (*_GUESSES, _DATE) if all(re.fullmatch(form, value) for value in values))
        return next(fitting, T.StringType())


def open_files(lake: Lake, source: Input, external: External, *, can_quarantine: bool = False) -> SourceSnapshot:
    if external.file_format != "delta":
        return FileInput(lake, source, external, can_quarantine=can_quarantine)
    table = _delta_table(lake, external)
    return DeltaInput(lake, source, table, _delta_detail(lake, source, table))


def inline(lake: Lake, source: Input, external: External) -> str:
    """The source as it can stand in a stored view, which no temporary view can."""
    if external.file_format != "delta":
        return FileInput(lake, source, external).stored()
    table, options = _delta_table(lake, external), SourceFolder(lake, external).options
    return f"{table} WITH ({key_values(options)})" if options else table


def newest_change(lake: Lake, source: Input) -> datetime:
    """When the newest of a source's files was written, in UTC; for Delta, when its rows last changed."""
    assert source.external
    if source.external.file_format == "delta":
        location = _delta_detail(lake, source, _delta_table(lake, source.external))["location"]
        return last_change_at(lake, location).astimezone(timezone.utc)
    if files := SourceFolder(lake, source.external).listing().files:
        return datetime.fromtimestamp(0, timezone.utc) + timedelta(milliseconds=max(file.modified for file in files))
    raise no_files(source)


def _delta_table(lake: Lake, external: External) -> str:
    location = locations.resolve(lake.profile, external.location, external.connection, lake.profile.data_root)
    return f"delta.{quote(location)}"


def _delta_detail(lake: Lake, source: Input, table: str) -> Mapping[str, Any]:
    with _explained(source):
        detail = spark_detail(lake, table)
    if detail["format"] != "delta":
        raise no_files(source)
    return detail


def no_files(source: Input) -> NoFiles:
    assert source.external
    return NoFiles(
        f"Source {source.name} has no {source.external.file_format} files at {source.external.location}. "
        "Put them there, or correct its external.location."
    )


def _only_empty_files(source: Input) -> NoFiles:
    return NoFiles(f"The files of source {source.name} are empty, so it has no columns. Get the files again.")


@contextmanager
def _explained(source: Input) -> Iterator[None]:
    try:
        with spark_errors():
            yield
    except SparkError as error:
        absent = ("PATH_NOT_FOUND", "DELTA_PATH_DOES_NOT_EXIST", "UNABLE_TO_INFER_SCHEMA", "DELTA_MISSING_DELTA_TABLE")
        if error.condition in absent:
            raise NoFiles(f"{no_files(source)}\n{error}") from None
        raise
