"""The API's routes that change jobs: a client may keep jobs of its own, and take a schedule over."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastapi import APIRouter, Depends, Response

from dbt_smartlake.config.jobs import parse_job
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.schedule.api_changes import ApiChanges
from dbt_smartlake.jobs.schedule.queue import Queue, WrongState
from dbt_smartlake.jobs.web.access import require
from dbt_smartlake.jobs.web.cloud import envelope
from dbt_smartlake.jobs.web.requests import Body, Caller, json_object


def _administers(shapes: Caller) -> None:
    require(shapes.token, "admin", "Changing jobs")


router = APIRouter(prefix="/api/v2/accounts/{account}", dependencies=[Depends(_administers)])
_OF_A_NEW_JOB = ("name", "description", "execute_steps")
_OF_DBT_CLOUD = ("account_id", "project_id", "environment_id", "job_type")
_MOST = 100


@router.post("/jobs")
def create_job(shapes: Caller, body: Body) -> Response:
    """Dagster makes one without steps, and gives each of its runs the steps."""
    queue, given = shapes.queue, {key: value for key, value in json_object(body).items() if value is not None}
    if other := sorted(given.keys() - {*_OF_A_NEW_JOB, *_OF_DBT_CLOUD}):
        raise ConfigError(f"A job from the API takes {', '.join(_OF_A_NEW_JOB)}. For {other[0]}, put it in jobs.yml.")
    name = given.get("name")
    if not (isinstance(name, str) and name.isprintable() and str(given.get("description", "")).isprintable()):
        raise ConfigError("A job needs a name, and that and its description must each be one line of text.")
    key = f"api-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    keys = {"execute_steps": ["dbt parse"], **{each: given[each] for each in _OF_A_NEW_JOB if each in given}}
    if environment := queue.definitions.environment(str(given.get("environment_id"))):
        keys["environment_id"] = environment.key
    if given.get("job_type") == "ci":
        keys["job_type"] = "ci"
    job = queue.definitions.placed(parse_job(key, keys, "the request")[0])
    with _changing(queue) as changes:
        # Two processes of one client may both find it missing.
        if changes.created.get(key) != keys and any(each.name == name for each in queue.definitions.jobs.values()):
            raise WrongState(f"There is a job named {name} already.")
        if len(changes.created) >= _MOST:
            raise WrongState(f"The API has made {_MOST} jobs, which is the limit. Delete some.")
        changes.created[key] = keys
    queue.log(f"The API has made the job {key} ({name}).")
    return envelope(shapes.job(job), 201)


@router.delete("/jobs/{job}")
def delete_job(shapes: Caller, job: str) -> Response:
    found = shapes.queue.definitions.job(job)
    with _changing(shapes.queue) as changes:
        if changes.created.pop(found.key, None) is None:
            raise ConfigError(f"The job {found.key} is in jobs.yml. Remove it there.")
    return envelope(shapes.job(found))


@router.post("/jobs/{job}")
def update_job(shapes: Caller, job: str, body: Body) -> Response:
    """Dagster switches off the schedule of a job that it starts, by sending the whole job back."""
    queue, given = shapes.queue, json_object(body)
    found = queue.definitions.job(job)
    now, triggers = shapes.job(found), given.get("triggers")
    wanted = triggers.pop("schedule", None) if isinstance(triggers, dict) else None
    if other := [key for key, value in given.items() if key != "next_run" and not _is_part(value, now.get(key))]:
        raise ConfigError(f"The API changes only triggers.schedule. Change {other[0]} in jobs.yml.")
    if not isinstance(wanted, bool | None):
        raise ConfigError("triggers.schedule must be true or false.")
    if wanted is not None and wanted != bool(found.cron):
        with _changing(queue) as changes:
            if found.cron:
                changes.schedules_off[found.key] = found.cron
            elif changes.schedules_off.pop(found.key, None) is None:
                raise ConfigError(f"jobs.yml gives {found.key} no schedule, or switches it off. Change it there.")
        queue.log(f"The API has switched the schedule of {found.key} {'on' if wanted else 'off'}.")
    return envelope(shapes.job(queue.definitions.job(job)))


@contextmanager
def _changing(queue: Queue) -> Iterator[ApiChanges]:
    with queue.reloading:
        queue.paths.definitions()  # While jobs.yml is wrong, nothing is changed.
        with ApiChanges.edited(queue.paths.state_dir) as changes:
            yield changes
        queue.definitions = queue.paths.definitions()


def _is_part(given: Any, have: Any) -> bool:
    if isinstance(given, dict) and isinstance(have, dict):
        return all(_is_part(value, have.get(key)) for key, value in given.items())
    return bool(given == have)
