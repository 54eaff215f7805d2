"""`smartlake engine`: the lake's background Spark server."""

from __future__ import annotations

import time
from collections import deque
from datetime import timedelta

import click

from dbt_smartlake.cli.options import project_options
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine import lifecycle
from dbt_smartlake.engine.installation import find_java
from dbt_smartlake.engine.jars import build, resolve
from dbt_smartlake.engine.state_files import EngineFiles
from dbt_smartlake.errors import EngineError
from dbt_smartlake.project.profiles import ProjectOptions, load_profile
from dbt_smartlake.storage import locks

NOT_RUNNING = 3  # As for a system service.


@click.group()
def engine() -> None:
    """Start, stop and inspect the lake's Spark engine."""


@engine.command()
@project_options
def start(options: ProjectOptions) -> None:
    """Start the engine now, so that the next dbt command need not."""
    profile = _local_profile(options)
    if not profile.keep_warm:
        raise EngineError("With keep_warm: 0 the engine would leave at once. Raise it, or let dbt start the engine.")
    lease = lifecycle.attach(profile, click.echo)
    lease.release()
    click.echo(f"The engine for {profile.lake} is running on localhost:{lease.engine.port}.")


@engine.command()
@project_options
def stop(options: ProjectOptions) -> None:
    """Stop the engine. Runs that are using it fail; no load is left half written."""
    profile = _local_profile(options)
    click.echo(f"Stopped the engine for {profile.lake}." if lifecycle.stop(profile) else _none_running(profile))


@engine.command()
@project_options
def status(options: ProjectOptions) -> None:
    """Say whether the engine is running. Exits with 3 if it is not."""
    profile = _local_profile(options)
    files = EngineFiles(profile.state_dir)
    running = lifecycle.status(profile)
    if not running:
        changing = f"The engine for {profile.lake} is starting or stopping."
        click.echo(changing if files.any_process_lives() else _none_running(profile))
        raise SystemExit(NOT_RUNNING)
    with locks.holding(files.gate):
        state = "busy" if locks.is_used(files.clients) else "idle"
    click.echo(f"The engine for {profile.lake} is running and {state}.")
    click.echo(f"  address    localhost:{running.port}")
    click.echo(f"  processes  {running.supervisor_pid} (supervisor), {running.jvm_pid} (JVM)")
    click.echo(f"  up for     {timedelta(seconds=round(time.time() - running.started_at))}")
    click.echo(f"  log        {files.log}")


@engine.command()
@project_options
@click.option("--lines", "-n", type=click.IntRange(min=1), help="Only the last so many lines.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the engine leaves.")
def logs(options: ProjectOptions, lines: int | None, follow: bool) -> None:
    """Print the log of the running engine, or of the last one."""
    profile = _local_profile(options)
    files = EngineFiles(profile.state_dir)
    if not files.log.exists():
        raise EngineError(f"No engine has run for {profile.lake} yet, so there is no log.")
    with files.log.open(encoding="utf-8", errors="replace") as log:
        click.echo("".join(deque(log, lines)), nl=False)
        while follow:
            follow = files.any_process_lives()
            click.echo(log.read(), nl=False)
            time.sleep(0.2)


@engine.command()
@project_options
def jar(options: ProjectOptions) -> None:
    """Print the path of smartlake.jar, which a `remote` server needs for S3, HDFS, Debezium and a project's jars."""
    java, profile = find_java(), load_profile(options).model_copy(update={"maven_packages": [], "jars": []})
    click.echo(build.smartlake_jar(java, resolve.class_path(profile, java, lambda line: click.echo(line, err=True))))


def _local_profile(options: ProjectOptions) -> Profile:
    profile = load_profile(options)
    if profile.remote:
        raise EngineError("This target uses `remote`, so it has no engine of its own. Pick another with --target.")
    return profile


def _none_running(profile: Profile) -> str:
    return f"No engine is running for {profile.lake}."
