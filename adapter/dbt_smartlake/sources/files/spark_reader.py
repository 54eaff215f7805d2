"""Files that Spark's own reader reads: Parquet, and CSV or JSON with an option that only it has."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import ddl, find
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.sources.files.folder import SourceFolder, bare_path, base_of, partition_values
from dbt_smartlake.sources.files.omissions import lost_columns, oldest_first
from dbt_smartlake.sources.files.samples import samples, stored_validation, validate
from dbt_smartlake.sources.files.text.casts import Cell, is_converted, typing_of
from dbt_smartlake.sources.files.text.encodings import codec_of, decode, encoding_of
from dbt_smartlake.sources.files.text.json_reader import JsonLayout
from dbt_smartlake.sources.files.text.limits import SAMPLE_BYTES, about
from dbt_smartlake.sources.files.text.reader import FILE_URI, MISFITS, URI, path_of, refusal
from dbt_smartlake.sources.files.text_files import TextFiles
from dbt_smartlake.sources.snapshot import File
from dbt_smartlake.sql.quoting import key_values, quote, select_list
from dbt_smartlake.storage.locations import no_glob

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Spark's own defaults misread doubled quotes and line breaks in cells, turn a bad row into
# NULLs, and match the columns of several files by position.
_DEFAULTS = {
    "csv": {"header": "true", "escape": '"', "multiline": "true", "mode": "FAILFAST", "enforceschema": "false"},
    "json": {"mode": "FAILFAST"},
    "parquet": {"mergeschema": "true"},
}
_JSON_PARSER_OPTIONS = ("allow", "primitivesasstring", "prefersdecimal", "infertimestamp", "dropfieldifallnull")
#: The parts of one of Spark's writes share this, and their columns.
_WRITE = re.compile(r"part-\d{5}-([0-9a-f-]{36})")
#: Where only Spark sees the files, each footer costs a job. Those before this many are judged together.
_NEWEST_WRITES = 8


def left_to_spark(folder: SourceFolder) -> bool:
    """Whether the options ask for something that only Spark's own reader does."""
    options = folder.options
    if folder.file_format == "xlsx":
        return False
    if options.get("linesep", "").strip("\r\n") or "singlevariantcolumn" in options:
        return True
    if folder.file_format == "csv":
        return folder.is_on("inferSchema")
    lenient = options.get("mode", "FAILFAST").upper() != "FAILFAST"
    return folder.file_format != "json" or lenient or any(key.startswith(_JSON_PARSER_OPTIONS) for key in options)


def spark_options(folder: SourceFolder, sample: File | None) -> dict[str, str]:
    """The source's options, over the separator or the kind of JSON that `sample` has."""
    options = _DEFAULTS.get(folder.file_format, {}) | folder.options
    if sample and folder.file_format != "parquet" and not {"linesep", "delimiter"} & set(options):
        with suppress(SmartlakeError):  # Spark has the last word on a file that is left to it.
            (layout,) = TextFiles(folder, T.StructType()).by_layout([sample])
            if isinstance(layout, JsonLayout):
                options.setdefault("multiline", str(not layout.lines).lower())
            elif layout:
                options.setdefault("sep", layout.checks.syntax.sep)
    return options


