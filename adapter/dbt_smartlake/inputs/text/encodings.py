"""Telling a file's encoding from its first bytes."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass

from dbt_smartlake.errors import ConfigError
from dbt_smartlake.inputs.text.limits import Unreadable

#: On bytes read as Latin-1, in Python and Java: bytes that Windows-1252 lacks, a word in another script, or UTF-8.
NOT_WESTERN = r"[\x81\x8d\x8f\x90\x9d]|[\xa1-\xff][\x80-\xff]{2}[\xa1-\xff]|[\xc2\xc3][\x80-\xbf]"
#: Each row is UTF-8 where it is valid as such, and Windows-1252 otherwise.
EITHER = "either"
FIX, OPTION = "Save it as UTF-8", "encoding"

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_NO_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF",
    b"\x1f\x8b": "gzipped, but its name does not end in .gz",
}


@dataclass(frozen=True)
class Decoded:
    text: str
    #: Python's name for it, or EITHER.
    encoding: str
    #: As an option would spell it, unless it needs none.
    shown: str | None = None


def decode(sample: bytes, complete: bool, given: str | None) -> Decoded:
    for start, what in _NO_TEXT.items():
        if sample.startswith(start):
            raise Unreadable(f"The file is {what}", "Save it as text, plain or as .gz, or narrow the location")
    marked = next((name for mark, name in _MARKS if sample.startswith(mark)), None) or _unmarked_utf16(sample)
    name = _codec(given, marked) if given else marked
    if name:
        shown = re.sub(r"-(?=[LB]E)", "", name.upper())
        return Decoded(_strictly(sample, complete, name), name, None if name == "utf-8" else shown)
    if sample.isascii():
        return Decoded(sample.decode(), EITHER)
    try:
        return Decoded(_strictly(sample, complete, "utf-8"), "utf-8")
    except Unreadable:
        lines = sample.splitlines(keepends=True)
        text = "".join(_either(line, number) for number, line in enumerate(lines if complete else lines[:-1], 1))
        return Decoded(text, EITHER, "windows-1252")


def _either(line: bytes, number: int) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        if re.search(NOT_WESTERN, line.decode("latin-1")):
            raise Unreadable(f"Line {number} is neither UTF-8 nor Windows-1252", FIX, OPTION) from None
        return line.decode("cp1252")


def _unmarked_utf16(sample: bytes) -> str | None:
    start = sample[:8]
    for name, zeros, letters in (("utf-16-le", start[1::2], start[::2]), ("utf-16-be", start[::2], start[1::2])):
        if len(start) > 3 and not any(zeros) and all(letters):
            return name
    return None


def _codec(given: str, marked: str | None) -> str:
    try:
        name = codecs.lookup(given).name.removesuffix("-sig")
    except LookupError:
        raise ConfigError(f"The encoding {given!r} is not known. Use one such as UTF-8 or windows-1252.") from None
    if name in ("utf-16", "utf-32"):
        return marked if marked and marked.startswith(name) else f"{name}-be"
    return name


def _strictly(sample: bytes, complete: bool, name: str) -> str:
    try:
        return codecs.getincrementaldecoder(name)().decode(sample, complete).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = sample.count(b"\n", 0, error.start) + 1
        raise Unreadable(f"Line {line} is not {name.upper()}, or the file is cut off there", FIX, OPTION) from None
