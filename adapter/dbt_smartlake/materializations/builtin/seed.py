"""A seed's CSV, loaded exactly: its cells travel as text through Arrow, and Spark casts them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import agate
import pyarrow
from pyspark.sql import types as T

from dbt_smartlake.delta.schema.required_columns import declared_schema
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.materializations.builtin.node import BuiltinNode, CompilationFailed
from dbt_smartlake.sources.files.text.casts import MOMENTS, NUMBERS, SPACERS, Cell, typing_of
from dbt_smartlake.sources.files.text.dialect import Dialect, sniff_csv
from dbt_smartlake.sources.files.text.header import QUOTE_FIX
from dbt_smartlake.sources.files.text.limits import MAX_ROW_CHARACTERS, Unreadable, about
from dbt_smartlake.sources.files.text.reader import nested
from dbt_smartlake.spark.session import Session, spark_errors
from dbt_smartlake.sql.quoting import literal, select_list

# A leading zero or a plus sign marks a code, such as a postcode or a phone number, which stays text.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})?")
_ZONE = r"Z|[-+](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?"
_MOMENT = re.compile(rf"(\d{{4}}-\d\d-\d\d)(?:[T ](\d\d:\d\d:\d\d)(?:\.\d{{1,6}})?(?:{_ZONE})?)?", re.ASCII)
_MAX_PRECISION = 38
#: How many of a seed's rows `dbt seed --show` picks from.
_SAMPLE = 100


@dataclass
class SeedColumn:
    name: str
    data_type: str
    cells: list[str | None]
    #: Whether the user gave the type, so that the cells may be spelt in any usual way, or not fit.
    declared: bool


@dataclass(frozen=True)
class Seed:
    file_name: str
    columns: list[SeedColumn]
    sep: str

    def query(self, session: Session) -> str:
        """Send the cells to Spark. The query reads them, typed, until the session is reset."""
        given = {each.name: each.data_type for each in self.columns if each.declared}
        declared = {field.name: field.dataType for field in declared_schema(session, given, "column_types")}
        texts = {f"c{at}": each for at, each in enumerate(self.columns)}
        table = pyarrow.table({key: pyarrow.array(each.cells, pyarrow.string()) for key, each in texts.items()})
        schema = T.StructType([T.StructField(key, T.StringType()) for key in texts])
        with spark_errors():
            view = session.view(session.spark.createDataFrame(table, schema), "seed")

        def written(kinds: type | tuple[type, ...]) -> Iterator[str]:
            columns = (each for each in self.columns if isinstance(declared.get(each.name), kinds))
            return (cell for each in columns for cell in each.cells if cell)

        # Declared types are read as a source's are.
        typing = typing_of({}, self.sep, written(T.NumericType), written(MOMENTS))
        cells = [Cell(each.name, key, declared.get(each.name, T.StringType())) for key, each in texts.items()]
        steps, values = replace(typing, seed=literal(self.file_name)).steps(cells)
        casts = {each.name: f"CAST({values[each.name]} AS {each.data_type})" for each in self.columns}
        # One file for a small table, in the CSV's order.
        return f"SELECT /*+ COALESCE(1) */ {select_list(casts)} FROM ({nested(f'SELECT * FROM {view}', steps)})"


def send(node: BuiltinNode, path: Path) -> tuple[str, int, agate.Table]:
    """Gives a query for the seed's rows, their number, and the first of them."""
    types, encoding = node.config.get("column_types") or {}, str(node.config.get("encoding") or "UTF-8")
    seed = read_seed(path, types, node.config.get("delimiter", ","), encoding)
    sample = agate.Table(
        list(zip(*(column.cells[:_SAMPLE] for column in seed.columns), strict=True)),
        [column.name for column in seed.columns],
        [agate.Text(cast_nulls=False)] * len(seed.columns),
    )
    return seed.query(node.lake.session), len(seed.columns[0].cells), sample


def read_seed(path: Path, column_types: Mapping[str, str], delimiter: str = ",", encoding: str = "UTF-8") -> Seed:
    if len(delimiter) != 1:
        raise CompilationFailed(f"{path.name}: delimiter must be one character, not {delimiter!r}.", "Correct it.")
    texts, sep = read_rows(path, delimiter, encoding, "set encoding in the seed's config")
    # A folder's column_types reach all of its seeds, so a name that this one lacks is no error.
    declared = {name.lower(): data_type for name, data_type in column_types.items()}
    columns = [_column(name, cells, declared.get(name.lower())) for name, cells in texts.items()]
    if sep != ",":
        _read_decimal_commas(columns, sep)
    return Seed(path.name, columns, sep)


