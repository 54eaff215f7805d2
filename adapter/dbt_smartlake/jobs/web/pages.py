"""The pages of jobs, runs and models. They come from the history and from small files, and never wait for Spark."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import FileResponse, RedirectResponse

from dbt_smartlake.jobs.schedule.cron import next_due
from dbt_smartlake.jobs.schedule.definitions import NotFound
from dbt_smartlake.jobs.schedule.freshness import latest_freshness
from dbt_smartlake.jobs.schedule.history import RecordedLoad
from dbt_smartlake.jobs.schedule.tokens import SESSION_SECONDS
from dbt_smartlake.jobs.web.access import retried
from dbt_smartlake.jobs.web.page_requests import Jobs, Runner, form, render, signed_in
from dbt_smartlake.project.job_step import NodeState

_RUNS_PER_PAGE, _LOADS_SHOWN = 25, 60

open_router = APIRouter()
router = APIRouter(dependencies=[Depends(signed_in)])


@open_router.post("/login")
def sign_in(request: Request, given: Annotated[dict[str, str], Depends(form)]) -> Response:
    access, back = request.app.state.access, given.get("back", "/")
    if (token := access.tokens.find(given.get("token", ""))) is None:
        return render(request, "login.html", 401, wrong=True, back=back)
    response = _go(back if back.startswith(("/runs/", "/models/", "/quarantine/", "/versions/", "/docs")) else "/")
    secure = request.url.scheme == "https"
    # Lax, so that a link from a chat message opens signed in. No GET changes anything.
    response.set_cookie(access.cookie, access.tokens.open_session(token), SESSION_SECONDS, secure=secure, httponly=True)
    return response


@router.post("/logout")
def sign_out(request: Request) -> Response:
    access, response = request.app.state.access, _go("/")
    access.tokens.close_session(access.session(request))
    response.delete_cookie(access.cookie)
    return response


@router.get("/")
def overview(request: Request, queue: Jobs, job: str = "", page: Annotated[int, Query(ge=0, lt=10**6)] = 0) -> Response:
    service, history, definitions = request.app.state.service, queue.history, queue.definitions
    jobs = [
        (each, each.cron and next_due(each.cron, each.timezone, time.time()), history.latest(each.key))
        for each in definitions.jobs.values()
    ]
    runs = history.runs("-id", _RUNS_PER_PAGE + 1, page * _RUNS_PER_PAGE, **({"job": [job]} if job else {}))
    return render(
        request,
        "overview.html",
        jobs=jobs,
        definitions=definitions,
        problem=service.problem,
        streams=service.keeper.streams(),
        loads=history.last_loads(),
        sources=latest_freshness(history),
        documented=history.last_documented_runs(),
        runs=runs[:_RUNS_PER_PAGE],
        paging={"job": job, "page": page, "more": len(runs) > _RUNS_PER_PAGE},
    )


@router.get("/runs/{number}")
def show_run(request: Request, queue: Jobs, number: int, attempt: int | None = None) -> Response:
    history, run = queue.history, queue.history.run(number)
    attempt = attempt or run.attempt
    if not 1 <= attempt <= run.attempt:
        raise NotFound(f"Run {number} has no attempt {attempt}.")
    steps = history.current_steps(run)
    if attempt < run.attempt:
        steps = [step for step in history.steps(number) if step.attempt == attempt]
    logs = [(step, history.tail(step)) for step in steps]
    spans = list(_timeline(history.nodes(number, attempt)))
    return render(request, "run.html", run=run, attempt=attempt, steps=logs, spans=spans)


@router.get("/runs/{number}/logs/{attempt}/{step}")
def whole_log(queue: Jobs, number: int, attempt: int, step: int) -> Response:
    for each in queue.history.steps(number):
        log = queue.history.log(each)
        if (each.attempt, each.number) == (attempt, step) and log.exists():
            if each.status.ended:
                return FileResponse(log, media_type="text/plain")
            return Response(log.read_bytes(), media_type="text/plain")  # It would outgrow its stated length.
    raise NotFound(f"Run {number} has no such log. It may have been pruned.")


@router.get("/models/{unique_id:path}")
def show_model(request: Request, queue: Jobs, unique_id: str, target: str = "") -> Response:
    loads = queue.history.loads(unique_id, target, _LOADS_SHOWN)
    if not loads:
        raise NotFound(f"No job has loaded {unique_id} yet.")
    columns, top = _columns(loads[::-1])
    return render(request, "model.html", loads=loads, columns=columns, top=top)


@router.post("/jobs/{job}/run")
def start(queue: Jobs, token: Runner, job: str) -> Response:
    return _go(f"/runs/{queue.add(queue.definitions.job(job), 'page', 'Web page', started_by=token.name).id}")


@router.post("/runs/{number}/retry")
def retry(queue: Jobs, token: Runner, number: int) -> Response:
    return _go(f"/runs/{retried(queue, number, token).id}")


@router.post("/runs/{number}/cancel")
def cancel(queue: Jobs, token: Runner, number: int) -> Response:
    return _go(f"/runs/{queue.cancel(number).id}")


def _go(path: str) -> Response:
    return RedirectResponse(path, 303)


def _timeline(nodes: Sequence[NodeState]) -> Iterator[dict[str, Any]]:
    """The charts' lengths are percentages, so that the templates need no arithmetic."""
    ends = [node.finished_at or time.time() for node in nodes]
    start = min((node.started_at for node in nodes), default=0)
    scale = 99.5 / max(max(ends, default=0) - start, 0.001)
    for node, end in zip(nodes, ends, strict=True):
        seconds, left = end - node.started_at, (node.started_at - start) * scale
        yield {"node": node, "seconds": seconds, "left": left, "width": max(seconds * scale, 0.5)}


def _columns(loads: Sequence[RecordedLoad]) -> tuple[list[dict[str, Any]], int]:
    """From left to right, with each stacked part's kind, top and height; and the rows at the top of the scale."""
    counts = [
        {"new": load.node.inserted or 0, "changed": load.node.updated or 0, "deleted": load.node.deleted or 0}
        for load in loads
    ]
    top = _round_up(max((sum(each.values()) for each in counts), default=0))
    slot, found = 100 / max(len(loads), 12), []
    for index, (load, rows) in enumerate(zip(loads, counts, strict=True)):
        level, parts = 100.0, []
        for kind, count in rows.items():
            if count:
                # A few rows beside a large first load must still show.
                height = max(100 * count / top, 0.8)
                level -= height
                parts.append((kind, level, height))
        found.append({"load": load, "left": (index + 0.15) * slot, "width": 0.7 * slot, "parts": parts})
    return found, top


def _round_up(rows: int) -> int:
    """To a round number whose half is whole."""
    unit = 10 ** int(math.log10(max(rows, 1)))
    return int(next(unit * step for step in (1, 2, 4, 6, 8, 10) if unit * step >= max(rows, 2)))
