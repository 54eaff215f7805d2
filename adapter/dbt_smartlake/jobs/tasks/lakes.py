"""The lake that a run has worked on, reached without its project, whose checkout may be gone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from dbt_smartlake.project.profiles import ProjectOptions, target_in
from dbt_smartlake.spark.client import Client
from dbt_smartlake.spark.lake import Lake


@contextmanager
def lake_of(target: Mapping[str, str]) -> Iterator[Lake]:
    """`target` is a row of the history's `targets`. The current folder is that of jobs.yml."""
    options = ProjectOptions(None, Path(target["profiles_dir"]), target["profile"], target["target"], target["vars"])
    profile = target_in(Path.cwd(), options)[1]
    with closing(Client(profile, print)) as client, closing(client.session()) as session:
        yield Lake(session, profile, print)
