"""One target of profiles.yml."""

from __future__ import annotations

import os
from pathlib import Path

from pydantic import Field

from dbt_smartlake.config.base import Config, Names, Settings


class Profile(Config):
    #: The dbt project's folder, which relative paths start from. It is not a key of profiles.yml.
    project_root: Path
    schema_name: str = Field(alias="schema")
    path: str = "lake"
    keep_warm: float = Field(900, ge=0)
    memory: str | None = None
    master: str | None = None
    remote: str | None = Field(None, repr=False)
    spark_conf: Settings = Field({}, repr=False)
    maven_packages: Names = []
    jars: Names = []
    repositories: Names = Field([], repr=False)

    def in_project(self, path: str) -> Path:
        return (self.project_root / os.path.expanduser(path)).resolve()

    @property
    def lake(self) -> Path:
        """The local lake's folder. It means nothing under `remote`."""
        return self.in_project(self.path)

    @property
    def state_dir(self) -> Path:
        return self.lake / ".smartlake"
