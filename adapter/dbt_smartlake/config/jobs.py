"""jobs.yml, in the format of dbt-jobs-as-code."""

from __future__ import annotations

import re
import zlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator

from dbt_smartlake.config.base import Config, Settings, did_you_mean, parse
from dbt_smartlake.config.job_environment import Environment
from dbt_smartlake.config.job_variables import CI_SCHEMA, DATA_DIR, TRUSTED_CODE
from dbt_smartlake.config.mail import Email, Smtp
from dbt_smartlake.errors import ConfigError

#: dbt Cloud's codes for success, error and cancelled.
Ending = Literal[10, 20, 30]

#: These only mean something to a dbt Cloud account.
_IGNORED = {
    "account_id",
    "compare_changes_flags",
    "dbt_version",
    "errors_on_lint_failure",
    "identifier",
    "project_id",
    "triggers_on_draft_pr",
}
_URL_ALONE = BeforeValidator(lambda webhook: {"url": webhook} if isinstance(webhook, str) else webhook)
_RUN_VALUES = {"SMARTLAKE_RUN_ID", "SMARTLAKE_ATTEMPT", "SMARTLAKE_REFERENCE_TIMESTAMP"}
_ADDRESSES_ALONE = BeforeValidator(lambda email: {"to": email} if isinstance(email, str | list) else email)
_SET_PER_RUN = {*_RUN_VALUES, "DBT_TARGET_PATH", "DBT_LOG_PATH", "DBT_PROJECT_DIR", CI_SCHEMA, DATA_DIR, TRUSTED_CODE}
_KeyOrNumber = Annotated[str, BeforeValidator(str)]


class JobSettings(Config):
    threads: int | None = Field(default=None, ge=1)
    """Passed to the dbt steps that take `--threads` and have none."""
    target_name: str | None = None
    """The profile's target. `default` means the profile's default."""


class Execution(Config):
    timeout_seconds: int = Field(default=0, ge=0)
    """How long each attempt may take, without its time in the queue. 0 means no limit."""


class Schedule(Config):
    cron: str
    """Five fields, with Sunday as 0 or 7. `L`, `5L`, `1#2` and `@daily` work too."""
    # dbt Cloud derives these two from `cron`.
    date: Any = None
    time: Any = None


class Triggers(Config):
    schedule: bool | None = None
    """`false` switches the schedule off. A job that has another trigger too must set this key."""
    github_webhook: bool | None = False
    git_provider_webhook: bool | None = False
    on_merge: bool | None = False
    custom_branch_only: bool | None = False


class Condition(Config):
    job_id: _KeyOrNumber
    """The key or number of the job that this one follows. A cycle is refused."""
    statuses: list[Ending] = [10, 20, 30]
    """The endings of that job that start this one: 10 is success, 20 error and 30 cancelled."""
    project_id: Any = None


class Completion(Config):
    condition: Condition
    """Which job must have ended, and how."""


class Webhook(Config):
    url: str = Field(pattern=r"^(https?://|\{\{)")
    """The address that gets a POST when a run ends."""
    secret: str | None = None
    """With it, the `Authorization` header is the body's HMAC-SHA256 in hex."""
    statuses: list[Ending] = [10, 20, 30]
    """The endings that are reported: 10 is success, 20 error and 30 cancelled."""


