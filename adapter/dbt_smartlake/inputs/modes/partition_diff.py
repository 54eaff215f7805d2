"""`partition_diff`: the input's partitions that have not been processed yet."""

from __future__ import annotations

import json

from pyspark.sql import types as T

from dbt_smartlake.config.modes import PartitionDiff
from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.errors import ConfigError, LoadRefused, NoData
from dbt_smartlake.inputs import partitions as parts
from dbt_smartlake.inputs.batch import Batch, Effect, Scope, Situation
from dbt_smartlake.tables.types import resolve


def pick(mode: PartitionDiff, now: Situation) -> Batch:
    session, main = now.lake.session, now.main
    columns = main.partition_columns()
    if mode.partition_columns:
        schema = main.schema()
        columns = [schema[name] for name in resolve(schema, mode.partition_columns, "partition_columns")]
    if not columns:
        raise ConfigError(
            f"partition_diff needs a partitioned input, and {main.source.name} is not one. "
            "Partition it, or name the columns to go by in the mode's partition_columns."
        )
    position = {"columns": [each.name.lower() for each in columns]}
    if now.position not in (None, position):
        if now.effect is Effect.APPENDS and not now.confirmed:
            raise LoadRefused(
                f"The partitions loaded so far went by other columns than ({', '.join(position['columns'])}).",
                f"Set them back. To append every partition again, {now.how_to_confirm}.",
            )
        now.ledger.replace({})
    present = main.partitions(columns)
    if now.named:
        # A name for a part of a partition does not finish it.
        if {name.lower() for name in now.named[0]} <= set(position["columns"]):
            now.ledger.add(dict.fromkeys(map(_entry, present), 1))
        return Batch(main, Scope(now.named), position, backlog=True)
    done = now.ledger.entries if now.position == position else {}
    waiting = [each for each in present if _entry(each) not in done]
    # Those that are left out stay a backlog, since the condition may go by the clock.
    chosen = parts.matching(session, waiting, columns, mode.select_condition, "select_condition")[: mode.max_partitions]
    if not chosen:
        raise NoData(f"{main.source.name} has no new partition")
    _check(mode, now, chosen, columns)
    now.ledger.add(dict.fromkeys(map(_entry, chosen), 1))
    return Batch(main.within(chosen), Scope(chosen), position, backlog=len(waiting) > len(chosen))


def _check(mode: PartitionDiff, now: Situation, chosen: list[Partition], columns: list[T.StructField]) -> None:
    if mode.fail_condition is None:
        return
    if failing := parts.matching(now.lake.session, chosen, columns, mode.fail_condition, "fail_condition"):
        raise LoadRefused(
            f"fail_condition ({mode.fail_condition}) holds for {parts.listed(failing)} of {now.main.source.name}.",
            "Remove these partitions, leave them out with select_condition, or name them in partition_values.",
        )


def _entry(partition: Partition) -> str:
    return json.dumps(list(partition.values()))
