"""An input as one run sees it: fixed to one state where that is possible, and perhaps narrowed."""

from __future__ import annotations

import abc
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.input import Input
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import quote


@dataclass(frozen=True)
class File:
    #: Below the input's folder. It names the file in stored progress, so that the folder may move.
    name: str
    location: str = ""
    size: int = 0
    #: In milliseconds.
    modified: int = 0
    partition: Partition = field(default_factory=dict)
    #: Whether it is a part of the extract that has come since the last load.
    is_new_part: bool = field(default=False, compare=False)


def identity(lake: Lake, file: File, *, by_content: bool) -> list[object]:
    """With `by_content`, a local file is still known after it was copied, checked out again or touched."""
    checksum = _checksum(lake, file) if by_content else None
    return [file.size, file.modified, *([checksum] if checksum else [])]


def is_same(lake: Lake, file: File, known: Sequence[object]) -> bool:
    size, modified, *checksum = known
    return size == file.size and (modified == file.modified or bool(checksum and checksum[0] == _checksum(lake, file)))


def _checksum(lake: Lake, file: File) -> str | None:
    path = lake.local_path(file.location)
    if path is None:
        return None
    found = hashlib.sha256()
    try:
        with path.open("rb") as content:
            while block := content.read(1 << 20):
                found.update(block)
    except OSError:  # Reading it will say why.
        return None
    return found.hexdigest()[:16]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


class SourceSnapshot(abc.ABC):
    def __init__(self, lake: Lake, source: Input) -> None:
        self.lake, self.source = lake, source

    @abc.abstractmethod
    def frame(self) -> DataFrame: ...

    def schema(self) -> T.StructType:
        with spark_errors():
            return self.frame().schema

    def bad_rows(self) -> DataFrame | None:
        """Those that `frame` leaves out under `on_bad_value`, with their PATH and MISFITS."""
        return None

    def bad_rows_schema(self) -> T.StructType:
        """The columns of `bad_rows` that the quarantine keeps."""
        return self.schema()

    def partition_columns(self) -> list[T.StructField]:
        return []

    def partitions(self, columns: Sequence[T.StructField]) -> list[Partition]:
        """The distinct values of these columns."""
        with spark_errors():
            values = self.frame().selectExpr(*(f"CAST({quote(each.name)} AS STRING)" for each in columns)).distinct()
            return [dict(zip((each.name for each in columns), row, strict=True)) for row in values.collect()]

    def within(self, partitions: Sequence[Partition]) -> SourceSnapshot:
        return FilteredSource(self, self.frame().where(parts.within(partitions, self.schema().fields)))

    def files(self) -> list[File]:
        raise ConfigError(
            f"{self.source.name} is neither files nor a Delta table, so what was read of it cannot be told from "
            "what arrives later. Read the files or the table directly."
        )

    def only(self, files: Sequence[File]) -> SourceSnapshot:
        """For an input that has `files`."""
        raise NotImplementedError

    def stamp(self) -> str | None:
        """Changes whenever the data does. None where that cannot be known without reading it."""
        return None


class FilteredSource(SourceSnapshot):
    """Some rows of another input."""

    def __init__(self, whole: SourceSnapshot, rows: DataFrame) -> None:
        super().__init__(whole.lake, whole.source)
        self._rows = rows

    def bad_rows(self) -> DataFrame | None:
        raise ConfigError(
            f"The execution mode picks rows of {self.source.name} by their values, and cannot tell where one with a "
            "bad value belongs. Remove on_bad_value, or pick whole files, by new_files, their names or their folders."
        )

    def frame(self) -> DataFrame:
        return self._rows
