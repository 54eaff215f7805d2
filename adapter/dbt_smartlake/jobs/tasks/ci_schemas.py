"""Dropping what a CI run has built. This runs confined as its steps did, so it can drop nothing else."""

from __future__ import annotations

import posixpath
import re
import shutil
from collections.abc import Mapping, Sequence

from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.errors import ConfigError, SmartlakeError, SparkError
from dbt_smartlake.jobs.tasks.lakes import lake_of
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.confinement import is_inside
from dbt_smartlake.sql.quoting import SESSION_CATALOG, quote_path


def drop_schemas(schema: str, targets: Sequence[Mapping[str, str]]) -> None:
    problems = []
    for target in targets:
        with lake_of(target) as lake:
            for catalog in _catalogs(lake):
                try:
                    _drop_in(lake, catalog, schema)
                    _remove_shared_files(lake, catalog, schema)
                except (SparkError, OSError) as error:
                    problems.append(f"The catalog {catalog} may still hold schemas of this run: {error}")
            if not lake.profile.remote:
                _remove_files(lake, schema)
    if problems:
        raise SmartlakeError("\n".join(problems))


def _catalogs(lake: Lake) -> list[str]:
    """A node or a hook may have named any of them. SHOW CATALOGS lists only those that a session has used."""
    with spark_errors():
        named = (re.fullmatch(r"spark\.sql\.catalog\.([^.]+)", key) for key in lake.session.spark.conf.getAll)
        return sorted({SESSION_CATALOG, *(found[1] for found in named if found)})


def _drop_in(lake: Lake, catalog: str, schema: str) -> None:
    for name in listing.schemas(lake.session, catalog):
        if is_inside(name, schema):
            lake.session.sql(f"DROP SCHEMA IF EXISTS {quote_path((catalog, name))} CASCADE")
            lake.log(f"Dropped the schema {name}{'' if catalog == SESSION_CATALOG else f' of {catalog}'}.")


def _remove_shared_files(lake: Lake, catalog: str, schema: str) -> None:
    """A catalog leaves the files of tables that it does not manage."""
    if not (root := listing.shared_root(lake.profile, catalog)):
        return
    prefixes = {name: each.path_prefix for name, each in lake.profile.connections.items() if each.path_prefix}
    login = next((name for name, prefix in prefixes.items() if f"{root}/".startswith(f"{prefix.rstrip('/')}/")), None)
    try:
        files, path = lake.reach(root, login, "Removing a CI run's files")
    except ConfigError as error:  # To try again would not help.
        lake.log(f"The folders {root}/{schema}* are left: {error}")
        return
    for folder in files.ls(path, detail=False) if files.exists(path) else ():
        if is_inside(posixpath.basename(folder.rstrip("/")), schema):
            files.rm(folder, recursive=True)


def _remove_files(lake: Lake, schema: str) -> None:
    for folder in (*lake.profile.lake.glob(f"{schema}*/"), *lake.profile.lake.glob(f"*/{schema}*/")):
        if is_inside(folder.name.removesuffix(".db"), schema):
            shutil.rmtree(folder)
    for lock in lake.profile.state_dir.glob(f"locks/*{schema}*"):
        lock.unlink()