class Job(Config):
    key: str
    id: int = Field(ge=1, lt=2**63)
    """The job's number in the API. By default it is derived from the job's key."""
    name: str
    """The name on the web page. By default it is the job's key."""
    description: str = ""
    """A text for the web page."""
    execute_steps: list[str] = Field(min_length=1)
    """Commands that start with `dbt` or `smartlake`. They run in order, in the project's folder."""
    environment_id: _KeyOrNumber | None = None
    """The key or number of the environment that it runs in."""
    #: That environment, once the whole file is read.
    placed_in: Environment | None = None
    job_type: Literal["ci", "merge", "scheduled", "other"] = "other"
    """With `ci`, each run builds in schemas of its own, which are then dropped. The other values change nothing."""
    trusted_code: bool = False
    """Lets a CI job's Python and Java write files and reach servers. Its statements stay in its own schemas."""
    deferring_environment_id: _KeyOrNumber | None = None
    """dbt compares with, and defers to, the last successful run of any job in this environment."""
    deferring_job_definition_id: _KeyOrNumber | None = None
    """The same, for the last successful run of this job."""
    schedule: Schedule | None = None
    """When `smartlake serve` starts the job."""
    triggers: Triggers = Triggers()
    """What may start the job. dbt Cloud's Git triggers are reported and ignored."""
    settings: JobSettings = JobSettings()
    """Options for the steps."""
    execution: Execution = Execution()
    """Limits of a run."""
    generate_docs: bool = False
    """Adds `dbt docs generate` after the steps. If it fails, the run notes that and goes on."""
    run_generate_sources: bool = False
    """Adds `dbt source freshness` before the steps. If it fails, the run notes that and goes on."""
    custom_environment_variables: Settings = {}
    """Environment variables for the steps, each written as `- DBT_REGION: eu`."""
    job_completion_trigger_condition: Completion | None = None
    """Starts the job when another one has ended."""
    state: Literal[1, 2] = 1
    """With 2, which is dbt Cloud's "deleted", neither its schedule nor another job starts it."""
    timezone: str = "UTC"
    """The time zone of the schedule, such as `Europe/Zurich`."""
    retries: int = Field(default=0, ge=0, le=100)
    """How many further attempts follow an error or a timeout."""
    retry_delay_seconds: float = Field(default=30, ge=0, le=86400)
    """The pause before each of those attempts."""
    webhook: Annotated[Webhook, _URL_ALONE] | None = None
    """Reports the end of each run. A URL alone will do."""
    email: Annotated[Email, _ADDRESSES_ALONE] | None = None
    """Reports failed runs through the file's `smtp`. An address or a list of them will do."""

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
        own = None if self.settings.target_name == "default" else self.settings.target_name
        return own or (self.placed_in.target if self.placed_in else None)

    @property
    def is_ci(self) -> bool:
        return self.job_type == "ci"

    @property
    def checks_out(self) -> bool:
        return bool(self.placed_in and self.placed_in.git_url)


class JobsFile(Config):
    jobs: dict[Any, Any] = {}
    """The jobs, each under a key of letters, digits, `-` and `_`."""
    environments: dict[Any, Any] = {}
    """Where jobs get their code and which target they run on, each under such a key too."""
    smtp: Smtp | None = None
    """The mail server, for the jobs that have `email`."""
    keep_logs_days: float = Field(default=30, gt=0)
    """How long the logs and artifacts of a run are kept."""


def _number(key: str, given: object, where: str, example: str) -> object:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", key):
        raise ConfigError(f"Invalid {where}: its key may hold up to 100 letters, digits, - and _.")
    if not isinstance(given, Mapping):
        raise ConfigError(f"Invalid {where}: it needs keys such as {example}.")
    # The default number depends on nothing but the key, so an orchestrator can keep it for good.
    return given.get("linked_id") or zlib.crc32(key.encode()) % 10**9 + 1


def parse_environment(key: str, given: Any, where: str) -> Environment:
    where = f"environment {key} in {where}"
    number = _number(key, given, where, "git_url, branch and target")
    values = {name: value for name, value in given.items() if name != "linked_id" and value is not None}
    environment = parse(Environment, {**values, "key": key, "id": number}, where)
    if not environment.git_url and (environment.branch or environment.project_subdirectory):
        raise ConfigError(f"Invalid {where}: branch and project_subdirectory need a git_url.")
    return environment


def parse_job(key: str, given: Any, where: str) -> tuple[Job, list[str]]:
    """The job, and a note for each thing that it asks for and will not get."""
    where = f"job {key} in {where}"
    values: dict[str, Any] = {"name": key, "id": _number(key, given, where, "name and execute_steps")}
    notes = []
    for name, value in given.items():
        if name in _IGNORED or name == "linked_id" or value is None:
            continue
        if name in Job.model_fields or did_you_mean(str(name), Job.model_fields, cutoff=0.75):
            values[name] = value
        elif value:
            notes.append(f"{key}: {name} is not supported, and is ignored.")
    job = parse(Job, {**values, "key": key, "placed_in": None}, where)
    if job.deferring_environment_id and job.deferring_job_definition_id:
        raise ConfigError(f"Invalid {where}: it defers both to an environment and to a job. Keep one.")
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
