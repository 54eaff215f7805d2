"""The profile's `portable_tables`: no table gets a Delta feature that its readers would have to support."""

from __future__ import annotations

from collections.abc import Mapping

from pyspark.sql import types as T

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.delta.schema.evolution import SchemaPlan
from dbt_smartlake.delta.table import properties
from dbt_smartlake.errors import ValidationFailed

BY_ALTER = "Make the change with `smartlake alter`, which writes the table anew."
BY_REBUILD = "Run with --full-refresh, which writes the table anew."


def check_names(profile: Profile, schema: T.StructType, chosen: Mapping[str, object]) -> None:
    """`chosen` has the table's properties and the model's. A feature that is on there is no longer ours to avoid."""
    if profile.portable_tables and not _is_on(chosen, properties.COLUMN_MAPPING):
        for field in schema:
            if properties.needs_column_mapping(T.StructType([field])):
                remedy = "Give it a name without spaces and ,;{}()=."
                raise _refusal(f"The name of {field.name!r}, or of a field in it,", properties.COLUMN_MAPPING, remedy)


def check_change(profile: Profile, plan: SchemaPlan, chosen: Mapping[str, object], remedy: str) -> None:
    check_names(profile, plan.written, chosen)
    if profile.portable_tables:
        if plan.dropped and not _is_on(chosen, properties.COLUMN_MAPPING):
            raise _refusal(f"Dropping {'.'.join(plan.dropped[0])}", properties.COLUMN_MAPPING, remedy)
        if plan.widened and not _is_on(chosen, properties.TYPE_WIDENING):
            raise _refusal(f"Widening {'.'.join(plan.widened[0][0])}", properties.TYPE_WIDENING, remedy)


def of_a_copy(profile: Profile, inherited: Mapping[str, str]) -> dict[str, str]:
    """The properties for a new table that is filled from another."""
    off = (properties.DELETION_VECTORS, properties.TYPE_WIDENING) if profile.portable_tables else ()
    return {key: "false" if key in off else value for key, value in inherited.items()}


def _is_on(chosen: Mapping[str, object], key: str) -> bool:
    values = {name.lower(): str(value).lower() for name, value in chosen.items()}
    return values.get(key.lower(), "none") not in ("none", "false")


def _refusal(change: str, key: str, remedy: str) -> ValidationFailed:
    feature, value = ("column mapping", "name") if key == properties.COLUMN_MAPPING else ("type widening", "true")
    return ValidationFailed(
        f"{change} needs Delta's {feature}, which the profile's portable_tables rules out.",
        f"{remedy} If this table's readers support {feature}, set {key}: {value} in its tblproperties.",
    )
