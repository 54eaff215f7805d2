"""Bare names, in SQL that is typed outside a model."""

from __future__ import annotations

from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import ignoring
from dbt_smartlake.sql.quoting import quote_namespace


def use_own_schema(lake: Lake) -> None:
    """From now on they are in the target's schema, if a run has made that."""
    with ignoring("SCHEMA_NOT_FOUND"):
        lake.session.sql(f"USE {quote_namespace(lake.profile.namespace)}")
