"""Finding the table in a sheet: its header and its rows of data, by the rules for CSV."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from dbt_smartlake.config.cell_range import CellRange, address, cell_range
from dbt_smartlake.sources.files.excel.values import Value, text_of
from dbt_smartlake.sources.files.excel.workbook import Sheet, read_sheet
from dbt_smartlake.sources.files.text import header
from dbt_smartlake.sources.files.text.dialect import whole_number
from dbt_smartlake.sources.files.text.limits import MAX_COLUMNS, MAX_TITLE_ROWS, Unreadable
from dbt_smartlake.sources.files.text.syntax import Record, Syntax

#: The rules for CSV look at a row as one text, and errors show it.
_SYNTAX = Syntax(sep=";")
_TOTAL = re.compile(header.total_pattern(_SYNTAX))
_ROWS_JUDGED = MAX_TITLE_ROWS + 10


@dataclass(frozen=True)
class Column:
    name: str
    values: list[Value]
    #: None is NULL.
    texts: list[str | None]


def read_table(content: bytes, options: Mapping[str, str]) -> list[Column]:
    """There is no column if the sheet is empty. Keys of `options` are in lower case."""
    sheet = read_sheet(content, options.get("sheet"))
    return _Table(sheet, options).columns() if sheet else []


class _Table:
    def __init__(self, sheet: Sheet, options: Mapping[str, str]) -> None:
        self._sheet, self._options = sheet, options
        area = cell_range(options["range"]) if "range" in options else CellRange()
        self._starts_at_header = area.top is not None or "skiprows" in options
        self._rows = range(len(sheet.rows))[(area.top or 0) + whole_number(options, "skipRows", 0) : area.bottom]
        self._columns = range(len(sheet.rows[0]) if sheet.rows else 0)[area.left : area.right]
        self._has_end = area.bottom is not None

    def columns(self) -> list[Column]:
        self._refuse_uncalculated()
        records = [self._record(row) for row in self._rows]
        first = next((at for at, record in enumerate(records) if record.filled), None)
        if first is None:
            return []
        has_header = self._options.get("header", "").lower() != "false"
        if has_header and not self._starts_at_header:
            first += header.locate(records[first : first + _ROWS_JUDGED])
        records = self._without_margins([record for record in records[first:] if record.filled])
        if len(self._columns) > MAX_COLUMNS:
            problem = f"The sheet has {len(self._columns):,} columns, and the limit is {MAX_COLUMNS:,}"
            raise Unreadable(problem, "Split it", "range")
        names: Sequence[str | None] = [f"_c{at}" for at in range(len(self._columns))]
        if has_header:
            head, *records = records
            names = header.names_of(head, records, trusted="header" in self._options)
            # In a single column, the name may as well be a value.
            records = [each for each in records if len(names) == 1 or each.text.lower() != head.text.lower()]
        named = {column: name for column, name in zip(self._columns, names, strict=True) if name}
        self._refuse_note(records)
        records = self._without_totals(records, [at for at, name in enumerate(names) if name])
        self._settle_merged({record.line - 1: record for record in records}, list(named))
        return [self._column(name, column, records) for column, name in named.items()]

    def _record(self, row: int) -> Record:
        return _record(row + 1, list(map(text_of, self._sheet.rows[row][self._columns.start : self._columns.stop])))

    def _column(self, name: str, column: int, records: Sequence[Record]) -> Column:
        nulls, at = ("", self._options.get("nullvalue")), column - self._columns.start
        texts = (_cells(record)[at] for record in records)
        values = [self._sheet.rows[record.line - 1][column] for record in records]
        return Column(name, values, [None if text in nulls else text for text in texts])

    def _without_margins(self, records: list[Record]) -> list[Record]:
        used = [at for at in range(len(self._columns)) if any(_cells(record)[at].strip() for record in records)]
        if used[-1] - used[0] + 1 == len(self._columns):
            return records
        kept = slice(used[0], used[-1] + 1)
        self._columns = self._columns[kept]
        return [_record(record.line, _cells(record)[kept]) for record in records]

    def _refuse_uncalculated(self) -> None:
        places = self._sheet.uncalculated
        if found := [(row, column) for row, column in places if row in self._rows and column in self._columns]:
            raise Unreadable(
                f"The cell {address(*min(found))} of '{self._sheet.name}' holds a formula that was never calculated",
                "Open the workbook in Excel and save it, or have it exported with values in place of formulas",
            )

    def _refuse_note(self, records: Sequence[Record]) -> None:
        """In a CSV, such a row has too few cells."""
        last_full = max((at for at, record in enumerate(records) if record.filled > 1), default=len(records))
        for above, record in pairwise([] if self._has_end else records[last_full:]):
            if record.line > above.line + 1 and " " in (note := record.text.strip(_SYNTAX.sep)):
                problem = f"Line {record.line} looks like a note below the table, not data: {note[:80]}"
                raise Unreadable(problem, "Remove it", "range, with the table's last row,")

    def _without_totals(self, records: list[Record], named: Sequence[int]) -> list[Record]:
        if totals := self._options.get("totals"):
            return [record for record in records if totals == "keep" or not _TOTAL.fullmatch(record.text)]
        header.refuse_total(records)
        for record in records:
            if _TOTAL.fullmatch(record.text) and (record is records[-1] or not all(_cells(record)[at] for at in named)):
                problem = f"Line {record.line} looks like a total, not data: {record.text[:80]}"
                raise Unreadable(problem, header.TOTAL_FIX, header.TOTAL_OPTION)
        return records

    def _settle_merged(self, data: Mapping[int, Record], named: Sequence[int]) -> None:
        """A merged label holds for each of its rows, but a merged amount only once."""
        choice, values = self._options.get("mergedcells"), self._sheet.rows
        for (top, left), (bottom, right) in self._sheet.merged:
            if top not in data or left >= len(values[top]) or values[top][left] == "":
                continue
            rows = [row for row in range(top, min(bottom + 1, len(values))) if row in data]
            others = [(row, at) for row in rows for at in named if left <= at <= right and (row, at) != (top, left)]
            if others and not choice:
                raise Unreadable(
                    f"The cells {address(top, left)}:{address(bottom, right)} of '{self._sheet.name}' are merged",
                    "Unmerge them",
                    "mergedCells to repeat, which gives each the value, or to first, which leaves the others NULL,",
                )
            for row, column in others:
                values[row][column] = values[top][left] if choice == "repeat" else ""
                _cells(data[row])[column - self._columns.start] = text_of(values[row][column])


def _record(line: int, cells: list[str]) -> Record:
    return Record(line, _SYNTAX.sep.join(map(str.strip, cells)).replace("\n", " "), cells)


def _cells(record: Record) -> list[str]:
    return record.cells or []
