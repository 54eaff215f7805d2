"""Removing the files that a killed or failed write made and never committed.

A file goes only if the lake's own engine wrote it, the statement that wrote it has ended, and the log does not name
it. Cutting other writers off with a commit would not do: OPTIMIZE commits even after a change of the metadata.
"""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dbt_smartlake.engine import control, signature
from dbt_smartlake.errors import SmartlakeError, SparkError
from dbt_smartlake.sql import TableName
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.log_files import UUID, named_in, reaches_back
from dbt_smartlake.tables.table import describe
from dbt_smartlake.tables.write_notes import Note

#: As Spark names a table's files.
_WRITTEN = re.compile(rf"(?:part|cdc)-\d+-({UUID})[-.]c\d+.*\.parquet|deletion_vector_({UUID})\.bin")
#: A file's time comes from a coarser clock than a note's.
_CLOCK_SECONDS = 2
_THREADS = "SELECT java_method('java.lang.Thread', 'getAllStackTraces') AS threads"


def sweep(lake: Lake, notes: Sequence[Note]) -> None:
    """Commits nothing. A note stays for next time if its write may be under way, or its table cannot be read."""
    engine = control.status(lake.profile)
    if engine is None:
        return
    if not _engine_is_idle(lake):
        notes = [note for note in notes if note.time < engine.started_at]
    for name in dict.fromkeys(note.table for note in notes):
        with suppress(OSError, ValueError, SmartlakeError):
            _sweep_table(lake, name, [note for note in notes if note.table == name], engine.started_at)


def _sweep_table(lake: Lake, name: TableName, notes: Sequence[Note], engine_started: float) -> None:
    folder = lake.on_this_disk(describe(lake, name)["location"])
    since, ended_before = min(note.time for note in notes) - _CLOCK_SECONDS, math.inf
    # A log that has forgotten commits since then may have named a file that a shallow clone still reads.
    if folder and reaches_back(folder / "_delta_log", since):
        files = {path: uuid for path, uuid in _data_files(folder) if _is_ours(lake, path, since, engine_started)}
        drafts = list(folder.glob("_smartlake_checkpoints/**/.*.tmp*"))
        # In this order: whatever was listed above has been committed by now, or never will be.
        if not _engine_is_idle(lake):
            ended_before = engine_started
        named = named_in(folder / "_delta_log") if files else set()
        left = [path for path, uuid in files.items() if uuid not in named and path.stat().st_mtime < ended_before]
        for path in [*left, *(draft for draft in drafts if draft.stat().st_mtime < ended_before)]:
            path.unlink(missing_ok=True)
            signature.checksums_of(path).unlink(missing_ok=True)
        if left:
            lake.say(f"{name}: removed {len(left)} file{'s' * (len(left) > 1)} that an unfinished write had left.")
    for note in notes:
        if note.time < ended_before:
            note.file.unlink(missing_ok=True)


def _is_ours(lake: Lake, path: Path, since: float, engine_started: float) -> bool:
    written = path.lstat().st_mtime
    signed = written >= since and signature.is_signed(lake.profile, path)
    # Were another Spark still writing it, its task would miss the file and fail, and so could not commit it.
    return written < engine_started if signed is None else signed


def _data_files(folder: Path) -> Iterator[tuple[Path, str]]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _holds_data(Path(parent, name))]
        for found in filter(None, map(_WRITTEN.fullmatch, names)):
            yield Path(parent, found[0]), found[1] or found[2]


def _holds_data(folder: Path) -> bool:
    """A partition, the change feed, or one of the two-letter folders of a table with column mapping."""
    return bool(re.fullmatch(r".+=.*|_change_data|[A-Za-z0-9]{2}", folder.name)) and not any(
        (folder / sign).exists() for sign in ("_delta_log", "_SUCCESS")
    )


def _engine_is_idle(lake: Lake) -> bool:
    """Whether it runs no stream, and no statement but this question. A killed client's statement counts too.

    Where the answer comes from a cluster's executor, or Spark names its threads otherwise, it is always no.
    """
    for _ in range(2):
        with suppress(SparkError):
            threads = lake.session.rows(_THREADS)[0]["threads"]
            if threads.count("SparkConnectExecuteThread") == 1 and "stream execution thread" not in threads:
                return True
        time.sleep(0.05)  # The thread of our own last statement may be just ending.
    return False
