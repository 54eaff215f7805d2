"""The SQL that a stream runs for each batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.actions.model import Model
from dbt_smartlake.actions.repeats import KEY, in_sequence
from dbt_smartlake.actions.stream.sources import Source
from dbt_smartlake.checks.metrics import BEFORE_THE_WRITE, MetricCheckFailed, check_names
from dbt_smartlake.config.stream import StreamConfig
from dbt_smartlake.errors import LoadRefused
from dbt_smartlake.inputs.rewriting import replace_relations, without_terminator
from dbt_smartlake.sql import all_of, assignments, enclosed, insert_clause, literal, quote, quote_all, select_list
from dbt_smartlake.tables.plain import constrained
from dbt_smartlake.tables.table import Table
from dbt_smartlake.tables.types import columns, comparable, find, resolve, row_of, storable_schema
from dbt_smartlake.worker.stream import BATCH, BEFORE, CHANGES, DELETED, ORDER, PUT, STEP

_GONE, _RESET, _REPEATS = "_smartlake_gone", "_smartlake_reset", "_smartlake_repeats"
_VERSION, _KIND = f"{ORDER} DIV {STEP}", f"{ORDER} % {STEP}"


def model_over(model: Model, rows: str) -> str:
    """The model's query, with `rows` in place of its source."""
    source = model.inputs[0].relation.key
    return replace_relations(without_terminator(model.code), lambda name: rows if name.key == source else None)


@dataclass(frozen=True)
class Statements:
    changes: str
    checks: dict[str, str]
    write: str


