"""Kept until the checks import tables.declared."""

from dbt_smartlake.tables.declared import declared_schema, shortfalls

__all__ = ["declared_schema", "shortfalls"]
