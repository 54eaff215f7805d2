"""The artifacts that a run defers to: those of the last good run of another job, or of an environment."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from dbt_smartlake.config.jobs import Job
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.schedule.queue import Queue
from dbt_smartlake.jobs.schedule.records import JobRun

_MANIFEST = "manifest.json"
_ARTIFACTS = (_MANIFEST, "run_results.json", "sources.json")
_NEEDS_STATE = re.compile(r"\b(state|result|source_status):")
_NAMES_A_TARGET = re.compile(r"\s(--target[\s=]|-t)")


def deferred_state(queue: Queue, job: Job, run: JobRun) -> Path | None:
    """A folder for dbt's `--state`. It is the run's own copy, so that a retry compares with the same."""
    history, what = queue.history, job.deferring_job_definition_id or job.deferring_environment_id
    folder = history.run_folder(run.id) / "deferred"
    if what is None or (run.deferred_run and folder.exists()):
        return folder if what else None
    with history.db.transaction():  # Its files must not be pruned in between.
        if good := _last_good_run(queue, job):
            folder.mkdir(parents=True, exist_ok=True)
            for name, file in history.artifacts(good).items():
                if name in _ARTIFACTS:
                    shutil.copy(file, folder / name)
            history.update(run.id, deferred_run=good.id)
            return folder
    if any(_NEEDS_STATE.search(step.command) for step in run.plan.steps):
        raise ConfigError(
            f"{job.key} defers to {what}, which has had no successful run of dbt on its target to compare with. "
            "Run a job that builds it first."
        )
    return None


def _last_good_run(queue: Queue, job: Job) -> JobRun | None:
    history = queue.history
    for run in history.last_good_runs():
        if job.deferring_job_definition_id:
            is_meant = run.job == job.deferring_job_definition_id
        else:
            is_meant = run.plan.environment == job.deferring_environment_id
        if is_meant and _is_on_target(queue, job, run) and (history.target_folder(run.id) / _MANIFEST).exists():
            return run
    return None


def _is_on_target(queue: Queue, deferring: Job, run: JobRun) -> bool:
    """A run that was sent to another target than its job's, or its environment's, has built other tables."""
    job = queue.definitions.jobs.get(run.job)
    environment = queue.definitions.environments.get(deferring.deferring_environment_id or "")
    usual = (environment and environment.target) or (job.target if job else run.plan.target)
    given = (step.command for step in run.plan.steps if not (job and step.command in job.execute_steps))
    return run.plan.target in (usual, queue.paths.target or usual) and not any(map(_NAMES_A_TARGET.search, given))
