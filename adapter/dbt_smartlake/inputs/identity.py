"""Telling whether a file is the one that was loaded."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from dbt_smartlake.inputs.opened import File
from dbt_smartlake.tables.lake import Lake


def identity(lake: Lake, file: File, *, by_content: bool) -> list[object]:
    """With `by_content`, a local file is still known after it was copied, checked out again or touched."""
    checksum = _checksum(lake, file) if by_content else None
    return [file.size, file.modified, *([checksum] if checksum else [])]


def is_same(lake: Lake, file: File, known: Sequence[object]) -> bool:
    size, modified, *checksum = known
    return size == file.size and (modified == file.modified or bool(checksum and checksum[0] == _checksum(lake, file)))


def _checksum(lake: Lake, file: File) -> str | None:
    path = lake.on_this_disk(file.location)
    if path is None:
        return None
    found = hashlib.sha256()
    try:
        with path.open("rb") as content:
            while block := content.read(1 << 20):
                found.update(block)
    except OSError:  # Reading it will say why.
        return None
    return found.hexdigest()[:16]
