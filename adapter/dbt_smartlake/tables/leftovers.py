"""Removing the files that a killed or failed write made and never committed.

They look like those of another program's write that is still under way. So a change of the table's metadata is
committed first, after which Delta lets no earlier write commit. What the log does not name by then, it never will.
"""

from __future__ import annotations

import os
import re
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import SmartlakeError
from dbt_smartlake.sql import key_values
from dbt_smartlake.tables import properties, write_notes
from dbt_smartlake.tables.commits import USER_METADATA
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.log_files import UUID, named_in
from dbt_smartlake.tables.table import Table, reopen
from dbt_smartlake.tables.write_notes import Note

#: As Spark names a table's files, and Hadoop their checksums.
_WRITTEN = re.compile(rf"\.?(?:(?:part|cdc)-\d+-({UUID})[-.]c\d+.*\.parquet|deletion_vector_({UUID})\.bin)(?:\.crc)?")
#: Later, the log may have forgotten files that were committed since, and which a shallow clone still reads.
_NOTE_SECONDS = 24 * 3600 * 7
#: A file's time comes from a coarser clock than a note's.
_CLOCK_SECONDS = 2


def due(profile: Profile, schemas: Collection[str], before: float) -> list[Note]:
    """The notes of writes that began before then, to `schemas` or their side tables."""
    wanted = {schema.lower() + suffix for schema in schemas for suffix in ("", "__smartlake")}
    found = []
    for note in write_notes.notes(profile, before):
        if time.time() - note.time > _NOTE_SECONDS:
            note.file.unlink(missing_ok=True)
        elif note.table.schema.lower() in wanted:
            found.append(note)
    return found


def sweep(lake: Lake, notes: Sequence[Note]) -> None:
    """A table that is being written, or cannot be read, keeps its notes for next time."""
    for name in dict.fromkeys(note.table for note in notes):
        with suppress(OSError, ValueError, SmartlakeError), write_notes.no_writes(lake.profile, name):
            _sweep_table(lake, reopen(lake, name), [note for note in notes if note.table == name])


def _sweep_table(lake: Lake, table: Table, notes: Sequence[Note]) -> None:
    if properties.PAUSED in table.properties:
        return
    folder = lake.on_this_disk(table.location)
    # The note of a write that has ended well meanwhile is gone.
    times = [note.time for note in notes if note.file.exists()]
    if folder and times and properties.FORMAT in table.properties:
        for draft in folder.glob("_smartlake_checkpoints/**/.*.tmp*"):
            draft.unlink(missing_ok=True)
        files = _unnamed(folder, dict(_written_since(folder, min(times) - _CLOCK_SECONDS)))
        if files:
            _cut_off_writers(lake, table)
            _remove(lake, table, _unnamed(folder, files))
    for note in notes:
        note.file.unlink(missing_ok=True)


def _written_since(folder: Path, since: float) -> Iterator[tuple[Path, str]]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _holds_data(Path(parent, name))]
        for name in names:
            if (found := _WRITTEN.fullmatch(name)) and Path(parent, name).lstat().st_mtime >= since:
                yield Path(parent, name), found[1] or found[2]


def _holds_data(folder: Path) -> bool:
    """A partition, the change feed, or one of the two-letter folders of a table with column mapping."""
    return bool(re.fullmatch(r".+=.*|_change_data|[A-Za-z0-9]{2}", folder.name)) and not any(
        (folder / sign).exists() for sign in ("_delta_log", "_SUCCESS")
    )


def _unnamed(folder: Path, files: dict[Path, str]) -> dict[Path, str]:
    named = named_in(folder / "_delta_log") if files else set()
    return {path: known_by for path, known_by in files.items() if known_by not in named}


def _cut_off_writers(lake: Lake, table: Table) -> None:
    """The value must be new: Delta lets a write pass a commit that restates the metadata."""
    swept = key_values({properties.SWEPT: uuid.uuid4().hex})
    with lake.session.settings({USER_METADATA: table.progress.restated().model_dump_json()}):
        lake.session.sql(f"ALTER TABLE {table.name.sql} SET TBLPROPERTIES ({swept})")


def _remove(lake: Lake, table: Table, files: Collection[Path]) -> None:
    for path in files:
        path.unlink(missing_ok=True)
    if count := sum(not path.name.startswith(".") for path in files):
        lake.say(f"{table.name}: removed {count} file{'s' * (count > 1)} that an interrupted write had left.")
