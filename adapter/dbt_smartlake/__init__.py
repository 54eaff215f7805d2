"""Checked, atomic loads into a Delta lake."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dbt_smartlake.errors import NoData

if TYPE_CHECKING:
    from os import PathLike

    from pyspark.sql.connect.session import SparkSession

__all__ = ["NoData", "connect"]


def connect(
    project_dir: str | PathLike[str] | None = None,
    target: str | None = None,
    *,
    profiles_dir: str | PathLike[str] | None = None,
    profile: str | None = None,
) -> SparkSession:
    """A Spark session on a dbt project's lake, in which bare names are in the target's schema.

    The defaults are dbt's: the project around the working folder, and its profile's default target. The lake's engine
    is started if need be, and stays until the session's `stop()` or the end of this process.
    """
    from dbt_smartlake.project.notebook import open_session

    return open_session(project_dir, target, profiles_dir, profile)
