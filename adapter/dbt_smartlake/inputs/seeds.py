"""A seed's CSV, loaded exactly: its cells travel as text through Arrow, and Spark casts them."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from pathlib import Path

from dbt_smartlake.engine.session import Session, spark_errors
from dbt_smartlake.errors import ConfigError, LoadRefused
from dbt_smartlake.sql import quote

# A leading zero or a plus sign marks a code, such as a postcode or a phone number, which stays text.
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(?:\.([0-9]+))?")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]{1,2})?|[eE][-+][0-9]{1,2})?")
_ZONE = r"Z|[-+](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?"
_MOMENT = re.compile(rf"(\d{{4}}-\d\d-\d\d)(?:[T ](\d\d:\d\d:\d\d)(?:\.\d{{1,6}})?(?:{_ZONE})?)?", re.ASCII)
_MAX_PRECISION = 38


@dataclass(frozen=True)
class SeedColumn:
    name: str
    data_type: str
    cells: list[str | None]


@dataclass(frozen=True)
class Seed:
    columns: list[SeedColumn]

    @property
    def row_count(self) -> int:
        return len(self.columns[0].cells)

    def query(self, session: Session) -> str:
        """Send the cells to Spark. The query reads them, typed, until the session is reset."""
        import pyarrow
        from pyspark.sql.types import StringType, StructField, StructType

        cells = {f"c{index}": pyarrow.array(each.cells, pyarrow.string()) for index, each in enumerate(self.columns)}
        schema = StructType([StructField(name, StringType()) for name in cells])
        with spark_errors():
            frame = session.spark.createDataFrame(pyarrow.table(cells), schema)
        casts = (f"CAST(c{index} AS {each.data_type}) AS {quote(each.name)}" for index, each in enumerate(self.columns))
        # One file for a small table, in the CSV's order.
        return f"SELECT /*+ COALESCE(1) */ {', '.join(casts)} FROM {session.view(frame, 'seed')}"


def read_seed(path: Path, column_types: Mapping[str, str], delimiter: str = ",") -> Seed:
    header, rows = _read(path, delimiter)
    # A folder's column_types reach all of its seeds, so a name that this one lacks is no error.
    declared = {name.lower(): data_type for name, data_type in column_types.items()}
    return Seed(
        [_column(name, [row[index] for row in rows], declared.get(name.lower())) for index, name in enumerate(header)]
    )


def _read(path: Path, delimiter: str) -> tuple[list[str], list[list[str]]]:
    if len(delimiter) != 1:
        raise ConfigError(f"{path.name}: delimiter must be one character, not {delimiter!r}.")
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, strict=True)
        try:
            header = _header(path, next(filter(None, reader), []))
            rows = []
            for row in reader:
                if row and len(row) != len(header):
                    raise LoadRefused(
                        f"{path.name}, line {reader.line_num}: {len(row)} cells, but the header has {len(header)}.",
                        f'Give each row one cell per column, and put "quotes" around cells that hold {delimiter!r}.',
                    )
                # A blank line is a NULL where there is one column, and no row otherwise.
                if row or len(header) == 1:
                    rows.append(row or [""])
        except UnicodeDecodeError:
            raise LoadRefused(f"{path.name} is not UTF-8.", "Save it as UTF-8.") from None
        except csv.Error as error:
            raise LoadRefused(
                f"{path.name}, line {reader.line_num}: {error}.",
                'Close each quoted cell, and write a quote inside one as "".',
            ) from None
    return header, rows


def _header(path: Path, cells: list[str]) -> list[str]:
    names = [cell.strip() for cell in cells]
    remedy = "Start the file with a row that gives each column a name of its own."
    if not names:
        raise LoadRefused(f"{path.name} is empty.", remedy)
    if "" in names:
        raise LoadRefused(f"{path.name}: column {names.index('') + 1} has no name.", remedy)
    name, count = Counter(map(str.lower, names)).most_common(1)[0]
    if count > 1:
        raise LoadRefused(f"{path.name}: {count} columns are named {name}.", remedy)
    return names


def _column(name: str, texts: list[str], declared: str | None) -> SeedColumn:
    # As everywhere in dbt, the word null is NULL; declaring the column as text keeps the word.
    is_text = declared is not None and declared.lower().startswith(("string", "varchar", "char"))
    nulls = ("",) if is_text else ("", "null", "NULL")
    cells = [None if text in nulls else text for text in texts]
    return SeedColumn(name, declared or infer_type([cell for cell in set(cells) if cell is not None]), cells)


def infer_type(values: Sequence[str]) -> str:
    """The type that holds every value without loss, which is text when no other does."""
    if not values:
        return "string"
    if all(value.lower() in ("true", "false") for value in values):
        return "boolean"
    if numbers := _match_all(_NUMBER.fullmatch, values):
        whole = max(len(number[1]) for number in numbers)
        scale = max(len(number[2] or "") for number in numbers)
        if whole + scale > _MAX_PRECISION:
            return "string"
        if scale == 0 and all(-(2**63) <= int(value) < 2**63 for value in values):
            return "bigint"
        return f"decimal({max(whole + scale, 18)},{scale})"
    if _match_all(_FLOAT.fullmatch, values):
        return "double" if all(Decimal(repr(float(value))) == Decimal(value) for value in values) else "string"
    if moments := _match_all(_moment, values):
        return "timestamp" if any(moment[2] for moment in moments) else "date"
    return "string"


def _match_all(match: Callable[[str], re.Match[str] | None], values: Sequence[str]) -> list[re.Match[str]]:
    """Every value's match, or nothing if one does not match."""
    matches = []
    for value in values:
        found = match(value)
        if found is None:
            return []
        matches.append(found)
    return matches


def _moment(value: str) -> re.Match[str] | None:
    found = _MOMENT.fullmatch(value)
    try:
        if found:
            date.fromisoformat(found[1])
            time.fromisoformat(found[2] or "00:00")
    except ValueError:
        return None
    return found
