"""Small Excel workbooks."""

from __future__ import annotations

import io
import re
from datetime import date
from typing import Any, NamedTuple
from zipfile import ZipFile

import xlsxwriter


class Formatted(NamedTuple):
    value: Any
    code: str


class Formula(NamedTuple):
    result: Any


def workbook(rows=(), *, merged=(), hidden=(), date_1904=False, **sheets):
    """`rows` are those of the sheet Data. None is an empty cell, and `merged` has ranges such as A2:A3."""
    saved = io.BytesIO()
    options = {"in_memory": True, "date_1904": date_1904, "default_date_format": "dd.mm.yyyy"}
    with xlsxwriter.Workbook(saved, options) as book:
        for name, own in {"Data": rows, **sheets}.items():
            sheet = book.add_worksheet(name)
            if name in hidden:
                sheet.hide()
            for area in merged:
                sheet.merge_range(area, "")
            for row, cells in enumerate(own):
                for column, cell in enumerate(cells):
                    if isinstance(cell, Formula):
                        sheet.write_formula(row, column, "=A1", None, cell.result)
                    elif isinstance(cell, Formatted):
                        sheet.write(row, column, cell.value, book.add_format({"num_format": cell.code}))
                    elif isinstance(cell, date):
                        sheet.write_datetime(row, column, cell)
                    else:
                        sheet.write(row, column, cell)
    return saved.getvalue()


def rewritten(content, pattern, replacement):
    """With the first sheet's XML as another program would write it."""
    saved = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as old, ZipFile(saved, "w") as new:
        for name in old.namelist():
            part = old.read(name).decode()
            new.writestr(name, re.sub(pattern, replacement, part) if name.endswith("sheet1.xml") else part)
    return saved.getvalue()