def read_rows(
    path: Path, delimiter: str = ",", encoding: str = "UTF-8", option: str = ""
) -> tuple[dict[str, list[str]], str]:
    """Each column's cells as text, and their separator. `option` says how the user names an encoding."""
    # dbt gives a comma where the user gave nothing.
    sep = {} if delimiter == "," else {"sep": delimiter}
    try:
        with about(path.name):
            dialect = sniff_csv(path.read_bytes(), True, {"encoding": encoding, **sep})
            rows = _rows(dialect)
    except Unreadable as error:
        fix = f"{error.fix}, or {option}" if error.option == "encoding" else error.fix
        raise ValidationFailed(f"{error.problem}.", f"{fix}.") from None
    return {name: [row[at] for row in rows] for at, name in enumerate(dialect.names) if name}, dialect.syntax.sep


def _rows(dialect: Dialect) -> list[list[str]]:
    names, records = dialect.names, list(dialect.records())
    last = max(at for at, name in enumerate(names) if name)
    unnamed = [at for at, name in enumerate(names) if not name]
    while records and not records[-1].text.strip(" \t\x1a"):
        records.pop()
    rows, end = [], max((record.line for record in records if record.filled), default=0)
    for record in records:
        cells = record.cells
        if cells is None:
            raise Unreadable(f"Line {record.line}: a quote is misplaced, or the file is cut off", QUOTE_FIX)
        if len(record.text) > MAX_ROW_CHARACTERS:
            column = names[min(cells.index(max(cells, key=len)), last)]
            problem = f"the cell in the column {column} takes a row past the limit of {MAX_ROW_CHARACTERS:,} characters"
            raise Unreadable(f"Line {record.line}: {problem}: {record.text[:80]}…", "Shorten it")
        # A blank line is a NULL where there is one column, and no row otherwise.
        # Bare separators are a row of NULLs, as in dbt, but not below the last values, where Excel leaves them.
        is_row = record.filled or (len(cells) == len(names) and record.line < end)
        if len(names) > 1 and (not is_row or (dialect.above and record.text == dialect.above[-1].text)):
            continue
        if not last < len(cells) <= len(names) or any("".join(cells[at : at + 1]).strip() for at in unnamed):
            where = f"before the column {names[len(cells)]}" if len(cells) <= last else f"past the column {names[last]}"
            raise Unreadable(
                f"Line {record.line}: {len(cells)} cells, but the header has {len(dialect.header)}. "
                f"The row ends {where}: {record.text[:200]}",
                f'Give each row one cell per column, and put "quotes" around cells that hold {dialect.syntax.sep!r}',
            )
        rows.append(cells)
    return rows


def _column(name: str, texts: list[str], declared: str | None) -> SeedColumn:
    # As everywhere in dbt, the word null is NULL; declaring the column as text keeps the word.
    is_text = declared is not None and declared.lower().startswith(("string", "varchar", "char"))
    nulls = ("",) if is_text else ("", "null", "NULL")
    cells = [None if text in nulls else text for text in texts]
    return SeedColumn(name, declared or infer_type([cell for cell in set(cells) if cell]), cells, bool(declared))


def _read_decimal_commas(columns: list[SeedColumn], sep: str) -> None:
    """Where commas do not separate cells they may mark fractions, and 1.234 may then be a thousand."""
    values = {each.name: [cell for cell in each.cells if cell] for each in columns}
    fit = {name: {mark for mark in ".," if all(map(NUMBERS[mark].fullmatch, cells))} for name, cells in values.items()}
    marks = {mark for fitting in fit.values() if len(fitting) == 1 for mark in fitting}
    for column in columns:
        fitting = set() if column.declared else fit[column.name]
        if fitting == {","} or (len(fitting) == 2 and marks == {","}):
            cells = [cell and re.sub(f"[.{SPACERS}]", "", cell).replace(",", ".") for cell in column.cells]
            if any(re.search("[.,]", cell) for cell in values[column.name]):
                column.data_type = infer_type([cell for cell in cells if cell])
                column.cells = column.cells if column.data_type == "string" else cells
        elif len(fitting) == 2 and marks != {"."} and (marks or sep == ";") and "." in "".join(values[column.name]):
            column.data_type = "string"


def infer_type(values: Sequence[str]) -> str:
    """The type that holds every value without loss, which is text when no other does."""
    if not values:
        return "string"
    if all(value.lower() in ("true", "false") for value in values):
        return "boolean"
    if all(map(_NUMBER.fullmatch, values)):
        whole = max(len(value.lstrip("-").partition(".")[0]) for value in values)
        scale = max(len(value.partition(".")[2]) for value in values)
        if whole + scale > _MAX_PRECISION:
            return "string"
        if scale == 0 and all(-(2**63) <= int(value) < 2**63 for value in values):
            return "bigint"
        return f"decimal({max(whole + scale, 18)},{scale})"
    if all(map(_FLOAT.fullmatch, values)):
        return "double" if all(Decimal(repr(float(value))) == Decimal(value) for value in values) else "string"
    if all(map(_is_moment, values)):
        return "timestamp" if any(":" in value for value in values) else "date"
    return "string"


def _is_moment(value: str) -> bool:
    found = _MOMENT.fullmatch(value)
    try:
        return bool(found and datetime.fromisoformat(f"{found[1]} {found[2] or '00:00'}"))
    except ValueError:
        return False
