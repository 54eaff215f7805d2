"""The files under `<lake>/.smartlake/engine`, through which an engine and its clients find each other."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from dbt_smartlake.errors import EngineError
from dbt_smartlake.storage import locks

FORMAT = 1
#: The parts of a fingerprint that need not fit a client. The second is only in that of an engine for started models.
S3_LOGIN, LONG_RUNNING = "S3 login", "long-running"


@dataclass(frozen=True)
class Engine:
    """An engine that is ready for clients."""

    lake: str
    host: str
    port: int
    token: str = field(repr=False)
    supervisor_pid: int
    jvm_pid: int
    started_at: float
    fingerprint: dict[str, str] = field(repr=False)

    @property
    def url(self) -> str:
        # With 127.0.0.1 in place of localhost, a token would switch the client to TLS.
        return f"sc://localhost:{self.port}/;token={self.token}"


class EngineFiles:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "engine"
        #: Held while deciding to attach, start, stop or leave, so that no two such decisions cross.
        self.gate = self.folder / "gate.lock"
        #: Shared by the attached clients. It holds the latest one's keep_warm, and its time is that attach.
        self.clients = self.folder / "clients.lock"
        #: Each is held by its process for life, which a process id cannot tell after a reboot or in a copy.
        self.supervisor = self.folder / "supervisor.lock"
        self.jvm = self.folder / "jvm.lock"
        self.record = self.folder / "engine.json"
        self.stop_request = self.folder / "stop"
        self.read_ahead = self.folder / "read_ahead.json"
        self.failure = self.folder / "failure.txt"
        self.log = self.folder / "engine.log"

    def create(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)

    def any_process_lives(self) -> bool:
        return locks.is_owned(self.supervisor) or locks.is_owned(self.jvm)

    def ready_engine(self) -> Engine | None:
        if locks.is_owned(self.supervisor) and locks.is_owned(self.jvm) and not self.stop_request.exists():
            return self.read()
        return None

    def read(self) -> Engine | None:
        try:
            stored = json.loads(self.record.read_text())
        except (FileNotFoundError, ValueError):
            return None
        if stored["format"] > FORMAT:
            raise EngineError(
                "This lake's engine was started by a newer dbt-smartlake. Upgrade, or run `smartlake engine stop`."
            )
        return Engine(**{item.name: stored[item.name] for item in fields(Engine)})

    def write(self, engine: Engine) -> None:
        draft = self.record.with_suffix(".tmp")
        draft.unlink(missing_ok=True)
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump({"format": FORMAT, **asdict(engine)}, file)
        draft.replace(self.record)
