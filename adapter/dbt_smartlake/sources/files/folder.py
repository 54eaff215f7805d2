"""Where a source's files lie: listing them, scanning some, and taking partition values from their paths."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import quote as url_quote
from urllib.parse import unquote

from pyspark.sql import types as T

from dbt_smartlake.config.source import External
from dbt_smartlake.delta.schema.types import ddl
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.sources.files.excel.workbook import LOCK_PREFIX
from dbt_smartlake.sources.files.text.limits import remedy
from dbt_smartlake.sources.files.text.reader import FILE_URI, matches, path_of, refusal
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sources.snapshot import File
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import key_values, literal, quote
from dbt_smartlake.storage.hive_paths import NULL_PARTITION, partition_of
from dbt_smartlake.storage.locations import no_glob, resolve, resolve_pattern

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

#: Given more paths than this, Spark starts a task for each, every time that it plans the query.
_FEW = 32
_PATH = path_of(FILE_URI)
_FIX = "Move it up, or start the subfolder's name with _"
_OPTION = "recursiveFileLookup to true, which reads subfolders, or to false, which leaves them out,"
_NO_PARTITION_DISCOVERY = {"recursivefilelookup": "true"}
_FILTERS = ("pathglobfilter", "modifiedbefore", "modifiedafter")
_WILDCARD = re.compile(r"(?<!\\)(?:\\\\)*[*?\[{]")


@dataclass(frozen=True)
class Listing:
    #: Those that the pattern names, and those in the folders that it names or in their key=value folders.
    files: list[File] = field(default_factory=list)
    #: Those in the same places that have no bytes.
    empty: list[File] = field(default_factory=list)
    #: Those in other subfolders.
    nested: list[File] = field(default_factory=list)
    #: Whether the location is not there at all.
    missing: bool = False


class SourceFolder:
    def __init__(self, lake: Lake, external: External) -> None:
        self.lake, self.file_format, self.connection = lake, external.file_format, external.connection
        self.pattern = resolve_pattern(lake.profile, external.location, external.connection)
        #: The source's own, with keys in lower case.
        self.options = {key.lower(): value for key, value in external.options.items()}
        #: A pattern for any path that has as many steps.
        self._levels = f"(?:/[^/]+){{{len(_steps(self.pattern))}}}"
        #: A pattern for the paths in other subfolders that must not be passed over.
        self._unread = "(?!)"
        #: The locations of the files whose every byte is known to fit the encoding.
        self.valid: set[str] = set()

    def is_on(self, option: str) -> bool:
        return self.options.get(option.lower(), "").lower() == "true"

    def listing(self) -> Listing:
        """Spark does the listing, so it works where the client sees no files."""
        try:
            with spark_errors():
                found = list(self._found())
        except SparkError as error:
            if error.condition != "PATH_NOT_FOUND":
                raise
            return Listing(missing=True)
        steps, recursive, listing = _steps(self.pattern), self.is_on("recursiveFileLookup"), Listing()
        fixed = next((at for at, step in enumerate(steps) if _WILDCARD.search(step)), len(steps))
        for location, size, modified in found:
            own = _steps(location)
            if self.file_format == "xlsx" and own[-1].startswith(LOCK_PREFIX):
                continue
            below = own[min(fixed, len(own) - 1) :]
            file = File("/".join(below), location, size, modified, {} if recursive else partition_of(below[:-1]))
            if recursive or all("=" in folder for folder in own[len(steps) : -1]):
                (listing.files if size else listing.empty).append(file)
            elif size:
                listing.nested.append(file)
        for files in (listing.files, listing.empty, listing.nested):
            files.sort(key=lambda file: file.name)
        return listing

    def _found(self) -> Iterator[tuple[str, int, int]]:
        filters = {key: self.options[key] for key in _FILTERS if key in self.options}
        reader = self.lake.session.spark.read.format("binaryFile").options(**_NO_PARTITION_DISCOVERY, **filters)
        frame = reader.load(self.pattern)
        locations = [unquote(uri) for uri in frame.inputFiles()]
        if self.lake.local_path(self.pattern):
            for path in filter(None, map(self.lake.local_path, locations)):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    yield f"file:{path}", status.st_size, status.st_mtime_ns // 10**6
            return
        rows = frame.selectExpr("path", "length", "unix_millis(modificationTime)").collect()
        yield from map(tuple, rows)
        # A scan gives no row for an empty file.
        filled = {_normal_path(row[0]) for row in rows}
        yield from ((location, 0, 0) for location in locations if _normal_path(location) not in filled)

    def refuse_subfolders(self, source: Input, nested: Sequence[File], like_data: str) -> None:
        """Here and in stored scans, for the paths that match `like_data`. Loaded files may be moved to an archive."""
        profile = self.lake.profile
        moved = (resolve(profile, each, self.connection, profile.data_root) for each in sorted(source.archives))
        archives = [f"{self._levels}(?:/[^/]*=[^/]*)*/(?i:archive)", *(re.escape(_normal_path(each)) for each in moved)]
        self._unread = f"(?!(?:{'|'.join(archives)})/){like_data}"
        if file := next((each for each in nested if re.fullmatch(self._unread, bare_path(each))), None):
            raise ValidationFailed(
                f"{file.name} of {source.name} lies in a subfolder, which the source does not read.",
                remedy(_FIX, _OPTION),
            )

    def scan(self, file_format: str, options: Mapping[str, str], files: Sequence[File], schema: str = "") -> DataFrame:
        reader = self.lake.session.spark.read.format(file_format).options(**{**options, **_NO_PARTITION_DISCOVERY})
        reader = reader.schema(schema) if schema else reader
        if len(files) <= _FEW:
            return reader.load([no_glob(file.location) for file in files])
        return reader.load(self.pattern).where(among(files))

    def stored_scan(self, file_format: str, options: Mapping[str, str], condition: str) -> str:
        """FROM and WHERE for the files that a listing would find when the query runs."""
        listed = f"{self._levels}(?:(?:/[^/]*=[^/]*)*/[^/]+)?"
        table = f"{file_format}.{quote(self.pattern)} WITH ({key_values({**options, **_NO_PARTITION_DISCOVERY})})"
        if self.is_on("recursiveFileLookup"):
            return f"FROM {table} WHERE {condition}"
        problem = "the file lies in a subfolder, which the source does not read"
        nested = refusal(problem, _FIX, _OPTION, file=_PATH, gap=" ")
        taken = f"CASE WHEN {matches(_PATH, listed)} THEN TRUE WHEN {matches(_PATH, self._unread)} THEN {nested} END"
        return f"FROM {table} WHERE {condition} AND {taken}"


def _steps(location: str) -> list[str]:
    steps: list[str] = []
    # A slash inside {a,b/c} is not counted: such a pattern is judged by its shortest reading.
    for step in re.findall(r"(?:\{[^}]*\}|[^/])+", re.sub(r"^[A-Za-z][\w+.-]*:(//[^/]*)?", "", location)):
        if step == "..":
            del steps[-1:]
        elif step != ".":
            steps.append(step)
    return steps


def _normal_path(location: str) -> str:
    return "/" + "/".join(_steps(location))


def base_of(file: File) -> str:
    return file.location.removesuffix(f"/{file.name}")


def bare_path(file: File) -> str:
    return re.sub(r"^[^:/]+:(//[^/]*)?", "", file.location)


def among(files: Sequence[File], uri: str = FILE_URI) -> str:
    return f"{path_of(uri)} IN ({', '.join(literal(bare_path(file)) for file in files)})" if files else "FALSE"


def partition_values(columns: Sequence[T.StructField], uri: str) -> dict[str, str]:
    """Spark would guess types from the folders that it happens to see, and turn 007 into 7."""
    values, path = {}, path_of(uri)
    for column in columns:
        names = "|".join({re.escape(column.name): 0, re.escape(url_quote(column.name, safe=" ")): 0})
        folder = literal(f"^.*/(?:{names})=([^/]*)/")
        escaped = f"regexp_replace(regexp_extract({path}, {folder}, 1), '%(?![0-9A-Fa-f]{{2}})', '%25')"
        text = f"url_decode(replace({escaped}, '+', '%2B'))"
        kind = ddl(column.dataType)
        misfit = refusal(
            f"the file lies in no folder {column.name}=… whose value fits the type {kind}",
            "Move it, or correct external.partitions",
            file=path,
        )
        null = literal(f"/(?:{names})={NULL_PARTITION}/")
        value = f"try_cast(IF({path} RLIKE {folder}, {text}, NULL) AS {kind})"
        values[column.name] = f"CASE WHEN NOT {path} RLIKE {null} THEN coalesce({value}, {misfit}) END"
    return values
