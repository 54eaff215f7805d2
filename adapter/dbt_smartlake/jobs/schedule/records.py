"""Runs and steps, as the history holds them. Times are seconds since 1970."""

from __future__ import annotations

import time
from enum import IntEnum

from pydantic import BaseModel, Json
from pydantic.dataclasses import dataclass

from dbt_smartlake.config.base import parse
from dbt_smartlake.config.job_environment import Branch, Commit
from dbt_smartlake.config.jobs import Job
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.schedule.commands import Command

#: The number of the step that checks a run's code out.
CHECKOUT = 0


class Status(IntEnum):
    """dbt Cloud's codes."""

    QUEUED = 1
    STARTING = 2
    RUNNING = 3
    SUCCESS = 10
    ERROR = 20
    CANCELLED = 30
    #: Only for steps.
    SKIPPED = 40

    @property
    def word(self) -> str:
        return self.name.lower()

    @property
    def ended(self) -> bool:
        return self >= Status.SUCCESS


class Revision(BaseModel):
    """The code that a caller asks for, in place of the newest of the environment's branch."""

    git_branch: Branch | None = None
    git_sha: Commit | None = None

    @staticmethod
    def of(job: Job, branch: object, commit: object) -> Revision:
        """An empty one is refused too: it is a variable that the caller's script has failed to set."""
        found = parse(Revision, {"git_branch": branch, "git_sha": commit}, "branch or commit")
        if found.is_chosen and not job.checks_out:
            raise ConfigError(
                f"{job.key} runs the project as it is on disk, so it takes no branch or commit. Give it an environment "
                "that has a git_url."
            )
        return found

    @property
    def is_chosen(self) -> bool:
        return bool(self.git_branch or self.git_sha)

    def is_custom_for(self, job: Job) -> bool:
        """A CI job is meant to run the caller's code."""
        return self.is_chosen and not job.is_ci


class PlannedStep(BaseModel):
    command: str
    #: Added by `run_generate_sources` or `generate_docs`. As in dbt Cloud, its failure does not fail the run.
    optional: bool = False


class JobPlan(BaseModel):
    """What a run was asked to do. It holds for all attempts, whatever becomes of jobs.yml."""

    steps: list[PlannedStep]
    target: str | None = None
    #: These two override the job's.
    threads: int | None = None
    timeout_seconds: int | None = None
    #: Whether the steps are the caller's, and not the job's.
    overrides_steps: bool = False
    #: Whether the caller has chosen its steps, its target or its code, which only an admin's token may.
    is_custom: bool = False
    #: Its environment's key, and whether that has a repository.
    environment: str | None = None
    checks_out: bool = False
    ci: bool = False
    pull_request: int | None = None

    @property
    def numbered(self) -> dict[int, PlannedStep]:
        """Its own steps count from 1, between those that every attempt begins and ends with."""
        first = {CHECKOUT: PlannedStep(command="Check out, and run dbt deps")} if self.checks_out else {}
        last = {self.drop_number: PlannedStep(command="Drop the CI schemas", optional=True)} if self.ci else {}
        return {**first, **dict(enumerate(self.steps, 1)), **last}

    @property
    def drop_number(self) -> int:
        return len(self.steps) + 1

    @staticmethod
    def of(job: Job, target: str | None, steps: list[str] | None = None, docs: bool | None = None) -> JobPlan:
        planned = [PlannedStep(command=step) for step in steps or job.execute_steps]
        for step in planned:
            Command.of(step.command).check_fits(job)
        if job.run_generate_sources:
            planned.insert(0, PlannedStep(command="dbt source freshness", optional=True))
        if job.generate_docs if docs is None else docs:
            planned.append(PlannedStep(command="dbt docs generate", optional=True))
        return JobPlan(
            steps=planned,
            target=target or job.target,
            overrides_steps=bool(steps),
            environment=job.placed_in.key if job.placed_in else None,
            checks_out=job.checks_out,
            ci=job.is_ci,
        )


@dataclass(frozen=True, kw_only=True)
class Timed:
    started_at: float | None = None
    finished_at: float | None = None

    @property
    def seconds(self) -> float | None:
        return None if self.started_at is None else max(0, (self.finished_at or time.time()) - self.started_at)


@dataclass(frozen=True)
class JobRun(Timed):
    id: int
    job: str
    job_id: int
    name: str
    #: schedule, chain, command, page or api.
    origin: str
    cause: str
    plan: Json[JobPlan]
    #: What models and the loads log get. Unlike `id`, it is never used again by a history that starts afresh.
    run_id: str
    status: Status
    attempt: int
    message: str
    reference_timestamp: str | None
    #: The command that waits to run it. Without one, it is the server's.
    owner: str | None
    cancelling: bool
    pruned: bool
    created_at: float
    queued_at: float
    #: A token's name, or the user of a command. Empty for a schedule or a chain.
    started_by: str
    #: Who last asked for a retry.
    retried_by: str
    #: As they were asked for, and after its first checkout as they were found.
    git_branch: str | None
    git_sha: str | None
    #: The run whose artifacts it defers to.
    deferred_run: int | None

    @property
    def ci_schema(self) -> str | None:
        """Its random part keeps it from the schemas of other servers, and from any that someone has named."""
        return f"ci_{self.run_id.replace('-', '_')}" if self.plan.ci else None

    @property
    def can_retry(self) -> bool:
        return self.status in (Status.ERROR, Status.CANCELLED)


@dataclass(frozen=True)
class Step(Timed):
    run: int
    attempt: int
    number: int
    command: str
    status: Status
    exit_code: int | None = None
