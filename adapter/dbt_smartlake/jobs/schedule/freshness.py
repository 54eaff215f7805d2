"""What `dbt source freshness` has last found of each source, kept for the page."""

from __future__ import annotations

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from dbt_smartlake.config.run import instant
from dbt_smartlake.jobs.schedule.history import RunHistory
from dbt_smartlake.jobs.schedule.records import JobRun, Step


@dataclass(frozen=True)
class Freshness:
    #: Empty for the profile's default.
    target: str
    unique_id: str
    run: int
    #: pass, warn, error or runtime error.
    status: str
    loaded_at: float | None
    checked_at: float
    #: Its limits, in words.
    criteria: str

    @property
    def name(self) -> str:
        return self.unique_id.split(".", 2)[-1]

    @property
    def age(self) -> float | None:
        return None if self.loaded_at is None else max(self.checked_at - self.loaded_at, 0)


def record_freshness(history: RunHistory, run: JobRun, step: Step) -> None:
    """If the step has checked any. dbt's file leaves out a source that it could not read, and a kill may cut it."""
    nodes = history.nodes(run.id, run.attempt)
    results: list[dict[str, Any]] = [
        {"unique_id": node.unique_id, "status": node.status}
        for node in nodes
        if node.status == "runtime error" and node.kind == "source" and node.started_at >= (step.started_at or 0)
    ]
    with suppress(FileNotFoundError, ValueError):
        results += json.loads((history.step_folder(step) / "sources.json").read_bytes())["results"]
    for result in results:
        loaded, limits = _seconds(result.get("max_loaded_at")), _in_words(result.get("criteria") or {})
        checked = _seconds(result.get("snapshotted_at")) or time.time()
        found = Freshness(run.plan.target or "", result["unique_id"], run.id, result["status"], loaded, checked, limits)
        history.db.put("freshness", **asdict(found))


def latest_freshness(history: RunHistory) -> list[Freshness]:
    """The stale ones first."""
    order = "status = 'pass', status = 'warn', unique_id, target"
    return [Freshness(**row) for row in history.db.execute(f"SELECT * FROM freshness ORDER BY {order}")]


def _seconds(text: str | None) -> float | None:
    """dbt dates a source without rows in the year 1."""
    return instant(text).timestamp() if text and not text.startswith("0001-") else None


def _in_words(criteria: dict[str, Any]) -> str:
    limits = ((kind, criteria.get(f"{kind}_after") or {}) for kind in ("warn", "error"))
    return ", ".join(
        f"{kind} after {limit['count']} {limit['period']}{'s' * (limit['count'] != 1)}"
        for kind, limit in limits
        if limit.get("count") is not None
    )
