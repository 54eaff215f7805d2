"""Reading a file source."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.config.source import External
from dbt_smartlake.engine.session import Session, spark_errors
from dbt_smartlake.sql import key_values, quote
from dbt_smartlake.storage import locations

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Spark's own defaults misread doubled quotes and line breaks in cells, turn a bad row into NULLs, and match the
# columns of several files by position.
_DEFAULTS = {
    "csv": {"header": "true", "escape": '"', "multiline": "true", "mode": "FAILFAST", "enforceschema": "false"},
    "json": {"mode": "FAILFAST"},
    "parquet": {"mergeschema": "true"},
}


def read(session: Session, profile: Profile, external: External) -> DataFrame:
    with spark_errors():
        reader = session.spark.read.format(external.file_format).options(**_options(external))
        return reader.load(_path(profile, external))


def inline(profile: Profile, external: External) -> str:
    """The source as it can stand in a stored view, which no temporary view can."""
    options = _options(external)
    table = f"{external.file_format}.{quote(_path(profile, external))}"
    return f"{table} WITH ({key_values(options)})" if options else table


def _path(profile: Profile, external: External) -> str:
    root = str(profile.project_root)
    return locations.join(root if external.file_format == "delta" else locations.no_glob(root), external.location)


def _options(external: External) -> dict[str, str]:
    own = {key.lower(): value for key, value in external.options.items()}
    return {**_DEFAULTS.get(external.file_format, {}), **own}
