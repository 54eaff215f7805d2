"""A Python model. It may return a Spark, pandas, Arrow or Polars frame."""

from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F


def model(dbt: Any, session: SparkSession) -> DataFrame:
    versions: DataFrame = dbt.ref("customers_history")
    days = F.datediff(F.coalesce("valid_to", F.current_timestamp()), "valid_from")
    return versions.groupBy("id", "plan").agg(F.sum(days).alias("days"))
