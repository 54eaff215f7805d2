"""Cells and ranges of a sheet, as Excel writes them."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

_RANGE = re.compile(r"([A-Z]{1,3})([1-9]\d*)?(?::([A-Z]{1,3})([1-9]\d*)?)?", re.ASCII)


class CellRange(NamedTuple):
    """As the bounds of slices. None is open."""

    top: int | None = None
    left: int | None = None
    bottom: int | None = None
    right: int | None = None


def cell_range(text: str) -> CellRange:
    found = _RANGE.fullmatch(text.strip().upper().replace("$", ""))
    if found and (found[2] or found[3]):
        top, left = int(found[2]) - 1 if found[2] else None, column_index(found[1])
        bottom, right = int(found[4]) if found[4] else None, column_index(found[3]) + 1 if found[3] else None
        if (bottom is None or bottom > (top or 0)) and (right is None or right > left):
            return CellRange(top, left, bottom, right)
    raise ValueError("range must go from the top left to the bottom right, as B3:F90, B3:F, B:F and B3 do.")


@cache
def column_index(letters: str) -> int:
    number = 0
    for letter in letters.upper():
        number = number * 26 + ord(letter) - ord("A") + 1
    return number - 1


def address(row: int, column: int) -> str:
    letters = ""
    while column >= 0:
        letters, column = chr(ord("A") + column % 26) + letters, column // 26 - 1
    return f"{letters}{row + 1}"
