"""A sheet's table as text for Spark, and the steps that give its columns their declared types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import pyarrow
from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.sources.files.excel.table import Column
from dbt_smartlake.sources.files.excel.values import Padded, Value, is_number
from dbt_smartlake.sources.files.text.casts import MOMENTS, Cell, Typing, typing_of
from dbt_smartlake.sources.files.text.reader import URI, TextReader


@dataclass(frozen=True)
class SheetLayout:
    """What sheets must share to be read in one go."""

    names: tuple[str, ...]
    #: For what was typed in as text. Excel's own numbers and dates have one spelling, whatever the options say.
    typing: Typing
    #: The columns that hold such numbers or dates, and are declared as that.
    native: frozenset[int]
    #: The columns that hold anything else, or nothing.
    spelt: frozenset[int]


def sheet_texts(
    columns: Sequence[Column], declared: T.StructType, options: Mapping[str, str]
) -> tuple[SheetLayout, pyarrow.Table]:
    native: dict[int, list[str | None]] = {}
    spelt: dict[int, list[str | None]] = {}
    kinds = [_kind(declared, column.name) for column in columns]
    for at, (column, kind) in enumerate(zip(columns, kinds, strict=True)):
        texts = column.texts
        if isinstance(kind, (T.NumericType, *MOMENTS)):
            own = [text and _native(value, text, kind) for value, text in zip(column.values, texts, strict=True)]
            if any(own):
                native[at], texts = own, [None if taken else text for taken, text in zip(own, texts, strict=True)]
        if at not in native or any(texts):
            spelt[at] = texts

    def written(wanted: type | tuple[type, ...]) -> list[str]:
        return [text for at, texts in spelt.items() if isinstance(kinds[at], wanted) for text in texts if text]

    # Nothing shows the language of the sheet, so a text such as 1.234 is as unclear as between semicolons.
    typing = typing_of(options, ";", written(T.NumericType), written(MOMENTS))
    fields = {f"_native{at}": texts for at, texts in native.items()} | {
        f"_cell{at}": texts for at, texts in spelt.items()
    }
    return (
        SheetLayout(tuple(column.name for column in columns), typing, frozenset(native), frozenset(spelt)),
        pyarrow.table({name: pyarrow.array(texts, pyarrow.string()) for name, texts in fields.items()}),
    )


def sheet_reader(layout: SheetLayout, declared: T.StructType, is_lenient: bool) -> TextReader:
    def cells(prefix: str, places: frozenset[int]) -> list[Cell]:
        return [Cell(layout.names[at], f"{prefix}{at}", _kind(declared, layout.names[at])) for at in sorted(places)]

    natives, spelt = cells("_native", layout.native), cells("_cell", layout.spelt)
    exact, typing = (replace(each, is_lenient=is_lenient) for each in (typing_of({"decimal": "."}), layout.typing))
    first, typed = exact.steps(natives)
    # Both conversions give their columns the same names.
    between = [URI, *(cell.text for cell in spelt), *(f"{typed[cell.name]} AS {cell.text}" for cell in natives)]
    between.append(f"{exact.misfits(natives, typed) or 'NULL'} AS _misfits")
    second, columns = typing.steps(spelt)
    misfits = f"map_concat(_misfits, {typing.misfits(spelt, columns)})" if is_lenient else None
    for cell in natives:
        columns[cell.name] = f"coalesce({cell.text}, {columns.get(cell.name, 'NULL')})"
    ordered = {name: columns[name] for name in layout.names}
    return TextReader("xlsx", {}, [*first, between, *second], ordered, misfits=misfits)


def _kind(declared: T.StructType, name: str) -> T.DataType:
    return field.dataType if (field := find(declared, name)) else T.StringType()


def _native(value: Value, text: str, kind: T.DataType) -> str | None:
    if isinstance(kind, MOMENTS):
        return text if isinstance(value, date) else None
    if not is_number(value):
        return None
    if isinstance(value, Padded):
        return str(int(value))
    return repr(value) if isinstance(kind, T.DoubleType) else text
