"""`smartlake generate`: sources, models and tests for a folder of extracts or a database schema."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dbt_smartlake.cli.grid import grid
from dbt_smartlake.cli.options import project_options, workspace
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.project.profiles import ProjectOptions

if TYPE_CHECKING:
    from dbt_smartlake.project.generate.project_files import Found, Shape
    from dbt_smartlake.project.workspace import Workspace


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--connection", help="A database or Kafka connection of the target, in place of FOLDER.")
@click.option(
    "--schema", help="The database's schema, if it has several. For Kafka, what the topics' names start with."
)
@click.option("--table", "patterns", multiple=True, help="Only these tables. Takes * and ?, and may be repeated.")
@click.option("--name", help="The source's name, which starts each model's. Default: the folder's or connection's.")
@click.option("--output", type=click.Path(file_okay=False, path_type=Path), help="Default: models/NAME.")
@click.option("--encoding", default="UTF-8", show_default=True, help="That of FOLDER's CSV and JSON files.")
@click.option("--confirm-keys", is_flag=True, help="The keys that --dry-run guessed are right: enable their models.")
@click.option("--dry-run", is_flag=True, help="Print the tables and their keys, and write nothing.")
@project_options
def generate(
    options: ProjectOptions,
    folder: Path | None,
    connection: str | None,
    schema: str | None,
    patterns: tuple[str, ...],
    name: str | None,
    output: Path | None,
    encoding: str,
    confirm_keys: bool,
    dry_run: bool,
) -> None:
    """Write a source, a model and tests for each table in FOLDER, a database or Kafka. No file is overwritten."""
    from dbt_smartlake.project.generate.project_files import ProjectWriter, plain_name

    if (folder is None) == (connection is None):
        raise click.UsageError("Name either a FOLDER of extracts or a database's --connection.")
    if schema and not connection:
        raise click.UsageError("--schema goes with --connection.")
    if name is not None and not re.fullmatch(r"[a-z][a-z0-9_]{0,54}", name):
        raise click.UsageError("--name takes lower-case letters, digits and underscores, such as crm.")
    project = workspace(options)
    root = project.profile.project_root
    found = _picked(_found(project, folder, encoding, connection, schema, patterns), patterns)
    name = name or plain_name(connection or Path(os.path.abspath(folder or "")).name, "extracts")
    output = output or _models_folder(root) / name
    writer = ProjectWriter(project.nodes, project.profile, name, output)
    if not dry_run:
        writer.finish_interrupted()
    new = writer.new(found)
    results = dict(writer.add(new, write=not dry_run, keys_confirmed=confirm_keys))
    added = [each for each in results.values() if not isinstance(each, str)]
    if results:
        click.echo(grid([("model", "action", "key", "note"), *starmap(_cells, results.items())]) + "\n")
    left_out = f", {len(new) - len(added)} left out" if len(added) < len(new) else ""
    click.echo(f"Tables: {len(added)} new, {len(found) - len(new)} there already{left_out}.")
    if added and not dry_run:
        click.echo(f"Their files are in {os.path.relpath(output)}. Read them, then run `dbt build`.")
    if not confirm_keys and any(shape.guessed for shape in added):
        confirm = "pass --confirm-keys" if dry_run else "remove enabled=false from its model"
        click.echo(f"A model with a guessed key is disabled. Check each key, then {confirm}.")
    if left_out:
        raise SystemExit(1)


def _found(
    project: Workspace,
    folder: Path | None,
    encoding: str,
    connection: str | None,
    schema: str | None,
    patterns: Sequence[str],
) -> list[Found]:
    if folder:
        from dbt_smartlake.project.generate.folder import find_files

        return find_files(
            folder, project.profile.project_root, lambda line: click.echo(_shown(line), err=True), encoding
        )

    from dbt_smartlake.project.generate.database import find_tables
    from dbt_smartlake.project.generate.topics import find_topics
    from dbt_smartlake.sources.jdbc.server import JdbcServer

    is_kafka = project.profile.connection(connection).kafka_brokers  # A misspelt name need not wait for Spark.
    with project.lake() as lake:
        if is_kafka:
            return find_topics(lake, connection or "", schema, patterns)
        return find_tables(JdbcServer(lake, connection or ""), schema)


def _picked(found: list[Found], patterns: tuple[str, ...]) -> list[Found]:
    picked = set() if patterns else {each.name for each in found}
    for pattern in patterns:
        names = {each.name for each in found if each.name == pattern or fnmatchcase(each.name.lower(), pattern.lower())}
        if not names:
            raise ConfigError(f"No table matches {pattern}. Run with --dry-run and without --table to see them.")
        picked |= names
    return [each for each in found if each.name in picked]


def _models_folder(root: Path) -> Path:
    import yaml

    paths = yaml.safe_load((root / "dbt_project.yml").read_bytes()).get("model-paths") or ["models"]
    return root / str(paths[0])


def _cells(model: str, result: Shape | str) -> list[str]:
    if isinstance(result, str):
        return [model, "left out", "", _shown(result)]
    return [model, result.materialization, _shown(", ".join(result.key)), _shown(result.note)]


def _shown(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
