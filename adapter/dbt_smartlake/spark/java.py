"""Calling a static method of smartlake.jar on Spark's driver."""

from __future__ import annotations

from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.spark import _compat
from dbt_smartlake.spark.session import Session, spark_errors


def call_java(session: Session, method: str, *arguments: str, purpose: str) -> str:
    """`method` is `Class.method`. Any thread may call this, and the arguments reach no log of ours."""
    from pyspark.sql.connect.functions import lit, reflect

    owner, _, name = f"dbt_smartlake.{method}".rpartition(".")
    session.check_not_cancelled()
    # Spark works a row of constants out on the driver, and once.
    row = _compat.lazy_sql(session.spark, "VALUES (0)")
    try:
        with spark_errors():
            answer = _compat.to_arrow(row.select(reflect(*map(lit, (owner, name, *arguments))).alias("answer")))
    except SparkError as error:
        if not (error.condition or "").endswith(("UNEXPECTED_CLASS_TYPE", "UNEXPECTED_STATIC_METHOD")):
            raise
        raise ConfigError(
            f"{purpose} needs this release's smartlake.jar, which the `remote` server lacks. Nothing was written.\n"
            "Add the jar that `smartlake engine jar` prints to the server's --jars."
        ) from None
    return str(answer.column(0)[0].as_py())
