"""Keeping rows out of a table: those that fail a row check, and those of erased keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import ROWS_DROPPED, ROWS_QUARANTINED, VIOLATIONS
from dbt_smartlake.checks.row_checks import BROKEN, RowChecks
from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.config.row_checks import BAD_VALUE, DUPLICATE_KEY
from dbt_smartlake.delta.schema.types import comparable, find, in_sequence, resolve, row_of, stored_column
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.pipeline.bad_values import BadValues
from dbt_smartlake.pipeline.strategy import LoadContext, Sieve
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources.modes.base import EXTRACT
from dbt_smartlake.sql.quoting import literal, quote_all
from dbt_smartlake.state.erased_keys import IS_ERASED, ErasedKeys
from dbt_smartlake.state.quarantine import set_aside

_GROUP, _IS_SAME = "_smartlake_group", "_smartlake_is_same"
#: A folder's key may reach a model that has no unique key.
_NO_KEY = {"on_duplicate_key": "fail"}


class Screening:
    """Of one load. Each step takes the load, and gives it without some of its rows."""

    def __init__(self, target: TargetTable, bad_values: BadValues) -> None:
        self._strategy, self._bad_values, self._name = target.strategy, bad_values, target.model.name
        self._erased = ErasedKeys(target.lake, target.model.relation)
        config = target.config if target.strategy.merges else target.config.model_copy(update=_NO_KEY)
        self.checks = RowChecks(config, bad_values.is_on, bool(self._erased.column_sets()))
        #: How many rows of each extract have each value of BROKEN.
        self._counted: list[tuple[datetime, str, int]] = []
        #: Queries for the rejected rows, with BROKEN, and their other columns.
        self._rejected: list[tuple[str, T.StructType]] = []

    def by_row(self, load: LoadContext, sieve: Sieve | None) -> LoadContext:
        """A `sieve` spares it keeping the many rows that neither differ from the table's nor break anything."""
        checks, session = self.checks, load.session
        if not checks:
            return load
        rows = self._touched(load)
        if checks.has_erased_keys:
            rows = f"({self._erased.marked(rows, load.schema.incoming, load.schema.final)})"
        own, is_erased = (f"* EXCEPT ({IS_ERASED})", IS_ERASED) if checks.has_erased_keys else ("*", None)
        query = f"SELECT {own}, {checks.broken(is_erased, load.is_delete)} AS {BROKEN} FROM {rows}"
        if sieve:
            is_same = f"IF({checks.passes}, NOT {sieve.differs('r', load.schema.incoming)}, FALSE) AS {_IS_SAME}"
            query = f"SELECT * FROM (SELECT *, {is_same} FROM ({query}) r) WHERE NOT {_IS_SAME} OR {BROKEN} != ''"
        try:
            judged = session.checkpoint(query, "screened")
        except SparkError:
            checks.check_conditions(session, rows)
            raise
        if (same := sieve.count_same() if sieve else 0) is None:
            return self.by_row(load, None)
        self._counted = [
            *self._count(load, judged),
            *((time, f"{BAD_VALUE},", n) for time, n in self._bad_values.counts(load)),
        ]
        passing = f"SELECT * EXCEPT ({BROKEN}) FROM {judged} WHERE {checks.passes}"
        if sieve:
            warned = (
                session.rows(f"SELECT count_if({_IS_SAME}) AS n FROM {judged}")[0]["n"] if checks.names("warn") else 0
            )
            self._counted.append((load.time, "", same - warned))
            passing = f"SELECT * EXCEPT ({_IS_SAME}) FROM ({passing}) WHERE NOT {_IS_SAME}"
        metrics = self.metrics()
        if any(metrics[f"{VIOLATIONS}.{name}"] for name in checks.names("fail")):
            raise checks.refusal(session.rows(checks.failing(judged, load.schema.incoming)))
        for name in checks.names("warn"):
            if count := int(metrics[f"{VIOLATIONS}.{name}"]):
                load.lake.log(f"{self._name}: warning: the expectation {name} is violated by {count} rows.")
        self._rejected = [(f"SELECT * FROM {judged} WHERE {checks.is_rejected}", load.schema.incoming)]
        return self._with(replace(load, sieve=sieve), passing)

    def by_key(self, load: LoadContext) -> LoadContext:
        """Rejects all rows of a key whose latest ones differ. Only keys that repeat are shuffled whole."""
        if DUPLICATE_KEY not in self.checks.actions:
            return load
        names, telling = self._strategy.repeats(load.schema.incoming)
        group = row_of([self._key(load, names, "r"), EXTRACT if load.coverage.extracts else "0"])
        keyed = f"SELECT *, {group} AS {_GROUP} FROM {load.rows} r"
        repeated = f"SELECT {_GROUP} FROM ({keyed}) GROUP BY 1 HAVING count(*) > 1"
        order = in_sequence("r", self._sequence(load))
        ranked = (
            f"SELECT {_GROUP}, {telling} AS told, rank() OVER (PARTITION BY {_GROUP} ORDER BY {order} DESC) AS place "
            f"FROM ({keyed}) r SEMI JOIN ({repeated}) USING ({_GROUP})"
        )
        undecided = f"SELECT {_GROUP} FROM ({ranked}) WHERE place = 1 GROUP BY 1 HAVING min(told) != max(told)"
        undecided = load.session.checkpoint(undecided, "repeats")

        def rows(join: str) -> str:
            return f"SELECT * EXCEPT ({_GROUP}) FROM ({keyed}) {join} JOIN {undecided} USING ({_GROUP})"

        rejected = load.session.checkpoint(f"SELECT *, '{DUPLICATE_KEY},' AS {BROKEN} FROM ({rows('SEMI')})", "repeats")
        if not (counted := self._count(load, rejected)):
            return load
        self._counted += [*counted, *((time, "", -count) for time, _, count in counted)]
        self._rejected.append((f"SELECT * FROM {rejected}", load.schema.incoming))
        return self._with(load, rows("ANTI"))

    @contextmanager
    def explained(self) -> Iterator[None]:
        """A load may be refused as empty only because all of its rows were rejected."""
        try:
            yield
        except ValidationFailed as error:
            metrics = self.metrics()
            if rejected := int(metrics.get(ROWS_QUARANTINED, 0) + metrics.get(ROWS_DROPPED, 0)):
                names = ", ".join(name for name in self.checks.actions if metrics[f"{VIOLATIONS}.{name}"])
                error.args = (f"{error}\nRow checks had left out {rejected} of {metrics['rows_read']} rows ({names}).",)
            raise

    def metrics(self, time: datetime | None = None) -> dict[str, float]:
        """Of the load, or of one of its extracts."""
        counted = [(broken, count) for at, broken, count in self._counted if time in (None, at)]
        return self.checks.metrics(counted) if self.checks else {}

    def quarantined(self, load: LoadContext) -> str | None:
        """A query for the rows to be staged, if there are any."""
        if not self.metrics().get(ROWS_QUARANTINED):
            return None
        names = f"array_remove(split({BROKEN}, ','), '')"
        queries = [
            f"SELECT {set_aside(schema, names, _time(load))} FROM ({rows}) WHERE {self.checks.breaks('quarantine')}"
            for rows, schema in self._rejected
        ]
        queries += self._bad_values.set_aside(load, self._erased, deletes_input=self._strategy.deletes_input)
        return " UNION ALL ".join(queries)

    @property
    def has_rejected(self) -> bool:
        return any(self._rejects(broken) for _, broken, _ in self._counted)

    def quarantine_columns(self, load: LoadContext) -> list[str] | None:
        """None if the model quarantines nothing."""
        own = (name for name in load.schema.incoming.names if name != ENVELOPE)
        return [*own, *self._bad_values.names] if self.checks.names("quarantine") else None

    def _with(self, load: LoadContext, rows: str) -> LoadContext:
        session = load.session
        rejecting = {at for at, broken, _ in self._counted if self._rejects(broken)}
        load = replace(load, rows=session.view(session.lazy_sql(rows), "rows"), rejected_at=rejecting)
        if not (rejecting and self._strategy.merges):
            return load
        config, incoming = self._strategy.config, load.schema.incoming
        key = [incoming[name] for name in resolve(incoming, config.unique_key, "unique_key")]
        # The other strategies keep a stored row against an older one themselves.
        is_ordered = self._strategy.keeps_history and self._strategy.latest_by
        sequence = self._sequence(load) if is_ordered else []
        more, dated = [field for field in sequence if field not in key], [EXTRACT] * bool(load.coverage.extracts)
        listed = quote_all([*(field.name for field in (*key, *more)), *dated])
        keys = [
            *(f"SELECT {listed} FROM ({rows})" for rows, _ in self._rejected),
            *self._bad_values.keys(load, key, more),
        ]
        load = replace(load, rejected=f"({' UNION ALL '.join(keys)})")
        if not sequence:
            return load
        good, bad = (
            row_of([self._key(load, config.unique_key, row), *(f"{row}.{each}" for each in dated)])
            for row in ("good", "bad")
        )
        on = f"{good} = {bad} AND {in_sequence('good', sequence)} < {in_sequence('bad', sequence)}"
        latest = f"SELECT * FROM {load.rows} good ANTI JOIN {load.rejected} bad ON {on}"
        return replace(load, rows=session.view(session.lazy_sql(latest), "rows"))

    def _sequence(self, load: LoadContext) -> list[T.StructField]:
        incoming, names = load.schema.incoming, getattr(self._strategy.config, "sequence_by", [])
        return [incoming[name] for name in resolve(incoming, names, "sequence_by")]

    def _rejects(self, broken: str) -> bool:
        tallies = self.checks.tallies([(broken, 1)])
        return bool(tallies.get(ROWS_QUARANTINED) or tallies.get(ROWS_DROPPED))

    def _count(self, load: LoadContext, rows: str) -> list[tuple[datetime, str, int]]:
        time = EXTRACT if load.coverage.extracts else "NULL"
        found = load.session.rows(f"SELECT {time} AS time, {BROKEN} AS broken, count(*) AS n FROM {rows} GROUP BY ALL")
        return [(row["time"] or load.time, row["broken"], row["n"]) for row in found]

    def _touched(self, load: LoadContext) -> str:
        """Under a change feed, the rows of the other keys were judged when they came."""
        if load.coverage.touched is None:
            return load.rows
        given, touched = (self._key(load, self._strategy.config.unique_key, row) for row in ("given", "touched"))
        return f"(SELECT * FROM {load.rows} given SEMI JOIN {load.coverage.touched} touched ON {given} = {touched})"

    def _key(self, load: LoadContext, names: Sequence[str], row: str) -> str:
        """As the table would store it."""
        incoming, partition_by = load.schema.incoming, load.table.partition_by if load.table else []
        values = []
        for name in resolve(incoming, names, "unique_key"):
            field = find(load.schema.final, name) or incoming[name]
            values.append(comparable(stored_column(row, incoming, field, partition_by), field.dataType))
        return row_of(values)


def _time(load: LoadContext) -> str:
    return EXTRACT if load.coverage.extracts else literal(load.time)
