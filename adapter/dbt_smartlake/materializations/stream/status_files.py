"""The files through which a stream's detached process and those who ask after it find each other."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from urllib.parse import quote, unquote

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.delta.log.commit_metadata import FORMAT, check_format
from dbt_smartlake.storage import locks

#: While its process lives. A WAITING one has lost the engine, or has given way to a run elsewhere.
STARTING, RUNNING, PAUSED, WAITING = LIVE = ("starting", "running", "paused", "waiting")
#: Afterwards. One that FAILED needs a person; one that DIED was killed, and only needs starting.
STOPPED, FAILED, DIED = "stopped", "failed", "died"


@dataclass
class StreamStatus:
    """Times are in seconds since 1970."""

    model: str
    #: The model's relation and its sink, as schema.table in lower case.
    relation: str
    sink: str
    #: What it was started with.
    project: str
    target: str
    vars: str | None = None
    state: str = STARTING
    pid: int | None = None
    started_at: float = 0
    #: For how many seconds the oldest change that the sink lacks has waited.
    lag: float | None = None
    batch_id: int | None = None
    last_batch_at: float | None = None
    #: Inserted, updated and deleted in the sink since it was started.
    rows: int = 0
    last_error: str | None = None
    #: Of its query, which outlives a process that is killed.
    session: str | None = None

    @property
    def alive(self) -> bool:
        return self.state in LIVE


class StreamFiles:
    def __init__(self, profile: Profile, relation: str) -> None:
        self.folder = _folder(profile)
        stem = quote(relation, safe="")
        #: Held by the process for life.
        self.lock = self.folder / f"{stem}.lock"
        self.record = self.folder / f"{stem}.json"
        self.log = self.folder / f"{stem}.log"

    def read(self) -> StreamStatus | None:
        # In this order, a process that ends meanwhile has written why.
        alive = locks.is_owned(self.lock)
        try:
            stored = json.loads(self.record.read_text())
        except (FileNotFoundError, ValueError):
            return None
        check_format(stored["format"], f"The file {self.record}")
        status = StreamStatus(**{item.name: stored[item.name] for item in fields(StreamStatus)})
        return replace(status, state=DIED, lag=None) if status.alive and not alive else status

    def write(self, status: StreamStatus) -> None:
        draft = self.record.with_suffix(".tmp")
        draft.write_text(json.dumps({"format": FORMAT, **asdict(status)}))
        draft.replace(self.record)


def is_started(profile: Profile, relation: str) -> bool:
    """Whether a process on this machine keeps the model running."""
    return locks.is_owned(StreamFiles(profile, relation).lock)


def all_statuses(profile: Profile) -> list[StreamStatus]:
    found = (StreamFiles(profile, unquote(path.stem)).read() for path in sorted(_folder(profile).glob("*.json")))
    return [status for status in found if status]


def _folder(profile: Profile) -> Path:
    if profile.remote:
        from dbt_smartlake.sources.snapshot import digest  # It imports pyspark.

        return profile.data_root / ".smartlake" / "streams" / digest(profile.remote.split("/")[2])
    return profile.state_dir / "streams"
