"""A mode of the user's own: a function that picks partitions or rows."""

from __future__ import annotations

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import Field
from pyspark.sql import DataFrame

from dbt_smartlake.config.base import Config, parse
from dbt_smartlake.config.modes import Custom
from dbt_smartlake.config.partitions import Partition, Partitions
from dbt_smartlake.delta.schema.types import resolve
from dbt_smartlake.errors import ConfigError, NoData
from dbt_smartlake.python.project_modules import import_function
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.modes.base import InputCoverage, ModeContext, ModeSelection
from dbt_smartlake.sources.snapshot import FilteredSource

_MAX_STATE = 3000


@dataclass(frozen=True)
class Context:
    """What the function is given."""

    input: DataFrame
    partitions: list[Partition]
    partition_values: list[Partition]
    reference_timestamp: datetime
    state: Any


class _Selection(Config):
    partition_values: Partitions | None = None
    filter: str | None = Field(None, min_length=1)
    state: Any = None


def pick(mode: Custom, now: ModeContext) -> ModeSelection:
    main, columns = now.main, now.main.partition_columns()
    present = parts.matching(now.lake.session, main.partitions(columns), columns, None, "") if columns else []
    state = (now.position or {}).get("state")
    context = Context(main.frame(), present, now.run.partition_values, now.run.reference_timestamp, state)
    answer = import_function(now.lake, mode.function, "execution_mode")(context, **mode.options)
    chosen = None if answer is None else parse(_Selection, answer, f"result of {mode.function}")
    if chosen is None or chosen.partition_values == []:
        raise NoData(f"{mode.function} picked nothing")
    partitions = now.named or None
    if chosen.partition_values:
        schema = main.schema()
        names = resolve(schema, list(chosen.partition_values[0]), f"The result of {mode.function}")
        partitions = parts.canonical(now.lake.session, parts.restricted(chosen.partition_values, names), schema.fields)
        main = main.within(partitions)
        given = [_spelt_alike(now, each, names) for each in now.named] or [{}]
        partitions = [{**named, **each} for each in partitions for named in given if parts.overlap(named, each)]
        if not partitions:
            raise NoData(f"{mode.function} picked none of the named partitions")
    if chosen.filter:
        main = FilteredSource(main, main.frame().where(chosen.filter))
    state = chosen.state if "state" in chosen.model_fields_set else state
    coverage = InputCoverage(partitions, is_partial=bool(chosen.filter), backlog=True)
    return ModeSelection(main, coverage, {"state": _storable(mode, state)})


def _spelt_alike(now: ModeContext, named: Partition, names: list[str]) -> Partition:
    """As the chosen partitions, which go by `names`, are spelt: 01 is 1."""
    shared = parts.canonical(now.lake.session, parts.restricted([named], names), now.main.schema().fields)
    rest = {name: value for name, value in named.items() if name.lower() not in map(str.lower, names)}
    return rest | shared[0] if shared else rest


def _storable(mode: Custom, state: Any) -> Any:
    try:
        if len(json.dumps(state, allow_nan=False)) <= _MAX_STATE:
            return state
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"The state that {mode.function} returns must be JSON of at most {_MAX_STATE} characters.")