class Renderer:
    def __init__(self, model: Model, config: StreamConfig, source: Source, given: T.StructType, sink: Table) -> None:
        self._model, self._config, self._source, self._given, self._sink = model, config, source, given, sink
        #: The sink's columns that the model names.
        self._named = storable_schema(T.StructType([field for field in sink.schema if find(given, field.name)]))
        self._key = [self._named[name] for name in resolve(self._named, config.unique_key, "unique_key")]
        self._sequence = [self._named[name] for name in resolve(self._named, config.sequence_by, "sequence_by")]
        self._values = [field for field in self._named if field not in self._key]
        ignored = [DELETED] * config.ignore_delete + [BEFORE] * config.ignore_update_before
        self._heeded = all_of(f"{_KIND} != {kind}" for kind in ignored)

    def render(self) -> Statements:
        changes, checks, counts, write = self._upsert() if self._key else self._append()
        if self._model.contract:
            rules = self._model.contract.constraints
            gone = _GONE if self._key else "FALSE"
            changes = constrained(changes, {name: f"{gone} OR {enclosed(rule)}" for name, rule in rules.items()})
        if self._config.metrics_fail_condition:
            checks["metrics"] = self._metrics_check(self._config.metrics_fail_condition, counts)
        return Statements(changes, checks, write)

    def refusal(self, check: str, rows: list[Mapping[str, Any]]) -> LoadRefused:
        """What it means that a check gave these rows."""
        if check == "metrics":
            hits = {row["key"]: row["value"] for row in rows}
            return MetricCheckFailed(self._config.metrics_fail_condition or "", hits, rows[0]["metrics"])
        if check == "repeats":
            return LoadRefused(
                f"unique_key ({', '.join(field.name for field in self._key)}) repeats with different values in one "
                f"commit or file of {self._source.name}, such as {rows[0]['shown'][:200]}.",
                "Set sequence_by to say which row is the latest, or correct unique_key.",
            )
        return LoadRefused(
            f"Rows of {self._source.name} were updated or deleted, and without a unique_key they cannot be found in "
            "the sink.",
            "Set unique_key. To append each new image and keep the old, set ignore_delete and ignore_update_before.",
        )

    def _model_rows(self, rows: str) -> str:
        return enclosed(model_over(self._model, f"(SELECT {quote_all(self._source.schema.names)} FROM {rows})"))

    def _append(self) -> tuple[str, dict[str, str], str, str]:
        rows, checks = BATCH, {}
        if self._source.has_feed:
            rows = f"({self._netted()}) net WHERE {_KIND} = {PUT}"
            retracted = f"({self._netted()}) net WHERE {_KIND} != {PUT} AND {self._heeded}"
            checks["retracted"] = f"SELECT 1 AS found FROM {self._model_rows(retracted)} new LIMIT 1"
        changes = f"SELECT {columns('new', self._given, self._named)} FROM {self._model_rows(rows)} new"
        counts = f"SELECT count(*) AS inserted, 0 AS updated, 0 AS deleted, 0 AS unchanged FROM {CHANGES}"
        names = quote_all(self._named.names)
        return changes, checks, counts, f"INSERT INTO {self._sink.name.sql} ({names}) SELECT {names} FROM {CHANGES}"

    def _netted(self) -> str:
        """An overwrite shows every row as deleted and inserted. Those that it left as they were cancel out."""
        schema = self._source.schema
        order = f"min({ORDER}) DIV {STEP} * {STEP} + IF(sum(_smartlake_sign) > 0, {PUT}, min({_KIND})) AS {ORDER}"
        netted = (
            f"SELECT first(struct({quote_all(schema.names)})) AS kept, {order}, abs(sum(_smartlake_sign)) AS copies "
            f"FROM (SELECT *, IF({_KIND} = {PUT}, 1, -1) AS _smartlake_sign FROM {BATCH}) "
            f"GROUP BY {_VERSION}, {_compared('', list(schema))}"
        )
        return f"SELECT kept.*, {ORDER} FROM ({netted}) LATERAL VIEW explode(array_repeat(0, CAST(copies AS INT))) copy"

    def _upsert(self) -> tuple[str, dict[str, str], str, str]:
        values = {field.name: self._new_value(field.name) for field in self._values}
        same = all_of(
            f"{comparable(values[field.name], field.dataType)} <=> {_of('existing', field)}" for field in self._values
        )
        updates = f"NOT {same}"
        if self._sequence and not self._source.has_feed:
            updates += f" AND {in_sequence('new', self._sequence)} >= {in_sequence('existing', self._sequence)}"
        on = all_of(f"{_of('existing', field)} <=> new.{KEY}.f{at}" for at, field in enumerate(self._key))
        sink = self._sink.name.sql
        inserted = {name: f"new.{quote(name)}" for name in self._named.names}
        merge = [
            f"MERGE INTO {sink} existing USING {CHANGES} new ON {on}",
            *[f"WHEN MATCHED AND new.{_GONE} THEN DELETE"] * self._source.has_feed,
            *[f"WHEN MATCHED AND {updates} THEN UPDATE SET {assignments(values)}"] * bool(values),
            f"WHEN NOT MATCHED AND NOT new.{_GONE} THEN {insert_clause(inserted)}",
        ]
        found, kept = "_smartlake_found IS NOT NULL", f"NOT new.{_GONE}"
        counts = (
            f"SELECT count_if(NOT {found} AND {kept}) AS inserted, count_if({found} AND new.{_GONE}) AS deleted, "
            f"count_if({found} AND {kept} AND {updates}) AS updated, "
            f"count_if({found} AND {kept} AND NOT ({updates})) AS unchanged "
            f"FROM {CHANGES} new LEFT JOIN (SELECT *, 1 AS _smartlake_found FROM {sink}) existing ON {on}"
        )
        shown = ", ".join(
            f"concat({literal(field.name + '=')}, coalesce(CAST({KEY}.f{at} AS STRING), 'NULL'))"
            for at, field in enumerate(self._key)
        )
        repeats = f"SELECT concat_ws(', ', {shown}) AS shown FROM {CHANGES} WHERE {_REPEATS} LIMIT 1"
        return self._last_states(), {"repeats": repeats}, counts, "\n".join(merge)

    def _new_value(self, name: str) -> str:
        new = f"new.{quote(name)}"
        if self._config.null_mode == "no_op":
            return new
        return f"IF(new.{_RESET}, {new}, coalesce({new}, existing.{quote(name)}))"

    def _events(self) -> str:
        """The model's rows, each with the ORDER of the change that it came from.

        The model does not select that column. But Spark runs this lateral join as one pass that carries it along.
        """
        rows = self._model_rows(f"{BATCH} WHERE {ORDER} = _smartlake_at")
        typed = (
            f"SELECT _smartlake_at AS {ORDER}, {columns('new', self._given, self._named)} "
            f"FROM (SELECT DISTINCT {ORDER} AS _smartlake_at FROM {BATCH} WHERE {self._heeded}), LATERAL {rows} new"
        )
        sequence = [in_sequence("new", self._sequence)] if self._sequence else []
        rank = row_of([ORDER, *sequence] if self._source.has_feed else [*sequence, ORDER])
        return (
            f"SELECT *, {_compared('new', self._key)} AS {KEY}, {rank} AS _smartlake_rank, "
            f"{_KIND} = {PUT} AS _smartlake_put FROM ({typed}) new"
        )

    def _last_states(self) -> str:
        """One row per key: what is left of it after all of its changes, in their order."""
        row, tied = _compared("", self._values), f"OVER (PARTITION BY {KEY}, _smartlake_rank)"
        # A key that is retracted and put in one commit was updated. Only one that is not put again has left.
        judged = (
            f"SELECT *, max(_smartlake_put) OVER (PARTITION BY {KEY}, {_VERSION}) AS _smartlake_stays, "
            f"_smartlake_put AND min({row}) {tied} != max({row}) {tied} AS {_REPEATS} FROM ({self._events()})"
        )
        left = f"max(IF(_smartlake_stays, NULL, {ORDER})) OVER (PARTITION BY {KEY})"
        marked = (
            f"SELECT *, {left} IS NOT NULL AS {_RESET}, "
            f"_smartlake_put AND {ORDER} > coalesce({left}, -1) AS _smartlake_live FROM ({judged})"
        )
        skips = self._config.null_mode == "skip"
        latest = {
            name: f"max_by({quote(name)}, _smartlake_rank) FILTER (WHERE _smartlake_live"
            + (f" AND {quote(name)} IS NOT NULL)" if skips else ")")
            for name in self._named.names
        }
        return (
            f"SELECT {KEY}, NOT max(_smartlake_live) AS {_GONE}, max({_RESET}) AS {_RESET}, "
            f"max({_REPEATS}) AS {_REPEATS}, {select_list(latest)} FROM ({marked}) GROUP BY {KEY}"
        )

    def _metrics_check(self, condition: str, counts: str) -> str:
        name = self._model.name
        check_names("metrics_fail_condition", condition, name, BEFORE_THE_WRITE)
        values = {
            "rows_read": f"(SELECT count(*) FROM {BATCH})",
            **{f"rows_{what}": what for what in ("inserted", "updated", "deleted", "unchanged")},
            "pct_deleted": f"coalesce(try_divide(100 * deleted, (SELECT count(*) FROM {self._sink.name.sql})), 0)",
            "records_written": "inserted + updated",
        }
        pairs = ", ".join(f"{literal(key)}, CAST({value} AS DOUBLE)" for key, value in values.items())
        return (
            f"SELECT key, value, metrics FROM (SELECT {literal(name)} AS data_object_id, {literal(name)} AS "
            f"dataObjectId, metrics, explode(metrics) FROM (SELECT map({pairs}) AS metrics FROM ({counts}))) measured "
            f"WHERE {enclosed(condition)}"
        )


def _of(row: str, field: T.StructField) -> str:
    return comparable(f"{row}.{quote(field.name)}" if row else quote(field.name), field.dataType)


def _compared(row: str, fields: list[T.StructField]) -> str:
    return row_of([_of(row, field) for field in fields] or ["0"])
