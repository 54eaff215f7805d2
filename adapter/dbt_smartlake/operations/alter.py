"""`alter`: how a table differs from its model, and what closing the gap would lose."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.delta.catalog.listing import type_text
from dbt_smartlake.delta.schema.evolution import common_type, plan_schema
from dbt_smartlake.delta.schema.required_columns import shortfalls
from dbt_smartlake.delta.schema.scd2_columns import Scd2Columns
from dbt_smartlake.delta.schema.types import (
    comparable,
    comparable_row,
    convert,
    find,
    renamed,
    resolve,
    row_of,
    storable_schema,
)
from dbt_smartlake.delta.table import portable, properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, count_rows
from dbt_smartlake.errors import ConfigError, SparkError, ValidationFailed
from dbt_smartlake.materializations.historize.materialization import Historize
from dbt_smartlake.operations.model_shapes import ModelShape
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.pipeline.strategy import LoadStrategy
from dbt_smartlake.sql.quoting import quote
from dbt_smartlake.state.erased_keys import ErasedKeys
from dbt_smartlake.state.history_refill import Refill
from dbt_smartlake.state.pending_alter import Differences, PendingAlter

_RECREATE = "Or rebuild the table with --recreate."
_FILLED_COLUMNS = ("surrogate_key_column", "is_current_column", "is_deleted_column")


@dataclass(frozen=True)
class AlterPlan:
    shape: ModelShape
    table: TableSnapshot
    pending: PendingAlter
    differences: Differences
    rows: int
    losses: list[str]

    def changes(self) -> list[str]:
        found, table, wanted = self.differences, self.table, self.pending
        lines = [f"rename {old} to {new}" for old, new in found.renamed.items()]
        lines += [f"add {field.name} {type_text(field.dataType)}" for field in found.added]
        lines += [f"drop {field.name} {type_text(field.dataType)}" for field in found.dropped]
        for old, new in found.retyped:
            lines.append(f"retype {new.name} from {type_text(old.dataType)} to {type_text(new.dataType)}")
        if found.reordered:
            lines.append(f"reorder the columns: {', '.join(wanted.wanted.names)}")
        if found.rekeyed:
            lines.append(f"change the key from ({', '.join(table.unique_key)}) to ({', '.join(wanted.unique_key)})")
        if found.repartitioned:
            lines.append(f"partition by ({', '.join(wanted.partition_by)}), not ({', '.join(table.partition_by)})")
        return [*lines, *(wanted.refill.described() if wanted.refill and found.refilled else ())]


def plan_alter(shape: ModelShape, renames: Mapping[str, str], recreate: bool) -> AlterPlan:
    target, strategy, table = shape.target, shape.strategy, shape.target.table()
    if shape.is_sink:
        pending = _of_a_sink(shape, table, renames, recreate)
    else:
        wanted, config = _wanted(shape, table, renames, recreate), strategy.config
        pending = PendingAlter(
            recreate=recreate,
            columns=wanted.jsonValue(),
            renames=_checked(renames, table.schema, wanted),
            partition_by=resolve(wanted, config.partition_by, "partition_by"),
            unique_key=resolve(wanted, config.unique_key, "unique_key"),
            refill=_refill(strategy, wanted, renames) if isinstance(strategy, Historize) and not recreate else None,
            portable=target.lake.profile.portable_tables,
        )
    portable.check_names(target.lake.profile, pending.wanted, {**table.properties, **strategy.config.tblproperties})
    found, rows = pending.differences(table), count_rows(target.lake, table.name)
    if recreate:
        return AlterPlan(
            shape, table, pending, found, rows, [f"all {rows} rows, and the table's progress"] * bool(rows)
        )
    losses = _losses(target, table, pending, found)
    losses += _refill_losses(target, table, pending, pending.refill) if pending.refill else []
    key = resolve(pending.wanted, strategy.config.unique_key, "unique_key")
    if strategy.merges and (found.rekeyed or any(new.name in key for _, new in found.retyped)):
        _check_key(target, strategy, key, pending.wanted, pending.new_rows(table))
    return AlterPlan(shape, table, pending, found, rows, losses)


def _wanted(shape: ModelShape, table: TableSnapshot, renames: Mapping[str, str], recreate: bool) -> T.StructType:
    strategy = shape.strategy
    strategy.adapt_to(shape.target.lake.session, None if recreate else table)
    unstored = strategy.unstored_columns(shape.columns, table.schema)
    data = T.StructType([field for field in shape.columns if field.name not in unstored])
    meta = T.StructType(list(strategy.meta_columns().values()))
    needed = (field for key, field in strategy.meta_columns().items() if key not in _FILLED_COLUMNS)
    if lacking := [field.name for field in needed if not find(table.schema, field.name) and not recreate]:
        raise ConfigError(
            f"{table.name} has no column {lacking[0]}, which {strategy.name} needs. Set its name back. {_RECREATE}"
        )
    # A column that is only NULL in the model has no type of its own.
    have = renamed(table.schema, renames)
    typed = [(find(have, f.name) or f) if isinstance(f.dataType, T.NullType) else f for f in data]
    return T.StructType([*plan_schema(None, T.StructType(typed), strategy.config).final, *meta])


def _refill(history: Historize, wanted: T.StructType, renames: Mapping[str, str]) -> Refill | None:
    layout, config = history.layout, history.config
    if layout.stored is None or not layout.unfilled():
        return None
    new_name = {old.lower(): new for old, new in renames.items()}
    before = layout.stored.model_dump()
    before |= {key: new_name.get(name.lower(), name) for key, name in before.items() if isinstance(name, str)}
    before |= {key: [new_name.get(name, name).lower() for name in before[key]] for key in ("overwritten", "updated")}
    meta = {field.name for field in layout.columns().values()}
    data = T.StructType([field for field in wanted if field.name not in meta])
    sent = resolve(data, [*config.unique_key, *config.ordering], "The config")
    roles = history.roles(data)
    return Refill(
        before=Scd2Columns.model_validate(before),
        after=layout.shape,
        joins=bool(config.change_time and {"update_columns", "overwrite_columns", "null_mode"} & {*layout.unfilled()}),
        unsent=[name for name in data.names if name not in sent],
        compared=[field.name for field in roles.compared if field.name not in sent],
        in_place=[field.name for field in roles.in_place],
    )


def _refill_losses(target: RepairTarget, table: TableSnapshot, pending: PendingAlter, refill: Refill) -> list[str]:
    """The stored values that filling replaces."""
    (rows, have), session, losses = pending.renamed_rows(table), target.lake.session, []
    key = comparable_row(field for name in pending.unique_key if (field := find(have, name)))
    for field in filter(None, (find(have, name) for name in refill.overwrites)):
        value = comparable(quote(field.name), field.dataType)
        latest = f"max_by({value}, {quote(refill.before.valid_from)}) OVER (PARTITION BY {key})"
        query = f"SELECT count_if(NOT same) AS n FROM (SELECT {value} <=> {latest} AS same FROM ({rows}))"
        if count := session.rows(query)[0]["n"]:
            losses.append(f"{count} earlier values of {field.name}")
    if refill.joins:
        sides = ((rows, refill.before), (pending.new_rows(table), refill.after))
        had, has = (
            f"(SELECT count(*) FROM ({each}) h WHERE NOT ({shape.marks_deletion('h')}))" for each, shape in sides
        )
        if count := session.rows(f"SELECT {had} - {has} AS n")[0]["n"]:
            losses.append(f"{count} versions that are joined to the one before")
    for role in ("surrogate_key", "is_current", "is_deleted"):
        name = getattr(refill.after, role)
        if name and find(have, name) and not getattr(refill.before, role):
            losses.append(f"the values that the model has given {name}")
    return losses


def _of_a_sink(shape: ModelShape, table: TableSnapshot, renames: Mapping[str, str], recreate: bool) -> PendingAlter:
    """Others may write the columns that the model lacks. So those stay, as do the order, key and partitioning."""
    if properties.OWNER in table.properties:
        raise ConfigError(f"The sink {table.name} has its columns from the model that loads it. Alter that model.")
    for old in renames:
        if find(shape.columns, old):
            raise ConfigError(f"--rename: the model still returns {old}. Give it the new name there.")
    given = _wanted(shape, table, renames, recreate)
    have = renamed(storable_schema(table.schema), renames)

    def widened(field: T.StructField) -> T.StructField:
        """Never narrowed. A batch is refused if a number does not fit the type that stays."""
        own, new = field.dataType, (find(given, field.name) or field).dataType
        stays = own == T.StringType() or (isinstance(own, T.NumericType) and isinstance(new, T.NumericType))
        return T.StructField(field.name, common_type(own, new) or (own if stays else new))

    kept = [widened(field) for field in have]
    wanted = T.StructType([*kept, *(field for field in given if not find(have, field.name))])
    checked = _checked(renames, table.schema, wanted)
    pending = PendingAlter(
        recreate=recreate,
        columns=wanted.jsonValue(),
        renames=checked,
        partition_by=resolve(wanted, [checked.get(name, name) for name in table.partition_by], "partition_by"),
        unique_key=resolve(wanted, [checked.get(name, name) for name in table.unique_key], "unique_key"),
        portable=shape.target.lake.profile.portable_tables,
    )
    required = [field.name for field in table.schema if not field.nullable]
    if required and (recreate or not pending.differences(table).in_place):
        raise ValidationFailed(
            f"{table.name} would be written anew, and Delta cannot give {required[0]} its NOT NULL back.",
            "Drop the NOT NULL, or cast the model's columns to the sink's types.",
        )
    return pending


def _checked(renames: Mapping[str, str], have: T.StructType, wanted: T.StructType) -> dict[str, str]:
    checked: dict[str, str] = {}
    for old, new in renames.items():
        new = resolve(wanted, [new], "--rename")[0]
        # Where only the new name is there, an earlier try got this far.
        if find(have, old) or not find(have, new):
            old = resolve(have, [old], "--rename")[0]
        if find(wanted, old) or (find(have, old) and find(have, new)) or new in checked.values():
            raise ConfigError(f"--rename {old}={new}: one of the two names is still in use. Rename in two steps.")
        checked[old] = new
    return checked


def _losses(target: RepairTarget, table: TableSnapshot, pending: PendingAlter, found: Differences) -> list[str]:
    rows, losses = pending.renamed_rows(table)[0], []

    def count(condition: str, value: str) -> tuple[int, str]:
        query = f"SELECT count(*) AS n, first(CAST({value} AS STRING)) AS example FROM ({rows}) old WHERE {condition}"
        row = target.lake.session.rows(query)[0]
        return row["n"], repr((row["example"] or "")[:60])

    for field in found.dropped:
        if values := count(f"{quote(field.name)} IS NOT NULL", "NULL")[0]:
            losses.append(f"{values} values of {field.name}")
    for name in pending.partition_by if found.repartitioned else ():
        text = find(renamed(table.schema, pending.renames), name)
        if text and text.dataType == T.StringType() and (values := count(f"{quote(name)} = ''", "NULL")[0]):
            losses.append(f"{values} empty texts of {name}, which a partition holds as NULL")
    erased = {name for names in ErasedKeys(target.lake, table.name).column_sets() for name in names}
    if respelt := [new.name for old, new in found.retyped if old.name.lower() in erased and not found.in_place]:
        losses.append(f"the erasure of keys that {respelt[0]} spells differently in its new type; erase them again")
    for old, new in found.retyped:
        value = f"old.{quote(old.name)}"
        there = convert(value, old.dataType, new.dataType)
        back = convert(f"({there})", new.dataType, old.dataType)
        try:
            count(f"{value} IS NOT NULL AND hash(CAST({there} AS STRING)) = 0", "NULL")
        except SparkError as error:
            raise ValidationFailed(
                f"{new.name} cannot become {type_text(new.dataType)}: {str(error).split('. ')[0]}.",
                f"Correct those rows, or give the column a new name in the model. {_RECREATE}",
            ) from None
        try:
            values, example = count(
                f"NOT {comparable(back, old.dataType)} <=> {comparable(value, old.dataType)}", value
            )
        except SparkError:
            values, example = count(f"{value} IS NOT NULL", value)
        if values:
            gone = "".join(
                f"; {each}" for each in shortfalls(new.dataType, old.dataType, old.name) if "missing" in each
            )
            losses.append(f"detail of {values} values of {new.name}, such as {example}{gone}")
    return losses


def _check_key(
    target: RepairTarget, strategy: LoadStrategy[Any], key: list[str], wanted: T.StructType, rows: str
) -> None:
    if isinstance(strategy, Historize):
        query = strategy.layout.shape.faults(f"({rows})", key, wanted)
    else:
        same = row_of([comparable(quote(name), wanted[name].dataType) for name in key])
        query = f"SELECT * FROM (SELECT *, count(*) OVER (PARTITION BY {same}) AS _n FROM ({rows})) r WHERE _n > 1"
    shown = ", ".join(f"CAST({quote(name)} AS STRING)" for name in key)
    if clash := target.lake.session.rows(f"SELECT array({shown}) AS key FROM ({query}) LIMIT 1"):
        example = ", ".join(f"{name}={value}" for name, value in zip(key, clash[0]["key"], strict=True))
        raise ValidationFailed(
            f"Under the new key, {target.name} would have several rows at once for {example}.",
            f"Pick a key that tells them apart. {_RECREATE}",
        )
