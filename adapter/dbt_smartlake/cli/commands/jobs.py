"""`smartlake jobs`: run the jobs of jobs.yml and look at their runs. No server is needed."""

from __future__ import annotations

import codecs
import functools
import getpass
import json
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click

from dbt_smartlake.cli.grid import grid
from dbt_smartlake.cli.options import job_path_options, json_option, target_option
from dbt_smartlake.config.run import instant
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.jobs.display import duration, moment, plain_text
from dbt_smartlake.jobs.schedule.cron import next_due
from dbt_smartlake.jobs.schedule.definitions import Definitions, JobPaths, NotFound
from dbt_smartlake.jobs.schedule.history import RunHistory
from dbt_smartlake.jobs.schedule.queue import Queue
from dbt_smartlake.jobs.schedule.records import JobPlan, JobRun, Revision, Status, Step
from dbt_smartlake.jobs.schedule.runner import clear_leftovers, execute

_note = functools.partial(click.echo, err=True)
_run_argument = click.argument("number", metavar="RUN", type=int)


@click.group()
def jobs() -> None:
    """Run the jobs of jobs.yml, and look at their runs."""


@jobs.command("list")
@json_option
@job_path_options
def list_jobs(paths: JobPaths, as_json: bool) -> None:
    """Check jobs.yml, and print each job with its next and its last run."""
    queue = Queue(paths, paths.definitions(), _note)
    queue.recover()
    for note in queue.definitions.notes:
        _note(note)
    found, rows = [], [("job", "id", "name", "starts", "next run (UTC)", "last run")]
    for job in queue.definitions.jobs.values():
        due = next_due(job.cron, job.timezone, time.time()) if job.cron else None
        last = queue.history.latest(job.key)
        described = {"job": job.key, "id": job.id, "name": job.name, "cron": job.cron, "timezone": job.timezone}
        found.append({**described, "next_run_at": _iso(due), "last_run": last and _as_json(queue, last)})
        result = f"{last.id}: {last.status.word}" if last else ""
        rows.append((job.key, str(job.id), plain_text(job.name), queue.definitions.starts(job), moment(due), result))
    click.echo(json.dumps(found, indent=2) if as_json else grid(rows))


@jobs.command()
@click.argument("job")
@click.option("--reference-timestamp", envvar="SMARTLAKE_REFERENCE_TIMESTAMP", help="Date the loads at this time.")
@click.option("--branch", help="Check out this branch, and not the environment's.")
@click.option("--commit", help="Check out the commit that has this full hash.")
@target_option
@job_path_options
def run(paths: JobPaths, job: str, reference_timestamp: str | None, branch: str | None, commit: str | None) -> None:
    """Run JOB, and the jobs that follow it. Exits with 1 unless all succeed."""
    try:
        as_of = instant(reference_timestamp).isoformat() if reference_timestamp else None
    except ValueError as error:
        raise ConfigError(str(error)) from None
    queue = Queue(paths, paths.definitions(), _note)
    chosen = queue.definitions.job(job)
    for note in queue.definitions.notes:
        if note.startswith(f"{chosen.key}: "):
            _note(note)
    code, plan = Revision.of(chosen, branch, commit), JobPlan.of(chosen, paths.target)
    plan.is_custom = bool(paths.target or code.is_custom_for(chosen))
    asked = {"reference_timestamp": as_of, "started_by": _user(), **code.model_dump()}
    _run_here(queue, lambda: queue.add(chosen, "command", "Command line", plan, **asked))


@jobs.command()
@_run_argument
@target_option
@job_path_options
def retry(paths: JobPaths, number: int) -> None:
    """Resume RUN at the step and the nodes that failed."""
    queue = Queue(paths, paths.definitions(), _note)
    if paths.target and paths.target != queue.history.run(number).plan.target:
        raise ConfigError(
            f"Run {number} was not on the target {paths.target}, and a retry cannot move it. Run it anew."
        )
    _run_here(queue, lambda: queue.retry(number, _user()))


@jobs.command()
@click.argument("job", required=False)
@click.option("--limit", "-n", type=click.IntRange(min=0), default=20, help="How many (20). 0 prints all.")
@json_option
@job_path_options
def runs(paths: JobPaths, job: str | None, limit: int, as_json: bool) -> None:
    """Print the runs of JOB, or of all jobs, newest first."""
    queue = _despite_mistakes(paths)
    among = {}
    if job:
        among["job"] = [job if queue.history.latest(job) else queue.definitions.job(job).key]
    found = queue.history.runs("-id", limit or -1, 0, **among)
    if as_json:
        click.echo(json.dumps([_as_json(queue, each) for each in found], indent=2))
        return
    rows: list[tuple[str, ...]] = [
        ("run", "job", "status", "attempt", "started (UTC)", "took", "commit", "by", "cause", "note")
    ]
    for each in found:
        state = (each.status.word, str(each.attempt), moment(each.started_at), duration(each.seconds))
        origin = ((each.git_sha or "")[:8], each.started_by, each.cause, each.message)
        rows.append((str(each.id), each.job, *state, *map(plain_text, origin)))
    click.echo(grid(rows) if found else "There are no runs yet.")


