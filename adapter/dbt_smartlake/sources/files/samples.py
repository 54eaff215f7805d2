"""Looking into files ahead of a read: at their first bytes or all, and at whether they fit the encoding."""

from __future__ import annotations

import bz2
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import IO, Any

from dbt_smartlake.errors import ConfigError, SmartlakeError, SparkError
from dbt_smartlake.sources.files.folder import SourceFolder, bare_path
from dbt_smartlake.sources.files.text.dialect import Sample
from dbt_smartlake.sources.files.text.encodings import FIX, OPTION, java_name, line_options, text_of_bytes
from dbt_smartlake.sources.files.text.limits import Unreadable
from dbt_smartlake.sources.files.text.reader import FILE_URI, RAW, URI, path_of
from dbt_smartlake.sources.snapshot import File
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.storage.filesystems import reach

_OPENERS: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open}
_ONLY_SPARK_UNPACKS = ("zst", "zstd", "lz4", "snappy", "deflate", "gzip")
#: Spark holds a binary file in memory whole.
_LARGEST_BINARY = 16 << 20
_LINES = 200
_END_BYTES = 4096


def samples(folder: SourceFolder, files: Sequence[File], size: int) -> Iterator[tuple[File, Sample]]:
    """From this disk, through fsspec where a connection is set up for it, or from Spark."""
    has_login = _has_login(folder)

    def fetch(file: File) -> Sample | None:
        if _ending(file) in _ONLY_SPARK_UNPACKS:
            return None
        with _opened(folder, file, size) as stream:
            return _sample(file, stream, size, whole=True) if stream else None

    distant = []
    with ThreadPoolExecutor(16) as pool:
        for file, sample in zip(files, pool.map(fetch, files) if has_login else map(fetch, files), strict=True):
            if sample:
                yield file, sample
            else:
                distant.append(file)
    with spark_errors():
        yield from _through_spark(folder, distant, size)


def contents(folder: SourceFolder, files: Sequence[File]) -> Iterator[tuple[File, bytes]]:
    """All bytes of each file, by the same ways."""
    distant = {}
    for file in files:
        with _opened(folder, file, file.size) as stream:
            content = stream.read() if stream else None
        if content is None:
            distant[bare_path(file)] = file
        else:
            yield file, content
    if distant:
        with spark_errors():
            scan = folder.scan("binaryFile", {}, [*distant.values()])
            for path, data in scan.selectExpr(path_of(FILE_URI), "content").toLocalIterator():
                yield distant[path], bytes(data)


def validate(folder: SourceFolder, files: Sequence[File], encoding: str) -> None:
    """Reads the files once more, ahead of a reader that would make U+FFFD of what does not fit."""
    files = [file for file in files if file.location not in folder.valid]
    if not files:
        return
    try:
        with spark_errors():
            lines = folder.scan("text", _line_options(folder, encoding), files)
            lines.selectExpr(RAW, f"{FILE_URI} AS {URI}").where(_fails(encoding)).collect()
    except SparkError as error:
        if "MALFORMED_CHARACTER_CODING" not in str(error):
            raise
        # Spark does not name the file.
        if len(files) == 1:
            problem = f"{bare_path(files[0])}: the file is not {java_name(encoding)}, or is cut off"
            raise Unreadable(problem, FIX, OPTION) from None
        validate(folder, files[: len(files) // 2], encoding)
        validate(folder, files[len(files) // 2 :], encoding)
        raise
    folder.valid.update(file.location for file in files)


def stored_validation(folder: SourceFolder, encoding: str) -> str:
    """The same for a stored view: a query that gives no row, or fails."""
    scan = folder.stored_scan("text", folder.options | _line_options(folder, encoding), "TRUE")
    return f"SELECT 1 FROM (SELECT {RAW}, {FILE_URI} AS {URI} {scan}) AS lines WHERE {_fails(encoding)}"


def _has_login(folder: SourceFolder) -> bool:
    return bool(folder.lake.profile.connection(folder.connection).storage_options)


@contextmanager
def _opened(folder: SourceFolder, file: File, block_size: int) -> Iterator[IO[bytes] | None]:
    """None where only Spark reaches the file."""
    stream: IO[bytes] | None = None
    try:
        if local := folder.lake.local_path(file.location):
            stream = local.open("rb")
        elif _has_login(folder):
            with suppress(ConfigError):  # There is no driver, so Spark does it.
                system, path = reach(folder.lake.profile, file.location, folder.connection, "A file source")
                stream = system.open(path, "rb", block_size=block_size)
        with stream or nullcontext():
            yield stream
    except OSError as error:
        hint = " Check its storage_options." if _has_login(folder) else ""
        raise SmartlakeError(f"Cannot read {bare_path(file)}: {error.strerror or error}.{hint}") from None


def _line_options(folder: SourceFolder, encoding: str) -> dict[str, str]:
    return line_options(encoding) | {key: value for key, value in folder.options.items() if key == "linesep"}


def _fails(encoding: str) -> str:
    return f"octet_length({text_of_bytes(encoding)}) < 0"


def _through_spark(folder: SourceFolder, files: Sequence[File], size: int) -> Iterator[tuple[File, Sample]]:
    small = {
        bare_path(file): file
        for file in files
        if file.size <= _LARGEST_BINARY and _ending(file) not in _ONLY_SPARK_UNPACKS
    }
    if small:
        # The middle of a file is left out.
        ends = f"concat(left(content, {size + 1}), substring(substring(content, {size + 2}), -{_END_BYTES}))"
        scan = folder.scan("binaryFile", {}, [*small.values()])
        for path, data in scan.selectExpr(path_of(FILE_URI), ends).toLocalIterator():
            file = small[path]
            whole = len(data) == file.size or _ending(file) not in _OPENERS
            yield file, _sample(file, io.BytesIO(data if whole else data[:size]), size, whole)
    for file in (each for each in files if bare_path(each) not in small):
        scan = folder.scan("text", {"lineSep": "\n"}, [file]).coalesce(1).limit(_LINES)
        lines = [bytes(row[0]) for row in scan.selectExpr(f"left(CAST(value AS BINARY), {size})").collect()]
        data = b"".join(line + b"\n" for line in lines)
        yield file, _sized(file, data[:size], len(lines) < _LINES and len(data) <= size)


def _sample(file: File, stream: IO[bytes], size: int, whole: bool) -> Sample:
    """`whole` says that the stream ends as the file does."""
    opener, data = _OPENERS.get(_ending(file)), b""
    if opener is None:
        data = stream.read(size + 1)
        if len(data) <= size:
            return _sized(file, data, True)
        stream.seek(-_END_BYTES, io.SEEK_END)
        return replace(_sized(file, data[:size], False), end=stream.read())
    try:
        with opener(stream) as unpacked:
            while len(data) <= size and (more := unpacked.read1(size)):
                data += more
    except (EOFError, OSError, zlib.error) as error:
        if whole or not isinstance(error, EOFError):
            raise SmartlakeError(f"{bare_path(file)} is cut off or damaged: {error}.\nGet the file again.") from None
    return _sized(file, data[:size], whole and len(data) <= size)


def _sized(file: File, data: bytes, complete: bool) -> Sample:
    if complete or _ending(file) not in (*_OPENERS, *_ONLY_SPARK_UNPACKS):
        size = len(data) if complete else file.size
        return Sample(data, complete, size, size)
    estimate = file.size * len(data) // len(zlib.compress(data, 1))
    return Sample(data, complete, estimate, max(estimate, file.size * 100))


def _ending(file: File) -> str:
    return file.name.rpartition(".")[2].lower()
