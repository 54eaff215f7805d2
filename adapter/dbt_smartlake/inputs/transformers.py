"""The pipeline's "transform" step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dbt_smartlake.config.run import Run
from dbt_smartlake.config.transformers import TransformersConfig
from dbt_smartlake.tables.lake import Lake

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def transform(lake: Lake, rows: DataFrame, config: TransformersConfig, run: Run, feed: str | None) -> DataFrame:
    return rows
