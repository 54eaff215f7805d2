"""`rewind`: a history and its progress as they stood at a time, from the history's own rows."""

from __future__ import annotations

from datetime import datetime

from pyspark.sql import types as T

from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.config.run import instant
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata
from dbt_smartlake.delta.log.past_loads import lineage
from dbt_smartlake.delta.schema.evolution import plan_schema
from dbt_smartlake.delta.schema.types import comparable, find, row_of
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.materializations.historize.from_messages import events_of
from dbt_smartlake.materializations.historize.materialization import Historize
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.sources.modes.base import InputCoverage
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import literal, quote, select_list
from dbt_smartlake.state.event_store import TIME, EventStore
from dbt_smartlake.state.extract_times import EXTRACTS, REWOUND_FROM, ExtractTimes
from dbt_smartlake.state.processed_items import ProcessedItems
from dbt_smartlake.state.repair_commit import rewrite


class Rewind:
    """Works out what would be taken back. Only `apply` writes."""

    def __init__(self, target: RepairTarget, history: Historize, to: datetime) -> None:
        table, session = target.table(), target.lake.session
        history.adapt_to(session, table)
        history.check_config(table)
        self.target, self.table, self.history, self.to = target, table, history, to
        #: The last load up to then. None if there was none, or if no record of it is left.
        self.state: CommitMetadata | None = None
        self.loads = 0
        for metadata in lineage(target.lake, table.name, table.location, table.metadata):
            if not (metadata.loaded_until and metadata.loaded_until > to):
                self.state = metadata
                break
            self.loads += metadata.repair is None
        if _has_events(table.metadata) and not _has_events(self.state):
            raise ValidationFailed(
                f"{target.name} has no load of events on record up to {to.isoformat()}, and its rows are dated by "
                "their events, so they cannot tell how it stood then.",
                f"Give --to the time of a load, as `smartlake loads {target.model}` shows them. To start over, use "
                "`smartlake alter --recreate`.",
            )
        shape = history.layout.shape
        self._opened_later = f"h.{quote(shape.valid_from)} > {literal(to)}"
        self._closed_later = f"(NOT ({shape.is_open('h')}) AND {shape.end('h')} > {literal(to)})"
        counted = f"count_if({self._opened_later}), count_if({self._closed_later} AND NOT {self._opened_later})"
        self.removed, self.reopened = session.rows(f"SELECT array({counted}) AS n FROM {table.name.sql} h")[0]["n"]

    def __str__(self) -> str:
        versions = f"{self.removed} versions go and {self.reopened} open again"
        return f"{self.loads} loads" + ("" if _has_events(self.state) else f", so {versions}")

    def apply(self) -> str:
        def step(record: AuditRecord) -> str:
            table, metadata = self.target.table(agreed=self.table), self._noting_how_far(self._metadata())
            if _has_events(metadata):
                writer = rewrite(self.target.lake, table, table, self._from_events(metadata), metadata)
            else:
                writer = self.target.writer(table)
                later = f"{self._opened_later} OR {self._closed_later}"
                merge = Merge(f"{table.name.sql} h", "(SELECT 1 AS _smartlake_one)", later)
                merge.when_matched_delete(self._opened_later)
                merge.when_matched_update(self.history.layout.ending("NULL"))
                writer.commit(metadata, merge.sql, {})
            record.note_commit(writer)
            return f"Rewound {table.name} to {self.to.isoformat()}."

        return self.target.repair("rewind", step)

    def _noting_how_far(self, metadata: CommitMetadata) -> CommitMetadata:
        now = self.table.metadata
        if not (now and now.loaded_until):
            return metadata
        reached = max(now.loaded_until, instant(now.state.get(REWOUND_FROM, now.loaded_until)))
        return metadata.model_copy(update={"state": {**metadata.state, REWOUND_FROM: reached.isoformat()}})

    def _metadata(self) -> CommitMetadata:
        progress, now, run = self.table.progress, self.table.metadata, self.target.run
        if now and now.state.get(EXTRACTS):
            return self._without_later_extracts(now)
        if self.state is None:
            unknown: dict[str, object] = {"inputs": {}, "fingerprint": "", "idempotency_key": None, "previous": None}
            return progress.next_change(now, run, repair="rewind", loaded_until=self._last_change(), **unknown)
        inputs = dict(self.state.inputs)
        if now and "events" in now.inputs:
            # `alter` may have moved the events to a store with other columns since.
            inputs["events"] = {**inputs["events"], "store": now.inputs["events"]["store"]}
        return progress.next_change(self.state, run, repair="rewind", inputs=inputs)

    def _without_later_extracts(self, now: CommitMetadata) -> CommitMetadata:
        """An extract up to then stays, also if it came late or in one load with later ones."""
        lake, table = self.target.lake, self.table
        known = ExtractTimes(lake, table.name, table)
        newest = max((time for time in known.whole if time <= self.to), default=None) or self._last_change()
        changes = {"state": {**now.state, **known.up_to(self.to)}, "loaded_until": newest, "idempotency_key": None}
        if self._keeps_dated_progress:
            done = ProcessedItems(lake, table.name, now.inputs["done"])
            kept = {
                key: entry for key, entry in done.entries.items() if not key[0].isdigit() or instant(key) <= self.to
            }
            done.forget()
            done.add(kept)
            since = now.inputs["position"]["since"]
            position = {"since": since and min(instant(since), self.to).isoformat()}
            inputs = {"main": now.inputs["main"], "mode": now.inputs["mode"], "position": position, "done": done.save()}
            changes |= {"inputs": inputs, "previous": self.state and self.state.load_id}
        elif self.state is None:
            changes |= {"inputs": {}, "fingerprint": "", "previous": None}
        state = now if self._keeps_dated_progress else self.state or now
        return table.progress.next_change(state, self.target.run, repair="rewind", **changes)

    @property
    def _keeps_dated_progress(self) -> bool:
        now = self.table.metadata
        return bool(now and now.state.get(EXTRACTS) and now.inputs.get("mode") == "dated_extracts")

    @property
    def forgets_progress(self) -> bool:
        return self.state is None and not self._keeps_dated_progress

    def _last_change(self) -> object:
        shape, to = self.history.layout.shape, literal(self.to)
        times = f"array(h.{quote(shape.valid_from)}, {shape.end('h')})"
        query = f"SELECT max(array_max(filter({times}, t -> t <= {to}))) AS t FROM {self.table.name.sql} h"
        return self.target.lake.session.rows(query)[0]["t"]

    def _from_events(self, state: CommitMetadata) -> str:
        """A late event changes the past, so the rows cannot tell how they stood. The events loaded by then can.

        As in a load, only the keys of the events in question get their versions anew, and only an event at a version's
        very start changes its values. So what was corrected or blanked by hand stays so.
        """
        lake, table, history = self.target.lake, self.table, self.history
        meta = T.StructType(list(history.meta_columns().values()))
        data = T.StructType([field for field in table.schema if not find(meta, field.name)])
        schema, shape = plan_schema(None, data, history.config), history.layout.shape
        load = LoadContext(lake, table.name, 0, None, "", schema, self.to, InputCoverage())
        roles = history.roles(schema.final)
        replayed = events_of(load, history.config, history.layout, roles).replayed(state)

        def key(row: str) -> str:
            return row_of([comparable(f"{row}.{quote(name)}", data[name].dataType) for name in table.unique_key])

        def events(metadata: CommitMetadata | None) -> str:
            stored = EventStore(lake, table.name, metadata.inputs.get("events") if metadata else None, data, 0)
            none = f"SELECT *, NULL AS {TIME} FROM {table.name.sql} LIMIT 0"
            return f"SELECT {key('e')} AS key, e.{TIME} AS time FROM ({stored.committed() or none}) e"

        gone, start = f"({events(table.metadata)} EXCEPT ALL {events(state)}) gone", quote(shape.valid_from)
        kept = f"SELECT * FROM {table.name.sql} h ANTI JOIN {gone} ON {key('h')} = gone.key"
        following = data if shape.skips_nulls else roles.in_place
        follows = {name.lower() for name in (*history.layout.ending("NULL"), *(field.name for field in following))}
        is_new = f"old.{start} IS NULL OR {shape.marks_deletion('new')} OR {shape.marks_deletion('old')}"
        values = {
            name: f"IF({'TRUE' if name.lower() in follows else is_new}, new.{quote(name)}, old.{quote(name)})"
            for name in table.schema.names
        }
        return f"""{kept} UNION ALL
SELECT {select_list(values)} FROM ({replayed}) new SEMI JOIN {gone} ON {key("new")} = gone.key
LEFT JOIN ({kept} AND h.{start} = gone.time) old ON {key("new")} = {key("old")} AND new.{start} = old.{start}"""


def _has_events(metadata: CommitMetadata | None) -> bool:
    return metadata is not None and "events" in metadata.inputs
