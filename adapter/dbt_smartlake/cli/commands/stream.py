"""`smartlake stream`: streams that keep running."""

from __future__ import annotations

import json
import textwrap
from dataclasses import asdict
from typing import Any

import click

from dbt_smartlake.cli.grid import grid
from dbt_smartlake.cli.options import json_option, project_options
from dbt_smartlake.jobs.display import moment, plain_text
from dbt_smartlake.jobs.streams import control
from dbt_smartlake.materializations.stream.status_files import StreamFiles, StreamStatus, all_statuses
from dbt_smartlake.project.profiles import ProjectOptions, load_profile

NOT_RUNNING = 3


@click.group()
def stream() -> None:
    """Keep streams and loads running, and look after them."""


@stream.command()
@click.argument("model")
@project_options
def start(options: ProjectOptions, model: str) -> None:
    """Keep a stream running in the background, or a load that follows a topic, a change feed or new files."""
    control.start(options, model, click.echo)


@stream.command()
@click.argument("model")
@project_options
def stop(options: ProjectOptions, model: str) -> None:
    """Stop a stream. It goes on from there when it is next run."""
    control.stop(options, model, click.echo)


@stream.command("list")
@json_option
@project_options
def list_streams(options: ProjectOptions, as_json: bool) -> None:
    """Print the streams that have been started on this machine for the target's lake."""
    statuses = all_statuses(load_profile(options))
    if as_json:
        click.echo(json.dumps([_as_json(each) for each in statuses], indent=2))
    elif statuses:
        lines = [[each.relation, *_statistics(each).values(), _short(each.last_error)] for each in statuses]
        click.echo(grid([["stream", *_statistics(statuses[0]), "last error"], *lines]))
    else:
        click.echo("No stream has been started.")


@stream.command()
@click.argument("model")
@json_option
@project_options
def status(options: ProjectOptions, model: str, as_json: bool) -> None:
    """Say how a stream is doing. Exits with 3 if it is not running."""
    found = control.find(options, model, lambda line: click.echo(line, err=True))
    if as_json:
        click.echo(json.dumps(found and _as_json(found), indent=2))
    elif found:
        log = StreamFiles(load_profile(options), found.relation).log
        process = str(found.pid) if found.alive else ""
        shown = {"stream": found.relation, **_statistics(found), "process": process, "log": str(log)}
        click.echo(grid([pair for pair in shown.items() if pair[1]]))
        if found.last_error:
            click.echo("\n  ".join(["last error:", *map(plain_text, found.last_error.split("\n"))]))
    else:
        click.echo(f"{model} has not been started.")
    if not (found and found.alive):
        raise SystemExit(NOT_RUNNING)


def _statistics(found: StreamStatus) -> dict[str, str]:
    return {
        "state": found.state,
        "sink": found.sink,
        "lag": "" if found.lag is None else f"{found.lag:g} s",
        "batch": "" if found.batch_id is None else str(found.batch_id),
        "last batch (UTC)": moment(found.last_batch_at),
        "rows": str(found.rows),
    }


def _as_json(found: StreamStatus) -> dict[str, Any]:
    return {key: value for key, value in asdict(found).items() if key not in ("session", "vars")}


def _short(error: str | None) -> str:
    return textwrap.shorten(plain_text(error or ""), 80, placeholder=" ...")
