"""Reading a file source."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from pyspark.sql import types as T

from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.config.source import External
from dbt_smartlake.engine.session import spark_errors
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.inputs import partitions as parts
from dbt_smartlake.inputs.input import Input
from dbt_smartlake.inputs.listing import base_of, list_files
from dbt_smartlake.inputs.opened import File, Opened, digest
from dbt_smartlake.inputs.tables import DeltaInput
from dbt_smartlake.sql import key_values, quote
from dbt_smartlake.storage import locations
from dbt_smartlake.tables.declared import declared_schema
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.types import find

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Spark's own defaults misread doubled quotes and line breaks in cells, turn a bad row into NULLs, and match the
# columns of several files by position.
_DEFAULTS = {
    "csv": {"header": "true", "escape": '"', "multiline": "true", "mode": "FAILFAST", "enforceschema": "false"},
    "json": {"mode": "FAILFAST"},
    "parquet": {"mergeschema": "true"},
}
_GUESSES = ((r"0|-?[1-9]\d{0,8}", T.IntegerType()), (r"0|-?[1-9]\d{0,17}", T.LongType()))
_DATE = (r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])", T.DateType())


class NoFiles(ConfigError):
    """A source's location is missing or empty."""


class FileInput(Opened):
    def __init__(self, lake: Lake, source: Input, external: External) -> None:
        super().__init__(lake, source)
        self.external = external
        #: Whether the location is not there at all.
        self.missing = False
        self._all = self._files = self.list_again()

    def list_again(self) -> list[File]:
        try:
            return list_files(self.lake, _pattern(self.lake.profile, self.external), options_of(self.external))
        except SparkError as error:
            if error.condition != "PATH_NOT_FOUND":
                raise
            self.missing = True
            return []

    def frame(self) -> DataFrame:
        if not self._all:
            raise no_files(self.source)
        files = self._files or self._all
        options, columns = options_of(self.external), self._columns
        if columns:
            options["basepath"] = base_of(files[0])
        paths = [locations.no_glob(file.location) for file in files]
        with _explained(self.source), spark_errors():
            reader = self.lake.session.spark.read.format(self.external.file_format).options(**options)
            # With its schema given, Spark neither looks into the files again nor guesses types from a few folders.
            data = [field for field in reader.load(paths).schema if not find(T.StructType(columns), field.name)]
            frame = reader.schema(T.StructType([*data, *columns])).load(paths)
        return frame if self._files else frame.limit(0)

    def partition_columns(self) -> list[T.StructField]:
        return self._columns

    def partitions(self, columns: Sequence[T.StructField]) -> list[Partition]:
        names = [each.name for each in columns]
        if not set(names) <= {each.name for each in self._columns}:
            return super().partitions(columns)
        return parts.restricted((self._canonical[file.name] for file in self._files), names)

    def within(self, partitions: Sequence[Partition]) -> Opened:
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
        narrowed = copy.copy(self)
        narrowed._files = list(files)
        return narrowed

    def stamp(self) -> str | None:
        return digest([self.external.model_dump(), [(file.name, file.size, file.modified) for file in self._all]])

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
        given = {each.name: each.data_type or "void" for each in self.external.partitions}
        declared = declared_schema(self.lake.session, given, f"external.partitions of source {self.source.name}")
        if absent := [name for name in given if name.lower() not in map(str.lower, names)]:
            raise ConfigError(
                f"Source {self.source.name} declares the partition column {absent[0]}, but {self._all[0].name} lies "
                f"in no folder named {absent[0]}=…. Correct external.partitions or external.location."
            )
        fields = ((name, find(declared, name)) for name in names)
        return [
            T.StructField(name, field.dataType if field and field.dataType != T.NullType() else self._guess(name))
            for name, field in fields
        ]

    def _guess(self, name: str) -> T.DataType:
        values = {value for file in self._all if (value := file.partition[name]) is not None}
        if self.external.file_format == "csv" or not values:
            return T.StringType()
        fitting = (kind for form, kind in (*_GUESSES, _DATE) if all(re.fullmatch(form, value) for value in values))
        return next(fitting, T.StringType())


def open_files(lake: Lake, source: Input, external: External) -> Opened:
    if external.file_format != "delta":
        return FileInput(lake, source, external)
    table = f"delta.{quote(location_of(lake.profile, external))}"
    with _explained(source):
        detail = lake.session.rows(f"DESCRIBE DETAIL {table}")[0]
    if detail["format"] != "delta":
        raise no_files(source)
    return DeltaInput(lake, source, table, detail)


def no_files(source: Input) -> NoFiles:
    assert source.external
    return NoFiles(
        f"Source {source.name} has no {source.external.file_format} files at {source.external.location}. "
        "Put them there, or correct its external.location."
    )


def location_of(profile: Profile, external: External) -> str:
    return locations.resolve(profile, external.location, external.connection, profile.project_root)


def inline(lake: Lake, source: Input, external: External) -> str:
    """The source as it can stand in a stored view, which no temporary view can."""
    options, profile = options_of(external), lake.profile
    path = location_of(profile, external) if external.file_format == "delta" else _pattern(profile, external)
    table = f"{external.file_format}.{quote(path)}"
    return f"{table} WITH ({key_values(options)})" if options else table


@contextmanager
def _explained(source: Input) -> Iterator[None]:
    try:
        yield
    except SparkError as error:
        absent = ("PATH_NOT_FOUND", "DELTA_PATH_DOES_NOT_EXIST", "UNABLE_TO_INFER_SCHEMA", "DELTA_MISSING_DELTA_TABLE")
        if error.condition in absent:
            raise NoFiles(f"{no_files(source)}\n{error}") from None
        raise


def _pattern(profile: Profile, external: External) -> str:
    """Only the source's own location may hold wildcards."""
    base = locations.resolve(profile, "", external.connection, profile.project_root)
    return locations.join(locations.no_glob(base), external.location)


def options_of(external: External) -> dict[str, str]:
    own = {key.lower(): value for key, value in external.options.items()}
    return {**_DEFAULTS.get(external.file_format, {}), **own}
