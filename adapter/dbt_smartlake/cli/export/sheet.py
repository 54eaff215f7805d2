"""Rows as an Excel sheet. A value that Excel would change is written as text, and what does not fit is refused."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.cli.export.columns import flat
from dbt_smartlake.errors import ConfigError, ValidationFailed
from dbt_smartlake.spark._compat import arrow_batches

#: A sheet's limits. One of its rows is the header.
ROWS, COLUMNS, CHARACTERS = 1_048_575, 16_384, 32_767
_DIGITS = 15
#: Excel's calendar has a 29 February 1900, and nothing before that year.
_FIRST_DAY = datetime(1900, 3, 1)
_OTHER_FORMAT = "Write .csv or .parquet instead."
_TIMES = (T.DateType, T.TimestampType, T.TimestampNTZType)


def write_sheet(frame: DataFrame, path: Path) -> int:
    try:
        import xlsxwriter
    except ImportError:
        raise ConfigError(
            "Writing Excel files needs the extra xlsx. Run pip install '.[xlsx]' in a checkout of dbt-smartlake."
        ) from None
    fields = frame.schema.fields
    if len(fields) > COLUMNS:
        raise ValidationFailed(f"A sheet holds {COLUMNS:,} columns, and the query has {len(fields):,}.", _OTHER_FORMAT)
    batches = list(arrow_batches(flat(frame.limit(ROWS + 1), lambda kind: isinstance(kind, T.BooleanType))))
    rows: int = sum(batch.num_rows for batch in batches)
    if rows > ROWS:
        raise ValidationFailed(f"A sheet holds {ROWS:,} rows below its header, and the query has more.", _OTHER_FORMAT)
    with TemporaryDirectory() as scratch:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        try:
            _Sheet(book, fields).fill(batches)
        finally:
            try:
                book.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None
    return rows


class _Sheet:
    def __init__(self, book: Any, fields: Sequence[T.StructField]) -> None:
        self._sheet, self._fields = book.add_worksheet(), fields
        self._format = functools.cache(lambda code: book.add_format({"num_format": code}))

    def fill(self, batches: Sequence[pyarrow.Table]) -> None:
        self._sheet.freeze_panes(1, 0)
        for column, field in enumerate(self._fields):
            # In too narrow a column, Excel shows #### for a number or a date.
            self._sheet.set_column(column, column, 20)
            self._text(0, column, field.name)
        rows = (row for batch in batches for row in zip(*(each.to_pylist() for each in batch.columns), strict=True))
        for at, row in enumerate(rows, 1):
            for column, value in enumerate(row):
                if value is not None:
                    self._cell(at, column, value)

    def _cell(self, row: int, column: int, value: str | bool) -> None:
        kind = self._fields[column].dataType
        if isinstance(value, bool):
            self._sheet.write_boolean(row, column, value)
        elif isinstance(kind, T.NumericType) and _fits(Decimal(value), kind):
            self._sheet.write_number(row, column, float(value), self._format(_number_format(kind)))
        elif isinstance(kind, _TIMES) and (time := _time(value)):
            code = "yyyy-mm-dd" if isinstance(kind, T.DateType) else "yyyy-mm-dd hh:mm:ss"
            self._sheet.write_datetime(row, column, time, self._format(code))
        else:
            self._text(row, column, value)

    def _text(self, row: int, column: int, text: str) -> None:
        if len(text) > CHARACTERS // 2 and len(text.encode("utf-16-le")) > 2 * CHARACTERS:
            raise ValidationFailed(
                f"A cell holds {CHARACTERS:,} characters, and row {row} has more in {self._fields[column].name[:100]}.",
                f"Cut it with left(). Or {_OTHER_FORMAT.lower()}",
            )
        # Excel reads _x0041_ as A. XlsxWriter escapes that, but not where two of them share an underscore.
        parts = re.split(r"(?<=_x[0-9A-Fa-f]{4}_)(?=x[0-9A-Fa-f]{4}_)", text)
        if len(parts) > 1:
            parts = [text[0], parts[0][1:], *parts[1:]]
        # With this format it also stays text when someone edits the cell.
        write = self._sheet.write_rich_string if len(parts) > 1 else self._sheet.write_string
        write(row, column, *parts, self._format("@"))


def _fits(number: Decimal, kind: T.DataType) -> bool:
    if not number.is_finite():
        return False
    if isinstance(kind, T.FloatType | T.DoubleType):
        return not number or abs(number.adjusted()) < 308
    digits = "".join(map(str, number.as_tuple().digits)).rstrip("0")
    return len(digits) <= _DIGITS and number.adjusted() < _DIGITS


def _number_format(kind: T.DataType) -> str:
    """General would show a whole number of twelve digits as 1.23457E+11."""
    if isinstance(kind, T.IntegralType):
        return "0"
    return f"{0:.{kind.scale}f}" if isinstance(kind, T.DecimalType) and kind.scale <= 6 else "General"


def _time(text: str) -> datetime | None:
    """To the millisecond, which is as far as Excel goes. None for a day that its calendar lacks."""
    whole, _, fraction = text.partition(".")
    with suppress(ValueError):
        time = datetime.fromisoformat(whole).replace(microsecond=1000 * int(fraction.ljust(3, "0")[:3]))
        return time if time >= _FIRST_DAY else None
    return None
