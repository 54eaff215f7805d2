"""`historize`: an SCD2 history from full extracts, or from change events."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import datetime, timedelta

from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import VERSIONS_REWRITTEN, Counts
from dbt_smartlake.checks.protection import HOW_TO_REBUILD
from dbt_smartlake.config.materializations.historize import HistorizeConfig
from dbt_smartlake.config.run import instant
from dbt_smartlake.delta.schema.types import comparable_row, find, resolve, row_of
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.materializations.historize.columns import Scd2Layout
from dbt_smartlake.materializations.historize.from_messages import events_of
from dbt_smartlake.materializations.historize.from_spans import Extracts, Spans
from dbt_smartlake.materializations.historize.late_checks import check_late
from dbt_smartlake.materializations.historize.restatement import ColumnRoles, archive_of
from dbt_smartlake.merge.comparison import CHANGED, DELETED, NEW, UNCHANGED, UNMATCHED
from dbt_smartlake.merge.diff import STEP, TIME, KeyDiff
from dbt_smartlake.merge.digests import Digests
from dbt_smartlake.merge.duplicate_keys import KEY
from dbt_smartlake.pipeline.reading.many_extracts import about_extract
from dbt_smartlake.pipeline.run_columns import run_columns
from dbt_smartlake.pipeline.strategy import LoadContext, LoadStrategy, Sieve, WritePlan
from dbt_smartlake.pipeline.validate import check_not_cut
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import enclosed, literal, quote
from dbt_smartlake.state.extract_times import REWOUND_FROM, ExtractTimes


class Historize(LoadStrategy[HistorizeConfig]):
    name = "historize"
    config_class = HistorizeConfig
    keeps_history = True

    def __init__(self, config: HistorizeConfig) -> None:
        super().__init__(config)
        self.layout = Scd2Layout.configured(config)
        self.latest_by = () if config.change_time else config.unique_key
        self.restates_past, self.keeps_corrections = not config.change_time, config.keep_corrections
        self.closes_missing_keys = config.hard_deletes != "ignore" and not config.stored_filter
        #: Whether the load in hand has an extract that the table has no record of.
        self._has_new_time = False
        self._newest: tuple[TableSnapshot | None, datetime | None] | None = None

    def adapt_to(self, session: Session, table: TableSnapshot | None) -> None:
        self.layout = Scd2Layout.of(session, self.config, table)

    def meta_columns(self) -> dict[str, T.StructField]:
        return self.layout.columns()

    def properties(self) -> dict[str, str]:
        return {properties.HISTORY: self.layout.shape.as_property}

    def check_config(self, table: TableSnapshot) -> None:
        self.layout.check_filled(table)

    def check_table(self, session: Session, table: TableSnapshot) -> None:
        if table.action == self.name:
            return
        config = self.config
        if config.history_style == "dbt" and not config.change_time and "hard_deletes" not in config.model_fields_set:
            raise ValidationFailed(
                f"{table.name} is a snapshot. By default a snapshot leaves a key open that its input lacks, and "
                "historize closes it.",
                "Set hard_deletes: ignore to leave such keys open, or hard_deletes: invalidate to close them.",
            )
        key = resolve(table.schema, self.config.unique_key, "unique_key")
        faults = session.rows(f"{self.layout.shape.faults(table.name.sql, key, table.schema)} LIMIT 1")
        if faults:
            example = ", ".join(f"{name}={faults[0][name]}" for name in key)
            raise ValidationFailed(
                f"{table.name} exists and is not a valid history: at {example}, {faults[0]['smartlake_fault']}.",
                f"`smartlake repair MODEL` shows all its faults, and can mend them. {HOW_TO_REBUILD}",
            )

    def repeats(self, incoming: T.StructType) -> tuple[Sequence[str], str]:
        config = self.config
        if not config.change_time:
            return super().repeats(incoming)
        roles, is_delete = self.roles(incoming), f"{enclosed(config.delete_when or 'FALSE')} IS TRUE"
        values = comparable_row((*roles.compared, *roles.in_place))
        return [*config.unique_key, config.change_time], row_of([is_delete, f"IF({is_delete}, NULL, {values})"])

    def is_repeat(self, load: LoadContext) -> bool:
        newest = None if self.config.change_time else self._newest_load(load)
        return newest is not None and load.time <= newest and not self._has_new_time

    def sieve(self, load: LoadContext) -> AbstractContextManager[Sieve | None]:
        config = self.config
        if config.change_time or config.sequence_by or config.stored_filter:
            return nullcontext()
        if (newest := self._newest_load(load)) and load.time <= newest:
            return nullcontext()
        key = KeyDiff(load, config.unique_key, ()).key
        return Digests(load, key, self._telling(load)).of(self.layout.shape.is_live("existing"))

    def changes(self, load: LoadContext) -> WritePlan:
        config = self.config
        if config.change_time:
            return events_of(load, config, self.layout, self.roles(load.schema.final)).changes()
        times, newest = load.coverage.extracts or [load.time], self._newest_load(load)
        if load.table is None and (archive := archive_of(load, config)):
            self._check_follows(archive, load, times[0])
        known = ExtractTimes(load.lake, load.name, load.table)
        is_whole = self.closes_missing_keys and self._gone(load) == "TRUE"
        is_late = newest is not None and times[0] <= newest
        if is_late and load.coverage.may_be_late:
            check_late(load, config, self.layout.shape, known, are_whole=is_whole)
            self._has_new_time = any(time not in known.whole for time in times)
            plan = self._into_the_past(load, known.spans(times), is_whole)
            self._check_corrections(load, plan, [time for time in times if time in known.whole])
        elif load.coverage.extracts:
            if is_late:
                raise ValidationFailed(f"{load.name} has versions from after these extracts.", "Load them one by one.")
            plan = self._extracts(load, dict(zip(times, [*times[1:], None], strict=True))).of_all_rows()
            self._check_order(load, plan.counts, times[0])
        else:
            plan = self._after_the_newest(load)
            if is_late:  # It has changed nothing, and is not taken for an extract of that time.
                return plan
        # Where a key's row was rejected, the extract before decides what the key holds.
        whole = {time: is_whole and time not in load.rejected_at for time in times}
        return replace(plan, state=lambda: known.save(whole))

    def _extracts(self, load: LoadContext, spans: Spans) -> Extracts:
        return Extracts(load, self.config, self.layout, self._roles(load), spans)

    def _roles(self, load: LoadContext) -> ColumnRoles:
        """A column that only dates the extract is not compared."""
        roles, dating = self.roles(load.schema.final), load.coverage.extract_time_columns
        return replace(roles, compared=[field for field in roles.compared if field.name.lower() not in dating])

    def _telling(self, load: LoadContext) -> list[T.StructField]:
        """The columns in which a change has any effect."""
        roles = self._roles(load)
        return [*roles.compared, *roles.in_place]

    def _same(self, load: LoadContext, keyed: KeyDiff) -> str:
        return keyed.same(field.name for field in self._telling(load))

    def _reaches_other_versions(self, load: LoadContext) -> bool:
        """Whether it takes more than closing and opening versions.

        After a rewind, a version that an extract had moved may have the surrogate key that this load would derive.
        """
        config, last = self.config, load.table and load.table.metadata
        reached = config.surrogate_key_column and last and last.state.get(REWOUND_FROM)
        may_clash = reached and load.time <= instant(reached)
        return bool(
            load.table and (config.update_columns or config.overwrite_columns or config.is_deleted or may_clash)
        )

    def _into_the_past(self, load: LoadContext, spans: Spans, is_whole: bool) -> WritePlan:
        extracts, shape, time = self._extracts(load, spans), self.layout.shape, literal(load.time)
        if len(spans) > 1 or not is_whole or load.rejected:
            plan = extracts.of_all_rows()
        else:
            keyed = KeyDiff(load, self.config.unique_key, self.config.sequence_by)
            # A version has the other values of the extract that opened it.
            corrects = f"{shape.start('existing')} = {time} AND NOT {keyed.same(field.name for field in extracts.own)}"
            decision = _decision(f"{self._same(load, keyed)} AND NOT ({corrects})")
            telling, held = self._telling(load), shape.holds("existing", time)
            same_in = telling if self._has_new_time or all(field in telling for field in extracts.own) else None
            found = keyed.compare(decision, current=held, gone="TRUE", in_the_past=True, same_in=same_in)
            plan = extracts.of_differences(found)
        self.check_not_emptied(plan.counts, "close all {} open keys")
        return plan

    def _check_corrections(self, load: LoadContext, plan: WritePlan, times: Sequence[datetime]) -> None:
        """Unless it was compared with its first delivery, an extract has only been counted against the one before."""
        each = plan.extracts or ({load.time: plan.counts} if load.rejected else {})
        if not (times := [time for time in times if time in each]):
            return
        held = ", ".join(f"count_if({self.layout.shape.holds('h', literal(time))})" for time in times)
        before = load.session.rows(f"SELECT array({held}) AS n FROM {load.name.sql} h")[0]["n"]
        for time, had in zip(times, before, strict=True):
            has = each[time].rows_before + each[time].rows_inserted - each[time].rows_deleted
            counts = Counts(each[time].rows_read, rows_deleted=max(0, had - has), rows_before=had)
            with about_extract(time):
                self.check_not_emptied(counts, "close all {} open keys")
                check_not_cut(self, load, counts)

    def _after_the_newest(self, load: LoadContext) -> WritePlan:
        config = self.config
        keyed = KeyDiff(load, config.unique_key, config.sequence_by)
        decision, is_live = _decision(self._same(load, keyed)), self.layout.shape.is_live("existing")
        found = keyed.compare(
            decision, current=is_live, where=config.stored_filter, gone=self._gone(load), same_in=self._telling(load)
        )
        opened, closed = found.count[NEW] + found.count[CHANGED], found.count[CHANGED] + found.count[DELETED]
        counts = found.counts(records_written=opened + closed)
        self.check_not_emptied(counts, "close all {} open keys")
        self._check_order(load, counts, load.time)
        if self._reaches_other_versions(load):
            plan = self._extracts(load, {load.time: None}).of_differences(found)
            return replace(plan, rows_after=found.rows_after(plan.counts))
        # A changed key goes in twice: once to close its version, and once, matching nothing, to open the next.
        steps = {NEW: ["open"], CHANGED: ["close", "open"], DELETED: ["close"]}
        merge = keyed.merge(found, steps, on=f"new.{STEP} = 'close'")
        merge.when_matched_update(self.layout.ending(f"new.{TIME}"))
        merge.when_not_matched_insert(self._version(keyed, "new._row", f"new.{TIME}"), f"new.{STEP} = 'open'")
        plan = keyed.write_plan(found, counts, merge, self._version(keyed, "new", literal(load.time)))
        return replace(plan, metrics={VERSIONS_REWRITTEN: 0})

    def roles(self, schema: T.StructType) -> ColumnRoles:
        """Of the data columns."""
        updated, overwritten = (
            [schema[name] for name in resolve(schema, getattr(self.config, key), key)]
            for key in ("update_columns", "overwrite_columns")
        )
        in_place = [*updated, *overwritten]
        compared = [schema[name] for name in self._checked(schema) if schema[name] not in in_place]
        return ColumnRoles(compared, in_place, overwritten)

    def _checked(self, schema: T.StructType) -> list[str]:
        config = self.config
        if config.historize_whitelist:
            return resolve(schema, config.historize_whitelist, "historize_whitelist")
        if config.check_cols and config.check_cols != ["all"]:
            return resolve(schema, config.check_cols, "check_cols")
        ignored = resolve(schema, config.historize_blacklist or [], "historize_blacklist")
        of_the_run = run_columns(config)
        return [name for name in schema.names if name not in ignored and name.lower() not in of_the_run]

    def _gone(self, load: LoadContext) -> str | None:
        """Which open versions the load closes if it lacks their key."""
        if self.config.hard_deletes == "ignore" or load.coverage.is_partial:
            return None
        partitions = load.partitions()
        return parts.within(partitions, load.schema.final.fields, "existing") if partitions else "TRUE"

    def _check_follows(self, archive: TableSnapshot, load: LoadContext, start: datetime) -> None:
        """A history that is made anew from old extracts would archive their versions a second time."""
        shape = self.layout.shape
        # An archive in another style does not tell when its versions end.
        overlaps = f"{shape.end('h')} > {literal(start)}" if find(archive.schema, shape.valid_to) else "TRUE"
        if load.session.rows(f"SELECT 1 FROM {archive.name.sql} h WHERE {overlaps} LIMIT 1"):
            raise ValidationFailed(
                f"This load starts the history at {start.isoformat()}, and would overlap the versions that are "
                f"archived in {archive.name}.",
                "A rebuilt history makes its versions anew, so empty or rename the archive first.",
            )

    def _check_order(self, load: LoadContext, counts: Counts, time: datetime) -> None:
        if counts.records_written or load.schema.added or load.schema.widened:
            newest = self._newest_load(load)
            # A version shorter than the closing gap would end before it starts.
            shortest = timedelta(microseconds=self.layout.shape.closing_gap_us or 1)
            if newest is not None and time < newest + shortest:
                what = self.summary(counts) if counts.records_written else "its columns"
                raise ValidationFailed(
                    f"This load is dated {time.isoformat()}, which is not after the newest load "
                    f"({newest.isoformat()}), and it would change the history ({what}).",
                    "Check reference_timestamp. If this is a late or corrected extract of that time, name the model in "
                    "the run variable backfill, as in --vars '{backfill: MODEL}'.",
                )

    def _newest_load(self, load: LoadContext) -> datetime | None:
        if self._newest is None or self._newest[0] is not load.table:
            self._newest = (load.table, self._find_newest_load(load))
        return self._newest[1]

    def _find_newest_load(self, load: LoadContext) -> datetime | None:
        table = load.table
        if table is None:
            return None
        if table.metadata and not table.progress.touched and "events" not in table.metadata.inputs:
            return table.metadata.loaded_until
        # The rows may be ahead of the commit metadata: someone else has written here, or they are dated by events.
        shape = self.layout.shape
        latest = f"greatest(h.{quote(shape.valid_from)}, IF({shape.is_open('h')}, NULL, {shape.end('h')}))"
        in_rows = load.session.rows(f"SELECT max({latest}) AS newest FROM {table.name.sql} h")[0]["newest"]
        return max(filter(None, (in_rows, table.metadata and table.metadata.loaded_until)), default=None)

    def _version(self, keyed: KeyDiff, row: str, start: str) -> dict[str, str]:
        return keyed.values(row) | self.layout.values(f"{row}.{KEY}", start)


def _decision(same: str) -> str:
    return f"CASE WHEN {UNMATCHED} THEN '{NEW}' WHEN {same} THEN '{UNCHANGED}' ELSE '{CHANGED}' END"