class SparkReader:
    def __init__(self, text: TextFiles, files: Sequence[File], partitions: Sequence[T.StructField]) -> None:
        self._folder, self._declared, self._files, self._partitions = text.folder, text.declared, files, partitions
        self._options, self._is_lenient = spark_options(text.folder, files[0]), text.is_lenient

    def frame(self, columns_of: Sequence[File], more: Mapping[str, str]) -> DataFrame:
        """`columns_of` includes the files. `more` columns may refer to URI."""
        if self._folder.file_format != "parquet":
            self._validate()
        # With its schema given, Spark neither looks into the files again nor guesses types from a few folders.
        data, cells = self._data_columns(columns_of), []
        for field in data:
            if own := find(self._declared, field.name):
                field.dataType = T.StringType() if is_converted(own.dataType) else own.dataType
                if field.dataType != own.dataType:
                    cells.append(Cell(field.name, quote(field.name), own.dataType))
        frame = self._load(self._files, T.StructType([*data, *self._partitions]))
        checked = self._checked(columns_of, data, URI)
        if not (cells or checked or more):
            return frame
        typing = replace(typing_of(self._folder.options, self._options.get("sep", ",")), is_lenient=self._is_lenient)
        steps, typed = typing.steps(cells)
        for step in (["*", f"{FILE_URI} AS {URI}"], *steps):
            frame = frame.selectExpr(*step)
        values = {field.name: quote(field.name) for field in (*data, *self._partitions)} | checked | typed
        values |= {**more, MISFITS: misfits} if (misfits := typing.misfits(cells, typed)) else more
        return frame.selectExpr(*(f"{value} AS {quote(name)}" for name, value in values.items()))

    def query(self, source: str) -> str:
        """For a stored view, whose types Spark infers anew in each query."""
        folder, found = self._folder, self._data_columns(self._files)
        for field in found:
            if (own := find(self._declared, field.name)) and own.dataType != field.dataType:
                raise ConfigError(
                    f"A view cannot give the column {field.name} of {source} its type {ddl(own.dataType)}, since "
                    f"the source's options leave types to Spark, which makes it {ddl(field.dataType)}.\n"
                    "Make the model a table, or remove that data_type or the option."
                )
        values = {field.name: quote(field.name) for field in found} | self._checked(self._files, found, FILE_URI)
        if folder.file_format == "parquet":
            check = f"SELECT 1 {folder.stored_scan('binaryFile', folder.options, 'length < 0')}"
        else:
            check = stored_validation(folder, self._validate())
        table = f"{folder.file_format}.{quote(folder.pattern)} WITH ({key_values(self._options)})"
        values |= partition_values(self._partitions, FILE_URI)
        return f"SELECT {select_list(values)} FROM {table} WHERE NOT EXISTS ({check})"

    def _validate(self) -> str:
        """Gives the encoding of the last of the files."""
        by_encoding: dict[str, list[File]] = {}
        for file, sample in samples(self._folder, self._files, SAMPLE_BYTES[0]):
            with about(bare_path(file)):
                decode(sample.data, sample.complete, encoding_of(self._options))
            encoding = codec_of(encoding_of(self._options), sample.data)
            if not sample.complete:
                by_encoding.setdefault(encoding, []).append(file)
        for each, files in by_encoding.items():
            validate(self._folder, files, each)
        return encoding

    def _load(self, files: Sequence[File], schema: T.StructType | None = None) -> DataFrame:
        base = {"basepath": base_of(files[0])} if self._partitions else {}
        reader = self._folder.lake.session.spark.read.format(self._folder.file_format).options(**self._options | base)
        return (reader.schema(schema) if schema else reader).load([no_glob(file.location) for file in files])

    def _data_columns(self, files: Sequence[File]) -> list[T.StructField]:
        return [field for field in self._load(files).schema if not find(T.StructType([*self._partitions]), field.name)]

    def _checked(self, files: Sequence[File], columns: Sequence[T.StructField], uri: str) -> dict[str, str]:
        """The values of those columns that Spark would get wrong in some rows, which are refused."""
        if self._folder.file_format == "parquet" and not self._folder.is_on("mergeSchema"):
            lost = lost_columns(self._footers(files), uri)
            names = (field.name for field in columns if field.name.lower() in lost)
            return {name: f"coalesce({quote(name)}, {lost[name.lower()]})" for name in names}
        if self._folder.file_format != "csv" or not columns or columns[-1].dataType != T.StringType():
            return {}
        # Spark holds a CSV to its first line's end, and leaves the CR of a later CRLF in the row's last cell.
        last = quote(columns[-1].name)
        mixed = refusal(
            "the lines end partly in LF and partly in CRLF, which Spark's own reader cannot take",
            "Save it with one kind, or remove inferSchema and lineSep from the source's options",
            file=path_of(uri),
        )
        return {columns[-1].name: f"IF(endswith({last}, '\\r'), {mixed}, {last})"}

    def _footers(self, files: Sequence[File]) -> list[tuple[list[str], list[File]]]:
        from pyarrow import parquet

        writes: dict[str, list[File]] = {}
        for _, file in oldest_first(files):
            write = _WRITE.search(file.name)
            writes.setdefault(write[1] if write else file.name, []).append(file)
        groups = [*writes.values()] if len(writes) > 1 else []
        lake = self._folder.lake
        if paths := [path for group in groups if (path := lake.local_path(group[0].location))]:
            return [(parquet.read_schema(path).names, group) for path, group in zip(paths, groups, strict=True)]
        footers = [([field.name for field in self._data_columns(each[:1])], each) for each in groups[-_NEWEST_WRITES:]]
        if older := [file for group in groups[:-_NEWEST_WRITES] for file in group]:
            footers.append(([field.name for field in self._data_columns(older)], older))
        return footers
