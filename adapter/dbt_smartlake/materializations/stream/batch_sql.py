"""The SQL that a stream runs for each batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import VIOLATIONS, share_of
from dbt_smartlake.checks.contract import constrained
from dbt_smartlake.checks.metrics import BEFORE_THE_WRITE, MetricCheckFailed, check_names, hits_among
from dbt_smartlake.checks.row_checks import BROKEN
from dbt_smartlake.config.row_checks import BAD_VALUE, DUPLICATE_KEY
from dbt_smartlake.delta.schema.evolution import common_type
from dbt_smartlake.delta.schema.types import (
    columns,
    comparable,
    comparable_row,
    convert,
    ddl,
    find,
    in_sequence,
    resolve,
    row_of,
    storable,
    storable_schema,
)
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.materializations.stream.row_checks import StreamScreening
from dbt_smartlake.materializations.stream.sink import Sink
from dbt_smartlake.materializations.stream.sources import StreamSource, model_over
from dbt_smartlake.merge.duplicate_keys import KEY, shown_key
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import all_of, enclosed, literal, quote, quote_all, select_list
from dbt_smartlake.worker import stream as worker
from dbt_smartlake.worker.stream import BATCH, BEFORE, CHANGES, DELETED, GONE, ORDER, PUT, REREAD, SCREENED, STEP, WHOLE

_RESET, _REPEATS = "_smartlake_reset", "_smartlake_repeats"
_VERSION, _KIND = f"{ORDER} DIV {STEP}", f"{ORDER} % {STEP}"


class Renderer:
    def __init__(self, sink: Sink, source: StreamSource, given: T.StructType) -> None:
        config = self._config = sink.config
        self._model, self._sink, self._source, self._given = sink.model, sink, source, given
        #: The sink's columns that the model names.
        self._named = storable_schema(T.StructType([field for field in sink.table.schema if find(given, field.name)]))
        self._keys_of_others: dict[str, str | None] = {}
        self._key = [self._named[name] for name in resolve(self._named, config.unique_key, "unique_key")]
        self._sequence = [self._named[name] for name in resolve(self._named, config.sequence_by, "sequence_by")]
        self._values = [field for field in self._named if field not in self._key]
        ignored = [DELETED] * config.ignore_delete + [BEFORE] * config.ignore_update_before
        self._heeded = all_of(f"{_KIND} != {kind}" for kind in ignored)
        self.screening = StreamScreening(sink, source, self._named)
        self._checks = self.screening.checks
        #: The statements that make SCREENED.
        self._screens: list[str] = []

    def render(self) -> worker.BatchStatements:
        changes, checks, counts, write = self._upsert() if self._key else self._append()
        if changed := _changed_values(self._given, self._named):
            rows = self._model_rows(f"{BATCH} WHERE {_KIND} = {PUT}")
            checks["cast"] = f"SELECT shown FROM (SELECT {changed} AS shown FROM {rows} new) WHERE shown != '' LIMIT 1"
        if self._checks.names("fail"):
            checks = {"expectations": self._checks.failing(self.screening.counted, self._named), **checks}
        if self._config.metrics_fail_condition:
            checks["metrics"] = self._metrics_check(self._config.metrics_fail_condition, counts)
        table = self._sink.table
        no_write = TableWriter(self._sink.lake, table.name, table).empty_commit_sql(table.schema.names[0])
        sql = worker.BatchStatements(self._constrained(changes), write, no_write, checks)
        if self._checks:
            sql.screening, sql.tallies = self._screens, self.screening.tallies()
            sql.quarantine = self.screening.quarantine()
        if self._key and self._source.has_feed:
            self._keys_of_others = self._sink.keys_of_others([field.name for field in self._key])
            sql.delete_checks = {stream: self._deletes_among(keys) for stream, keys in self._keys_of_others.items()}
            sql.revised = self._constrained(self._revised())
        return sql

    def refusal(self, check: str, rows: list[Mapping[str, Any]]) -> ValidationFailed:
        """What it means that a check gave these rows."""
        if check == "metrics":
            hits = {row["key"]: row["value"] for row in rows}
            return MetricCheckFailed(self._config.metrics_fail_condition or "", hits, rows[0]["metrics"])
        if check == "expectations":
            return self._checks.refusal(rows)
        if check == "repeats":
            return ValidationFailed(
                f"unique_key ({', '.join(field.name for field in self._key)}) repeats with different values in rows "
                f"of {self._source.name} of which none is known to be the latest, such as {rows[0]['shown'][:200]}.",
                "Set sequence_by to say which row is the latest, or correct unique_key.",
            )
        if check == "cast":
            return ValidationFailed(
                f"The types of {self._sink.name} would change a value: {rows[0]['shown'][:400]}.",
                "Round or cast it in the model, or widen the sink's column.",
            )
        if check != "retracted":
            state = "Its source has" if self._keys_of_others[check] else "It cannot be asked whether it has"
            return ValidationFailed(
                f"The batch would delete the row of {self._sink.name} with {rows[0]['shown'][:200]}, which the stream "
                f"{check} also writes. {state} that key.",
                "Set ignore_delete and ignore_update_before on the stream that only contributes columns, and run it. "
                f"If {check} is no longer in use, run ALTER TABLE {self._sink.name} UNSET TBLPROPERTIES "
                f"({literal(worker.OFFSET_PREFIX + check)}).",
            )
        return ValidationFailed(
            f"Rows of {self._source.name} were updated or deleted, and without a unique_key they cannot be found in "
            "the sink.",
            "Set unique_key. To append each new image and keep the old, set ignore_delete and ignore_update_before.",
        )

    def _constrained(self, changes: str) -> str:
        rules = self._model.contract.constraints if self._model.contract else {}
        gone = GONE if self._key else "FALSE"
        return constrained(changes, {name: f"{gone} OR {enclosed(rule)}" for name, rule in rules.items()})

    def _screened(self, rows: str) -> str:
        """A query's rows with BROKEN, from a checkpoint."""
        self.screening.declare(rows)
        self._screens.append(self.screening.judged(rows))
        return f"SELECT * FROM {SCREENED}"

    def _model_rows(self, rows: str) -> str:
        return enclosed(model_over(self._model, f"(SELECT {quote_all(self._source.schema.names)} FROM {rows})"))

    def _append(self) -> tuple[str, dict[str, str], str, str]:
        rows, checks = BATCH, {}
        if self._source.has_feed:
            rows = f"({self._netted()}) net WHERE {_KIND} = {PUT}"
            retracted = f"({self._netted()}) net WHERE {_KIND} != {PUT} AND {self._heeded}"
            checks["retracted"] = f"SELECT 1 AS found FROM {self._model_rows(retracted)} new LIMIT 1"
        changes = f"SELECT {columns('new', self._given, self._named)} FROM {self._model_rows(rows)} new"
        if self._checks:
            screened = self._screened(f"SELECT {PUT}L AS {ORDER}, * FROM ({changes})")
            changes = f"SELECT {quote_all(self._named.names)} FROM ({screened}) WHERE {self._checks.passes}"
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
            f"GROUP BY {_VERSION}, {comparable_row(schema)}"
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
        on, sink = self._has_key("existing"), self._sink.name.sql
        inserted = {name: f"new.{quote(name)}" for name in self._named.names}
        merge = Merge(f"{sink} existing", f"{CHANGES} new", on)
        if self._source.has_feed:
            merge.when_matched_delete(f"new.{GONE}")
        if values:
            merge.when_matched_update(values, updates)
        merge.when_not_matched_insert(inserted, f"NOT new.{GONE}")
        found, kept = "_smartlake_found IS NOT NULL", f"NOT new.{GONE}"
        counts = (
            f"SELECT count_if(NOT {found} AND {kept}) AS inserted, count_if({found} AND new.{GONE}) AS deleted, "
            f"count_if({found} AND {kept} AND {updates}) AS updated, "
            f"count_if({found} AND {kept} AND NOT ({updates})) AS unchanged "
            f"FROM {CHANGES} new LEFT JOIN (SELECT *, 1 AS _smartlake_found FROM {sink}) existing ON {on}"
        )
        repeats = f"SELECT {shown_key('new', self._key)} AS shown FROM {CHANGES} new WHERE {_REPEATS} LIMIT 1"
        rows = self._screened(self._changed_rows()) if self._checks else self._changed_rows()
        if DUPLICATE_KEY in self._checks.actions:
            self._screens.append(self._with_repeats_broken(rows))
        return self._last_states(rows), {"repeats": repeats}, counts, merge.sql

    def _with_repeats_broken(self, rows: str) -> str:
        undecided = f"SELECT {KEY} FROM ({self._last_states(rows)}) WHERE {_REPEATS}"
        is_repeat = f"new.{KEY} IS NOT NULL AND {_KIND} >= {PUT} AND {self._checks.passes}"
        return (
            f"SELECT given.* EXCEPT ({BROKEN}), {BROKEN} || IF({is_repeat}, '{DUPLICATE_KEY},', '') AS {BROKEN} "
            f"FROM ({rows}) given LEFT JOIN ({undecided}) new ON {self._has_key('given')}"
        )

    def _has_key(self, row: str) -> str:
        """Whether `row` has the key of the change `new`."""
        return all_of(f"{_of(row, field)} <=> new.{KEY}.f{at}" for at, field in enumerate(self._key))

    def _revised(self) -> str:
        """A delete only says that one row has left the source. The key goes with the last row that has it."""
        typed = columns("new", self._given, self._named)
        remaining = (
            f"SELECT * FROM (SELECT {PUT}L AS {ORDER}, {typed} FROM {self._model_rows(WHOLE)} new) kept "
            f"LEFT SEMI JOIN (SELECT * FROM {CHANGES} WHERE {GONE}) new ON {self._has_key('kept')}"
        )
        names = f"{_REPEATS}, {quote_all(self._named.names)}"
        remaining = self.screening.judged(remaining) if self._checks else remaining
        changes, states = CHANGES, f"({self._last_states(remaining)})"
        if self._checks.actions:  # A key whose remaining rows are all rejected stays as it is.
            changes += f" new ANTI JOIN ({remaining}) kept ON new.{GONE} AND {self._has_key('kept')}"
            states += f" WHERE NOT {_REPEATS}" * (DUPLICATE_KEY in self._checks.actions)
        both = f"SELECT {KEY}, {GONE}, {_RESET}, {names} FROM {changes} "
        both += f"UNION ALL SELECT {KEY}, {GONE}, TRUE, {names} FROM {states}"
        judged = f"SELECT *, min({GONE}) OVER (PARTITION BY {KEY}) AS _smartlake_last FROM ({both})"
        return f"SELECT * EXCEPT (_smartlake_last) FROM ({judged}) WHERE {GONE} = _smartlake_last"

    def _deletes_among(self, keys: str | None) -> str:
        """A query for a row that the batch deletes from the sink, and that has one of `keys`. None stands for any."""
        tables = [self._sink.name.sql]
        if keys is not None:
            typed = {field.name: f"try_cast({quote(field.name)} AS {ddl(field.dataType)})" for field in self._key}
            tables.append(f"(SELECT {select_list(typed)} FROM ({keys}))")
        joins = " ".join(f"JOIN {table} t{at} ON {self._has_key(f't{at}')}" for at, table in enumerate(tables))
        return f"SELECT {shown_key('new', self._key)} AS shown FROM {CHANGES} new {joins} WHERE new.{GONE} LIMIT 1"

    def _new_value(self, name: str) -> str:
        new = f"new.{quote(name)}"
        if self._config.null_mode == "no_op":
            return new
        return f"IF(new.{_RESET}, {new}, coalesce({new}, existing.{quote(name)}))"

    def _changed_rows(self) -> str:
        """The model's rows, each with the ORDER of the change that it came from.

        The model does not select that column. But Spark runs this lateral join as one pass that carries it along.
        """
        rows = self._model_rows(f"{BATCH} WHERE {ORDER} = _smartlake_at")
        return (
            f"SELECT _smartlake_at AS {ORDER}, {columns('new', self._given, self._named)} "
            f"FROM (SELECT DISTINCT {ORDER} AS _smartlake_at FROM {BATCH} WHERE {self._heeded}), LATERAL {rows} new"
        )

    def _events(self, rows: str) -> str:
        sequence = [in_sequence("new", self._sequence)] if self._sequence else []
        rank = row_of([ORDER, *sequence] if self._source.has_feed else [*sequence, _VERSION])
        passes = self._checks.passes if self._checks else "TRUE"
        return (
            f"SELECT *, {comparable_row(self._key, 'new')} AS {KEY}, {rank} AS _smartlake_rank, "
            f"{_KIND} >= {PUT} AS _smartlake_came, {_KIND} >= {PUT} AND {passes} AS _smartlake_put FROM ({rows}) new"
        )

    def _last_states(self, rows: str) -> str:
        """One row per key: what is left of it after all of its changes, in their order."""
        row, tied = (
            f"IF(_smartlake_put, {comparable_row(self._values)}, NULL)",
            f"OVER (PARTITION BY {KEY}, _smartlake_rank)",
        )
        # A key that is retracted and comes again in one commit was updated, even if its new row is rejected.
        judged = (
            f"SELECT *, max(_smartlake_came) OVER (PARTITION BY {KEY}, {_VERSION}) AS _smartlake_stays, "
            f"_smartlake_put AND min({row}) {tied} != max({row}) {tied} AS _smartlake_tie FROM ({self._events(rows)})"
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
        # A tie that a later row has overtaken decides nothing, unless that row's NULLs let its values through.
        tie = (
            "max(_smartlake_tie)"
            if skips
            else "max_by(_smartlake_tie, _smartlake_rank) FILTER (WHERE _smartlake_put OR NOT _smartlake_came)"
        )
        return (
            f"SELECT {KEY}, NOT max(_smartlake_live) AS {GONE}, max({_RESET}) AS {_RESET}, "
            f"{tie} AS {_REPEATS}, {select_list(latest)} FROM ({marked}) GROUP BY {KEY} "
            f"HAVING min({_KIND}) < {REREAD} AND (max(_smartlake_live) OR max({_RESET}))"
        )

    def _metrics_check(self, condition: str, counts: str) -> str:
        tallies = {name: quote(name) for name in self._checks.tallies_as_sql()}
        read = f"((SELECT count(*) FROM {BATCH}) + {tallies.get(f'{VIOLATIONS}.{BAD_VALUE}', 0)})"
        shares = {share: f"100 * {value} / {read}" for name, value in tallies.items() if (share := share_of(name))}
        check_names("metrics_fail_condition", condition, self._model.name, [*BEFORE_THE_WRITE, *tallies, *shares])
        counts = f"SELECT * FROM ({counts}) CROSS JOIN ({self.screening.tallies()})" if tallies else counts
        values = {
            **tallies,
            **shares,
            "rows_read": read,
            **{f"rows_{what}": what for what in ("inserted", "updated", "deleted", "unchanged")},
            "pct_deleted": f"coalesce(try_divide(100 * deleted, (SELECT count(*) FROM {self._sink.name.sql})), 0)",
            "records_written": "inserted + updated",
        }
        pairs = ", ".join(f"{literal(key)}, CAST({value} AS DOUBLE)" for key, value in values.items())
        measured = f"SELECT metrics, explode(metrics) FROM (SELECT map({pairs}) AS metrics FROM ({counts}))"
        return hits_among(self._model.name, condition, measured)


def _of(row: str, field: T.StructField) -> str:
    return comparable(f"{row}.{quote(field.name)}", field.dataType)


def _changed_values(given: T.StructType, sink: T.StructType) -> str | None:
    """SQL for a text that lists the values of `new` that the sink's types would change. None if there can be none."""
    parts = []
    for field in sink:
        own, value = find(given, field.name), f"new.{quote(field.name)}"
        if own and (changes := _changes(value, storable(own.dataType), field.dataType)):
            shown = f"{literal(f'{field.name} = ')}, CAST({value} AS STRING), {literal(f' as {ddl(field.dataType)}')}"
            parts.append(f"IF({changes}, concat({shown}), NULL)")
    return f"concat_ws(', ', {', '.join(parts)})" if parts else None


def _changes(value: str, have: T.DataType, want: T.DataType) -> str | None:
    if want in (have, common_type(want, have), T.StringType()) or have == T.NullType():
        return None
    stored = convert(value, have, want)
    if have == T.StringType():  # Text has many spellings of one value. Its other casts fail where they would lose.
        exact = {T.DecimalType: "DECIMAL(38, 18)", T.DateType: "TIMESTAMP"}.get(type(want))
        return exact and f"try_cast({stored} AS {exact}) != try_cast({value} AS {exact})"
    # A float's 0.1 is the double's only in writing.
    back = f"CAST(CAST({stored} AS STRING) AS DOUBLE)" if want == T.FloatType() else convert(stored, want, have)
    return f"NOT ({comparable(back, have)} <=> {comparable(value, have)})"
