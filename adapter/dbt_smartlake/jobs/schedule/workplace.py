"""What an attempt has to itself and leaves nothing of: its checkout, and a CI run's schemas.

Its folder lasts until both are gone, so one that is there after the run has ended says that there is work left.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from dbt_smartlake.config.job_environment import Environment
from dbt_smartlake.config.job_variables import CI_SCHEMA, DATA_DIR
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.schedule.commands import Command
from dbt_smartlake.jobs.schedule.process import run_command, run_task
from dbt_smartlake.jobs.schedule.queue import Queue
from dbt_smartlake.jobs.schedule.records import JobRun
from dbt_smartlake.jobs.schedule.variables import NotSet, filled_in, values_in

_DROP_SECONDS = 900


class Workplace:
    def __init__(self, queue: Queue, run: JobRun, lock: int) -> None:
        self._queue, self._history, self._paths, self._run, self._lock = queue, queue.history, queue.paths, run, lock
        self.folder = self._history.work_folder / str(run.id)
        self._checkout = self.folder / "checkout"

    def variables(self) -> dict[str, str]:
        """For the run's steps. Whatever the repository holds, the profiles and the data are the server's."""
        run, root = self._run, self._paths.root
        found = {CI_SCHEMA: run.ci_schema} if run.ci_schema else {}
        if run.plan.checks_out:
            profiles = self._paths.profiles_folder or Path.home() / ".dbt"
            if not (profiles / "profiles.yml").is_file():
                raise ConfigError(
                    f"No profiles.yml is in {profiles}, and a job from Git never reads the repository's. Put one "
                    "beside jobs.yml, or pass --profiles-dir."
                )
            found |= {"DBT_PROJECT_DIR": str(self._project), "DBT_PROFILES_DIR": str(profiles), DATA_DIR: str(root)}
        return found

    def open(self) -> None:
        if self._run.plan.checks_out or self._run.plan.ci:
            self.folder.mkdir(parents=True, exist_ok=True)

    def check_out(self, log: Path, should_stop: Callable[[], object], variables: dict[str, str]) -> int:
        """And installs the packages. Gives the exit code. `variables` are those of the run's steps."""
        run, environment = self._run, self._environment
        try:
            url, secrets = filled_in(environment.git_url or ""), values_in(environment.git_url or "")
        except NotSet as error:
            raise ConfigError(f"The git_url of {environment.key} cannot be used: {error}. Set it.") from None
        shutil.rmtree(self.folder)
        self.open()
        branch = run.git_branch or (None if run.git_sha else environment.branch)
        store = self._history.folder / "git" / f"{environment.key}.git"
        asked = {"branch": branch, "commit": run.git_sha, "store": str(store), "into": str(self._checkout)}
        task = "checkout:check_out", {"url": url, "secrets": secrets, **asked}
        code, commit = run_task(*task, self._paths.environment(), log, should_stop, self._lock)
        if code:
            return code
        self._history.update(run.id, git_branch=branch, git_sha=commit)
        if not (self._project / "dbt_project.yml").is_file():
            folder = environment.project_subdirectory or "its top folder"
            raise ConfigError(
                f"Commit {commit[:12]} has no dbt_project.yml in {folder}. "
                f"Name the project's folder in the project_subdirectory of {environment.key}."
            )
        if not any((self._project / name).exists() for name in ("packages.yml", "dependencies.yml")):
            return 0
        # A package's address may hold the same login, which dbt hides by such a name.
        hidden = {f"DBT_ENV_SECRET_SMARTLAKE_{at}": secret for at, secret in enumerate(secrets)}
        return run_command(Command(("dbt", "deps")), variables | hidden, log, should_stop, self._lock)

    def drop_schemas(self, log: Path, should_stop: Callable[[], object]) -> int:
        run, deadline = self._run, time.monotonic() + _DROP_SECONDS
        variables = {**self._queue.variables_of(run.job), CI_SCHEMA: run.ci_schema or ""}
        task = "ci_schemas:drop_schemas", {"schema": run.ci_schema, "targets": self._history.targets(run.id)}
        return run_task(*task, variables, log, lambda: should_stop() or time.monotonic() > deadline, self._lock)[0]

    def close(self, for_good: bool) -> None:
        shutil.rmtree(self.folder if for_good else self._checkout, ignore_errors=True)

    @property
    def _environment(self) -> Environment:
        key = self._run.plan.environment
        found = self._queue.definitions.environments.get(key or "")
        if not (found and found.git_url):
            raise ConfigError(f"jobs.yml no longer gives the environment {key} a git_url. Start a new run.")
        return found

    @property
    def _project(self) -> Path:
        return self._checkout / self._environment.project_subdirectory
