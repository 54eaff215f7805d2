"""`historize` with `change_time`: the versions of the keys that a load touches are made anew from all their events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.config.materializations.historize import HistorizeConfig
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata
from dbt_smartlake.delta.schema.types import columns, comparable_row, ddl, in_sequence, resolve, row_of
from dbt_smartlake.delta.table.snapshot import reopen
from dbt_smartlake.errors import ConfigError, ValidationFailed
from dbt_smartlake.materializations.historize.columns import Scd2Layout
from dbt_smartlake.materializations.historize.dimension import END, FRESH, GONE
from dbt_smartlake.materializations.historize.restatement import ColumnRoles, Restatement, archive_of
from dbt_smartlake.merge.diff import KeyDiff
from dbt_smartlake.merge.duplicate_keys import KEY, shown_key
from dbt_smartlake.pipeline.run_columns import run_columns
from dbt_smartlake.pipeline.strategy import LoadContext, WritePlan
from dbt_smartlake.sql.quoting import enclosed, quote, quote_all, select_list
from dbt_smartlake.state.event_store import DELETED, TIME, EventStore
from dbt_smartlake.state.extract_times import EXTRACTS

_REMOVED = "_smartlake_removed"


class Events:
    #: What the store keeps of an event besides the table's columns. It comes first, so that it gets statistics.
    _beside: Sequence[T.StructField] = ()

    def __init__(self, load: LoadContext, config: HistorizeConfig, layout: Scd2Layout, roles: ColumnRoles) -> None:
        self._load, self._config, self._layout, self._session = load, config, layout, load.session
        self._keyed = KeyDiff(load, config.unique_key, config.sequence_by)
        self._data = load.schema.final
        self._time = self._time_field()
        # These differ from one event to the next, and are no change in themselves.
        ordering = (self._time, *self._keyed.sequence)
        self._compared = [field for field in roles.compared if field not in ordering]
        self._in_place = roles.in_place
        self._may_be_unsent = [field for field in self._data if field not in (*ordering, *self._keyed.key)]
        # An event is the same one whichever run brings it.
        own = self._keyed.changing(self._data.names, run_columns(config) - {self._time.name.lower()})
        self._own = [field for field in self._data if field.name in own or field in self._compared]
        self._restatement = Restatement(load, self._keyed, layout, replace(roles, compared=self._compared), self._own)
        self._store = self._store_at(load.table.metadata if load.table else None)

    def changes(self) -> WritePlan:
        incoming = self._session.checkpoint(self._incoming(), "events")
        return self._from_all_events(incoming, self._check_times(incoming))

    def _from_all_events(self, incoming: str, rows_read: int) -> WritePlan:
        table = self._load.table
        events = self._checked(self._all_events(incoming, rows_read))
        stored = self._keyed.among(self._restatement.stored(table), incoming, rows_read) if table else None
        return self._write_plan(events, stored, stored and self._removed(events, stored), rows_read)

    def _checked(self, placed: str) -> str:
        events = self._session.checkpoint(placed, "events")
        self._check_conflicts(events)
        self._check_archived(events)
        return events

    def _write_plan(self, events: str, stored: str | None, removed: str | None, rows_read: int) -> WritePlan:
        steps = self._restatement.steps(self._versions(events, removed), stored)
        return self._plan_of(steps, f"SELECT * FROM {events} WHERE {FRESH}", rows_read)

    def _plan_of(self, steps: str, fresh: str, rows_read: int, *, all_fresh: bool = False) -> WritePlan:
        """`fresh` is a query for the events that the store lacks."""
        table = self._load.table
        totals = self._totals(steps, str(rows_read) if all_fresh else f"(SELECT count(*) FROM ({fresh}))")
        counted = {name: count for name, count in totals.items() if name.startswith("rows_")}
        to_store = [fresh] if totals["fresh"] else []
        if table and self._store.is_new:
            to_store.append(self._with_key(self._implied()))
        listed = quote_all(self._store.schema.names)
        unsaved = " UNION ALL ".join(f"SELECT {listed} FROM ({each})" for each in to_store)
        plan = self._restatement.write_plan(steps, totals, Counts(rows_read=rows_read, **counted))
        # Each version has times of its own, for which Parquet would still build dictionaries.
        shape = self._layout.shape
        plain_times = {f"parquet.enable.dictionary#{name}": "false" for name in (shape.valid_from, shape.valid_to)}
        return replace(
            plan,
            settings={**plan.settings, **self._load.lake.unless_configured(plain_times)},
            progress=lambda: self._store.save(unsaved),
            state=lambda: {EXTRACTS: None},  # Extracts that follow cannot go back before events.
            rows_after=totals["rows_before"] + totals["opened"],
        )

    def replayed(self, state: CommitMetadata) -> str:
        """A query for the whole history, from the events that had been loaded by `state`."""
        table = reopen(self._load.lake, self._load.name)
        removed = self._removed(self._known_at(table.metadata or state), self._restatement.stored(table))
        return self._restatement.rows(self._versions(self._known_at(state), removed))

    def _time_field(self) -> T.StructField:
        (time,) = resolve(self._load.schema.incoming, [self._config.change_time or ""], "change_time")
        return self._data[resolve(self._data, [time], "change_time")[0]]

    def _store_at(self, state: CommitMetadata | None) -> EventStore:
        load, kept = self._load, T.StructType([*self._beside, *self._data])
        return EventStore(load.lake, load.name, state.inputs.get("events") if state else None, kept, load.seq)

    def _known_at(self, state: CommitMetadata) -> str:
        store = self._store_at(state)
        none = f"SELECT {columns('e', T.StructType(), store.schema)} WHERE FALSE"
        events = self._all_events(f"({self._with_key(store.committed() or none)})", 0)
        return f"(SELECT * EXCEPT ({FRESH}), FALSE AS {FRESH} FROM ({events}))"

    def _incoming(self) -> str:
        load, time = self._load, self._time
        if not isinstance(time.dataType, T.TimestampType | T.TimestampNTZType | T.DateType | T.StringType):
            raise ConfigError(f"change_time {time.name} is {ddl(time.dataType)}. Make it a timestamp in the model.")
        deleted = f"{enclosed(self._config.delete_when or 'FALSE')} IS TRUE"
        # Spark reads a bare 06:00 or 2024 as a time too, which is no moment that anyone meant.
        dated = f"CAST(new.{quote(time.name)} AS STRING) RLIKE '^ *[0-9]{{4}}-[0-9]+-[0-9]'"
        rows = (
            f"SELECT IF({dated}, try_cast(new.{quote(time.name)} AS TIMESTAMP), NULL) AS {TIME}, "
            f"{deleted} AS {DELETED}, {columns('new', load.schema.incoming, self._data)} FROM {load.rows} new"
        )
        return self._keyed.touched(self._with_key(rows))

    def _with_key(self, events: str) -> str:
        stored = columns("e", self._store.schema, self._store.schema, self._config.partition_by)
        return f"SELECT {self._keyed.key_of('e', self._data)}, * FROM (SELECT {stored} FROM ({events}) e) e"

    def _check_times(self, incoming: str) -> int:
        example = f"first(CAST({quote(self._time.name)} AS STRING)) FILTER (WHERE {TIME} IS NULL)"
        found = self._session.rows(
            f"SELECT count(*) AS n, count_if({TIME} IS NULL) AS timeless, {example} AS example FROM {incoming}"
        )[0]
        if found["timeless"]:
            shown = "NULL" if found["example"] is None else repr(found["example"][:80])
            raise ValidationFailed(
                f"{found['timeless']} events have no time: change_time {self._time.name} holds {shown}.",
                "Give every event a timestamp, or filter these out in the model.",
            )
        return int(found["n"])

    def _implied(self, stored: str | None = None) -> str:
        """The events that would have made the `stored` versions, or all of a history that was loaded from extracts."""
        assert self._load.table
        following = f"lead({TIME}) OVER (PARTITION BY {KEY} ORDER BY {TIME}) AS _smartlake_next"
        stored = stored or self._restatement.stored(self._load.table)
        versions = f"SELECT *, {following} FROM ({stored}) WHERE NOT {GONE}"
        data = quote_all(self._data.names)
        return (
            f"SELECT {TIME}, FALSE AS {DELETED}, {data} FROM ({versions}) UNION ALL "
            f"SELECT {END}, TRUE, {data} FROM ({versions}) v "
            f"WHERE {END} IS NOT NULL AND NOT {END} <=> _smartlake_next"
        )

    def _all_events(self, incoming: str, rows_read: int) -> str:
        """Each distinct event of the touched keys once, and whether it is new."""
        known = self._implied() if self._load.table and self._store.is_new else self._store.committed()
        events = f"SELECT *, TRUE AS {FRESH} FROM {incoming}"
        if known:
            touched = self._keyed.among(self._with_key(known), incoming, rows_read)
            events += f" UNION ALL SELECT *, FALSE FROM ({touched})"
        return self._placed(events)

    def _placed(self, events: str) -> str:
        """Without repeats. Of a key's events at one time, the latest has the first `_smartlake_place`."""
        whole = comparable_row(self._own, "e")
        # Starting with the key, this window and all later ones share one shuffle.
        event = row_of([TIME, DELETED, whole])
        earlier = f"lag({event}) OVER (PARTITION BY {KEY} ORDER BY {event}, {FRESH})"
        marked = f"SELECT *, {earlier} <=> {event} AS _smartlake_repeat FROM ({events}) e"
        order = f"{in_sequence('e', self._keyed.sequence)} DESC" if self._keyed.sequence else TIME
        place = f"rank() OVER (PARTITION BY {KEY}, {TIME} ORDER BY {order}) AS _smartlake_place"
        return f"SELECT * EXCEPT (_smartlake_repeat), {place} FROM ({marked}) e WHERE NOT _smartlake_repeat"

    def _check_conflicts(self, events: str) -> None:
        said = self._state("e", *self._in_place)
        conflicts = self._session.rows(
            f"SELECT {shown_key('e', self._keyed.key)} AS key, {TIME} AS time FROM {events} e "
            f"WHERE _smartlake_place = 1 GROUP BY {KEY}, {TIME} HAVING count(DISTINCT {said}) > 1 LIMIT 1"
        )
        if conflicts:
            key = conflicts[0]["key"]
            raise ValidationFailed(
                f"There are different events for {key} at {conflicts[0]['time'].isoformat()}, in this load or in "
                "this and an earlier one.",
                "Remove one, or add a column to sequence_by that says which is the later. If the earlier one is wrong, "
                "take its load back with `smartlake undo`, or load all events anew with `smartlake alter --recreate`.",
            )

    def _check_archived(self, events: str) -> None:
        if (archive := archive_of(self._load, self._config)) is None:
            return
        late = self._session.rows(
            f"SELECT {shown_key('e', self._keyed.key)} AS key, e.{TIME} AS time FROM {events} e "
            f"SEMI JOIN ({self._restatement.stored(archive)}) h "
            f"ON e.{KEY} = h.{KEY} AND e.{TIME} >= h.{TIME} AND e.{TIME} < h.{END} "
            f"WHERE {FRESH} AND _smartlake_place = 1 LIMIT 1"
        )
        if late:
            raise ValidationFailed(
                f"The event for {late[0]['key']} at {late[0]['time'].isoformat()} falls into a version that is "
                f"archived in {archive.name}.",
                "To load it, move that version from the archive back into the table. Or filter it out in the model."
                if self._load.table
                else "A rebuilt history makes its versions anew, so empty the archive first.",
            )

    def _removed(self, events: str, stored: str) -> str:
        """The instants of earlier events whose version has been deleted, by housekeeping or by hand.

        Every event that counts and is no delete lies within a version, unless that is gone.
        """
        # A window, since a join by range would pair each of a key's events with each of its versions.
        times = (
            f"SELECT {KEY}, {TIME}, coalesce(unix_micros({END}), {2**63 - 1}) AS until FROM ({stored}) "
            f"WHERE NOT {GONE} UNION ALL SELECT {KEY}, {TIME}, NULL FROM {events} e "
            f"WHERE _smartlake_place = 1 AND NOT {FRESH} AND NOT {DELETED}"
        )
        covered = f"max(until) OVER (PARTITION BY {KEY} ORDER BY {TIME}) > unix_micros({TIME})"
        return (
            f"SELECT DISTINCT {KEY}, {TIME}, TRUE AS {_REMOVED} FROM (SELECT *, {covered} AS covered FROM ({times})) t "
            "WHERE until IS NULL AND covered IS NOT TRUE"
        )

    def _versions(self, events: str, removed: str | None, *, by: Sequence[str] = (KEY,), may_tie: bool = True) -> str:
        """An event at a `removed` instant counts as a delete, so its version does not come back.

        `by` are KEY, and any columns that follow from it and that the events are sorted by first.
        """
        # Events that tie may still differ in columns that are not compared. A fixed rule picks the same one each time.
        pick = f"row_number() OVER (PARTITION BY {KEY}, {TIME} ORDER BY {comparable_row(self._own, 'e')})"
        ignored = f"AND NOT {DELETED}" if self._config.hard_deletes == "ignore" else ""
        if self._config.null_mode == "skip":
            events = f"({self._filled(events)})"
        ranked = f"SELECT *, {pick if may_tie else 1} AS _smartlake_pick FROM {events} e WHERE _smartlake_place = 1"
        counting = f"SELECT * FROM ({ranked}) e WHERE _smartlake_pick = 1 {ignored}"
        if removed:
            counting = (
                f"SELECT * EXCEPT ({DELETED}, {_REMOVED}), {DELETED} OR {_REMOVED} IS TRUE AS {DELETED} "
                f"FROM ({counting}) e LEFT JOIN ({removed}) r USING ({KEY}, {TIME})"
            )
        key = ", ".join(by)
        in_time = f"OVER (PARTITION BY {key} ORDER BY {TIME})"
        turns = (
            f"SELECT *, NOT {self._state('e')} <=> lag({self._state('e')}) {in_time} AS _smartlake_turn "
            f"FROM ({counting}) e"
        )
        if names := [field.name for field in self._in_place]:
            runs = f"SELECT *, count_if(_smartlake_turn) {in_time} AS _smartlake_run FROM ({turns})"
            last = {name: f"max_by({quote(name)}, {TIME}) OVER (PARTITION BY {key}, _smartlake_run)" for name in names}
            turns = f"SELECT * EXCEPT ({quote_all(names)}), {select_list(last)} FROM ({runs})"
        spans = f"SELECT *, lead({TIME}) {in_time} AS {END} FROM ({turns}) e WHERE _smartlake_turn"
        data = quote_all(self._data.names)
        return f"SELECT {key}, {TIME}, {END}, {FRESH}, {data} FROM ({spans}) e WHERE NOT {DELETED}"

    def _filled(self, events: str) -> str:
        """Each NULL gets the value that was sent last, unless the key has been deleted since.

        An event is FRESH if one before it is, from which it may have a value.
        """
        so_far = (
            f"ORDER BY {TIME}, _smartlake_place DESC, {comparable_row(self._own, 'e')} DESC ROWS UNBOUNDED PRECEDING"
        )
        ends = "FALSE" if self._config.hard_deletes == "ignore" else DELETED
        lives = f"SELECT *, count_if({ends}) OVER (PARTITION BY {KEY} {so_far}) AS _smartlake_life FROM {events} e"
        values = {FRESH: f"max({FRESH}) OVER (PARTITION BY {KEY} {so_far})"}
        for name in (field.name for field in self._may_be_unsent):
            sent = f"IF({DELETED}, NULL, {quote(name)})"
            values[name] = f"last_value({sent}, TRUE) OVER (PARTITION BY {KEY}, _smartlake_life {so_far})"
        return f"SELECT * EXCEPT (_smartlake_life, {quote_all(values)}), {select_list(values)} FROM ({lives}) e"

    def _totals(self, steps: str, fresh: str) -> dict[str, int]:
        """Those of the restatement, with `rows_before` and with `fresh`, which is SQL for a number of events."""
        table = self._load.table
        before: object = table.current_rows if table else 0
        if table and before is None:
            before = f"(SELECT count(*) FROM {table.name.sql} h WHERE {self._layout.shape.is_live('h')})"
        totals = self._restatement.totals_and_keys(steps)
        return self._session.rows(f"SELECT *, {before} AS rows_before, {fresh} AS fresh FROM ({totals})")[0]

    def _state(self, row: str, *more: T.StructField) -> str:
        """What an event says of its key. All deletes say the same."""
        values = comparable_row((*self._compared, *more), row)
        return row_of([f"{row}.{DELETED}", f"IF({row}.{DELETED}, NULL, {values})"])
