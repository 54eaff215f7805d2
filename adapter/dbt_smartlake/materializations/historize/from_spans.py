"""`historize` for extracts that are late, corrected or many.

Each extract holds for a span of time, until the next one. The stored versions are cut back to what lies outside those
spans, the extracts' rows fill them, and neighbours that are the same are joined.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts, total
from dbt_smartlake.config.materializations.historize import HistorizeConfig
from dbt_smartlake.delta.schema.types import columns, comparable_row, ddl, row_of
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.materializations.historize.columns import Scd2Layout
from dbt_smartlake.materializations.historize.dimension import END, FRESH, GONE, OLD_END, STEP
from dbt_smartlake.materializations.historize.restatement import ColumnRoles, Restatement
from dbt_smartlake.merge.comparison import CHANGED, DELETED, NEW, STATE
from dbt_smartlake.merge.diff import DiffResult, KeyDiff
from dbt_smartlake.merge.duplicate_keys import COPIES, KEY, without_repeats
from dbt_smartlake.pipeline.run_columns import run_columns
from dbt_smartlake.pipeline.strategy import LoadContext, WritePlan
from dbt_smartlake.sources.modes.base import EXTRACT
from dbt_smartlake.sql.quoting import literal, quote, quote_all, select_list
from dbt_smartlake.sql.rewrite import at_one_time
from dbt_smartlake.state.event_store import TIME

#: Until when each extract holds, in date order. None for the newest.
Spans = Mapping[datetime, datetime | None]

_JOINS, _IS_LAST, _REPEATS = "_smartlake_joins", "_smartlake_is_last", "_smartlake_repeats"
_HELD, _HAS_GROWN = "_smartlake_held", "_smartlake_has_grown"
_SINCE, _UNTIL = "_smartlake_since", "_smartlake_until"
# Spark sorts by a number far faster than by a struct.
_IN_TIME = f"OVER (PARTITION BY xxhash64({KEY}), {KEY} ORDER BY {TIME})"
_SPELLINGS = ("yyyy-MM-dd HH:mm:ss", "yyyy-MM-dd'T'HH:mm:ss", "yyyy-MM-dd", "yyyyMMdd")


class Extracts:
    def __init__(
        self, load: LoadContext, config: HistorizeConfig, layout: Scd2Layout, roles: ColumnRoles, spans: Spans
    ) -> None:
        self._load, self._config, self._spans, self._session = load, config, spans, load.session
        self._keyed, self._data = KeyDiff(load, config.unique_key, config.sequence_by), load.schema.final
        self._compared, self._in_place = roles.compared, roles.in_place
        own = self._keyed.changing(self._data.names, run_columns(config))
        #: The columns in which a corrected extract may differ from its first delivery.
        self.own = [field for field in self._data if field.name in own or field in self._compared]
        self._restatement = Restatement(load, self._keyed, layout, roles, self.own)
        self._names = quote_all(self._data.names)

    def of_differences(self, found: DiffResult) -> WritePlan:
        """One extract, of which `found` says how it differs from what the history held at its time."""
        table, ((time, until),) = self._load.table, self._spans.items()
        assert table
        differing = f"(SELECT * FROM {found.view} WHERE {STATE} IN ('{NEW}', '{CHANGED}', '{DELETED}'))"
        count = sum(found.count[state] for state in (NEW, CHANGED, DELETED))
        stored = self._keyed.among(self._restatement.stored(table), differing, count)
        stored = f"SELECT * FROM {self._session.checkpoint(stored, 'stored')}"
        fresh = (
            f"SELECT {KEY}, {literal(time)} AS {TIME}, CAST({literal(until)} AS TIMESTAMP) AS {END}, {self._names} "
            f"FROM {differing} found WHERE {STATE} != '{DELETED}'"
        )
        steps = self._restatement.steps(self._joined(fresh, self._outside(stored)), stored)
        return self._write_plan(steps, found.counts(records_written=0))

    def of_all_rows(self) -> WritePlan:
        load, session = self._load, self._session
        stored = self._restatement.stored(load.table) if load.table else None
        stays = self._stays_when_missing()
        kept = stored and self._outside(stored, stays)
        dated = self._dated_rows()
        versions = session.checkpoint(self._joined(self._filling(dated, stays), kept, self._held(dated)), "versions")
        read = keys = self._rows_of_each(dated)
        if session.rows(f"SELECT 1 FROM {versions} WHERE {_REPEATS} LIMIT 1"):
            dated = self._without_repeats(dated)
            versions = f"({self._joined(self._filling(dated, stays), kept, self._held(dated))})"
            keys = self._rows_of_each(dated)
        steps = self._restatement.steps(f"SELECT * FROM {versions}", stored)
        each = self._counts_of_each(steps, read, keys)
        counts = replace(total(each.values()), rows_before=each[min(each)].rows_before)
        return replace(self._write_plan(steps, counts), extracts=each if len(each) > 1 else {})

    def _dated_rows(self) -> str:
        """KEY, TIME and the model's columns, from a checkpoint."""
        load, keyed = self._load, self._keyed
        if load.coverage.extracts:
            return f"(SELECT {keyed.as_new()}, {EXTRACT} AS {TIME} FROM {keyed.as_stored(load.rows, EXTRACT)} new)"
        dated = f"SELECT {keyed.as_new()}, {literal(load.time)} AS {TIME} FROM {keyed.as_stored(load.rows)} new"
        return self._session.checkpoint(dated, "extract")

    def _write_plan(self, steps: str, counts: Counts) -> WritePlan:
        """Of a version that was open, an end before the newest extract is a change to the past too."""
        last = self._load.table and self._load.table.metadata
        newest = literal(last.loaded_until if last else None)
        rewrites = f"{STEP} = 'update' AND NOT {END} <=> {OLD_END} AND {END} <= {newest}"
        totals = self._restatement.totals(steps, rewrites)
        return self._restatement.write_plan(steps, self._session.rows(totals)[0], counts)

    def _stays_when_missing(self) -> str:
        """A condition on a version `existing`: an extract that lacks its key does not close it."""
        config = self._config
        if config.hard_deletes == "ignore" or not config.stored_filter:
            return literal(config.hard_deletes == "ignore")
        known = select_list({f.name: f"CAST(NULL AS {ddl(f.dataType)})" for f in (*self._keyed.key, *self._compared)})
        try:
            self._session.sql(f"SELECT 1 FROM (SELECT {known}) existing WHERE {config.stored_filter}")
            if at_one_time(config.stored_filter, self._load.time) == config.stored_filter:
                return f"{config.stored_filter} IS NOT TRUE"
        except SparkError:
            self._session.check_not_cancelled()
        raise ValidationFailed(
            "The filter on the table's rows goes by the clock, or by a column that is not compared, so it is not "
            "known which keys the extracts of the past would have closed.",
            "Take the history back to before this extract with `smartlake rewind`, and run again.",
        )

    def _filling(self, dated: str, stays: str) -> str:
        """Each row for as long as it holds, unless the next row of its key comes earlier."""
        return (
            f"SELECT /*+ BROADCAST(spans) */ {KEY}, {TIME}, IF({stays}, NULL, {_UNTIL}) AS {END}, {self._names} "
            f"FROM {dated} existing JOIN {_table('spans', [*self._spans.items()])} ON {TIME} = {_SINCE}"
        )

    def _held(self, dated: str) -> str | None:
        """A piece without values for each extract that has only rejected rows of a key."""
        load, keyed = self._load, self._keyed
        if load.rejected is None:
            return None
        time = EXTRACT if load.coverage.extracts else literal(load.time)
        keys = f"SELECT DISTINCT {KEY}, {TIME} FROM ({keyed.rejected_keys(f'{time} AS {TIME}')})"
        return (
            f"SELECT {KEY}, {TIME}, {_UNTIL} AS {END}, {columns('held', T.StructType(), self._data)} "
            f"FROM (SELECT * FROM ({keys}) rejected ANTI JOIN {dated} good USING ({KEY}, {TIME})) held "
            f"JOIN {_table('spans', [*self._spans.items()])} ON {TIME} = {_SINCE}"
        )

    def _outside(self, stored: str, stays: str = "FALSE") -> str:
        """The parts of the stored versions that lie outside the extracts' spans."""
        edges = [None, *(time for span in self._spans.items() for time in span), None]
        gaps = [(since, until) for since, until in zip(edges[::2], edges[1::2], strict=True) if since != until]
        values = {field.name: self._value_from(f"greatest({TIME}, {_SINCE})", field) for field in self._data}
        end = f"IF({stays} AND ({END} < {_UNTIL}) IS NOT TRUE, NULL, least({END}, {_UNTIL}))"
        return (
            f"SELECT /*+ BROADCAST(gaps) */ {KEY}, greatest({TIME}, {_SINCE}) AS {TIME}, {end} AS {END}, "
            f"{select_list(values)} FROM ({stored}) existing JOIN {_table('gaps', gaps)} "
            f"ON ({TIME} >= {_UNTIL}) IS NOT TRUE AND ({END} <= {_SINCE}) IS NOT TRUE WHERE NOT {GONE}"
        )

    def _value_from(self, start: str, field: T.StructField) -> str:
        """Of a version that now starts later. It keeps its values, but for one that only spells out its start."""
        value = f"existing.{quote(field.name)}"
        is_dating = field.name.lower() in self._load.coverage.extract_time_columns and field not in self._keyed.key
        if not (is_dating and isinstance(field.dataType, T.AtomicType)):
            return value

        def spelt(time: str, pattern: str) -> str:
            return f"try_cast(date_format({time}, {literal(pattern)}) AS {ddl(field.dataType)})"

        whens = (f"WHEN {value} = {spelt(f'existing.{TIME}', each)} THEN {spelt(start, each)}" for each in _SPELLINGS)
        return f"CASE {' '.join(whens)} ELSE {value} END"

    def _joined(self, fresh: str, kept: str | None, held: str | None = None) -> str:
        """The versions that these pieces make. A key that is twice in an extract shows in `_REPEATS`.

        A `held` piece prolongs the one before it, and is dropped where there is none.
        """
        kinds = ((fresh, "TRUE", "FALSE"), (kept, "FALSE", "FALSE"), (held, "FALSE", "TRUE"))
        pieces = " UNION ALL ".join(
            f"SELECT *, {is_fresh} AS {FRESH}, {is_held} AS {_HELD} FROM ({rows})"
            for rows, is_fresh, is_held in kinds
            if rows
        )
        if held:
            stays_open = f"last_value(IF({_HELD}, NULL, {END} IS NULL), TRUE) {_IN_TIME} AS {_JOINS}"
            marked = f"SELECT *, {stays_open} FROM ({pieces})"
            needed = f"SELECT * EXCEPT ({_JOINS}) FROM ({marked}) WHERE NOT ({_HELD} AND {_JOINS} IS TRUE)"
            pieces = f"SELECT * EXCEPT ({_REPEATS}) FROM ({self._runs(needed, _HELD, ())}) WHERE NOT {_HELD}"
        state = comparable_row(self._compared)
        # Stored versions that are the same were left apart on purpose.
        is_new = f"{FRESH} OR {_HAS_GROWN}" if held else FRESH
        same = f"({FRESH} OR lag({is_new}) {_IN_TIME}) AND lag({state}) {_IN_TIME} <=> {state}"
        return self._runs(pieces, same, self._in_place)

    def _runs(self, pieces: str, joins: str, from_the_last: Sequence[T.StructField]) -> str:
        """A piece that `joins` the one which it touches becomes one with it, and has the values of the first."""
        touches = f"lag({TIME}) {_IN_TIME} IS NOT NULL AND (lag({END}) {_IN_TIME} < {TIME}) IS NOT TRUE"
        repeats = f"lag({TIME}) {_IN_TIME} <=> {TIME} AND {FRESH}"
        marked = (
            f"SELECT * EXCEPT ({END}), least({END}, lead({TIME}) {_IN_TIME}) AS {END}, {repeats} AS {_REPEATS}, "
            f"{touches} AND NOT ({repeats}) AND {joins} AS {_JOINS} FROM ({pieces})"
        )
        edges = f"SELECT *, lead({_JOINS}) {_IN_TIME} IS NOT TRUE AS {_IS_LAST} FROM ({marked})"
        values = {name: quote(name) for name in self._data.names}
        for name in (END, *(field.name for field in from_the_last)):
            values[name] = f"IF({_IS_LAST}, {quote(name)}, lead({quote(name)}) {_IN_TIME})"
        ended = (
            f"SELECT {KEY}, {TIME}, {FRESH}, {_HELD}, {_JOINS}, {_REPEATS}, NOT {_IS_LAST} AS {_HAS_GROWN}, "
            f"{select_list(values)} FROM ({edges}) WHERE {_IS_LAST} OR NOT {_JOINS}"
        )
        return f"SELECT * EXCEPT ({_JOINS}) FROM ({ended}) WHERE NOT {_JOINS}"

    def _without_repeats(self, dated: str) -> str:
        key, places = self._keyed.key, range(len(self._keyed.key))
        within = row_of([*(f"{KEY}.f{at}" for at in places), TIME])
        marked = f"SELECT {within} AS {KEY}, count(*) OVER (PARTITION BY {KEY}, {TIME}) AS {COPIES}, * EXCEPT ({KEY})"
        marked = self._session.checkpoint(f"{marked} FROM {dated}", "extracts")
        shown = [*key, T.StructField("extract", T.TimestampType())]
        picked = without_repeats(self._session, marked, self._keyed.schema, key, self._keyed.sequence, shown)
        return (
            f"(SELECT {row_of([f'{KEY}.f{at}' for at in places])} AS {KEY}, * EXCEPT ({KEY}, {COPIES}) FROM {picked})"
        )

    def _rows_of_each(self, dated: str) -> Counter[datetime]:
        rows = self._session.rows(f"SELECT {TIME} AS time, count(*) AS n FROM {dated} GROUP BY 1")
        return Counter({row["time"]: row["n"] for row in rows})

    def _counts_of_each(self, steps: str, read: Counter[datetime], keys: Counter[datetime]) -> dict[datetime, Counts]:
        """Each extract against the one before it."""
        follows = f"lag({END}) {_IN_TIME} <=> {TIME} AS follows"
        versions = f"SELECT {TIME}, {END}, {follows} FROM {steps} WHERE {STEP} != 'delete' AND NOT {GONE}"
        edges = f"SELECT stack(2, {TIME}, 1, int(follows), 0, {END}, 0, 0, 1) AS (time, opens, follows, ends)"
        found = self._session.rows(
            f"SELECT time, sum(opens) AS opened, sum(follows) AS changed, sum(ends) AS closed "
            f"FROM ({edges} FROM ({versions})) WHERE time IS NOT NULL GROUP BY time"
        )
        at = {row["time"]: (row["opened"], row["changed"], row["closed"]) for row in found}
        counts, current = {}, 0
        for time in sorted({*at, *self._spans}):
            opened, changed, closed = at.get(time, (0, 0, 0))
            if time in self._spans:
                same = keys[time] - opened
                counts[time] = Counts(
                    read[time], opened - changed, changed, closed - changed, same, opened + closed, current
                )
            current += opened - closed
        return counts


def _table(name: str, spans: Sequence[tuple[datetime | None, datetime | None]]) -> str:
    rows = ", ".join(f"({', '.join(f'CAST({literal(time)} AS TIMESTAMP)' for time in span)})" for span in spans)
    return f"(VALUES {rows}) {name}({_SINCE}, {_UNTIL})"
