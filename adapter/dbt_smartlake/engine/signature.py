"""Telling the files that a lake's own engine wrote from those of other programs.

Beside each file on a local disk, Hadoop writes a hidden one with its checksums. That begins with the size of the pieces
that were summed, which readers take from there. An engine uses one of 500 unusual sizes, by its lake's path.
"""

from __future__ import annotations

import fcntl
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_smartlake.engine.cache import digest

if TYPE_CHECKING:  # The supervisor starts sooner without pydantic.
    from dbt_smartlake.config.profile import Profile

SETTING = "spark.hadoop.file.bytes-per-checksum"


def piece_size(profile: Profile) -> int:
    return 516 + 8 * (int(digest(profile.lake), 16) % 500)


def checksums_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.crc")


def is_signed(profile: Profile, file: Path) -> bool:
    return _head(file) == b"crc\0" + piece_size(profile).to_bytes(4, "big")


def is_cut_short(file: Path) -> bool:
    """Whether its writer died before it could sign: nobody has it open, and closing it would have written checksums."""
    if sys.platform == "linux":
        with suppress(OSError), file.open("rb") as opened:
            fcntl.fcntl(opened, fcntl.F_SETLEASE, fcntl.F_RDLCK)  # Refused while the file is open for writing.
            return _head(file) == b""
    return False


def _head(file: Path) -> bytes | None:
    with suppress(FileNotFoundError), checksums_of(file).open("rb") as checksums:
        return checksums.read(8)
    return None
