"""Checked, atomic loads into a Delta lake."""

from dbt_smartlake.errors import NoData

__all__ = ["NoData"]
