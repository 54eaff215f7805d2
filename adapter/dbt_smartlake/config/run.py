"""Values that hold for a whole run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timezone
from typing import Annotated, Any

import yaml
from dateutil.parser import isoparse
from pydantic import BeforeValidator, Field

from dbt_smartlake.config.base import Config, Names, parse
from dbt_smartlake.config.partitions import Partition, Partitions
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql.quoting import literal


def instant(value: object) -> datetime:
    """A point in time, in UTC. A value without an offset is UTC, whatever the host's zone."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = isoparse(value.strip())
    if isinstance(value, datetime):
        return value.astimezone(timezone.utc) if value.tzinfo else value.replace(tzinfo=timezone.utc)
    if isinstance(value, date):
        return datetime.combine(value, time(), timezone.utc)
    raise ValueError(f"{value!r} is not a time. Write it as 2024-01-31 or 2024-01-31T06:00:00+01:00.")


Instant = Annotated[datetime, BeforeValidator(instant)]


class Run(Config):
    run_id: Annotated[str, BeforeValidator(str)] = Field(min_length=1, max_length=200)
    """Names the run in the loads log. By default it is dbt's invocation id."""
    attempt: int = Field(1, ge=1)
    """Counts the tries of one run. `dbt retry` raises it."""
    reference_timestamp: Instant
    """The time that the loads are dated, by default the run's start. It is UTC unless it has an offset."""
    partition_values: Partitions = []
    """The partitions to load, such as `[{day: "2024-01-01"}]`."""
    confirm_repair: Names = []
    """The models for which you accept the risk that an error has just described."""
    backfill: Names = []
    """The histories into whose past an extract with an old `reference_timestamp` may be inserted."""
    target: str = ""
    #: The schemas that this target builds in, in lower case. `read_only_sources` guards what lies outside them.
    own_schemas: frozenset[str] = frozenset()
    full_refresh: bool = False
    #: The flag that shrinks the inputs, `--empty` or `--sample`. Such a run loads no real rows.
    empty_or_sample: str | None = None
    #: Whether `run_id` was made for this invocation, so that no earlier one can have used it.
    is_new: bool = False
    #: Whether the user has set `reference_timestamp`.
    names_time: bool = False
    #: Whether each load is dated as it begins. A started model's other loads would overtake the run's start.
    dates_each_load: bool = False
    #: For most loads of a started model, which come seconds apart.
    skips_housekeeping: bool = False


def how_to_confirm(model: str) -> str:
    return f"run once with --vars '{{confirm_repair: {model}}}'"


#: What users' SQL sees of the run, under the name `run`.
RUN_FIELDS = ("feed", "id", "attempt", "reference_timestamp", "partition_values")


def run_struct(run: Run, feed: str | None) -> str:
    return (
        f"named_struct('feed', CAST({literal(feed)} AS STRING), 'id', {literal(run.run_id)}, 'attempt', {run.attempt}, "
        f"'reference_timestamp', {literal(run.reference_timestamp)}, "
        f"'partition_values', {partitions_array(run.partition_values)})"
    )


def partitions_array(partitions: Sequence[Partition]) -> str:
    maps = (", ".join(f"{literal(key)}, {literal(value)}" for key, value in each.items()) for each in partitions)
    return "CAST(array(" + ", ".join(f"map({pairs})" for pairs in maps) + ") AS array<map<string, string>>)"


USER_VALUES = ("run_id", "attempt", "reference_timestamp", "partition_values", "confirm_repair", "backfill")
_STRUCTURED = ("partition_values", "confirm_repair", "backfill")


def describe_run(defaults: Mapping[str, Any], variables: Mapping[str, Any], project: Mapping[str, Any]) -> Run:
    """The command line's `variables` win over SMARTLAKE_<NAME>, which wins over the `project`'s vars."""
    values = {}
    for name in USER_VALUES:
        given = (variables.get(name), _from_environment(name), project.get(name))
        value = next((value for value in given if value is not None), None)
        if value is not None:
            values[name] = value
    origin = {"is_new": "run_id" not in values, "names_time": "reference_timestamp" in values}
    return parse(Run, {**defaults, **values, **origin}, "run variable")


def _from_environment(name: str) -> Any:
    variable = f"SMARTLAKE_{name.upper()}"
    text = os.environ.get(variable) or None
    if text is None or name not in _STRUCTURED:
        return text
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise ConfigError(f"{variable} is not valid YAML or JSON: {error}") from None