@jobs.command()
@_run_argument
@click.option("--step", type=click.IntRange(min=0), help="Only this step. A checkout is step 0.")
@click.option("--attempt", type=click.IntRange(min=1), help="Only this attempt.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the run ends.")
@job_path_options
def logs(paths: JobPaths, number: int, step: int | None, attempt: int | None, follow: bool) -> None:
    """Print what the steps of RUN have printed."""
    queue = _despite_mistakes(paths)
    found = queue.history.run(number)
    if found.pruned:
        raise NotFound(f"The logs of run {number} were pruned. keep_logs_days in jobs.yml says how long they stay.")
    if (step or 0) > max(found.plan.numbered) or (attempt or 0) > found.attempt:
        raise NotFound(f"Run {number} goes up to step {max(found.plan.numbered)} and attempt {found.attempt}.")

    def wanted(each: Step) -> bool:
        return step in (None, each.number) and attempt in (None, each.attempt)

    reader = _LogReader(queue.history, number, wanted)
    while follow and not queue.history.run(number).status.ended:
        reader.catch_up()
        time.sleep(0.3)
        queue.recover()
    reader.catch_up()


@jobs.command()
@_run_argument
@job_path_options
def cancel(paths: JobPaths, number: int) -> None:
    """Cancel RUN, whichever process runs it, and wait until it has stopped."""
    queue = _despite_mistakes(paths)
    cancelled = queue.cancel(number)
    while cancelled.cancelling:
        time.sleep(0.2)
        queue.recover()
        cancelled = queue.history.run(number)
    click.echo(f"Run {number} of {cancelled.job}: {cancelled.status.word}.")


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user without a name.
        return str(os.getuid())


def _despite_mistakes(paths: JobPaths) -> Queue:
    """A broken jobs.yml must not keep anyone from reading a log or stopping a run."""
    try:
        definitions = paths.definitions()
    except ConfigError as error:
        _note(str(error))
        definitions = Definitions()
    queue = Queue(paths, definitions, _note)
    queue.recover()
    return queue


class _LogReader:
    """Gives each part of a run's logs once, with a heading before each step."""

    def __init__(self, history: RunHistory, run: int, wanted: Callable[[Step], bool]) -> None:
        self._history, self._run, self._wanted = history, run, wanted
        self._read: dict[tuple[int, int], int] = {}
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def catch_up(self) -> None:
        for step in filter(self._wanted, self._history.steps(self._run)):
            key, path = (step.attempt, step.number), self._history.log(step)
            if key not in self._read:
                attempt = f", attempt {step.attempt}" if step.attempt > 1 else ""
                click.echo(f"== Step {step.number}{attempt}: {step.command}")
                self._read[key] = 0
            with suppress(FileNotFoundError), path.open("rb") as log:
                log.seek(self._read[key])
                while chunk := log.read(1 << 16):
                    click.echo(self._decoder.decode(chunk), nl=False)
                self._read[key] = log.tell()


def _run_here(queue: Queue, add: Callable[[], JobRun]) -> None:
    """Runs what `add` queues, and the jobs that follow it. Ctrl-C and SIGTERM cancel them."""
    failed = []
    handlers = {sign: signal.signal(sign, lambda *_: queue.stopping.set()) for sign in (signal.SIGINT, signal.SIGTERM)}
    try:
        with queue.owned():
            queue.recover()
            add()
            while waiting := queue.history.runs("queued_at", owner=[queue.owner], status=[Status.QUEUED]):
                _wait_and_run(queue, waiting[0])
                if queue.history.run(waiting[0].id).status != Status.SUCCESS:
                    failed.append(waiting[0])
            clear_leftovers(queue)
    finally:
        for sign, handler in handlers.items():
            signal.signal(sign, handler)
    queue.prune()
    for each in failed:
        _note(f"To resume {each.job}: smartlake jobs retry {each.id}")
    if failed:
        raise SystemExit(1)


def _wait_and_run(queue: Queue, run: JobRun) -> None:
    told = False
    while queue.stopping.is_set() or (lock := queue.claim(run)) is None:
        if queue.history.run(run.id).status != Status.QUEUED:
            _note(f"Run {run.id} of {run.job} was cancelled while it waited.")
            return
        if queue.stopping.is_set():
            queue.cancel(run.id)
        elif not told:
            _note(f"Run {run.id} waits for another run of {run.job} to end.")
            told = True
        time.sleep(0.2)
    reader = _LogReader(queue.history, run.id, lambda step: step.attempt >= run.attempt)
    reading = threading.Lock()

    def log_in_order(line: str | None = None) -> None:
        with reading:
            reader.catch_up()
            if line:
                _note(line)

    queue.log = log_in_order
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(execute, queue, run.id, lock)
        try:
            while not work.done():
                log_in_order()
                time.sleep(0.1)
        except BaseException:
            queue.stopping.set()
            raise
        finally:
            queue.log = _note
        work.result()


def _as_json(queue: Queue, found: JobRun) -> dict[str, Any]:
    def readable(values: dict[str, Any]) -> dict[str, Any]:
        times = {name: _iso(value) for name, value in values.items() if name.endswith("_at")}
        private = ("plan", "owner", "run", "cancelling")
        return {**{k: v for k, v in values.items() if k not in private}, **times, "status": values["status"].word}

    steps = [readable(asdict(step)) for step in queue.history.current_steps(found)]
    places = {"target": found.plan.target, "environment": found.plan.environment, "ci_schema": found.ci_schema}
    return {**readable(asdict(found)), **places, "steps": steps}


def _iso(seconds: float | None) -> str | None:
    return moment(seconds, "%Y-%m-%dT%H:%M:%S+00:00") or None
