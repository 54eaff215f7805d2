"""The pages that show rows: a model's quarantine, and one key's versions. Only these wait for Spark."""

import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from dbt_smartlake.jobs.schedule.definitions import NotFound
from dbt_smartlake.jobs.schedule.history import RecordedLoad
from dbt_smartlake.jobs.schedule.process import run_task
from dbt_smartlake.jobs.schedule.queue import Queue
from dbt_smartlake.jobs.web.page_requests import Jobs, render, signed_in

_MOST_ROWS, _SECONDS = 100, 180
#: Each is a process, and must leave the machine to the jobs.
_AT_ONCE = threading.BoundedSemaphore(2)

router = APIRouter(dependencies=[Depends(signed_in)])


@router.get("/quarantine/{unique_id:path}")
def show_quarantine(request: Request, queue: Jobs, unique_id: str, target: str = "") -> Response:
    load, found = _look_up(queue, unique_id, target, "quarantined_rows")
    return render(request, "quarantine.html", load=load, **found)


@router.get("/versions/{unique_id:path}")
def show_versions(
    request: Request, queue: Jobs, unique_id: str, target: str = "", key: Annotated[list[str] | None, Query()] = None
) -> Response:
    load, found = _look_up(queue, unique_id, target, "versions", key=key or [])
    rows = found.pop("rows")
    versions = None if rows is None else list(_timeline(rows))
    return render(request, "versions.html", load=load, typed=key or [], versions=versions, most=_MOST_ROWS, **found)


def _look_up(queue: Queue, unique_id: str, target: str, task: str, **more: object) -> tuple[RecordedLoad, Any]:
    """Only in a table that a job has loaded, and with that job's profile and variables."""
    history, deadline = queue.history, time.monotonic() + _SECONDS
    load = next(iter(history.loads(unique_id, target, 1)), None)
    if load is None or not (load.node.relation and (targets := history.targets(load.run))):
        raise NotFound(f"No run has recorded where {unique_id} lies. Run a job that loads it.")
    arguments = {"target": targets[-1], "relation": load.node.relation, "limit": _MOST_ROWS, **more}
    variables = queue.variables_of(history.run(load.run).job)

    def should_stop() -> bool:
        return queue.stopping.is_set() or time.monotonic() > deadline

    if not _AT_ONCE.acquire(blocking=False):
        raise HTTPException(429, "Two other pages are waiting for Spark. Try again in a moment.")
    try:
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "output.log")
            code, found = run_task(f"lookups:{task}", arguments, variables, log, should_stop)
            if code:
                problem = f"Spark did not answer in {_SECONDS} s." if should_stop() else log.read_text(errors="replace")
                raise HTTPException(502, f"{load.node.name} cannot be read. {problem.strip()[-2000:]}")
            return load, found
    finally:
        _AT_ONCE.release()


def _timeline(rows: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """In percent of the time from the first version until now. `is_gap` marks a time in which the key was gone."""
    if not rows:
        return
    first = rows[0]["start"]
    last = max(time.time(), *(row["end"] or row["start"] for row in rows))
    scale = 99 / max(last - first, 0.001)

    def placed(start: float, end: float | None, **rest: object) -> dict[str, Any]:
        width = max(((last if end is None else end) - start) * scale, 1)
        return {"start": start, "end": end, "left": (start - first) * scale, "width": width, **rest}

    for before, row, after in zip([rows[0], *rows], rows, [*rows[1:], None], strict=False):
        changed = [mine != theirs for mine, theirs in zip(row["digests"], before["digests"], strict=True)]
        yield placed(row["start"], row["end"], is_gap=row["is_deletion"], cells=zip(row["cells"], changed, strict=True))
        if row["end"] is not None and (after is None or after["start"] > row["end"]):
            yield placed(row["end"], after["start"] if after else None, is_gap=True)
