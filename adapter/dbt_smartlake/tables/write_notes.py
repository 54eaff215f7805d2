"""A note for each write to a local lake's table. It stays if the write is killed or fails, and so may leave files."""

from __future__ import annotations

import json
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine import locks
from dbt_smartlake.engine.cache import digest
from dbt_smartlake.sql import TableName

FORMAT = 1


@dataclass(frozen=True)
class Note:
    file: Path
    table: TableName
    #: When the write began.
    time: float


@contextmanager
def noted(profile: Profile, table: TableName, *, unless: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """Around a write. An error of the kind `unless` leaves no note. A note that cannot be written stops nothing."""
    if profile.remote:
        yield
        return
    file = _folder(profile) / f"{uuid.uuid4().hex}.json"
    with ExitStack() as held:
        with suppress(OSError):
            file.parent.mkdir(exist_ok=True)
            held.callback(os.close, locks.acquire(_gate(profile, table), shared=True))
            file.write_text(
                json.dumps({"format": FORMAT, "schema": table.schema, "name": table.name, "time": time.time()})
            )
        try:
            yield
        except unless:
            _remove(file)
            raise
        _remove(file)


def notes(profile: Profile, before: float) -> list[Note]:
    """Those of the writes that began before then, ended or not."""
    found = []
    for file in _folder(profile).glob("*.json"):
        with suppress(OSError):
            try:
                note = json.loads(file.read_text())
                if note["format"] == FORMAT and note["time"] < before:
                    found.append(Note(file, TableName(note["schema"], note["name"]), note["time"]))
            except (ValueError, KeyError, TypeError):
                if file.stat().st_mtime < before:  # Cut short by a full disk or a kill.
                    file.unlink()
    return found


def no_writes(profile: Profile, table: TableName) -> AbstractContextManager[None]:
    """Our writes to the table wait for the block's end. Raises BlockingIOError if one is under way."""
    return locks.holding(_gate(profile, table), wait=False)


def _folder(profile: Profile) -> Path:
    return profile.state_dir / "writes"


def _gate(profile: Profile, table: TableName) -> Path:
    return _folder(profile) / f"{digest(table.key)}.lock"


def _remove(file: Path) -> None:
    with suppress(OSError):
        file.unlink()
