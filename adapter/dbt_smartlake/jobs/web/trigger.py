"""The body of a request to run a job, and the run that it asks for."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, Field

from dbt_smartlake.config.base import did_you_mean, parse
from dbt_smartlake.config.jobs import Job
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.schedule.records import JobPlan, Revision

_PULL_REQUESTS = (
    "github_pull_request_id",
    "gitlab_merge_request_id",
    "azure_pull_request_id",
    "azure_devops_pull_request_id",
    "non_native_pull_request_id",
)


class Trigger(BaseModel):
    cause: str = Field(default="API", max_length=1000)
    steps_override: list[str] | None = Field(default=None, min_length=1, max_length=100)
    threads_override: int | None = Field(default=None, ge=1)
    target_name_override: str | None = Field(default=None, pattern=r"^[^\x00]*$")
    generate_docs_override: bool | None = None
    timeout_seconds_override: int | None = Field(default=None, ge=0, lt=2**31)
    git_branch: Any = None
    git_sha: Any = None
    #: Scripts for dbt Cloud name a CI run's schema. Here it is dropped, so nobody may choose it.
    schema_override: Any = None
    pull_request_id: int | None = Field(default=None, ge=0, lt=2**63)

    @staticmethod
    def of(body: dict[str, Any]) -> Trigger:
        given = {name: value for name, value in body.items() if value is not None}
        for name in _PULL_REQUESTS:
            if number := given.pop(name, None):
                given["pull_request_id"] = number
        for name in given.keys() - Trigger.model_fields.keys():
            if hint := did_you_mean(name, Trigger.model_fields, cutoff=0.9):
                raise ConfigError(f"{name} is not a known key.{hint}")
            # To pass over it would run other code than the caller meant.
            if name.lower().removeprefix("git_") in ("sha", "commit", "branch", "ref"):
                raise ConfigError(f"{name} is not a known key. Name the code by git_sha or git_branch.")
        return parse(Trigger, given, "request")

    def plan(self, job: Job, target: str | None) -> tuple[JobPlan, Revision]:
        code = Revision.of(job, self.git_branch, self.git_sha)
        if (self.schema_override or self.pull_request_id) and not job.is_ci:
            raise ConfigError(
                f"schema_override and a pull request's id are not supported for {job.key}, which builds in its "
                "target's schemas. Drop them, or start a job that has job_type: ci."
            )
        if self.pull_request_id and not code.is_chosen:
            raise ConfigError("A pull request's id does not say which code to run. Send its git_sha too.")
        plan = JobPlan.of(job, self.target_name_override or target, self.steps_override, self.generate_docs_override)
        plan.threads, plan.timeout_seconds = self.threads_override, self.timeout_seconds_override
        plan.pull_request = self.pull_request_id
        plan.is_custom = bool(self.steps_override or self.target_name_override or code.is_custom_for(job))
        return plan, code
