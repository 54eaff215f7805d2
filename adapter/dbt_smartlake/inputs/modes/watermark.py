"""`watermark`: the rows past the highest value loaded so far."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import types as T

from dbt_smartlake.config.modes import Watermark
from dbt_smartlake.errors import ConfigError, LoadRefused, NoData
from dbt_smartlake.inputs.batch import Batch, Effect, Scope, Situation
from dbt_smartlake.inputs.opened import Rows
from dbt_smartlake.inputs.tables import DeltaInput
from dbt_smartlake.sql import all_of, any_of, literal, quote
from dbt_smartlake.tables.types import ddl, ordered, resolve, row_of

_TIMES = (T.DateType, T.TimestampType, T.TimestampNTZType)


def pick(mode: Watermark, now: Situation) -> Batch:
    session, main = now.lake.session, now.main
    schema = main.schema()
    fields = [schema[name] for name in resolve(schema, mode.compare_column, "compare_column")]
    _check(mode, now, fields)
    names = [field.name.lower() for field in fields]
    stored = now.position["values"] if now.position and now.position["columns"] == names else None
    marks = [f"CAST({literal(value)} AS {ddl(each.dataType)})" for value, each in zip(stored or (), fields)]  # noqa: B905
    unplaced = any_of(f"{quote(field.name)} IS NULL" for field in fields)
    rows = main.frame()
    if marks:
        past = _looking_back(mode.look_back, fields[0], marks[0]) if mode.look_back else _past(fields, marks)
        rows = rows.where(any_of([past, unplaced]))
    # The new mark must come from the very rows that are loaded, and only a Delta table holds still.
    view = session.view(rows, "past") if isinstance(main, DeltaInput) else session.freeze(rows, "past")
    highest = f"max(IF({unplaced}, NULL, {_candidate([quote(field.name) for field in fields], fields)}))"
    if marks:
        highest = f"greatest({highest}, {_candidate(marks, fields)})"
    found = session.rows(f"SELECT count(*) AS n, count_if({unplaced}) AS unplaced, {highest}.f1 AS top FROM {view}")[0]
    if not found["n"]:
        raise NoData(f"{main.source.name} has no rows" + (f" past {', '.join(stored)}" if stored else ""))
    if found["unplaced"] and now.effect is Effect.APPENDS:
        raise LoadRefused(
            f"{found['unplaced']} rows of {main.source.name} have NULL in compare_column, so each run would append "
            "them again.",
            "Fill the column in, pick another, or use save_mode: merge.",
        )
    position = {"columns": names, "values": found["top"]}
    return Batch(Rows(main, session.spark.table(view)), Scope(additions=True), position)


def _check(mode: Watermark, now: Situation, fields: Sequence[T.StructField]) -> None:
    for field in fields:
        if not isinstance(field.dataType, (*_TIMES, T.NumericType, T.StringType)):
            raise ConfigError(f"compare_column {field.name} is {ddl(field.dataType)}. Pick a time, a number or text.")
    if now.effect is not Effect.APPENDS:
        return
    if mode.look_back:
        raise ConfigError("look_back reads rows again, which an append would double. Use save_mode: merge.")
    if now.position and now.position["columns"] != [field.name.lower() for field in fields] and not now.confirmed:
        raise LoadRefused(
            f"The rows loaded so far went by compare_column ({', '.join(now.position['columns'])}).",
            f"Set it back. To append every row again, {now.how_to_confirm}.",
        )


def _candidate(values: Sequence[str], fields: Sequence[T.StructField]) -> str:
    """Sorts by the values, and carries them as text."""
    pairs = list(zip(values, fields, strict=True))
    texts = (
        f"date_format({value}, 'yyyy-MM-dd HH:mm:ss.SSSSSSXXX')"
        if isinstance(field.dataType, T.TimestampType)
        else f"CAST({value} AS STRING)"
        for value, field in pairs
    )
    return row_of([row_of([ordered(value, field.dataType) for value, field in pairs]), f"array({', '.join(texts)})"])


def _past(fields: Sequence[T.StructField], marks: Sequence[str]) -> str:
    """Column by column, not as one struct, so that files can be skipped and a database can use its index."""
    pairs = [
        (ordered(quote(field.name), field.dataType), ordered(mark, field.dataType))
        for field, mark in zip(fields, marks, strict=True)
    ]
    return any_of(
        all_of([*(f"{value} = {mark}" for value, mark in pairs[:at]), f"{pairs[at][0]} > {pairs[at][1]}"])
        for at in range(len(pairs))
    )


def _looking_back(distance: str, field: T.StructField, mark: str) -> str:
    by_time, value = " " in distance, quote(field.name)
    amount = f"INTERVAL {distance}" if by_time else distance
    if isinstance(field.dataType, T.StringType):
        kind = "TIMESTAMP" if by_time else "DECIMAL(38, 9)"
        return f"CAST({value} AS {kind}) >= CAST({mark} AS {kind}) - {amount}"
    if by_time != isinstance(field.dataType, _TIMES):
        example = "a number" if by_time else "a time, such as 1 hour"
        raise ConfigError(f"{field.name} is {ddl(field.dataType)}, so look_back must be {example}.")
    return f"{value} >= {mark} - {amount}"
