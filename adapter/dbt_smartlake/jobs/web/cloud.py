"""Jobs and runs in the shapes of dbt Cloud's API, version 2."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from fastapi.responses import JSONResponse

from dbt_smartlake.config.jobs import Job
from dbt_smartlake.jobs.display import duration, moment
from dbt_smartlake.jobs.schedule.cron import next_due
from dbt_smartlake.jobs.schedule.queue import Queue
from dbt_smartlake.jobs.schedule.records import CHECKOUT, JobRun, Status, Step
from dbt_smartlake.jobs.schedule.tokens import Token

#: dbt Cloud begins each run with three steps of its own. Clients count on them, and never retry an index up to 3.
SETUP_STEPS = ("Use the project on disk", "Use profiles.yml", "Use the installed packages")


def envelope(data: object, code: int = 200, message: str = "Success!", **rest: object) -> JSONResponse:
    status = {"code": code, "is_success": code < 400, "user_message": message, "developer_message": ""}
    return JSONResponse({"status": status, "data": data, **rest}, code)


@dataclass(frozen=True)
class Shapes:
    queue: Queue
    account: int
    base_url: str
    #: What `include_related` names.
    related: frozenset[str]
    token: Token

    def including(self, name: str) -> Shapes:
        return replace(self, related=self.related | {name})

    def of_account(self) -> dict[str, Any]:
        return {"id": self.account, "name": self.queue.paths.root.name, "state": 1}

    def project(self, number: int = 1) -> dict[str, Any]:
        """OpenLineage names datasets by the connection, and knows only dbt-spark's kinds."""
        address, name = urlsplit(self.base_url), self.queue.paths.root.name
        details = {"method": "thrift", "host": address.hostname, "port": address.port or 443}
        connection = {"id": 1, "name": name, "type": "spark", "details": details}
        return {"id": number, "account_id": self.account, "name": name, "state": 1, "connection": connection}

    def environment(self, number: int = 1) -> dict[str, Any]:
        """Never with its git_url, which may hold a secret."""
        named = self.queue.definitions.environment(str(number))
        name, branch = (named.key, named.branch) if named else (self.queue.paths.target or "default", None)
        code = {"use_custom_branch": bool(branch), "custom_branch": branch}
        return {"id": number, "account_id": self.account, "project_id": 1, "name": name, "type": "deployment", **code}

    def environments(self) -> list[dict[str, Any]]:
        definitions = self.queue.definitions
        numbers = {each.id for each in definitions.environments.values()}
        if not (numbers and all(job.placed_in for job in definitions.jobs.values())):
            numbers.add(1)
        return [self.environment(number) for number in sorted(numbers)]

    def _place(self, environment: str | None) -> dict[str, int]:
        return {"project_id": 1, "environment_id": self.queue.definitions.environment_number(environment)}

    def _deferral(self, job: Job) -> dict[str, int | None]:
        other = self.queue.definitions.jobs.get(job.deferring_job_definition_id or "")
        environment = self.queue.definitions.environments.get(job.deferring_environment_id or "")
        return {
            "deferring_job_definition_id": other.id if other else None,
            "deferring_environment_id": environment.id if environment else None,
        }

    def job(self, job: Job) -> dict[str, Any]:
        completion, leader = job.job_completion_trigger_condition, self.queue.definitions.leader(job)
        condition = None
        if completion and leader:
            condition = {"condition": {"job_id": leader.id, "project_id": 1, "statuses": completion.condition.statuses}}
        shape = {
            **job.model_dump(include={"id", "name", "description", "execute_steps", "execution", "state"}),
            **job.model_dump(include={"generate_docs", "run_generate_sources"}),
            **self._place(job.placed_in.key if job.placed_in else None),
            **self._deferral(job),
            "account_id": self.account,
            "generate_sources": job.run_generate_sources,
            "identifier": job.key,
            "job_type": "ci" if job.is_ci else "scheduled" if job.cron else "other",
            "dbt_version": None,
            "settings": {"threads": job.settings.threads, "target_name": job.target or "default"},
            "triggers": {"schedule": bool(job.cron), "github_webhook": False, "git_provider_webhook": False},
            "schedule": {"cron": job.schedule and job.schedule.cron, "timezone": job.timezone},
            "next_run": _time(next_due(job.cron, job.timezone, time.time())) if job.cron else None,
            "job_completion_trigger_condition": condition,
        }
        for name, statuses in (("most_recent_run", list(Status)), ("most_recent_completed_run", [10, 20, 30])):
            if name in self.related:
                found = self.queue.history.latest(job.key, statuses)
                shape[name] = found and replace(self, related=frozenset()).run(found)
        return shape

    def run(self, run: JobRun) -> dict[str, Any]:
        now, job = time.time(), self.queue.definitions.jobs.get(run.job)
        spans = {
            "duration": (run.finished_at or now) - run.created_at,
            "queued_duration": max(0, (run.started_at or run.finished_at or now) - run.queued_at),
            "run_duration": run.seconds or 0,
        }
        return {
            **self._place(run.plan.environment),
            **_status(run.status),
            **{name: _span(seconds) for name, seconds in spans.items()},
            **{f"{name}_humanized": duration(seconds) for name, seconds in spans.items()},
            "id": run.id,
            "account_id": self.account,
            "job_definition_id": run.job_id,
            "job_id": run.job_id,
            "trigger_id": run.id,
            "attempt": run.attempt,
            "status_message": run.message or None,
            "in_progress": not run.status.ended,
            "is_complete": run.status.ended,
            "is_success": run.status == Status.SUCCESS,
            "is_error": run.status == Status.ERROR,
            "is_cancelled": run.status == Status.CANCELLED,
            "can_retry": run.can_retry,
            "artifacts_saved": run.status.ended and bool(run.started_at) and not run.pruned,
            "git_branch": run.git_branch,
            "git_sha": run.git_sha,
            "deferring_run_id": run.deferred_run,
            "created_at": _time(run.created_at),
            "updated_at": _time(max(run.queued_at, run.started_at or 0, run.finished_at or 0)),
            "dequeued_at": _time(run.started_at),
            "started_at": _time(run.started_at),
            "finished_at": _time(run.finished_at),
            "href": f"{self.base_url}runs/{run.id}",
            "trigger": _trigger(run),
            "job": self.job(job) if job and "job" in self.related else None,
            "run_steps": self._steps(run) if "run_steps" in self.related else [],
        }

    def _steps(self, run: JobRun) -> list[dict[str, Any]]:
        history = self.queue.history
        status = Status.SUCCESS if run.started_at else Status.SKIPPED if run.status.ended else Status.QUEUED
        setup = Step(run.id, run.attempt, 0, "", status, started_at=run.started_at, finished_at=run.started_at)
        steps = [(setup, name, "There is nothing to do.\n") for name in SETUP_STEPS]
        for step in history.current_steps(run):
            if step.number == CHECKOUT:
                steps[0] = (step, step.command, history.tail(step))
            elif step.number == run.plan.drop_number:
                steps.append((step, step.command, history.tail(step)))
            else:
                steps.append((step, f"Invoke {step.command.split()[0]} with `{step.command}`", history.tail(step)))
        return [
            {
                **_status(step.status),
                "id": run.id * 10_000 + index,
                "run_id": run.id,
                "account_id": self.account,
                "index": index,
                "name": name,
                "logs": logs,
                "started_at": _time(step.started_at),
                "finished_at": _time(step.finished_at),
                "duration": _span(step.seconds or 0),
            }
            for index, (step, name, logs) in enumerate(steps, 1)
        ]


def _trigger(run: JobRun) -> dict[str, Any]:
    plan = run.plan
    return {
        "id": run.id,
        "cause": run.cause,
        "started_by": run.started_by or None,
        "retried_by": run.retried_by or None,
        "schema_override": run.ci_schema,
        "non_native_pull_request_id": plan.pull_request,
        "job_definition_id": run.job_id,
        "steps_override": [step.command for step in plan.steps if not step.optional] if plan.overrides_steps else None,
        "threads_override": plan.threads,
        "timeout_seconds_override": plan.timeout_seconds,
    }


def _status(status: Status) -> dict[str, Any]:
    """Clients know no code for a skipped step, and go by the word."""
    code = Status.CANCELLED if status == Status.SKIPPED else status
    return {"status": int(code), "status_humanized": status.word.capitalize()}


def _time(seconds: float | None) -> str | None:
    return moment(seconds, "%Y-%m-%d %H:%M:%S.%f+00:00") or None


def _span(seconds: float) -> str:
    whole = int(seconds)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"
