"""`historize` on messages: events whose time, order and deletes are in an envelope, which the event store keeps.

Messages as a rule come after all that the history has of their keys. A load of such messages goes on from the open
versions, and so costs the same however many events there are. Any other makes its keys' versions anew.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.materializations.historize import HistorizeConfig
from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.delta.schema.types import column, columns, ddl
from dbt_smartlake.materializations.historize.columns import Scd2Layout
from dbt_smartlake.materializations.historize.dimension import FRESH
from dbt_smartlake.materializations.historize.from_events import Events
from dbt_smartlake.materializations.historize.restatement import ColumnRoles
from dbt_smartlake.merge.duplicate_keys import KEY
from dbt_smartlake.merge.join_strategy import hashed
from dbt_smartlake.pipeline.strategy import LoadContext, WritePlan
from dbt_smartlake.spark.session import SHUFFLE_PARTITIONS
from dbt_smartlake.spark.shortcuts import or_give_up, shortcut
from dbt_smartlake.sql.log_order import LOG_ORDER, LOG_TIME, first_deliveries, in_log_order, plainly_follows
from dbt_smartlake.sql.quoting import any_of, literal, quote, select_list
from dbt_smartlake.state.event_store import DELETED, ENVELOPE_FIELD, TIME, envelope_of

#: What orders messages, as SQL over an event. One that is later than another in all three comes after it.
_MARKS = {
    "time": f"greatest(unix_micros({TIME}), unix_micros({ENVELOPE}.time))",
    "sent": f"unix_micros({ENVELOPE}.sent)",
    "position": f"{ENVELOPE}.position",
}
#: In the commit metadata's `inputs`: the highest of each mark among all stored events.
_NEWEST = "newest_event"
_NEXT = "_smartlake_next_envelope"
#: Spark sorts by a number far faster than by a struct.
_NUMBER = "_smartlake_key_number"
_BY = (_NUMBER, KEY)
_ROWS_PER_TASK = 75_000
#: Rows that are split and sorted by their key then stay so for a join by key and time.
_KEEPING_THE_ORDER = {"spark.sql.adaptive.enabled": "false", "spark.sql.requireAllClusterKeysForCoPartition": "false"}


class MessageEvents(Events):
    _beside = (ENVELOPE_FIELD,)

    def changes(self) -> WritePlan:
        session, table = self._session, self._load.table
        incoming = self._incoming()
        incoming = f"({incoming})" if self._load.coverage.is_checkpointed else session.checkpoint(incoming, "events")
        bounds = {f"{end}_{name}": f"{end}({value})" for end in ("min", "max") for name, value in _MARKS.items()}
        timeless = f"count_if({TIME} IS NULL) AS timeless"
        found = session.rows(f"SELECT count(*) AS n, {timeless}, {select_list(bounds)} FROM {incoming}")[0]
        if found["timeless"]:
            self._check_times(incoming)
        lowest, highest = ({name: found[f"{end}_{name}"] for name in _MARKS} for end in ("min", "max"))
        newest = self._newest()
        if table and found["n"] and self._needs_only_open_versions() and self._follow(incoming, lowest, newest):
            with self._in_few_tasks(found["n"]):
                plan = self._following(incoming, self._open_versions(incoming, found["n"], lowest["time"]), found["n"])
        elif table is None and self._config.null_mode != "skip":
            with self._in_few_tasks(found["n"]):
                plan = self._following(incoming, None, found["n"])
        else:
            plan = self._from_all_events(incoming, found["n"])
        if newest is None:
            return plan
        known = {name: [each for each in (newest.get(name), highest[name]) if each is not None] for name in _MARKS}
        newest = {name: max(values) for name, values in known.items() if values}
        return replace(plan, progress=lambda: {**plan.progress(), _NEWEST: newest})

    def _newest(self) -> Mapping[str, Any] | None:
        """None while they are not known."""
        table = self._load.table
        if table is None:
            return {}
        if table.metadata and _NEWEST in table.metadata.inputs:
            return dict(table.metadata.inputs[_NEWEST])
        if not (stored := self._store.committed()):
            return None
        highest = {name: f"max({value})" for name, value in _MARKS.items()}
        return self._session.rows(f"SELECT {select_list(highest)} FROM ({stored})")[0]

    def _needs_only_open_versions(self) -> bool:
        shape = self._layout.shape
        looks_back = shape.surrogate_key or shape.is_deleted or shape.overwritten or self._config.null_mode == "skip"
        return not (looks_back or self._store.is_new)

    def _follow(self, incoming: str, lowest: Mapping[str, Any], newest: Mapping[str, Any] | None) -> bool:
        """Whether each of the events comes after all stored ones of its key."""
        given = {name: value for name, value in lowest.items() if value is not None}
        if newest is not None and all(newest.get(name) is None or newest[name] < given[name] for name in given):
            return True
        if not (stored := self._store.committed()):
            return True
        # Delta skips files by these conditions, and not by those of _MARKS.
        time, sent = (f"timestamp_micros({lowest[name]})" for name in ("time", "sent"))
        recent = [f"{TIME} >= {time}", f"{ENVELOPE}.sent >= {sent}"]
        recent += [f"{ENVELOPE}.position >= {literal(given['position'])}"] if "position" in given else []
        stored = self._with_key(f"SELECT * FROM ({stored}) WHERE {any_of(recent)}")
        old, new = (f"(SELECT {KEY}, {select_list(_MARKS)} FROM {rows})" for rows in (f"({stored})", incoming))
        overlap = any_of(f"old.{name} >= new.{name}" for name in _MARKS)
        return not self._session.rows(
            f"SELECT 1 FROM {old} old SEMI JOIN {new} new ON old.{KEY} = new.{KEY} AND {overlap} LIMIT 1"
        )

    def _in_few_tasks(self, rows_read: int) -> AbstractContextManager[None]:
        """Each task compiles its windows anew, and leaves files of its own."""
        tasks = rows_read // _ROWS_PER_TASK + 1
        if tasks > 1:
            tasks = min(tasks, self._session.shuffle_partitions() or tasks)
        settings = _KEEPING_THE_ORDER | {SHUFFLE_PARTITIONS: str(tasks)}
        return self._session.settings(self._load.lake.unless_configured(settings))

    def _open_versions(self, incoming: str, rows_read: int, since: int) -> str:
        """A query for those of the events' keys, and for any that were closed by hand after the events began."""
        table, shape = self._load.table, self._layout.shape
        assert table
        ends_later = f"h.{quote(shape.valid_to)} > timestamp_micros({since - shape.closing_gap_us})"
        versions = self._restatement.stored(table, f"{shape.is_open('h')} OR {ends_later}")
        session, keys, count = self._session, incoming, rows_read
        if rows_read > _ROWS_PER_TASK:  # A backlog may have far fewer keys than messages.
            keys = session.checkpoint(f"SELECT DISTINCT {KEY} FROM {incoming}", "keys")
            count = session.rows(f"SELECT count(*) AS n FROM {keys}")[0]["n"]
        return f"SELECT * FROM {session.checkpoint(self._keyed.among(versions, keys, count), 'versions')}"

    def _following(self, incoming: str, stored: str | None, rows_read: int) -> WritePlan:
        """Each `stored` version stands in for the events that made it.

        As a rule, the times of a key's messages agree with their order, and one sort then leads straight to the
        versions.
        """
        one_file = "/*+ COALESCE(1) */" * (rows_read <= _ROWS_PER_TASK)
        events = fresh = f"SELECT {one_file} *, TRUE AS {FRESH} FROM {incoming}"
        if stored:
            # In their own order, and before any message whatever the brokers' clocks say.
            envelope = envelope_of(TIME, "NULL", f"{TIME} - INTERVAL 365000 DAYS", DELETED)
            known = self._with_key(f"SELECT *, {envelope} AS {ENVELOPE} FROM ({super()._implied(stored)})")
            events += f" UNION ALL SELECT *, FALSE FROM ({known})"
        in_time = f"OVER (PARTITION BY {', '.join(_BY)} ORDER BY {TIME}, {ENVELOPE}.position)"
        beside = f"SELECT *, lead({ENVELOPE}) {in_time} AS {_NEXT} FROM ({hashed(events, _NUMBER)})"
        is_plain = f"{_NEXT} IS NULL OR {plainly_follows(_NEXT, ENVELOPE)}"
        place = or_give_up(is_plain, f"IF({_NEXT}.time = {TIME}, 2, 1)")
        placed = f"(SELECT * EXCEPT ({_NEXT}), {place} AS _smartlake_place FROM ({beside}))"
        with shortcut():
            versions = self._versions(placed, None, by=_BY, may_tie=False)
            steps = self._restatement.steps(versions, stored and hashed(stored, _NUMBER), _BY)
            self._check_archived(placed)
            return self._plan_of(steps, fresh, rows_read, all_fresh=True)
        return self._write_plan(self._checked(self._placed(events)), stored, None, rows_read)

    def _time_field(self) -> T.StructField:
        return ENVELOPE_FIELD

    def _incoming(self) -> str:
        load = self._load
        envelope = column("new", load.schema.incoming, ENVELOPE_FIELD)
        return self._with_key(
            f"SELECT {envelope}.time AS {TIME}, {envelope}.is_delete AS {DELETED}, {envelope} AS {ENVELOPE}, "
            f"{columns('new', load.schema.incoming, self._data)} FROM {load.rows} new"
        )

    def _implied(self, stored: str | None = None) -> str:
        nothing = f"CAST(NULL AS {ddl(ENVELOPE_FIELD.dataType)})"
        return f"SELECT *, {nothing} AS {ENVELOPE} FROM ({super()._implied(stored)})"

    def _placed(self, events: str) -> str:
        """An event from before the history followed messages counts as one that was sent at its time."""
        envelope = f"coalesce({ENVELOPE}, {envelope_of(TIME, 'NULL', TIME, DELETED)}) AS {ENVELOPE}"
        events = first_deliveries(f"SELECT * EXCEPT ({ENVELOPE}), {envelope} FROM ({events})", KEY, ENVELOPE, FRESH)
        # Rows of one message that differ share the first place, and are refused.
        order = f"PARTITION BY {KEY}, {LOG_TIME} ORDER BY {LOG_ORDER} DESC"
        return (
            f"SELECT * EXCEPT ({TIME}, {LOG_TIME}, {LOG_ORDER}), {LOG_TIME} AS {TIME}, "
            f"rank() OVER ({order}) AS _smartlake_place FROM ({in_log_order(events, KEY, ENVELOPE)})"
        )


def events_of(load: LoadContext, config: HistorizeConfig, layout: Scd2Layout, roles: ColumnRoles) -> Events:
    return (MessageEvents if config.change_time == ENVELOPE else Events)(load, config, layout, roles)
