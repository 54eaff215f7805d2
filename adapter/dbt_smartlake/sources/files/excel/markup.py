"""What a workbook's XML says and python-calamine does not pass on.

It gives an empty text for an error and for a formula without a result, rounds long integers, and has no formats.
"""

from __future__ import annotations

import posixpath
import re
from dataclasses import dataclass, field
from xml.etree import ElementTree
from xml.parsers import expat
from zipfile import ZipFile

from dbt_smartlake.config.cell_range import column_index

WORKBOOK = "xl/workbook.xml"
_STYLES = "xl/styles.xml"
_PADDING = re.compile(r"0[-0 /]*0")
#: Integers that a double may not hold, and the numbers that are no day if they are formatted as one.
_KEPT_AS_WRITTEN = re.compile(r"\d{16,}|-.*|60")
_HAS_VALUE = re.compile(rb"<(?:\w+:)?(?:v|is|f)[\s>]")

#: Row and column, from 0.
Place = tuple[int, int]


@dataclass
class Markup:
    height: int = 0
    width: int = 0
    errors: dict[Place, str] = field(default_factory=dict)
    #: Formulas whose result is not in the file.
    uncalculated: set[Place] = field(default_factory=set)
    #: Formats such as 00000.
    paddings: dict[Place, str] = field(default_factory=dict)
    #: Some numbers, as the file spells them.
    written: dict[Place, str] = field(default_factory=dict)


class Package:
    def __init__(self, archive: ZipFile) -> None:
        self._archive, self._workbook = archive, ElementTree.fromstring(archive.read(WORKBOOK))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.attrib["Id"]: posixpath.join("/xl", link.attrib["Target"]) for link in links}
        members = {name.lower(): name for name in archive.namelist()}
        self._parts = {
            sheet.attrib["name"]: members[posixpath.normpath(targets[link]).lstrip("/").lower()]
            for sheet in self._workbook.iterfind("{*}sheets/{*}sheet")
            for key, link in sheet.attrib.items()
            if key.endswith("}id") and link
        }

    def has_values(self, sheet: str) -> bool:
        return bool(_HAS_VALUE.search(self._archive.read(self._parts[sheet])))

    def markup(self, sheet: str) -> Markup:
        cells, parser = _Cells(self._paddings()), expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = cells.start, cells.end
        parser.CharacterDataHandler = cells.texts.append
        with self._archive.open(self._parts[sheet]) as part:
            parser.ParseFile(part)
        # XlsxWriter, and so pandas, gives each formula the result 0 and asks Excel to calculate it.
        asked = (each.get("fullCalcOnLoad") for each in self._workbook.iterfind("{*}calcPr"))
        if {"1", "true"}.intersection(asked) and not cells.has_other_results:
            cells.found.uncalculated.update(cells.zero_results)
        return cells.found

    def _paddings(self) -> dict[str, str]:
        """By the number of the style."""
        if _STYLES not in self._archive.namelist():
            return {}
        styles = ElementTree.fromstring(self._archive.read(_STYLES))
        codes = {
            each.get("numFmtId"): re.sub(r'\[\$-\w+\]|["\\]|;.*', "", each.get("formatCode", ""))
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        used = (codes.get(each.get("numFmtId"), "") for each in styles.iterfind("{*}cellXfs/{*}xf"))
        return {str(at): code for at, code in enumerate(used) if _PADDING.fullmatch(code)}


class _Cells:
    """Follows the parser through a sheet. A row or a cell without an address comes next to the last."""

    def __init__(self, paddings: dict[str, str]) -> None:
        self.found = Markup()
        self.texts: list[str] = []
        self.zero_results: list[Place] = []
        self.has_other_results = False
        self._paddings, self._row, self._column = paddings, -1, -1
        self._cell: dict[str, str] = {}
        self._value: str | None = None
        self._is_formula = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.texts.clear()
        tag = tag.rpartition(":")[2]
        if tag == "c":
            self._cell, self._value, self._is_formula = attributes, None, False
            if address := attributes.get("r"):
                letters = address.rstrip("0123456789")
                self._row, self._column = int(address[len(letters) :]) - 1, column_index(letters)
            else:
                self._column += 1
        elif tag == "f":
            self._is_formula = True
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 2)) - 1, -1

    def end(self, tag: str) -> None:
        tag = tag.rpartition(":")[2]
        if tag in ("v", "is"):
            self._value = "".join(self.texts)
        elif tag == "c" and (self._value is not None or self._is_formula):
            self._note((self._row, self._column), self._cell.get("t", "n"), self._value)

    def _note(self, place: Place, kind: str, value: str | None) -> None:
        found = self.found
        found.height, found.width = max(found.height, place[0] + 1), max(found.width, place[1] + 1)
        if self._is_formula:
            if value is None or (not value and kind not in ("str", "inlineStr")):
                found.uncalculated.add(place)
            elif value == "0" and kind == "n":
                self.zero_results.append(place)
            else:
                self.has_other_results = True
        if kind == "e":
            found.errors[place] = value or "#VALUE!"
        elif kind == "n" and value:
            if padding := self._paddings.get(self._cell.get("s", "0")):
                found.paddings[place] = padding
            if _KEPT_AS_WRITTEN.fullmatch(value):
                found.written[place] = value
