"""`retention_hours`: deleting the files that only old versions of a table need."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName

_CHECK = "spark.databricks.delta.retentionDurationCheck.enabled"
_LIMIT = "delta.deletedFileRetentionDuration"
_LIMIT_OF_NEW_TABLES = "spark.databricks.delta.properties.defaults.deletedFileRetentionDuration"
_LISTING_TASKS = "spark.sql.sources.parallelPartitionDiscovery.parallelism"
_SECONDS = {"week": 604800, "day": 86400, "hour": 3600, "minute": 60, "second": 1, "milli": 1e-3, "micro": 1e-6}


def check_retention(lake: Lake, hours: int, table_properties: Mapping[str, str], *, is_new: bool) -> None:
    """Delta's own safety check, made before the load instead of after it."""
    interval = {key.lower(): value for key, value in table_properties.items()}.get(_LIMIT.lower())
    interval = interval or (lake.session.setting(_LIMIT_OF_NEW_TABLES) if is_new else None) or "1 week"
    parts = re.findall(rf"(\d+(?:\.\d+)?)\s*({'|'.join(_SECONDS)})", interval.lower())
    limit = math.ceil(sum(float(count) * _SECONDS[unit] for count, unit in parts) / 3600)
    if hours < limit and (lake.session.setting(_CHECK) or "").lower() != "false":
        raise ValidationFailed(
            f"retention_hours is {hours}, under the table's safety limit of {limit} hours. Vacuuming could delete "
            "files that a running reader or writer still needs.",
            f"Set it to {limit} or more, or lower {_LIMIT} in tblproperties. To switch the check off, set "
            f"{_CHECK}: false in the profile's spark_conf.",
        )


def vacuum(lake: Lake, name: TableName, writer: TableWriter, hours: int) -> None:
    writer.maintain(f"VACUUM {name.sql} RETAIN {hours} HOURS", _listing(lake))


def vacuum_state_table(lake: Lake, name: TableName) -> None:
    """Nothing reads its old versions, so Delta's own retention is enough."""
    with lake.session.settings(_listing(lake)):
        lake.session.sql(f"VACUUM {name.sql}")


def vacuum_all(lake: Lake, name: TableName, writer: TableWriter, *, beside_writers: bool = False) -> None:
    """Every file that the current version does not need. `beside_writers` spares the new ones that no commit names."""
    settings = {**_listing(lake), _CHECK: "false"}
    for how in ("RETAIN 1 HOURS", "LITE RETAIN 0 HOURS") if beside_writers else ("RETAIN 0 HOURS",):
        writer.maintain(f"VACUUM {name.sql} {how}", settings)


def _listing(lake: Lake) -> dict[str, str]:
    """Delta would list the folder in 10,000 tasks, however small the table or the machine."""
    tasks = lake.session.shuffle_partitions()
    return lake.unless_configured({_LISTING_TASKS: str(tasks)}) if tasks else {}
