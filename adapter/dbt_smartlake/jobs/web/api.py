"""The routes of dbt Cloud's API with which orchestrators run jobs."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import FileResponse

from dbt_smartlake.config.jobs import Job
from dbt_smartlake.jobs.schedule.definitions import Definitions, NotFound
from dbt_smartlake.jobs.schedule.records import JobRun, Status
from dbt_smartlake.jobs.web.access import require, retried
from dbt_smartlake.jobs.web.cloud import SETUP_STEPS, envelope
from dbt_smartlake.jobs.web.requests import Body, Caller, Paging, caller, json_object, only, ordered, time_range
from dbt_smartlake.jobs.web.trigger import Trigger

_RUN_FILTERS = ("order_by", "job_definition_id", "status", "status__in", "created_at__range", "finished_at__range")


router = APIRouter(prefix="/api/v2/accounts/{account}", dependencies=[Depends(caller)])


@router.get("/jobs", dependencies=only("order_by", "name__icontains"))
def list_jobs(
    shapes: Caller, page: Paging, order_by: str = "id", name__icontains: str = "", environment_id: str = ""
) -> Response:
    column = ordered(order_by, ("id", "name"))
    found = [
        job for job in _jobs_in(shapes.queue.definitions, environment_id) if name__icontains.lower() in job.name.lower()
    ]
    found.sort(key=lambda job: getattr(job, column), reverse=order_by.startswith("-"))
    return page.of([shapes.job(job) for job in found[page.offset :][: page.limit]], len(found), order_by)


@router.get("/jobs/{job}")
def get_job(shapes: Caller, job: str) -> Response:
    return envelope(shapes.job(shapes.queue.definitions.job(job)))


@router.post("/jobs/{job}/run")
def trigger(shapes: Caller, job: str, body: Body) -> Response:
    queue, asked = shapes.queue, Trigger.of(json_object(body))
    chosen = queue.definitions.job(job)
    plan, code = asked.plan(chosen, queue.paths.target)
    if plan.is_custom:
        require(shapes.token, "admin", "Choosing a run's steps or target, or the code of a job that is not for CI,")
    run = queue.add(chosen, "api", asked.cause, plan, started_by=shapes.token.name, **code.model_dump())
    return envelope(shapes.including("job").run(run))


@router.post("/jobs/{job}/rerun")
def rerun(shapes: Caller, job: str) -> Response:
    """Retries the job's last run if that failed, and otherwise starts a new one."""
    queue, chosen = shapes.queue, shapes.queue.definitions.job(job)
    with queue.history.db.transaction():
        last = queue.history.latest(chosen.key)
        if last and last.can_retry:
            run = retried(queue, last.id, shapes.token)
        else:
            run = queue.add(chosen, "api", "API", started_by=shapes.token.name)
    return envelope(shapes.including("job").run(run))


@router.get("/jobs/{job}/artifacts/{path:path}")
def get_job_artifact(shapes: Caller, job: str, path: str) -> Response:
    key = shapes.queue.definitions.job(job).key
    if run := shapes.queue.history.latest(key, [Status.SUCCESS]):
        return get_artifact(shapes, run.id, path)
    raise NotFound(f"The job {key} has had no successful run.")


@router.get("/runs", dependencies=only(*_RUN_FILTERS))
def list_runs(
    shapes: Caller,
    page: Paging,
    order_by: str = "id",
    job_definition_id: int | None = None,
    status: int | None = None,
    status__in: Annotated[list[str] | None, Query()] = None,
    created_at__range: str | None = None,
    finished_at__range: str | None = None,
    environment_id: str = "",
) -> Response:
    ordered(order_by, ("id", "created_at", "started_at", "finished_at", "status"))
    among: dict[str, Any] = {}
    if environment_id and shapes.queue.definitions.environments:
        among["job"] = [job.key for job in _jobs_in(shapes.queue.definitions, environment_id)]
    if job_definition_id is not None:
        among["job_id"] = [job_definition_id]
    if status is not None or status__in:
        among["status"] = [status] if status is not None else re.findall(r"\d+", " ".join(status__in or []))[:10]
    for column, given in (("created_at", created_at__range), ("finished_at", finished_at__range)):
        if given is not None:
            among[column] = time_range(f"{column}__range", given)
    history = shapes.queue.history
    found = history.runs(order_by, page.limit, page.offset, **among)
    return page.of([shapes.run(run) for run in found], history.count(**among), order_by)


@router.get("/runs/{run}")
def get_run(shapes: Caller, run: int) -> Response:
    """Prefect retries a failure from its steps, without asking for them."""
    found = shapes.queue.history.run(run)
    return envelope((shapes.including("run_steps") if found.can_retry else shapes).run(found))


@router.post("/runs/{run}/cancel")
def cancel(shapes: Caller, run: int) -> Response:
    """A caller that gives up on a run cannot know whether it has just ended, so that is no error."""
    with shapes.queue.history.db.transaction():
        found = shapes.queue.history.run(run)
        return envelope(shapes.run(found if found.status.ended else shapes.queue.cancel(run)))


@router.post("/runs/{run}/retry")
def retry(shapes: Caller, run: int) -> Response:
    return envelope(shapes.run(retried(shapes.queue, run, shapes.token)))


@router.get("/runs/{run}/artifacts")
def list_artifacts(shapes: Caller, run: int, step: int | None = None) -> Response:
    found = shapes.queue.history.run(run)
    return envelope(list(shapes.queue.history.artifacts(found, _step_number(found, step))))


@router.get("/runs/{run}/artifacts/{path:path}")
def get_artifact(shapes: Caller, run: int, path: str, step: int | None = None) -> Response:
    found = shapes.queue.history.run(run)
    # The name is looked up among the files, never joined to a folder.
    file = shapes.queue.history.artifacts(found, _step_number(found, step)).get(path)
    if file is None:
        raise NotFound(f"Run {run} has no artifact {path}.{' Its files were pruned.' if found.pruned else ''}")
    return FileResponse(file, media_type="application/json" if path.endswith(".json") else "text/plain")


def _jobs_in(definitions: Definitions, environment: str) -> list[Job]:
    """Any number that is no environment's stands for the jobs that have none."""
    return [
        job
        for job in definitions.jobs.values()
        if not environment or job.placed_in == definitions.environment(environment)
    ]


def _step_number(run: JobRun, index: int | None) -> int | None:
    if index is None:
        return None
    first, last = len(SETUP_STEPS) + 1, len(SETUP_STEPS) + len(run.plan.steps)
    if not first <= index <= last:
        raise NotFound(f"The commands of run {run.id} are steps {first} to {last}, as dbt Cloud counts, not {index}.")
    return index - len(SETUP_STEPS)
