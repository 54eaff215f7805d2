"""Starting, stopping and asking after streams that run in a process of their own."""

from __future__ import annotations

import os
import pickle
import signal
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone

from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.stream import STREAM, StreamConfig
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.config.run import Run
from dbt_smartlake.engine import lifecycle
from dbt_smartlake.engine.detached import start_module
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.materializations.stream import status_files
from dbt_smartlake.materializations.stream.status_files import StreamFiles, StreamStatus, all_statuses
from dbt_smartlake.pipeline.message_models import KINDS
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.project.manifest import relation_of
from dbt_smartlake.project.profiles import ProjectOptions, load_target
from dbt_smartlake.spark.session import Session, spark_errors
from dbt_smartlake.storage import locks

_STOP_SECONDS = 60


def running(profile: Profile) -> list[StreamStatus]:
    """The streams that were started and not stopped, also those that have failed or died."""
    return [status for status in all_statuses(profile) if status.state != status_files.STOPPED]


def start(options: ProjectOptions, model: str, log: Callable[[str], None]) -> None:
    """Returns once its query runs, or has to wait. Starting a stream that is running does nothing."""
    from dbt_smartlake.jobs.streams import continuous  # It imports pyspark.
    from dbt_smartlake.project.workspace import Workspace

    project = Workspace(options, log)
    profile, node = project.profile, project.model(model)
    if node.config.materialized not in (STREAM, *KINDS):
        raise ConfigError(
            f"{node.name} is a {node.config.materialized} model. Only a stream can be started, or one of "
            f"{', '.join(KINDS)} that follows its input."
        )
    files = StreamFiles(profile, relation_of(node).key)
    if (found := files.read()) and found.alive:
        log(f"{node.name} is running already. To apply a change of the model, stop it first.")
        return
    stream = project.compiled(node)
    if stream.action == STREAM:
        sink = pick_config(StreamConfig, stream.config).sink_of(stream.relation)
    else:
        sink = stream.relation
        continuous.followed_input(stream)
    now = datetime.now(timezone.utc)
    values = {"run_id": str(uuid.uuid4()), "reference_timestamp": now, "target": project.target}
    run = Run.model_validate({**values, "own_schemas": project.nodes.own_schemas})
    status = StreamStatus(node.name, stream.relation.key, sink.key, str(profile.project_root), project.target)
    status.vars, status.started_at = options.vars, now.timestamp()
    _launch(profile, stream, run, status)
    while (found := files.read()) is None or found.state == status_files.STARTING:
        time.sleep(0.1)
    if not found.alive:
        problem = found.last_error or "the stream ended as it started."
        raise SmartlakeError(f"{node.name}: {problem}\nIts log is {files.log}.")
    reason = f" ({found.last_error})" if found.last_error else ""
    log(f"{node.name} is {found.state}, in process {found.pid}.{reason}")


def stop(options: ProjectOptions, model: str, log: Callable[[str], None]) -> None:
    """Waits until it writes no more. The project need not parse, or have the model."""
    profile = load_target(options)[1]
    status = find(options, model, log)
    if status is None or status.state == status_files.STOPPED:
        log(f"{model} is not running.")
        return
    files = StreamFiles(profile, status.relation)
    for sign, patience in ((signal.SIGTERM, _STOP_SECONDS), (signal.SIGKILL, 5)):
        deadline = time.monotonic() + patience
        if status.pid and locks.is_owned(files.lock):
            with suppress(ProcessLookupError):
                os.kill(status.pid, sign)
        while locks.is_owned(files.lock) and time.monotonic() < deadline:
            time.sleep(0.05)
    last = files.read() or status
    if last.alive:
        raise SmartlakeError(f"{status.model} does not stop. End the process that holds {files.lock} open.")
    _end_query(profile, last)
    files.write(replace(last, state=status_files.STOPPED, lag=None))
    log(f"Stopped {status.model}.")


def find(options: ProjectOptions, model: str, log: Callable[[str], None]) -> StreamStatus | None:
    """What is known of a stream's process. `model` is its name, its relation or a selector."""
    target, profile = load_target(options)
    statuses = all_statuses(profile)
    here = (str(profile.project_root), target)
    named = [each for each in statuses if each.model == model and (each.project, each.target) == here]
    named = named or [each for each in statuses if each.relation == model.lower()]
    if named:
        return max(named, key=lambda each: (each.alive, each.started_at))
    from dbt_smartlake.project.workspace import Workspace

    return StreamFiles(profile, relation_of(Workspace(options, log).model(model)).key).read()


def _launch(profile: Profile, model: Model, run: Run, status: StreamStatus) -> None:
    files = StreamFiles(profile, status.relation)
    earlier = files.read()
    try:
        files.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = locks.acquire_within(files.lock, 1)  # Whoever asks whether it is running holds it for an instant.
    except OSError as error:
        raise SmartlakeError(f"Cannot write to {files.folder}: {error.strerror}.") from None
    if lock is None:  # Someone else has just started it.
        return
    with os.fdopen(lock):
        if files.log.exists():
            files.log.replace(files.log.with_suffix(".previous"))
        process = start_module(f"{__package__}.runner", log=files.log, cwd=files.folder, locks=[lock])
        status.pid = process.pid
        files.write(status)
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        if earlier:
            _end_query(profile, earlier)
        process.stdin.write(pickle.dumps((profile, model, run, status)))


def _end_query(profile: Profile, status: StreamStatus) -> None:
    """That of a process that was killed runs on in Spark, until its session is closed."""
    engine = None if profile.remote else lifecycle.status(profile)
    url = profile.remote or (engine and engine.url)
    if url and status.session and status.state == status_files.DIED:
        with suppress(SmartlakeError), spark_errors():
            session = Session(f"{url}{'' if '/' in url.removeprefix('sc://') else '/'};session_id={status.session}", {})
            for query in session.spark.streams.active:
                query.stop()
            session.close()
