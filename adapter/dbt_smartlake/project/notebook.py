"""The lake's Spark session, for code outside dbt."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_smartlake.delta.catalog.own_schema import use_own_schema
from dbt_smartlake.project.profiles import ProjectOptions, load_profile
from dbt_smartlake.python.call import prepare_session
from dbt_smartlake.python.project_modules import offer_modules
from dbt_smartlake.spark.client import Client
from dbt_smartlake.spark.lake import Lake

if TYPE_CHECKING:
    from pyspark.sql.connect.session import SparkSession

Folder = str | os.PathLike[str] | None


def open_session(project_dir: Folder, target: str | None, profiles_dir: Folder, profile: str | None) -> SparkSession:
    """What is not given comes from dbt's environment variables, as on the command line."""
    options = ProjectOptions(
        _folder(project_dir, "DBT_PROJECT_DIR"),
        _folder(profiles_dir, "DBT_PROFILES_DIR"),
        profile or os.environ.get("DBT_PROFILE"),
        target or os.environ.get("DBT_TARGET"),
    )
    with ExitStack() as opening:
        client = opening.enter_context(closing(Client(load_profile(options), _say)))
        lake = Lake(opening.enter_context(closing(client.session())), client.profile, _say)
        use_own_schema(lake)
        prepare_session(lake)
        offer_modules(lake, "")
        held = opening.pop_all()
    spark = lake.session.spark

    def stop() -> None:
        """Lets go of the engine too."""
        atexit.unregister(stop)
        vars(spark).pop("stop", None)
        held.close()

    vars(spark)["stop"] = stop
    atexit.register(stop)
    return spark


def _folder(given: Folder, variable: str) -> Path | None:
    folder = given or os.environ.get(variable)
    return Path(folder).expanduser().resolve() if folder else None


def _say(line: str) -> None:
    print(line, file=sys.stderr)
