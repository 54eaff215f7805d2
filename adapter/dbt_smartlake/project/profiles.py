"""A project's target, read from profiles.yml as dbt reads it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from dbt_smartlake.config.base import parse
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.errors import ConfigError


@dataclass(frozen=True)
class ProjectOptions:
    """dbt's flags of the same names. None means dbt's default."""

    project_dir: Path | None = None
    profiles_dir: Path | None = None
    profile: str | None = None
    target: str | None = None
    vars: str | None = None


def load_profile(options: ProjectOptions) -> Profile:
    return load_target(options)[1]


def load_target(options: ProjectOptions) -> tuple[str, Profile]:
    """The target's name and its keys."""
    return target_in(project_root(options), options)


def target_in(root: Path, options: ProjectOptions) -> tuple[str, Profile]:
    """As `load_target`. Where the options name the profile, `root` need not hold a project."""
    from dbt.config.profile import Profile as DbtProfile
    from dbt.config.profile import read_profile
    from dbt.config.project import load_raw_project
    from dbt.config.renderer import ProfileRenderer
    from dbt.config.utils import parse_cli_vars
    from dbt_common.context import set_invocation_context
    from dbt_common.exceptions import DbtBaseException

    folder = _profiles_dir(root, options)
    set_invocation_context(os.environ)
    try:
        renderer = ProfileRenderer(parse_cli_vars(options.vars or "{}"))
        wanted = options.profile or renderer.render_value(load_raw_project(str(root)).get("profile"))
        profile = read_profile(str(folder)).get(wanted)
        if not profile:
            raise ConfigError(
                f"{folder / 'profiles.yml'} has no profile named {wanted}. Add it, or pass --profiles-dir."
            )
        name, target = DbtProfile.render_profile(profile, wanted, options.target, renderer)
    except DbtBaseException as error:
        raise ConfigError(str(getattr(error, "msg", error)).strip()) from None
    if target.get("type") != "smartlake":
        raise ConfigError(f"The target {name} has type {target.get('type')}. Pick a smartlake one with --target.")
    keys = {key: value for key, value in target.items() if key not in ("type", "threads") and value is not None}
    keys |= {"project_root": root, "has_other_targets": len(profile["outputs"]) > 1}
    return name, parse(Profile, keys, f"target {name} in profiles.yml")


def has_other_targets(profile_name: str) -> bool:
    """For a dbt command under way. dbt keeps only the chosen target, so its file is read again."""
    from dbt.config.profile import read_profile
    from dbt.flags import get_flags

    return len(read_profile(get_flags().PROFILES_DIR)[profile_name]["outputs"]) > 1


def dbt_flags(options: ProjectOptions) -> list[str]:
    """The flags, other than --project-dir, that make dbt pick the target that `load_target` does."""
    folder = _profiles_dir(project_root(options), options).resolve()
    values = {"profiles-dir": folder, "profile": options.profile, "target": options.target, "vars": options.vars}
    return [f"--{flag}={value}" for flag, value in values.items() if value]


def project_root(options: ProjectOptions) -> Path:
    candidates = [options.project_dir] if options.project_dir else [Path.cwd(), *Path.cwd().parents]
    for folder in candidates:
        if (folder / "dbt_project.yml").is_file():
            return folder.resolve()
    raise ConfigError(f"No dbt_project.yml is in {candidates[0]}. Run this in a dbt project, or pass --project-dir.")


def _profiles_dir(root: Path, options: ProjectOptions) -> Path:
    candidates = [options.profiles_dir] if options.profiles_dir else [Path.cwd(), Path.home() / ".dbt", root]
    for folder in candidates:
        if (folder / "profiles.yml").is_file():
            return folder
    places = " or ".join(dict.fromkeys(map(str, candidates)))
    raise ConfigError(f"No profiles.yml is in {places}. Run `dbt init`, or pass --profiles-dir.")
