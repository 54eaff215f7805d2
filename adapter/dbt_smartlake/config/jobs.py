"""jobs.yml, in the format of dbt-jobs-as-code."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator

from dbt_smartlake.config.base import Config, Settings, did_you_mean, parse
from dbt_smartlake.errors import ConfigError

#: dbt Cloud's codes for success, error and cancelled.
Ending = Literal[10, 20, 30]

#: These only mean something to a dbt Cloud account.
_IGNORED = {
    "account_id",
    "compare_changes_flags",
    "dbt_version",
    "environment_id",
    "errors_on_lint_failure",
    "identifier",
    "job_type",
    "project_id",
    "triggers_on_draft_pr",
}
_RUN_VALUES = {"SMARTLAKE_RUN_ID", "SMARTLAKE_ATTEMPT", "SMARTLAKE_REFERENCE_TIMESTAMP"}
_SET_PER_RUN = {*_RUN_VALUES, "DBT_TARGET_PATH", "DBT_LOG_PATH", "DBT_PROJECT_DIR"}


class JobSettings(Config):
    threads: int | None = Field(default=None, ge=1)
    target_name: str | None = None


class Execution(Config):
    timeout_seconds: int = Field(default=0, ge=0)


class Schedule(Config):
    cron: str
    # dbt Cloud derives these two from `cron`.
    date: Any = None
    time: Any = None


class Triggers(Config):
    #: Unless it is false, a cron is on.
    schedule: bool | None = None
    github_webhook: bool | None = False
    git_provider_webhook: bool | None = False
    on_merge: bool | None = False
    custom_branch_only: bool | None = False


class Condition(Config):
    #: A job's key or its number.
    job_id: Annotated[str, BeforeValidator(str)]
    statuses: list[Ending] = [10, 20, 30]
    project_id: Any = None


class Completion(Config):
    condition: Condition


class Webhook(Config):
    url: str = Field(pattern=r"^(https?://|\{\{)")
    secret: str | None = None
    statuses: list[Ending] = [10, 20, 30]


class Job(Config):
    key: str
    #: The number that the API knows it by.
    id: int = Field(ge=1, lt=2**63)
    name: str
    description: str = ""
    execute_steps: list[str] = Field(min_length=1)
    schedule: Schedule | None = None
    triggers: Triggers = Triggers()
    settings: JobSettings = JobSettings()
    execution: Execution = Execution()
    generate_docs: bool = False
    run_generate_sources: bool = False
    custom_environment_variables: Settings = {}
    job_completion_trigger_condition: Completion | None = None
    #: 2 is dbt Cloud's "deleted": nothing starts the job by itself.
    state: Literal[1, 2] = 1
    timezone: str = "UTC"
    retries: int = Field(default=0, ge=0, le=100)
    retry_delay_seconds: float = Field(default=30, ge=0, le=86400)
    webhook: Webhook | None = None

    @field_validator("webhook", mode="before")
    @classmethod
    def _url_alone(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else value

    @field_validator("custom_environment_variables", mode="before")
    @classmethod
    def _list_of_pairs(cls, value: object) -> object:
        if isinstance(value, list) and all(isinstance(each, Mapping) for each in value):
            return {name: text for each in value for name, text in each.items()}
        return value

    @field_validator("custom_environment_variables")
    @classmethod
    def _usable_variables(cls, variables: dict[str, str]) -> dict[str, str]:
        for name, value in variables.items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or "\0" in value:
                raise ValueError(f"{name!r} cannot be an environment variable. Write each as `- DBT_NAME: value`.")
            if name in _SET_PER_RUN:
                raise ValueError(f"{name} is set anew for each run. Remove it.")
        return variables

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone. Use a name such as Europe/Zurich.") from None
        return name

    @property
    def cron(self) -> str | None:
        """Only if the schedule is switched on."""
        return self.schedule.cron if self.schedule and self.triggers.schedule is not False and self.state == 1 else None

    @property
    def target(self) -> str | None:
        """dbt Cloud writes `default` where none was chosen."""
        return None if self.settings.target_name == "default" else self.settings.target_name


class JobsFile(Config):
    jobs: dict[Any, Any] = {}
    keep_logs_days: float = Field(default=30, gt=0)


def parse_job(key: str, given: object, where: str) -> tuple[Job, list[str]]:
    """The job, and a note for each thing that it asks for and will not get."""
    where = f"job {key} in {where}"
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", key):
        raise ConfigError(f"Invalid {where}: its key may hold up to 100 letters, digits, - and _.")
    if not isinstance(given, Mapping):
        raise ConfigError(f"Invalid {where}: it needs keys such as name and execute_steps.")
    # The default number depends on nothing but the key, so an orchestrator can keep it for good.
    values: dict[str, Any] = {"name": key, "id": given.get("linked_id") or zlib.crc32(key.encode()) % 10**9 + 1}
    notes = []
    for name, value in given.items():
        if name in _IGNORED or name == "linked_id" or value is None:
            continue
        if name in Job.model_fields or did_you_mean(str(name), Job.model_fields, cutoff=0.75):
            values[name] = value
        elif value:
            notes.append(f"{key}: {name} is not supported, and is ignored.")
    job = parse(Job, {**values, "key": key}, where)
    if job.triggers.schedule and not job.schedule:
        raise ConfigError(f"Invalid {where}: triggers.schedule is true, so it needs schedule.cron.")
    by_git = [name for name in ("github_webhook", "git_provider_webhook", "on_merge") if getattr(job.triggers, name)]
    # Files for dbt Cloud give such jobs a cron that is not meant to run.
    if job.schedule and job.triggers.schedule is None and (by_git or job.job_completion_trigger_condition):
        raise ConfigError(
            f"Invalid {where}: it has both a cron and another trigger. Set triggers.schedule to true or false, to say "
            "whether the cron starts it too."
        )
    for trigger in by_git:
        notes.append(f"{key}: the trigger {trigger} is not supported. Have your CI start the job through the API.")
    return job, notes
