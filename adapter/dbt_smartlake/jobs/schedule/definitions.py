"""A project's jobs, read from jobs.yml and checked as a whole."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dbt_smartlake.config.base import did_you_mean, parse
from dbt_smartlake.config.job_environment import Environment
from dbt_smartlake.config.jobs import Job, JobsFile, parse_environment, parse_job
from dbt_smartlake.config.mail import Smtp
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.schedule.api_changes import ApiChanges
from dbt_smartlake.jobs.schedule.commands import Command
from dbt_smartlake.jobs.schedule.cron import next_due

TOKEN_VARIABLE = "SMARTLAKE_TOKEN"


class NotFound(ConfigError):
    """There is no such job, run or file."""


@dataclass(frozen=True)
class Definitions:
    jobs: dict[str, Job] = field(default_factory=dict)
    #: What the file asks for and will not get.
    notes: list[str] = field(default_factory=list)
    keep_logs_days: float = 30
    environments: dict[str, Environment] = field(default_factory=dict)
    smtp: Smtp | None = None

    def environment(self, name: str) -> Environment | None:
        """By its key or its number."""
        by_number = (each for each in self.environments.values() if str(each.id) == name)
        return self.environments.get(name) or next(by_number, None)

    def environment_number(self, key: str | None) -> int:
        """Jobs without an environment are in the one that has the number 1."""
        found = self.environments.get(key or "")
        return found.id if found else 1

    def placed(self, job: Job) -> Job:
        """With its environment, in which its steps must be able to run."""
        wanted = job.environment_id
        # A file from dbt Cloud has such numbers, and no environments.
        if wanted and (self.environments or not wanted.isdigit()):
            if (environment := self.environment(wanted)) is None:
                hint = did_you_mean(wanted, self.environments) or " Add it under environments."
                raise ConfigError(f"There is no environment {wanted}.{hint}")
            job = job.model_copy(update={"placed_in": environment})
        for step in job.execute_steps:
            Command.of(step).check_fits(job)
        return job

    def find(self, name: str) -> Job | None:
        """By its key or its number."""
        return self.jobs.get(name) or next((job for job in self.jobs.values() if str(job.id) == name), None)

    def job(self, name: str) -> Job:
        if job := self.find(name):
            return job
        raise NotFound(f"There is no job {name}.{did_you_mean(name, self.jobs)} `smartlake jobs list` shows them.")

    def leader(self, job: Job) -> Job | None:
        """The job whose end starts this one."""
        completion = job.job_completion_trigger_condition
        return self.find(completion.condition.job_id) if completion else None

    def followers(self, key: str, status: int) -> list[Job]:
        return [
            job
            for job in self.jobs.values()
            if (completion := job.job_completion_trigger_condition)
            and (leader := self.leader(job))
            and (leader.key, job.state) == (key, 1)
            and status in completion.condition.statuses
        ]

    def starts(self, job: Job) -> str:
        """What starts it, in words."""
        leader = self.leader(job)
        ways = [job.cron and f"{job.cron} ({job.timezone})", leader and job.state == 1 and f"after {leader.key}"]
        return ", ".join(way for way in ways if isinstance(way, str)) or "on request"


@dataclass(frozen=True)
class JobPaths:
    """Where a project's jobs are defined, run and recorded."""

    root: Path
    jobs_file: Path
    state_dir: Path
    vars_file: Path | None = None
    profiles_dir: Path | None = None
    #: It wins over the jobs' own.
    target: str | None = None

    @property
    def profiles_folder(self) -> Path | None:
        """None for dbt's own."""
        return self.profiles_dir or (self.root if (self.root / "profiles.yml").exists() else None)

    def definitions(self) -> Definitions:
        found, changes = load_definitions(self.jobs_file, self.vars_file), ApiChanges.read(self.state_dir)
        for key, given in changes.created.items():
            job, _ = parse_job(key, given, "the API")
            if not (found.find(key) or found.find(str(job.id))):
                try:
                    found.jobs[key] = found.placed(job)
                except ConfigError as error:
                    found.notes.append(f"{key}: this job of the API's is left out. {error}")
        for key, cron in changes.schedules_off.items():
            if (scheduled := found.jobs.get(key)) and scheduled.cron == cron:
                triggers = scheduled.triggers.model_copy(update={"schedule": False})
                found.jobs[key] = scheduled.model_copy(update={"triggers": triggers})
                found.notes.append(
                    f"{key}: a client of the API has switched its schedule off. To switch it on, change its cron, or "
                    'POST {"triggers": {"schedule": true}} to the job.'
                )
        return found

    def environment(self) -> dict[str, str]:
        """For the commands that it starts."""
        inherited = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
        profiles = {"DBT_PROFILES_DIR": str(self.profiles_dir)} if self.profiles_dir else {}
        plain = {"DBT_USE_COLORS": "false", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
        return {**inherited, **profiles, **plain, "DBT_PROJECT_DIR": str(self.root)}


def load_definitions(path: Path, vars_file: Path | None = None) -> Definitions:
    document = _read(path, vars_file)
    if not isinstance(document, dict) or "jobs" not in document:
        raise ConfigError(f"{path} has no key `jobs`. Put each job under it, by a key of its own.")
    # Other keys hold anchors or the account.
    known = {key: document[key] for key in JobsFile.model_fields if document.get(key)}
    file = parse(JobsFile, known, path.name)
    found = Definitions(keep_logs_days=file.keep_logs_days, smtp=file.smtp)
    for key, given in file.environments.items():
        environment = parse_environment(str(key), given, path.name)
        if twin := found.environment(str(environment.id)):
            raise ConfigError(f"The environments {twin.key} and {key} have one number. Give one another linked_id.")
        found.environments[environment.key] = environment
    for key, given in file.jobs.items():
        job, notes = parse_job(str(key), given, path.name)
        try:
            job = found.placed(job)
            if job.email and not file.smtp:
                raise ConfigError("It has email, so the file needs smtp, with the mail server's host and a sender.")
            if job.cron:
                next_due(job.cron, job.timezone, time.time())
            if other := found.find(str(job.id)):
                raise ConfigError(f"{other.key} has the number {job.id} too. Give one of them another linked_id.")
        except ConfigError as error:
            raise ConfigError(f"Invalid job {key} in {path.name}: {error}") from None
        found.jobs[job.key] = job
        found.notes.extend(notes)
    for job in found.jobs.values():
        _check_chain(found, job)
        found.jobs[job.key] = _with_deferral(found, job)
    return found


def _with_deferral(found: Definitions, job: Job) -> Job:
    """With the key of what it defers to. A number from dbt Cloud may mean nothing here."""
    name = "deferring_job_definition_id" if job.deferring_job_definition_id else "deferring_environment_id"
    if (wanted := getattr(job, name)) is None:
        return job
    other = found.find(wanted) if job.deferring_job_definition_id else found.environment(wanted)
    if other is None:
        problem = f"{job.key}: its {name} is {wanted}, which is not in this file"
        if not wanted.isdigit():
            known = found.jobs if job.deferring_job_definition_id else found.environments
            raise ConfigError(f"{problem}.{did_you_mean(wanted, known)}")
        found.notes.append(f"{problem}, so it defers to nothing. Put a key there, or give one linked_id: {wanted}.")
    if isinstance(other, Job) and other.is_ci:
        raise ConfigError(f"{job.key}: it defers to {other.key}, a CI job, whose tables are dropped. Name another.")
    return job.model_copy(update={name: other and other.key})


def _check_chain(found: Definitions, job: Job) -> None:
    completion = job.job_completion_trigger_condition
    if completion and not found.leader(job):
        wanted = completion.condition.job_id
        problem = f"{job.key}: it follows job {wanted}, which is not in this file"
        if not wanted.isdigit():
            raise ConfigError(f"{problem}.{did_you_mean(wanted, found.jobs)}")
        found.notes.append(f"{problem}. Put that job's key as job_id, or give it linked_id: {wanted}.")
    chain = [job.key]
    while leader := found.leader(found.jobs[chain[-1]]):
        if leader.key in chain:
            cycle = " follows ".join([*chain[chain.index(leader.key) :], leader.key])
            raise ConfigError(
                f"Jobs start each other in a cycle: {cycle}. Remove one job_completion_trigger_condition."
            )
        chain.append(leader.key)


def _read(path: Path, vars_file: Path | None) -> Any:
    text = ""
    try:
        text = path.read_text(encoding="utf-8")
        if vars_file:
            text = _rendered(text, vars_file)
        _refuse_repeats(yaml.compose(text, yaml.SafeLoader), path)
        return yaml.safe_load(text)
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}. Write it, or pass --jobs-file.") from None
    except (yaml.YAMLError, ValueError) as error:
        # The error's own text would quote a line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        problem = f"{getattr(error, 'problem', error)}{f' in line {mark.line + 1}' if mark else ''}"
        hint = " If it is a template, pass --vars-yml." if "{{" in text and not vars_file else ""
        raise ConfigError(f"{path} is not valid YAML: {problem}.{hint}") from None


def _rendered(text: str, vars_file: Path) -> str:
    import jinja2
    from jinja2.sandbox import SandboxedEnvironment

    values = yaml.safe_load(vars_file.read_text(encoding="utf-8")) or {}
    try:
        template = SandboxedEnvironment(undefined=jinja2.StrictUndefined).from_string(text)
        # These are looked up as they are used.
        return template.render({**values, "env_var": lambda name: f"{{{{ env_var('{name}') }}}}"})
    except (jinja2.TemplateError, TypeError) as error:
        raise ConfigError(f"The jobs cannot be filled in from {vars_file}: {error}.") from None


def _refuse_repeats(root: Any, path: Path) -> None:
    """YAML would silently keep the last."""
    for name, jobs in root.value if isinstance(root, yaml.MappingNode) else []:
        if name.value in ("jobs", "environments") and isinstance(jobs, yaml.MappingNode):
            keys = [key.value for key, _ in jobs.value]
            if repeated := [key for key in keys if keys.count(key) > 1]:
                raise ConfigError(f"{path} has two {name.value} with the key {repeated[0]}. Rename one.")
