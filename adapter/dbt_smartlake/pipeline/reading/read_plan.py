"""What one load reads of its inputs, and the progress that its commit metadata records."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame

from dbt_smartlake.config import modes
from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata
from dbt_smartlake.delta.log.history import commits
from dbt_smartlake.errors import ConfigError, NoData, ValidationFailed
from dbt_smartlake.pipeline.reading.clean_source import CleanSource, changed_files, check_no_row_is_left_out
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.files.source import FileInput, no_files
from dbt_smartlake.sources.input import Input, main_input, pick_inputs
from dbt_smartlake.sources.modes import change_feed, custom, new_files, new_messages, partition_diff
from dbt_smartlake.sources.modes.base import InputCoverage, ModeContext, ModeSelection, WriteMode
from dbt_smartlake.sources.modes.extracts import selection as dated_extracts
from dbt_smartlake.sources.modes.watermark import selection as watermark
from dbt_smartlake.sources.run_condition import RunCondition
from dbt_smartlake.sources.snapshot import SourceSnapshot, digest
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.state.extract_times import ExtractTimes
from dbt_smartlake.state.processed_items import ProcessedItems

_MODES: dict[str, Callable[[Any, ModeContext], ModeSelection]] = {
    "change_feed": change_feed.pick,
    "custom": custom.pick,
    "dated_extracts": dated_extracts.pick,
    "new_files": new_files.pick,
    "new_messages": new_messages.pick,
    "partition_diff": partition_diff.pick,
    "watermark": watermark.pick,
}
#: One position stands for the whole input, so it cannot move on for some partitions alone.
_WITHOUT_PARTITION_VALUES = ("watermark", "change_feed", "dated_extracts", "new_messages", "process_all")
_ONLY_ADDITIONS = ("watermark", "change_feed", "new_files", "new_messages")


class ReadPlan:
    def __init__(self, target: TargetTable, fingerprint: str, *, any_order: bool, one_by_one: bool) -> None:
        """The model takes late extracts only in `any_order`."""
        self._any_order, self._one_by_one = any_order, one_by_one
        lake, model, config, table = target.lake, target.model, target.config, target.continued
        self._target, self._lake, self._run, self._table = target, lake, target.run, table
        self._model, self._config, self._strategy = model, config, target.strategy
        self._mode = config.execution_mode
        self._kind = self._mode.type if self._mode else ""
        self._archive = self._mode.archive if isinstance(self._mode, modes.NewFiles) else None
        self._appends = self._strategy.write_mode is WriteMode.APPENDS
        self._overwrites = self._strategy.write_mode is WriteMode.OVERWRITES
        self._consuming = self._strategy.deletes_input or self._archive is not None
        #: For messages: what follows the main input.
        self._follower = self._kind or "delete_data_after_read"
        self._stored = target.metadata.inputs if target.metadata else {}
        self._by_relation = {each.relation.key: each for each in model.inputs}
        #: The inputs, whole.
        self.whole = Binder(lake.session, lake.profile, self._input, can_quarantine=True)
        self._asked_for: set[str] = set()
        inputs = list(self._by_relation.values())
        self._condition = RunCondition(lake, target.run, config, inputs, self.whole, table, fingerprint)
        ignored = pick_inputs(model.inputs, config.inputs_to_ignore_filter, "inputs_to_ignore_filter")
        self._filtered = [each for each in model.inputs if each not in ignored]
        self._processed: ProcessedItems | None = None
        self._clean_source: CleanSource | None = None
        self.selection: ModeSelection | None = None
        self._check_config()

    @property
    def keeps_progress(self) -> bool:
        """Whether the table's commit metadata keeps a repeated run from reading the same input again."""
        reads_again = self._kind == "custom" or (self._kind == "partition_diff" and bool(self._named))
        return self._consuming or (self._kind in _MODES and not reads_again)

    def bind(self) -> Binder:
        """The inputs of the next load. Raises `NoData` if there is none to make."""
        target = self._target
        if self._consuming:
            self._clean_source = CleanSource(target, self._main, self._consumed(), self._archive)
        self._condition.check()
        if self._kind == "fail_if_no_partition_values" and not self._run.partition_values:
            raise ValidationFailed(
                "This model loads named partitions only, and the run names none.",
                """Name them, as in --vars '{partition_values: [{day: "2024-01-01"}]}'.""",
            )
        before, follows = self._stored.get("mode"), self._consuming or self._kind in _MODES
        if before and self._appends and not (follows or self._named or target.confirmed):
            raise ValidationFailed(
                f"{self._model.relation} was appended to under {before}, and without it would get its rows again.",
                f"Set execution_mode back. Or, to load the whole input on top of its rows, {target.how_to_confirm}.",
            )
        coverage, narrowed = InputCoverage(self._named or None, backlog=bool(self._named)), {}
        for source in self._filtered if self._named else ():
            narrowed[source.name] = self._within(self.whole.open(source), self._named, expected=True)
        if self._named:
            self._lake.log(f"{self._model.name}: loading only {parts.listed(self._named)}.")
        if follows:
            self.selection = self._pick(narrowed.get(self._main.source.name, self._main))
            coverage = replace(self.selection.coverage, delivery=self._consuming)
            for source in self._filtered:
                if source != self._main.source and (partitions := coverage.partitions or coverage.picked):
                    narrowed[source.name] = self._within(self.whole.open(source), partitions, expected=False)
            narrowed[self._main.source.name] = self.selection.main
        if self._any_order and self._model.name in self._run.backfill:
            coverage = replace(coverage, may_be_late=True)
        return self._bound(narrowed, coverage)

    def bind_extracts(self, main: SourceSnapshot, partitions: Sequence[Partition]) -> Binder:
        """After `bind`: the inputs for some of the extracts that it has picked."""
        assert self.selection
        others = (each for each in self._filtered if partitions and each != main.source)
        narrowed = {each.name: self._within(self.whole.open(each), partitions, expected=False) for each in others}
        return self._bound({**narrowed, main.source.name: main}, self.selection.coverage)

    def _bound(self, narrowed: dict[str, SourceSnapshot], coverage: InputCoverage) -> Binder:
        if self._strategy.keeps_history and self._strategy.latest_by and self._table and not coverage.is_partial:
            for source in (each for each in self._model.inputs if each.external):
                opened = narrowed.get(source.name) or (None if coverage.partitions else self.whole.open(source))
                if isinstance(opened, FileInput) and opened.files()[1:] and self._last_load:
                    narrowed[source.name] = opened.as_extract(self._last_load)
        return self.whole.narrowed(narrowed.values(), coverage)

    def selection_id(self) -> str | None:
        """The same for as long as the model, its progress and its inputs' data are. None if that cannot be known."""
        stamps = self._condition.stamps
        progress = {key: self._stored.get(key) for key in ("position", "done", "consumed")}
        return None if None in stamps.values() else digest([self._condition.fingerprint, stamps, progress, self._named])

    def note_position(self, more: Mapping[str, Any]) -> None:
        """What running the model has shown of the input, and the next load must know."""
        assert self.selection
        self.selection = replace(self.selection, position={**self.selection.position, **more})

    def check_read(self) -> None:
        """The last step of a plan, once the model's rows are checkpointed."""
        if self.selection is None or self._run.empty_or_sample:
            return
        read, source = self.selection.main, self._main.source
        # It would be deleted unread, or appended whole under some other name.
        if (self._consuming or self._appends) and source.relation.key not in self._asked_for:
            raise ValidationFailed(
                f"{self._follower} follows {source.name}, but the model does not read it.",
                "Select from its plain ref() or source(), or set main_input to the input that the model reads.",
            )
        if self._clean_source:  # First, so that its checksums are of files that are then seen to have held still.
            self._clean_source.note_read(read)
        if isinstance(read, FileInput) and (changed := changed_files(read, read.files())):
            raise ValidationFailed(
                f"{changed[0].name} of {source.name} changed while it was being read.",
                "Run again once it is complete. Write files under a name that starts with _, then rename them.",
            )

    def check_all_is_loaded(self, binder: Binder, outputs: Sequence[DataFrame], rows_read: int) -> None:
        """Input is deleted whole, so a row that none of the model's `outputs` has would be gone for good."""
        strategy = self._strategy
        if (
            self.selection
            and strategy.deletes_input
            and not (strategy.deletes_unloaded_rows or self._run.empty_or_sample)
        ):
            check_no_row_is_left_out(self.selection.main, binder, outputs, rows_read)

    def progress(self) -> dict[str, Any]:
        """For the commit metadata. State tables are written here, so the load's rows must be checked by now."""
        progress: dict[str, Any] = {}
        if self.selection:
            progress["main"] = self._main.source.name
            if self._processed:
                position = dict(self.selection.position)
                progress |= {"mode": self._kind, "position": position, "done": self._processed.save()}
            if self._clean_source:
                progress["consumed"] = self._clean_source.save()
        return progress | self._condition.progress(backlog=bool(self.selection and self.selection.coverage.backlog))

    def refreshed(self) -> dict[str, Any] | None:
        """The metadata's `inputs` anew, where the mode had nothing to load but has learnt what the input holds."""
        if self.selection or self._run.empty_or_sample or not (self._processed and self._processed.refreshed):
            return None
        return {**self._stored, "done": self._processed.save()}

    def finish(self, committed: bool) -> None:
        if self._clean_source and not self._run.empty_or_sample:
            self._clean_source.remove(committed)

    def _input(self, name: TableName) -> Input | None:
        self._asked_for.add(name.key)
        return self._by_relation.get(name.key)

    def _consumed(self) -> dict[str, Any]:
        """What has been loaded and may still be there. That includes what `new_files` loaded without removing it."""
        if self._stored.get("main") != self._main.source.name:
            return {}
        kept = {"files": self._stored.get("done")} if self._stored.get("mode") == "new_files" else {}
        return dict(self._stored.get("consumed", kept))

    @cached_property
    def _last_load(self) -> datetime | None:
        """When it committed, whatever time it was dated."""
        history = commits(self._lake, self._table.location) if self._table else ()
        loads = (each for each in history if (metadata := CommitMetadata.of(each)) and not metadata.carried_forward)
        return next((commit.time for commit in loads), None)

    @cached_property
    def _main(self) -> SourceSnapshot:
        named, ignored = self._config.main_input, self._config.inputs_to_ignore_filter
        return self.whole.open(main_input(self._model.inputs, named, ignored, self._follower))

    @cached_property
    def _named(self) -> list[Partition]:
        """The run's partition values, in the columns that the table or its inputs are partitioned by."""
        given = self._run.partition_values
        if not given:
            return []
        if self._kind in _WITHOUT_PARTITION_VALUES:
            if self._kind != "process_all":
                self._lake.log(f"{self._model.name}: partition_values do not apply to {self._kind}.")
            return []
        names = list(self._config.partition_by)
        # Unless a mode asks for it, a table that is overwritten whole is built from whole inputs.
        if not self._overwrites or self._mode:
            names += [field.name for each in self._filtered for field in self.whole.open(each).partition_columns()]
        names += self._mode.partition_columns if isinstance(self._mode, modes.PartitionDiff) else []
        named = parts.restricted(given, {name.lower(): name for name in names}.values())
        if not named and self._kind == "fail_if_no_partition_values":
            raise ValidationFailed(
                f"partition_values names {', '.join(given[0])}, by which this model and its inputs are not split.",
                "Name their partition columns.",
            )
        return named

    def _within(self, opened: SourceSnapshot, partitions: Sequence[Partition], *, expected: bool) -> SourceSnapshot:
        session, columns = self._lake.session, opened.partition_columns()
        if isinstance(self._mode, modes.PartitionDiff) and self._mode.partition_columns and opened is self._main:
            wanted = {name.lower() for name in self._mode.partition_columns} - {each.name.lower() for each in columns}
            columns = [*columns, *(field for field in opened.schema() if field.name.lower() in wanted)]
        named = parts.canonical(session, parts.restricted(partitions, (each.name for each in columns)), columns)
        if not named:
            return opened
        narrowed = opened.within(named)
        if expected:
            present = narrowed.partitions(parts.fields_of(named, columns))
            condition = opened.source.expected.expected_partitions_condition
            condition = condition or self._config.expected_partitions_condition
            absent = [each for each in named if each not in present]
            absent = parts.matching(session, absent, columns, condition, "expected_partitions_condition")
            # A partition that was loaded and deleted is rightly absent when the run is repeated.
            metadata = self._target.metadata
            if absent and not (self._consuming and metadata and metadata.run_id == self._run.run_id):
                raise ValidationFailed(
                    f"{opened.source.name} has no partition {parts.listed(absent)}.",
                    "Wait for it or correct partition_values. If it may be absent, set expected_partitions_condition.",
                )
        return narrowed

    def _pick(self, main: SourceSnapshot) -> ModeSelection:
        source = self._main.source
        if isinstance(self._main, FileInput) and not self._main.files():
            # Files come and go, but a location that has never been there is a mistake.
            raise no_files(source) if self._main.missing and not self._table else NoData(f"{source.name} has no files")
        same = self._stored.get("main") == source.name
        position = self._stored.get("position") if same and self._stored.get("mode") == self._kind else None
        if position is None and not (same and self._consuming and "consumed" in self._stored):
            self._check_fresh_start()
        collects = self._consuming and not self._overwrites
        if isinstance(main, FileInput) and (collects or self._kind in _ONLY_ADDITIONS):
            main = main.as_additions()
        if self._clean_source:
            main = self._clean_source.unread(main)
        if self._kind not in _MODES:
            return ModeSelection(main, InputCoverage(self._named or None))
        done = self._consumed().get("files") if self._kind == "new_files" else self._stored.get("done")
        self._processed = ProcessedItems(self._lake, self._model.relation, None if position is None else done)
        restates = self._any_order and self._strategy.restates_past
        context = ModeContext(
            self._lake,
            self._run,
            self._model.name,
            main,
            self._processed,
            named=self._named,
            position=position,
            table=self._table,
            write_mode=self._strategy.write_mode,
            latest_by=self._strategy.latest_by,
            keeps_history=self._strategy.keeps_history,
            extract_times=ExtractTimes(self._lake, self._model.relation, self._table) if restates else None,
            closes_missing_keys=self._strategy.closes_missing_keys,
            one_by_one=self._one_by_one or bool(self._run.empty_or_sample),
            takes_any_order=self._any_order and self._strategy.keeps_history and not self._strategy.latest_by,
            consuming=self._consuming,
            other_change=lambda: self._condition.change(besides=source),
        )
        selection = _MODES[self._kind](self._mode, context)
        return replace(selection, more=False) if self._run.empty_or_sample else selection

    def _check_fresh_start(self) -> None:
        table = self._table
        if table is None or self._target.confirmed or (table.metadata and not self._appends):
            return
        if self._lake.session.rows(f"SELECT 1 FROM {table.name.sql} LIMIT 1"):
            raise ValidationFailed(
                f"{table.name} has rows, but no record of what {self._follower} has read of {self._main.source.name}.",
                f"Rebuild it with allow_full_refresh: true and --full-refresh. Or, to load the whole input on top of "
                f"its rows, {self._target.how_to_confirm}.",
            )

    def _check_config(self) -> None:
        main = self._config.main_input
        if main and pick_inputs(self._model.inputs, [main], "main_input")[0] not in self._filtered:
            raise ConfigError(f"{main} is both main_input and in inputs_to_ignore_filter. Keep one.")
        if self._kind in _ONLY_ADDITIONS and self._overwrites:
            raise ConfigError(
                f"{self._kind} reads only what is new, and overwriting would lose the rest. "
                "Set save_mode to append or merge."
            )
        if self._strategy.deletes_input and self._kind in ("watermark", "change_feed", "new_messages"):
            raise ConfigError(f"delete_data_after_read deletes whole files, but {self._kind} picks rows. Keep one.")
        if self._strategy.deletes_input and self._archive:
            raise ConfigError("delete_data_after_read and archive are both set. Keep one.")
