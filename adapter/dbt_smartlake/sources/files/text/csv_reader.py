"""Reading CSV. Spark's parser splits the rows, and its cells are then checked and cast.

Spark's FAILFAST mode will not do: it stops at titles and blank rows, and yet takes a file that ends inside quotes for
whole. That shows only in a row's text, which Spark hands over beside the cells where the schema has columns to spare.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.sources.files.text import header
from dbt_smartlake.sources.files.text.casts import MOMENTS, NUMERIC_DATE, Cell, Typing, typing_of
from dbt_smartlake.sources.files.text.csv_rows import CELLS, MIXED_LINE_ENDS, RowChecks
from dbt_smartlake.sources.files.text.dialect import Sample, sniff_csv, whole_number
from dbt_smartlake.sources.files.text.encodings import is_bytewise, java_name, line_options, text_of_latin1
from dbt_smartlake.sources.files.text.limits import LARGE_FILE_BYTES, MAX_COLUMNS, Unreadable
from dbt_smartlake.sources.files.text.reader import RAW, TEXT, URI, Step, TextReader, refusal
from dbt_smartlake.sql.quoting import literal

_SPARE_COLUMNS = 97
_CELL_OPTIONS = ("nullvalue", "emptyvalue", "ignoretrailingwhitespace", "chartoescapequoteescaping", "comment")


@dataclass(frozen=True)
class CsvLayout:
    """What files must share to be read in one go."""

    checks: RowChecks
    typing: Typing
    encoding: str
    #: Whether Spark finds the cells in the bare bytes, which are decoded and checked afterwards.
    bytewise: bool
    #: Whether Spark is to drop the first row unread, so that titles which differ from file to file cost nothing.
    drops_first: bool
    #: None where every line is a row, whatever it ends in.
    line_end: str | None
    large: bool
    #: Whether the last row was looked at.
    end_seen: bool
    #: The other rows that stand above the data.
    titles: frozenset[str] = field(compare=False)


def csv_layout(sample: Sample, declared: T.StructType, options: Mapping[str, str]) -> CsvLayout:
    """Keys of `options` are in lower case, here and below."""
    dialect = sniff_csv(sample.data, sample.complete, options)
    syntax, encoding, text = dialect.syntax, dialect.encoding, dialect.text
    if sample.end and "totals" not in options:
        # These bytes may start inside a character. They are only looked at, and Spark checks them when it reads them.
        header.refuse_last_total(sample.end.decode(encoding, "ignore"), syntax)

    def cells(kinds: type | tuple[type, ...]) -> Iterator[str]:
        fields = ((at, find(declared, name or "")) for at, name in enumerate(dialect.names))
        places = [at for at, field in fields if field and isinstance(field.dataType, kinds)]
        for record in dialect.records() if places else ():
            yield from (record.cells[at] for at in places if record.cells and at < len(record.cells))

    dates = cells(MOMENTS) if declared.fields and re.search(NUMERIC_DATE, text) else ()
    above = [record.text for record in dialect.above]
    drops_first = any(map(str.strip, above))
    first = next(record.text for record in syntax.sample(text, sample.complete) if record.text)
    before, _, after = text.partition(first)
    # Left as bytes, a byte order mark spoils the first cell and hides its quote, and Spark takes no quote of two bytes.
    spoilt = sample.data.startswith(codecs.BOM_UTF8) and (not drops_first or "\n" in before + first)
    spoilt |= encoding == "utf-8" and not (syntax.quote + syntax.escape + syntax.comment).isascii()
    bytewise = is_bytewise(encoding) and not spoilt
    line_end = None
    if not bytewise or options.get("multiline", "true").lower() == "true":
        line_end = "\r" if re.match(r"\r+[^\r\n]", after) else "\n"
    # Spark would hold such a file to the first line break that it sees, and drop all of it as one row.
    if line_end == "\r" and "\n" in before + first:
        raise Unreadable(*MIXED_LINE_ENDS)
    head = None if options.get("header", "").lower() == "false" else above[-1]
    return CsvLayout(
        checks=RowChecks(syntax, dialect.names, head, options),
        typing=typing_of(options, syntax.sep, cells(T.NumericType), dates),
        encoding=encoding,
        bytewise=bytewise,
        drops_first=drops_first,
        line_end=line_end,
        large=sample.largest_size > LARGE_FILE_BYTES,
        end_seen=sample.complete or bool(sample.end),
        titles=frozenset(above[1:] if above and above[0].strip() else above),
    )


def csv_reader(
    layout: CsvLayout, titles: Collection[str], declared: T.StructType, *, unseen: bool, is_lenient: bool
) -> TextReader:
    """`unseen` is for a stored view: each file must be shown to have the header."""
    checks, options = layout.checks, layout.checks.options
    cells = [
        Cell(name, f"get({CELLS}, {at})", typed.dataType if (typed := find(declared, name)) else T.StringType())
        for at, name in enumerate(checks.names)
        if name
    ]
    typing = replace(layout.typing, is_lenient=is_lenient)
    casts, columns = typing.steps(cells)
    fields = [f"_cell{at}" for at in range(len(checks.names))]
    schema = ", ".join(f"{name} STRING" for name in fields)
    given = {key: value for key, value in options.items() if key not in ("delimiter", "charset", "linesep")}
    parser = {
        "emptyvalue": options.get("nullvalue", ""),
        **{key: options[key] for key in _CELL_OPTIONS if key in options},
        "sep": checks.syntax.sep.replace("\\", "\\\\"),
        "quote": checks.syntax.quote,
        "escape": checks.syntax.escape,
        "ignoreleadingwhitespace": str(checks.syntax.padded),
        "unescapedquotehandling": "STOP_AT_DELIMITER",
        "maxcolumns": str(whole_number(options, "maxColumns", MAX_COLUMNS) + 100),
    }
    if unseen:
        pairs = ", ".join(literal(each) for pair in parser.items() for each in pair)
        parsed = f"from_csv({TEXT}, {literal(schema)}, map({pairs}))"
        steps: list[Step] = [
            *checks.rows_from_lines(layout.encoding),
            ["*", f"inline(array({parsed}))"],
            [URI, TEXT, f"array({', '.join(fields)}) AS {CELLS}"],
            *checks.steps(titles, None, end_seen=True),
        ]
        return TextReader("text", given | line_options(layout.encoding), [*steps, *casts], columns)
    if layout.bytewise:
        parser = {key: text.encode(layout.encoding, "namereplace").decode("latin-1") for key, text in parser.items()}
    own = {
        "encoding": "ISO-8859-1" if layout.bytewise else java_name(layout.encoding),
        "header": str(layout.drops_first),
        "multiline": str(layout.line_end is not None),
        "mode": "PERMISSIVE",
        "columnnameofcorruptrecord": RAW,
        "columnpruning": "false",
        "enforceschema": "true",
        # Spark sets this much memory aside for each file.
        "maxcharspercolumn": str(checks.longest_row if layout.large else -1),
    }
    if layout.line_end == "\n":
        # Left to itself, Spark holds the whole file to its first line's end. The CR of a CRLF is trimmed later.
        own["linesep"] = "\n"
    steps = [_decoded(layout, fields), *checks.steps(titles, layout.line_end, end_seen=layout.end_seen), *casts]
    schema = f"{RAW} STRING, {schema}" + "".join(f", _spare{at} STRING" for at in range(_SPARE_COLUMNS))
    options = {"inputbuffersize": str(1 << 16), **given, **parser, **own}
    return TextReader("csv", options, steps, columns, schema, typing.misfits(cells, columns))


def _decoded(layout: CsvLayout, fields: list[str]) -> Step:
    def text(value: str) -> str:
        # The bytes of the other files are validated beforehand.
        value = text_of_latin1(value, layout.encoding) if layout.bytewise else value
        return f"replace({value}, '\\r\\n', '\\n')"

    cells = f"array({', '.join(fields)})"
    is_decoded = f"octet_length({RAW}) = length({RAW})" if layout.bytewise else "TRUE"
    is_plain = f"{is_decoded} AND NOT contains({RAW}, '\\r\\n')"
    # Only a row that fills the spare columns exactly comes without its text.
    overlong = refusal(f"the row that starts with \0 has {_SPARE_COLUMNS} cells too many", "Correct it", "", fields[0])
    return [
        URI,
        f"coalesce(btrim({text(RAW)}, '\\uFEFF\\r\\n'), {overlong}) AS {TEXT}",
        f"IF({is_plain}, {cells}, transform({cells}, _cell -> {text('_cell')})) AS {CELLS}",
    ]
