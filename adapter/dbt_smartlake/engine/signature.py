"""Telling the files that a lake's own engine wrote from those of other programs.

Beside each file on a local disk, Hadoop writes a hidden one with its checksums. That begins with the size of the pieces
that were summed, which readers take from there. Each lake's engine uses a size of its own.
"""

from __future__ import annotations

from pathlib import Path

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.cache import digest

SETTING = "spark.hadoop.file.bytes-per-checksum"


def piece_size(profile: Profile) -> int:
    """Never Hadoop's own 512, nor any other size that someone would choose."""
    return 516 + 8 * (int(digest(profile.lake), 16) % 500)


def checksums_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.crc")


def is_signed(profile: Profile, file: Path) -> bool | None:
    """None where its writer has not written out any checksum: it was killed, or it still has the file open."""
    try:
        with checksums_of(file).open("rb") as checksums:
            head = checksums.read(8)
    except FileNotFoundError:
        return False
    return head == b"crc\0" + piece_size(profile).to_bytes(4, "big") if head else None
