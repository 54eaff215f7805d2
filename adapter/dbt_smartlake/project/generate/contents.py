"""A local file's columns and rows, read without Spark, so that hundreds of tables take seconds."""

from __future__ import annotations

import gzip
import itertools
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.sources.files.excel.table import read_table
from dbt_smartlake.sources.files.excel.workbook import check_size
from dbt_smartlake.sources.files.text.dialect import is_json_lines, sniff_csv
from dbt_smartlake.sources.files.text.encodings import FIX, OPTION, codec_of, decode
from dbt_smartlake.sources.files.text.limits import Unreadable

_SAMPLE_BYTES, _SAMPLE_ROWS = 1 << 17, 100
_LARGEST_DOCUMENT = 100 << 20

Rows = Iterator[Sequence[Any]]


@dataclass(frozen=True)
class FileContents:
    columns: list[str]
    #: Gives the values of some of the columns, row by row.
    rows: Callable[[Sequence[str]], Rows]
    options: dict[str, str] = field(default_factory=dict)


@contextmanager
def reading(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except (SmartlakeError, OSError, EOFError, ValueError, RecursionError, zlib.error) as error:
        if isinstance(error, UnicodeError) or (isinstance(error, Unreadable) and error.option == OPTION):
            problem = f"it is not {encoding.upper()}. {FIX}, or pass --encoding."
            raise ConfigError(f"{path.name} cannot be read: {problem}") from None
        raise ConfigError(f"{path.name} cannot be read: {error}") from None


def contents_of(path: Path, file_format: str, encoding: str) -> FileContents:
    with reading(path, encoding):
        if file_format == "parquet":
            return _parquet(path)
        if file_format == "xlsx":
            return _excel(path)
        with _open(path, "rb") as file:
            start = file.read(_SAMPLE_BYTES + 1)
        found = (_csv if file_format == "csv" else _json)(path, start, encoding)
    return found if codec_of(encoding) == "utf-8" else replace(found, options={**found.options, "encoding": encoding})


def _open(path: Path, mode: str, **options: str) -> IO[Any]:
    opener: Callable[..., IO[Any]] = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, **options)


def _text(path: Path, encoding: str) -> IO[str]:
    return _open(path, "rt", encoding="utf-8-sig" if codec_of(encoding) == "utf-8" else encoding, newline="")


def _csv(path: Path, start: bytes, encoding: str) -> FileContents:
    dialect = sniff_csv(start, len(start) <= _SAMPLE_BYTES, {"encoding": encoding})

    def rows(columns: Sequence[str]) -> Rows:
        places = [dialect.names.index(name) for name in columns]
        with _text(path, encoding) as lines:
            for _, _, cells in itertools.islice(dialect.syntax.records(lines), len(dialect.above), None):
                if cells and any(map(str.strip, cells)):
                    yield [cells[at] or None if at < len(cells) else None for at in places]

    return FileContents(dialect.header, rows, dialect.options())


def _json(path: Path, start: bytes, encoding: str) -> FileContents:
    by_line = is_json_lines(decode(start, False, encoding))

    def objects() -> Iterator[dict[str, Any]]:
        with _text(path, encoding) as file:
            for text in filter(str.strip, file) if by_line else [file.read(_LARGEST_DOCUMENT + 1)]:
                if len(text) > _LARGEST_DOCUMENT:
                    raise ValueError(f"it is one document of over {_LARGEST_DOCUMENT >> 20} MB. Save it as JSON Lines.")
                value = json.loads(text)
                for each in value if isinstance(value, list) else [value]:
                    if not isinstance(each, dict):
                        raise ValueError("its rows are not JSON objects.")
                    yield each

    columns = list(dict.fromkeys(key for each in itertools.islice(objects(), _SAMPLE_ROWS) for key in each))
    options = {} if by_line else {"multiLine": "true"}
    return FileContents(columns, lambda names: ([each.get(name) for name in names] for each in objects()), options)


def _excel(path: Path) -> FileContents:
    check_size(path.stat().st_size)
    texts = {column.name: column.texts for column in read_table(path.read_bytes(), {})}
    if not texts:
        raise ValueError("it is empty. Get the file again.")
    return FileContents(list(texts), lambda names: zip(*(texts[name] for name in names), strict=True))


def _parquet(path: Path) -> FileContents:
    from pyarrow import parquet

    def rows(columns: Sequence[str]) -> Rows:
        with parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(columns=list(columns)):
                yield from zip(*(batch[name].to_pylist() for name in columns), strict=True)

    with parquet.ParquetFile(path) as file:
        return FileContents(file.schema_arrow.names, rows)
