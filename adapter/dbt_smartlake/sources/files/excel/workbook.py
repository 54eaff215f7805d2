"""Opening a workbook, choosing its sheet, and taking the values of that sheet's cells."""

from __future__ import annotations

import io
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, time
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile, ZipFile

from dbt_smartlake.config.base import did_you_mean
from dbt_smartlake.config.cell_range import address
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sources.files.excel.markup import WORKBOOK, Markup, Package, Place
from dbt_smartlake.sources.files.excel.values import Value, padded
from dbt_smartlake.sources.files.text.limits import Unreadable

#: Of the file that Excel keeps beside an open workbook.
LOCK_PREFIX = "~$"
#: python-calamine sets memory aside for the empty cells too, and ends the process if there is none.
MAX_CELLS = 20_000_000
#: Spark Connect sends no larger value.
MAX_BYTES = 100 << 20

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
_SAVE = "Save it as an Excel workbook (.xlsx), or narrow external.location, as in landing/*.xlsx"
_DAMAGE = (BadZipFile, zlib.error, EOFError, ParseError, ExpatError, KeyError, ValueError, NotImplementedError)


@dataclass(frozen=True)
class Sheet:
    name: str
    #: From A1 on, and all of one length. An empty cell is an empty text.
    rows: list[list[Value]]
    #: The first and the last cell of each.
    merged: list[tuple[Place, Place]]
    uncalculated: set[Place]


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Unreadable(f"The workbook is over the limit of {MAX_BYTES >> 20} MB", "Split it, or save it as CSV")


def read_sheet(content: bytes, wanted: str | None) -> Sheet | None:
    """None if no sheet is named and none has a value."""
    try:
        import python_calamine as calamine
    except ImportError:
        raise ConfigError(
            "Reading Excel files needs the extra xlsx. Run pip install '.[xlsx]' in a checkout of dbt-smartlake."
        ) from None
    try:
        package = _package(content)
        with calamine.load_workbook(io.BytesIO(content)) as book:
            hidden = {
                each.name: each.visible != calamine.SheetVisibleEnum.Visible
                for each in book.sheets_metadata
                if each.typ == calamine.SheetTypeEnum.WorkSheet
            }
            name = _only_sheet(package, hidden) if wanted is None else _named_sheet(wanted, hidden)
            if name is None:
                return None
            markup = package.markup(name)
            _check_extent(name, markup)
            sheet = book.get_sheet_by_name(name)
            rows = _completed(sheet.to_python(skip_empty_area=False), markup)
            return Sheet(name, rows, sheet.merged_cell_ranges or [], markup.uncalculated)
    except OverflowError:
        raise Unreadable("A cell is formatted as a duration, and is too large for one", "Correct it") from None
    except (calamine.CalamineError, *_DAMAGE) as error:
        raise Unreadable(f"The workbook is cut off or damaged ({error})", "Get the file again") from None


def _package(content: bytes) -> Package:
    if content.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in content:
            raise Unreadable("The workbook is encrypted", "Save it without a password or a sensitivity label")
        raise Unreadable("The file is in Excel's old format, .xls, or is cut off", _SAVE)
    if not content.startswith(b"PK"):
        raise Unreadable("The file is no Excel workbook, but perhaps CSV or HTML", _SAVE)
    archive = ZipFile(io.BytesIO(content))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise Unreadable("The file is an encrypted zip archive", "Unpack it")
    if WORKBOOK not in archive.namelist():
        raise Unreadable("The file is no .xlsx workbook, but perhaps .xlsb, .ods or a zip archive", _SAVE)
    if member := archive.testzip():
        raise BadZipFile(f"{member} does not match its checksum")
    return Package(archive)


def _only_sheet(package: Package, hidden: Mapping[str, bool]) -> str | None:
    filled = {name: is_hidden for name, is_hidden in hidden.items() if package.has_values(name)}
    if len(filled) > 1 or any(filled.values()):
        problem = f"It is not clear which sheet to read, since the workbook has {_listed(filled)}"
        raise Unreadable(problem, "Name one as sheet in the source's external")
    return next(iter(filled), None)


def _named_sheet(wanted: str, hidden: Mapping[str, bool]) -> str:
    if wanted in hidden:
        return wanted
    alike = [name for name in hidden if name.strip().lower() == wanted.strip().lower()]
    if len(alike) != 1:
        problem = f"The workbook has no sheet '{wanted}', but {_listed(hidden)}"
        raise Unreadable(problem, f"{did_you_mean(wanted, hidden)} Correct sheet in the source's external".lstrip())
    return alike[0]


def _listed(hidden: Mapping[str, bool]) -> str:
    return ", ".join(f"'{name}'{' (hidden)' if is_hidden else ''}" for name, is_hidden in hidden.items())


def _check_extent(name: str, markup: Markup) -> None:
    if markup.height * markup.width > MAX_CELLS:
        last = address(markup.height - 1, markup.width - 1)
        problem = f"The sheet '{name}' reaches to {last}, which is over the limit of {MAX_CELLS:,} cells"
        raise Unreadable(problem, "Delete stray cells far from the table, or save it as CSV")


def _completed(rows: list[list[Value]], markup: Markup) -> list[list[Value]]:
    rows += [[] for _ in range(markup.height - len(rows))]
    for cells in rows:
        cells += [""] * (markup.width - len(cells))
    for (row, column), error in markup.errors.items():
        rows[row][column] = error
    for (row, column), text in markup.written.items():
        value = rows[row][column]
        if isinstance(value, float) and text.lstrip("-").isdecimal():
            rows[row][column] = int(text)
        # The calendar that starts in 1900 has no days before it, and its day 60 is a February 29 that never was.
        elif isinstance(value, time) or (isinstance(value, date) and (value.year == 1900 or text != "60")):
            rows[row][column] = float(text)
    for (row, column), padding in markup.paddings.items():
        value = rows[row][column]
        if isinstance(value, int | float) and value >= 0 and value % 1 == 0:
            rows[row][column] = padded(int(value), padding)
    return rows
