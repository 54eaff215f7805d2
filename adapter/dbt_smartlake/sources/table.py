"""Inputs that Spark reads as tables: Delta, pinned to one version, and anything else in the catalog."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urlsplit

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.table.snapshot import describe, log_of
from dbt_smartlake.errors import SparkError
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sources.snapshot import File, SourceSnapshot, digest
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import literal, quote

Opener = Callable[[Input], SourceSnapshot]


class DeltaInput(SourceSnapshot):
    def __init__(self, lake: Lake, source: Input, table: str, detail: Mapping[str, Any]) -> None:
        super().__init__(lake, source)
        #: Its name in SQL.
        self.table = table
        self.id: str = detail["id"]
        self.location: str = detail["location"]
        self.properties = dict(detail["properties"])
        self._partition_by = list(detail["partitionColumns"])
        options = source.external.options if source.external else {}
        self._options = {key.lower(): value for key, value in options.items()}
        #: A source's options may name an earlier state, of which the log tells nothing.
        self.travels = bool(self._options.keys() & {"versionasof", "timestampasof"})
        #: What `commits` goes by.
        self.log = log_of(source.relation, detail)
        self.version = next(commits(lake, self.log)).version
        self._conditions: list[str] = []

    def frame(self) -> DataFrame:
        options = self._options if self.travels else {**self._options, "versionAsOf": str(self.version)}
        frame: DataFrame = self.lake.session.spark.read.options(**options).table(self.table)
        for condition in self._conditions:
            frame = frame.where(condition)
        return frame

    def commits(self) -> Iterator[Commit]:
        """From the pinned version backwards."""
        return (commit for commit in commits(self.lake, self.log) if commit.version <= self.version)

    def commits_since(self, version: int) -> list[Commit]:
        """Newest first. There are fewer than `self.version - version` once log cleanup has taken some."""
        return list(itertools.takewhile(lambda commit: commit.version > version, self.commits()))

    @property
    def position(self) -> dict[str, Any]:
        """What stored progress keeps of the pinned version."""
        return {"id": self.id, "version": self.version}

    def partition_columns(self) -> list[T.StructField]:
        return [self._schema[name] for name in self._partition_by]

    def within(self, partitions: Sequence[Partition]) -> SourceSnapshot:
        if partitions and len(parts.fields_of(partitions, self.partition_columns())) < len(partitions[0]):
            return super().within(partitions)  # Some rows of a file, so no longer a set of files.
        return self._where(parts.within(partitions, self._schema.fields))

    def files(self) -> list[File]:
        values = (f"CAST({quote(name)} AS STRING)" for name in self._partition_by)
        described = ("_metadata.file_path", "_metadata.file_size", "unix_millis(_metadata.file_modification_time)")
        with spark_errors():
            rows = self.frame().selectExpr(*described, *values).distinct().collect()
        return [
            File(self._below(path), path, size, modified, dict(zip(self._partition_by, partition, strict=True)))
            for path, size, modified, *partition in rows
        ]

    def at(self, version: int) -> DeltaInput:
        earlier = copy.copy(self)
        earlier.version = version
        return earlier

    def only(self, files: Sequence[File]) -> DeltaInput:
        return self._where(among(files))

    def stamp(self) -> str | None:
        if self.travels:
            return None
        version = self.version
        for commit in self.commits():
            version = commit.version
            if commit.changes_data:
                break
        return digest([self.id, version])

    @cached_property
    def _schema(self) -> T.StructType:
        return self.schema()

    def _below(self, uri: str) -> str:
        """A file's name alone may come again in every partition. A clone's files lie outside it."""
        path, root = unquote(urlsplit(uri).path), urlsplit(self.location).path.rstrip("/")
        inside = next((each for each in (root, unquote(root)) if path.startswith(f"{each}/")), None)
        return uri if inside is None else path[len(inside) + 1 :]

    def _where(self, condition: str) -> DeltaInput:
        narrowed = copy.copy(self)
        narrowed._conditions = [*self._conditions, condition]
        return narrowed


def among(files: Sequence[File]) -> str:
    """A condition on a Delta table's rows."""
    return f"_metadata.file_path IN ({', '.join(literal(file.location) for file in files)})" if files else "FALSE"


class CatalogInput(SourceSnapshot):
    """A view, or a table that is not Delta."""

    def __init__(self, lake: Lake, source: Input, partition_by: Sequence[str], opener: Opener) -> None:
        super().__init__(lake, source)
        self._partition_by, self._opener = partition_by, opener

    def frame(self) -> DataFrame:
        return self.lake.session.spark.table(self.source.relation.sql)

    def partition_columns(self) -> list[T.StructField]:
        schema = self.schema() if self._partition_by else T.StructType()
        return [schema[name] for name in self._partition_by]

    def stamp(self) -> str | None:
        stamps = [self._opener(parent).stamp() for parent in self.source.parents]
        if not stamps or None in stamps:
            return None
        # The stored text is what Spark reads. The project's may be newer.
        rows = self.lake.session.rows(f"DESCRIBE TABLE EXTENDED {self.source.relation.sql}")
        text = next((row["data_type"] for row in rows if row["col_name"] == "View Text"), None)
        return digest([text, stamps]) if text else None


def open_table(lake: Lake, source: Input, opener: Opener) -> SourceSnapshot:
    if source.parents:
        return CatalogInput(lake, source, [], opener)
    try:
        detail = describe(lake, source.relation)
    except SparkError:  # If it is no view either, reading it will say what is wrong.
        return CatalogInput(lake, source, [], opener)
    if detail["format"] == "delta":
        return DeltaInput(lake, source, source.relation.sql, detail)
    return CatalogInput(lake, source, detail["partitionColumns"] or [], opener)
