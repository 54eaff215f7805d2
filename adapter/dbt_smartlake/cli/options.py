"""The arguments and options that commands share. Those that dbt has too have its names and environment variables."""

from __future__ import annotations

import functools
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dbt_smartlake.config.run import instant
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.project.profiles import ProjectOptions, project_root

if TYPE_CHECKING:
    from dbt_smartlake.project.workspace import Workspace

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path, resolve_path=True)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path, resolve_path=True)
_NEW_FOLDER = click.Path(file_okay=False, path_type=Path, resolve_path=True)

models_argument = click.argument("selectors", metavar="MODEL...", nargs=-1, required=True)
model_argument = click.argument("selector", metavar="MODEL")
yes_option = click.option("--yes", "-y", is_flag=True, help="Go ahead without asking, even where data is lost.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
#: It does not read DBT_TARGET, which a job's own target wins over.
target_option = click.option("--target", "-t", help="Run on this target, whatever a job's target_name is.")


def project_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command receives them as its first argument, a `ProjectOptions`."""

    @click.option("--project-dir", type=_FOLDER, envvar="DBT_PROJECT_DIR", help="The project is in this folder.")
    @click.option("--profiles-dir", type=_FOLDER, envvar="DBT_PROFILES_DIR", help="profiles.yml is in this folder.")
    @click.option("--profile", envvar="DBT_PROFILE", help="Use this profile, and not the project's.")
    @click.option("--target", "-t", envvar="DBT_TARGET", help="Use this target, and not the profile's default.")
    @click.option("--vars", help="Set dbt variables, as in '{day: 2024-01-31}'.")
    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        names = ("project_dir", "profiles_dir", "profile", "target", "vars")
        options = ProjectOptions(**{name: values.pop(name) for name in names})
        command(options, **values)

    return with_options


def workspace(options: ProjectOptions) -> Workspace:
    """Its notes go to stderr, which leaves stdout to the command's result."""
    from dbt_smartlake.project.workspace import Workspace

    return Workspace(options, lambda line: click.echo(line, err=True))


def job_path_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command receives them as its first argument, a `JobPaths`. That takes in `target_option` too."""

    @click.option(
        "--project-dir", type=_FOLDER, envvar="DBT_PROJECT_DIR", help="The folder with the project or jobs.yml."
    )
    @click.option("--profiles-dir", type=_FOLDER, envvar="DBT_PROFILES_DIR", help="The folder with profiles.yml.")
    @click.option("--jobs-file", type=_FILE, envvar="SMARTLAKE_JOBS_FILE", help="In place of the project's jobs.yml.")
    @click.option("--vars-yml", type=_FILE, envvar="SMARTLAKE_VARS_YML", help="Values for a templated jobs file.")
    @click.option("--state-dir", type=_NEW_FOLDER, envvar="SMARTLAKE_STATE_DIR", help="For the history and logs.")
    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        from dbt_smartlake.jobs.schedule.definitions import JobPaths

        given = values.pop("project_dir")
        try:
            root = project_root(ProjectOptions(project_dir=given))
        except ConfigError:
            root = given or Path.cwd()
            if not (values["jobs_file"] or (root / "jobs.yml").is_file()):  # Jobs from Git need no project here.
                raise
        paths = JobPaths(
            root,
            jobs_file=values.pop("jobs_file") or root / "jobs.yml",
            state_dir=values.pop("state_dir") or root / ".smartlake" / "jobs",
            vars_file=values.pop("vars_yml"),
            profiles_dir=values.pop("profiles_dir"),
            target=values.pop("target", None),
        )
        command(paths, **values)

    return with_options


def as_time(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else instant(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
