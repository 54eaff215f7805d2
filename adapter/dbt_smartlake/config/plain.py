"""The config of a `table` model or a seed, under dbt-spark's names."""

from __future__ import annotations

from pydantic import Field

from dbt_smartlake.config.base import Config, Names, Settings


class PlainTableConfig(Config):
    file_format: str = "delta"
    partition_by: Names = Field([])
    location_root: str | None = None
    tblproperties: Settings = Field({})
    options: Settings = Field({})
