"""Truncating a folder of Parquet, CSV or JSON files. Spark says which partitions are meant; the client deletes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import types as T
from pyspark.sql.connect.functions import lit

from dbt_smartlake.config.materializations.truncate import InlineRelation, TruncateConfig
from dbt_smartlake.config.partitions import shown
from dbt_smartlake.config.source import External
from dbt_smartlake.delta.schema.types import find, storable
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.materializations.truncate.avro_schema import avro_columns
from dbt_smartlake.materializations.truncate.truncation import Truncation
from dbt_smartlake.materializations.truncate.view import NO_COLUMNS, FolderTable
from dbt_smartlake.pipeline.materialization import Materialization
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.files.folder import SourceFolder
from dbt_smartlake.sources.files.spark_reader import spark_options
from dbt_smartlake.sources.snapshot import File
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.storage.hive_folder import HiveFolder, Leaf
from dbt_smartlake.storage.locations import no_glob, resolve

#: With one of these the relation is only some of the folder's files.
_PICKING_OPTIONS = ("pathglobfilter", "modifiedbefore", "modifiedafter", "recursivefilelookup", "basepath")
#: A row that does not fit its header is a row all the same, and often the reason to truncate.
_LENIENT = {"mode": "PERMISSIVE", "enforceschema": "true"}
_REMEDIES = {
    "CONFLICTING_DIRECTORY_STRUCTURES": "Move away the subfolders that are no partitions.",
    "INVALID_PARTITION_VALUE": "Move that folder away, or correct the type in partitions.",
}


class Folder(Truncation):
    def __init__(self, of: Materialization, config: TruncateConfig, label: str, external: External) -> None:
        super().__init__(of, config, label)
        lake, self._external = of.lake, external
        self._declared = {each.name: each.data_type for each in external.partitions}
        self._table = FolderTable(lake, of.model.relation)
        self.location = resolve(lake.profile, external.location, external.connection, lake.profile.data_root)
        self._check_location()
        self._folder = self._listed()
        self._selected: list[Leaf] = []
        if self._folder.strangers:
            lake.log(f"{label}: subfolders that are no partitions are left alone: {', '.join(self._folder.strangers)}.")
        firsts = (File(leaf.files[0], f"{leaf.path}/{leaf.files[0]}") for leaf in self._folder.leaves)
        sample = next(firsts, None) if lake.local_path(self.location) else None
        self._options = spark_options(SourceFolder(lake, external), sample)
        names = self._partition_names()
        self._schema = self._columns(names)
        self.partition_columns = T.StructType([self._schema[name] for name in names])
        self.shows_partitions = bool(self._folder.leaves)
        if self._folder.leaves:
            self.rows = lake.session.view(self._read(self._schema, _LENIENT), "folder")

    def check_values(self) -> None:
        typed = {name.lower() for name, kind in self._declared.items() if kind}
        for name, choices in self.config.truncate_partitions.items():
            numbers = {text for text in map(str, choices) if text.isdecimal()}
            if name.lower() in typed or not numbers:
                continue
            spellings = {int(text): text for text in numbers}
            for value in self._values(name) - numbers:
                if value.isdecimal() and int(value) in spellings and value != str(int(value)):
                    raise ConfigError(
                        f"Whether {name}={value} is {spellings[int(value)]} depends on the column's type. "
                        "Nothing was deleted.\nDeclare it in partitions, as an integer or as a string."
                    )

    def query(self) -> str:
        if not self._schema.fields:
            self.lake.log(f"{self.label}: there are no files, so the view gets its columns on a later run.")
            return f"SELECT CAST(NULL AS STRING) AS {NO_COLUMNS} WHERE FALSE"
        self._table.define(self._schema, self._external.file_format, self._options, self.location)
        return f"SELECT * FROM {self._table.name.sql}"

    def select(self) -> None:
        self._selected = self._folder.leaves if self.condition == "TRUE" else self._matching(self._folder.leaves)
        if files := sum(len(leaf.files) for leaf in self._selected):
            # The total is costly here, and only a fail condition needs it.
            self.note(self.count(self.condition), self.fail_condition is not None, files)

    def delete(self) -> None:
        try:
            self._folder.delete(self._selected)
        finally:
            self._table.forget_files()
        if self._folder.trash:
            self.lake.log(f"{self.label}: the files are kept for retention_hours in {self._folder.trash}.")

    def is_empty(self) -> bool:
        now = self._listed().leaves
        return not (now if self.condition == "TRUE" else self._matching(now))

    def _listed(self) -> HiveFolder:
        system, path = self.lake.reach(self.location, self._external.connection, "truncate")
        return HiveFolder(system, path, self.config.retention_hours)

    def empty_trash(self) -> None:
        self._folder.empty_trash()

    def _check_location(self) -> None:
        external, profile = self._external, self.lake.profile
        picking = [key for key in external.options if key.lower() in _PICKING_OPTIONS]
        if picking or re.search(r"[*?\[{]", external.location):
            raise ConfigError(
                f"{self.label} picks files by {picking[0] if picking else 'a pattern'}, but truncate empties whole "
                "folders. Nothing was deleted.\nName a folder that holds only the relation's files."
            )
        path = self.lake.local_path(self.location)
        for what, folder in (("project", profile.data_root), ("lake", profile.lake)):
            if path and Path(folder).resolve().is_relative_to(path.resolve()):
                raise ConfigError(
                    f"The location {self.location} holds the {what} itself. Nothing was deleted.\n"
                    "Name a folder that holds only the relation's files."
                )

    def _partition_names(self) -> list[str]:
        """As the folders spell them."""
        declared = list(self._declared)
        layouts = {tuple(map(str.lower, leaf.partition)): leaf for leaf in self._folder.leaves if leaf.partition}
        if len(layouts) > 1:
            raise ConfigError(
                f"{self.location} is partitioned in more than one way: "
                f"{' and '.join(shown(leaf.partition) for leaf in layouts.values())}. Nothing was deleted.\n"
                "Move the folders that do not belong there."
            )
        if not self._folder.leaves:
            return declared
        found = [name for leaf in layouts.values() for name in leaf.partition]
        for name in declared:
            if name.lower() not in map(str.lower, found):
                raise ConfigError(
                    f"partitions names {name}, but {self.location} has no folders {name}=…. Nothing was deleted.\n"
                    "Correct partitions or the location."
                )
        return found

    def _columns(self, partitions: list[str]) -> T.StructType:
        """The data columns, then the partition columns. What is declared wins, then the files, then the last run."""
        avro = self._external.avro if isinstance(self._external, InlineRelation) else None
        given = avro_columns(self.lake.profile.in_project(avro.file)) if avro else None
        remembered, typed = self._table.columns(), self._declared_types()
        # Spark reads a multi-line CSV's header by a pattern, which a folder such as `data [old]` does not match.
        is_pattern = no_glob(self.location) != self.location
        options = {"multiline": "false"} if is_pattern and self._external.file_format == "csv" else {}
        found = self._read(given, options).schema if self._folder.leaves else given or remembered
        lower = [name.lower() for name in partitions]
        schema = T.StructType([field for field in found if field.name.lower() not in lower])
        for name in partitions:
            field = find(typed, name)
            kind = field.dataType if field else self._guess(name, find(found, name), find(remembered, name))
            schema.add(name, storable(kind))
        return schema

    def _guess(self, name: str, found: T.StructField | None, before: T.StructField | None) -> T.DataType:
        if self._external.file_format == "csv":  # As in a source, it is text unless declared.
            return T.StringType()
        # Spark guesses from the folders that are left: without code=A1, code=7 would turn into a number.
        if found is None or found.dataType == T.NullType() or (before and before.dataType == T.StringType()):
            return before.dataType if before else T.StringType()
        plain = all(re.fullmatch(r"0|-?[1-9][0-9]*", value) for value in self._values(name))
        return found.dataType if plain or not isinstance(found.dataType, T.NumericType) else T.StringType()

    def _values(self, name: str) -> set[str]:
        pairs = (pair for leaf in self._folder.leaves for pair in leaf.partition.items())
        return {value for column, value in pairs if column.lower() == name.lower() and value is not None}

    def _declared_types(self) -> T.StructType:
        typed = [lit(None).cast(kind).alias(name) for name, kind in self._declared.items() if kind]
        try:
            with spark_errors():
                return self.lake.session.spark.range(0).select(*typed).schema if typed else T.StructType()
        except SparkError as error:
            raise ConfigError(f"partitions has a type that Spark does not know: {error}") from None

    def _matching(self, among: list[Leaf]) -> list[Leaf]:
        leaves = [leaf for leaf in among if leaf.partition]
        if not leaves:
            return []
        present, columns = [leaf.partition for leaf in leaves], self.partition_columns.fields
        chosen = parts.matching(self.lake.session, present, columns, self.condition, "truncate_partitions")
        wanted = {tuple(each.values()) for each in chosen}
        return [leaf for leaf in leaves if tuple(leaf.partition.values()) in wanted]

    def _read(self, schema: T.StructType | None, options: Mapping[str, str]) -> DataFrame:
        reader = self.lake.session.spark.read.format(self._external.file_format).options(**{**self._options, **options})
        try:
            with spark_errors():
                frame = (reader.schema(schema) if schema else reader).load(no_glob(self.location))
                _ = frame.schema  # Spark lists the files only now.
        except SparkError as error:
            if error.condition in _REMEDIES:
                remedy = _REMEDIES[error.condition]
                raise ConfigError(f"{self.label} cannot be read. Nothing was deleted. {remedy}\n{error}") from None
            raise
        return frame
