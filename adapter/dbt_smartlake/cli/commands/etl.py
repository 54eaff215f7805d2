"""`smartlake etl`: streams from CREATE ETL statements."""

from __future__ import annotations

from typing import IO

import click

from dbt_smartlake.cli.options import project_options, workspace
from dbt_smartlake.errors import ConfigError, SmartlakeError
from dbt_smartlake.project.profiles import ProjectOptions


@click.group()
def etl() -> None:
    """Make stream models from CREATE ETL statements."""


@etl.command()
@click.argument("statement", required=False)
@click.option("--file", "-f", type=click.File("rb"), help="Read the statement from a file, or with - from stdin.")
@click.option("--encoding", default="UTF-8", show_default=True, help="The file's encoding.")
@click.option("--key", multiple=True, help="The sink's key columns, if neither table records them. Use commas.")
@click.option("--no-start", is_flag=True, help="Only write the model.")
@project_options
def create(
    options: ProjectOptions,
    statement: str | None,
    file: IO[bytes] | None,
    encoding: str,
    key: tuple[str, ...],
    no_start: bool,
) -> None:
    """Write the stream model that STATEMENT stands for, and start it.

    \b
    CREATE ETL [IF NOT EXISTS] name [WITH (`property` = 'value', ...)]
    AS INSERT INTO sink (column, ...) SELECT ... FROM source [WHERE ...]
    """
    from dbt_smartlake.jobs.streams import control
    from dbt_smartlake.project.etl import model
    from dbt_smartlake.project.etl.statement import read_statement

    if (statement is None) == (file is None):
        raise click.UsageError("Give the statement as an argument or with --file, and not both.")
    project = workspace(options)
    text = _decoded(file, encoding) if file else statement or ""
    read = read_statement(text, project.profile.namespace, project.profile.catalogs)
    name = model.model_name(read.name)
    if model.exists(project, read):
        if not read.if_not_exists:
            raise ConfigError(f"The ETL {read.name} exists, as the model {name}. Edit that, or add IF NOT EXISTS.")
        click.echo(f"The ETL {read.name} exists, as the model {name}. Nothing was changed.")
        click.echo(f"If it is not running: smartlake stream start {name}")
        return
    with project.lake() as lake:
        model.write(project, lake, read, [each.strip() for given in key for each in given.split(",")], click.echo)
    if not no_start:
        try:
            control.start(options, name, click.echo)
        except SmartlakeError as error:
            raise SmartlakeError(f"{error}\nCorrect the model, then run: smartlake stream start {name}") from None


def _decoded(file: IO[bytes], encoding: str) -> str:
    from dbt_smartlake.sources.files.text.encodings import decode
    from dbt_smartlake.sources.files.text.limits import Unreadable

    try:
        return decode(file.read(), True, encoding)
    except Unreadable:
        raise ConfigError(f"{file.name} is not {encoding.upper()}. Save it as UTF-8, or pass --encoding.") from None
