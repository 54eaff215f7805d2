"""How files of one kind are read: Spark's options, its schema, and the projection that checks what it finds.

Nothing here knows which files there are, so a load and a stored view can share it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dbt_smartlake.sources.files.text.limits import remedy
from dbt_smartlake.sql.quoting import literal, quote

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

#: A row of the file as Spark's text format hands it over, and the same as text.
RAW, TEXT = "value", "_text"
#: The file's URI, and where in the file the piece starts that a row was read from.
URI, BLOCK = "_uri", "_block"
FILE_URI = "_metadata.file_path"
#: Beside a source's own columns, where that is asked for: the path of each row's file.
PATH = "_smartlake_path"
#: Likewise: the text of each cell that does not fit its type, by its column's name in lower case.
MISFITS = "_smartlake_misfits"
NO_MISFITS = "CAST(map() AS MAP<STRING, STRING>)"
_SCANNED = ("*", f"{FILE_URI} AS {URI}", f"_metadata.file_block_start AS {BLOCK}")
#: One select list. Checks stand inside generators, which the optimizer neither prunes nor moves a filter across.
Step = Sequence[str]


@dataclass(frozen=True)
class TextReader:
    format: str
    options: Mapping[str, str]
    #: From the `schema`, URI and BLOCK to what `columns` refer to.
    steps: Sequence[Step]
    columns: Mapping[str, str]
    #: The columns that Spark is told of, all of them text.
    schema: str = f"{RAW} STRING"
    #: The value of MISFITS, where such cells are to be NULL and fail nothing.
    misfits: str | None = None

    def project(self, scan: DataFrame, more: Mapping[str, str]) -> DataFrame:
        """The checked rows of a scan with this format, options and schema. `more` columns may refer to URI."""
        for step in (_SCANNED, *self.steps, self._last(more)):
            scan = scan.selectExpr(*step)
        return scan

    def query(self, scan: str, more: Mapping[str, str]) -> str:
        """The same as SQL, given the scan's FROM and WHERE."""
        return nested(f"SELECT {', '.join(_SCANNED)} {scan}", [*self.steps, self._last(more)])

    def _last(self, more: Mapping[str, str]) -> Step:
        taken = {name.lower() for name in more}
        own = {name: value for name, value in self.columns.items() if name.lower() not in taken}
        marks = {MISFITS: self.misfits} if self.misfits else {}
        return [f"{value} AS {quote(name)}" for name, value in {**own, **more, **marks}.items()]


def nested(query: str, steps: Sequence[Step]) -> str:
    for step in steps:
        query = f"SELECT {', '.join(step)} FROM ({query})"
    return query


def path_of(uri: str) -> str:
    return f"url_decode(replace(regexp_replace({uri}, '^[^:/]+:(//[^/]*)?', ''), '+', '%2B'))"


def matches(value: str, pattern: str) -> str:
    whole = rf"\A(?:{pattern})\z"
    return f"{value} RLIKE {literal(whole)}"


def refusal(problem: str, fix: str, option: str = "", *values: str, file: str = path_of(URI), gap: str = "\n") -> str:
    """SQL that fails the query, naming the file. Each NUL in `problem` stands for one of the `values`.

    Of an error in a subquery only the first line is shown, so there the `gap` before the remedy is a space.
    """
    texts = f": {problem}.{gap}{remedy(fix, option)}".split("\0", len(values))
    parts = [file, literal(texts[0])]
    for value, text in zip(values, texts[1:], strict=True):
        parts += [f"left(CAST({value} AS STRING), 200)", literal(text)]
    return f"raise_error(concat_ws('', {', '.join(parts)}))"
