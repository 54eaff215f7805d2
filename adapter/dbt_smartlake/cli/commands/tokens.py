"""`smartlake tokens`: who may use the server's page and API."""

from __future__ import annotations

import click

from dbt_smartlake.cli.grid import grid
from dbt_smartlake.cli.options import job_path_options
from dbt_smartlake.jobs.display import moment
from dbt_smartlake.jobs.schedule.definitions import TOKEN_VARIABLE, JobPaths
from dbt_smartlake.jobs.schedule.history import RunHistory
from dbt_smartlake.jobs.schedule.tokens import SCOPES, SERVER, Tokens


@click.group()
def tokens() -> None:
    """Create, list and revoke the tokens of `smartlake serve`. A running server follows at once."""


@tokens.command()
@click.argument("name")
@click.option("--scope", type=click.Choice(SCOPES), default="read", show_default=True, help="What it may do.")
@job_path_options
def create(paths: JobPaths, name: str, scope: str) -> None:
    """Create the token NAME, and print it. Only its hash is kept."""
    click.echo(_tokens(paths).create(name, scope))
    click.echo(f"This is the token {name}, with the scope {scope}. Keep it now: it cannot be shown again.", err=True)


@tokens.command("list")
@job_path_options
def list_tokens(paths: JobPaths) -> None:
    """Print each token's name and scope."""
    rows = [(each.name, each.scope, moment(each.created_at)) for each in _tokens(paths).all()]
    click.echo(grid([("token", "scope", "created (UTC)"), *rows]) if rows else "There are no tokens yet.")


@tokens.command()
@click.argument("name")
@job_path_options
def revoke(paths: JobPaths, name: str) -> None:
    """Revoke the token NAME, and sign out the browsers that have used it."""
    _tokens(paths).revoke(name)
    click.echo(f"Revoked the token {name}.")
    if name == SERVER:
        click.echo(f"If the server was started with {TOKEN_VARIABLE}, that still counts. Start it again without.")


def _tokens(paths: JobPaths) -> Tokens:
    return Tokens(RunHistory(paths.state_dir))
