"""The materialization behind `copy`, `deduplicate` and `historize`: from a model's code to one Delta commit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts, metrics_before_commit, metrics_of_commit, remarks
from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.checks.contract import constrained
from dbt_smartlake.checks.data_tests import run_data_tests
from dbt_smartlake.checks.metrics import check_metrics
from dbt_smartlake.config.run import Run
from dbt_smartlake.delta.schema.evolution import SchemaPlan
from dbt_smartlake.delta.schema.types import columns, find
from dbt_smartlake.errors import ConfigError, NoData, SparkError, ValidationFailed
from dbt_smartlake.pipeline import validate
from dbt_smartlake.pipeline.bad_values import BadValues
from dbt_smartlake.pipeline.maintenance import TableMaintenance
from dbt_smartlake.pipeline.materialization import Materialization, Plan, sample_rows
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.model_rows import model_rows, transform
from dbt_smartlake.pipeline.quarantining import Quarantining
from dbt_smartlake.pipeline.reading.change_feed import follow_changes
from dbt_smartlake.pipeline.reading.follow_messages import FollowedMessages
from dbt_smartlake.pipeline.reading.many_extracts import ManyExtracts, about_extract
from dbt_smartlake.pipeline.reading.read_plan import ReadPlan
from dbt_smartlake.pipeline.screening import Screening
from dbt_smartlake.pipeline.strategy import LoadContext, LoadStrategy, WritePlan
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.pipeline.wide_tables import wide_settings
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.files.source import NoFiles
from dbt_smartlake.sources.modes.base import EXTRACT, InputCoverage, ModeSelection, WriteMode
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import enclosed, quote

#: Gives the strategy of a materialization's name and a model's config.
StrategyMaker = Callable[[str, Mapping[str, Any]], LoadStrategy[Any]]
# The source of a MERGE is checkpointed already, and Delta would copy it once more.
_WRITE_SETTINGS = {"spark.databricks.delta.merge.materializeSource": "none"}


class TableLoad(Materialization):
    #: Names a load that must not be made twice.
    idempotency_key: str | None = None
    #: Whether even a load that only repeats the last one must leave a commit.
    always_commits = False
    #: Whether a history may take extracts that are late, or several in one load.
    takes_any_order = True

    def __init__(self, lake: Lake, model: Model, run: Run, make: StrategyMaker) -> None:
        super().__init__(lake, model, run)
        self._make, self._is_open, self._one_by_one = make, False, False

    @cached_property
    def strategy(self) -> LoadStrategy[Any]:
        """Made within the first attempt, so that a wrong config reaches the loads log."""
        return self._make(self.model.action, self.model.config)

    def plan(self, record: AuditRecord) -> TablePlan:
        self.open(record)
        binder = self.bind()
        if binder.coverage.extracts:
            return self._plan_extracts(record, binder.coverage)
        if self.reading.selection and self.reading.selection.main.source.is_followed:
            return self._plan_messages(self.reading.selection, binder)
        rows, coverage = follow_changes(self.target, self.reading.selection, binder, self.rows)
        self.bad_values.look_in(binder)
        plan = self.plan_rows(rows, coverage)
        validate.check_totals(self.strategy, binder, rows, plan.counts)
        self.reading.check_read()
        self.reading.check_all_is_loaded(binder, [rows], plan.counts.rows_read)
        return plan

    def _plan_messages(self, selection: ModeSelection, binder: Binder) -> TablePlan:
        if self.run.empty_or_sample:
            return self.plan_rows(self.rows(binder).limit(0), binder.coverage)
        followed = FollowedMessages(self.target, selection, binder, self.transformed)
        rows, coverage = followed.rows()
        self.reading.note_position(followed.position)
        self.bad_values.look_in(binder)
        plan = self.plan_rows(rows, coverage)
        plan.keep_progress(followed.progress)
        return plan

    def _plan_extracts(self, record: AuditRecord, coverage: InputCoverage) -> TablePlan:
        assert self.reading.selection
        try:
            many = ManyExtracts(self.target, self.reading, self.transformed, self.bad_values)
            rows = many.rows(self.reading.selection.extracts)
            plan = self.plan_rows(rows, coverage)
            self.reading.check_read()
        except (ValidationFailed, ConfigError, SparkError):
            self.lake.session.check_not_cancelled()
            if self.target.is_late:
                raise
            # So that the extracts before the one at fault are loaded.
            self._one_by_one = True
            return self.plan(record)
        return plan

    def open(self, record: AuditRecord) -> None:
        """Take the table as it is now. Whatever another writer commits from here on is a conflict."""
        self._is_open, self.audit = False, record
        record.fingerprint = self.model.fingerprint(self.strategy.config, self.lake.profile)
        self.target = TargetTable(self.lake, self.model, self.strategy, self.run, self.model_schema)
        record.location = self.target.writer.location
        self.maintenance = TableMaintenance(self.target)
        self.quarantine = Quarantining(self.target, self.maintenance.permissions)
        order = {"any_order": self.takes_any_order, "one_by_one": self._one_by_one}
        self.reading = ReadPlan(self.target, record.fingerprint, **order)
        self.bad_values = BadValues(self.model, self.rows)
        self._is_open = True

    def bind(self) -> Binder:
        """The inputs of the next load."""
        if self.target.is_skipped:
            self._check_that_it_compiles()
            raise NoData(f"{self.run.empty_or_sample} leaves the table as it is")
        binder = self.reading.bind()
        self.audit.partitions = binder.coverage.partitions or []
        may_double = self.strategy.write_mode is WriteMode.APPENDS and not self.reading.keeps_progress
        if may_double and self.target.has_loaded(self.audit.partitions):
            raise NoData(f"run {self.run.run_id} has appended already")
        validate.check_coverage(self.strategy, binder.coverage)
        newest = self.target.metadata and self.target.metadata.loaded_until
        first = min(binder.coverage.extracts, default=self._time)
        self.target.is_late = bool(binder.coverage.may_be_late and newest and first <= newest)
        return binder

    def plan_rows(self, rows: DataFrame, coverage: InputCoverage, *, is_placeholder: bool = False) -> TablePlan:
        """`rows` are the model's, after its transformers."""
        target, strategy, session = self.target, self.strategy, self.lake.session
        rows = self._without_dropped_columns(rows)
        schema, view = self._schema_plan(rows.drop(EXTRACT) if coverage.extracts else rows), session.view(rows, "model")
        seq, confirmation = target.writer.progress.seq + 1, (target.confirmed, target.how_to_confirm)
        load = LoadContext(
            self.lake, self.model.relation, seq, target.continued, view, schema, self._time, coverage, *confirmation
        )
        screening = Screening(target, self.bad_values)
        load, changes = self._screened_changes(load, screening)
        changes = replace(changes, metrics={**changes.metrics, **screening.metrics()})
        self.bad_values.check_closes_no_unknown_key(changes.counts)
        for time, counts in changes.extracts.items():
            with about_extract(time):
                strategy.check_not_emptied(counts, "close all {} open keys")
                validate.check_not_cut(strategy, load, counts)
                metrics = {**metrics_before_commit(counts), **changes.metrics, **screening.metrics(time)}
                check_metrics(session, self.model.name, strategy.config.metrics_fail_condition, metrics)
        if not changes.extracts:
            validate.check_not_cut(strategy, load, changes.counts)
        return TablePlan(self, load, changes, screening, is_placeholder or bool(self.run.empty_or_sample))

    def _screened_changes(self, load: LoadContext, screening: Screening) -> tuple[LoadContext, WritePlan]:
        strategy, session, coverage = self.strategy, load.session, load.coverage
        constraints = self.model.contract and self.model.contract.constraints
        needs_all_rows = constraints or self.bad_values.is_on or coverage.extracts or coverage.late or coverage.reread
        with strategy.sieve(load) if screening.checks and not needs_all_rows else nullcontext() as sieve:
            load = screening.by_row(load, sieve)
            if constraints:  # Reading this view fails on a row that breaks one.
                rules = {name: f"{load.is_delete} OR {enclosed(rule)}" for name, rule in constraints.items()}
                checked = session.sql(constrained(f"SELECT * FROM {load.rows}", rules))
                load = replace(load, rows=session.view(checked, "model"))
            if self.maintenance.archive_rule:
                load = strategy.beside_archive(load, self.maintenance.archive_rule)
            latest = screening.by_key(replace(load, rows=validate.without_superseded(load, strategy.latest_by)))
            with screening.explained(), session.settings(wide_settings(load)):
                return load, strategy.changes(latest)

    def check(self, plan: Plan) -> None:
        super().check(plan)
        if self.strategy.config.test_before_commit and self.model.tests and not self.run.empty_or_sample:
            assert isinstance(plan, TablePlan)
            run_data_tests(self.lake, self.model.name, self.model.tests(plan.rows_after()))

    def without_data(self) -> None:
        if not self._is_open or self.target.is_skipped:  # The table is paused, or this run is not to touch it.
            return
        existing, writer = self.target.existing, self.target.writer
        last = writer.progress.metadata
        is_sampled = last and last.is_placeholder and last.counts.get("records_written")
        if table := self.target.continued:
            self.maintenance.keep_corrections()
            self.quarantine.catch_up()
            if table.metadata and (inputs := self.reading.refreshed()):
                writer.commit_empty(writer.progress.next_carried_forward(inputs=inputs), table)
            self.reading.finish(committed=False)
            self.maintenance.maintain()
        # Children still run, so they get an empty table, which the first load replaces. Python is not run for that.
        elif self.model.language == "sql" and (existing is None or is_sampled):
            with suppress(NoFiles):
                self.plan_rows(self.rows(self.reading.whole).limit(0), InputCoverage(), is_placeholder=True).commit()

    def summary_of_several(self, counts: Counts, metrics: Mapping[str, float]) -> str:
        return self.strategy.summary(counts) + remarks(metrics)

    def rows(self, binder: Binder) -> DataFrame:
        return self.transformed(model_rows(self.lake, self.model, binder))

    def transformed(self, rows: DataFrame) -> DataFrame:
        return transform(self.lake, rows, self.strategy.config, self.run, self.strategy.config.feed)

    def model_schema(self) -> T.StructType:
        """Asked for only to convert a folder of Parquet files."""
        with spark_errors():
            return self.rows(Binder(self.lake.session, self.lake.profile, self.model.input)).schema

    @property
    def _time(self) -> datetime:
        selection = self.reading.selection
        return (selection and selection.time) or self.run.reference_timestamp

    def _without_dropped_columns(self, rows: DataFrame) -> DataFrame:
        """An old extract does not bring back a column that later ones have made the table drop."""
        table, last = self.target.continued, self.target.metadata
        is_old = self.target.is_late and last and last.loaded_until and self._time < last.loaded_until
        if not (table and is_old and self.strategy.config.ignore_old_deleted_columns):
            return rows
        with spark_errors():
            return rows.selectExpr(
                *(quote(name) for name in rows.columns if find(table.schema, name) or name == EXTRACT)
            )

    def _schema_plan(self, rows: DataFrame) -> SchemaPlan:
        with spark_errors():
            plan = validate.checked_plan(self.target, rows.schema)
        self.maintenance.check(plan)
        return plan

    def _check_that_it_compiles(self) -> None:
        """Only SQL can be run on any input, or on none, at no risk."""
        if self.model.language == "sql" and not self.strategy.config.execution_mode:
            try:
                self._schema_plan(self.rows(self.reading.whole))
            except NoFiles:
                if not self.strategy.deletes_input:
                    raise


class TablePlan(Plan):
    def __init__(
        self, of: TableLoad, load: LoadContext, changes: WritePlan, screening: Screening, is_placeholder: bool
    ) -> None:
        self._screening = screening
        self.of, self._load, self._changes, self._is_placeholder = of, load, changes, is_placeholder
        self.counts, self.extracts = changes.counts, len(changes.extracts) or 1
        self.summary = f"{self.extracts} extracts: " * bool(changes.extracts)
        self.summary += of.strategy.summary(changes.counts) + remarks(changes.metrics)
        # Several extracts have been checked each on its own.
        self.fail_condition = None if changes.extracts else of.strategy.config.metrics_fail_condition
        self.more = bool(of.reading.selection and of.reading.selection.more)
        self._written: dict[str, float] = {}

    @property
    def metrics(self) -> dict[str, float]:
        shares = [metrics_before_commit(each)["pct_deleted"] for each in self._changes.extracts.values()]
        largest = {"pct_deleted": max(shares)} if shares else {}
        return {**super().metrics, **largest, **self._changes.metrics, **self._written}

    def sample(self, limit: int) -> list[dict[str, Any]]:
        preview = self._changes.preview
        return sample_rows(self._load.session, preview, limit) if preview else []

    def keep_progress(self, of: Callable[[LoadContext], Mapping[str, object]]) -> None:
        """Adds to `WritePlan.progress`."""
        before = self._changes.progress
        self._changes = replace(self._changes, progress=lambda: {**before(), **of(self._load)})

    def rows_after(self) -> str:
        """A view of the table as it would be after the commit."""
        load, changes, whole = self._load, self._changes, self.of.target.whole_schema(self._load.schema)
        rows = changes.sql
        if load.table:
            rows = f"SELECT {columns('h', load.table.schema, whole)} FROM {load.name.sql} h"
            if changes.sql and not changes.after:
                raise ConfigError(f"{self.of.strategy.name} does not support test_before_commit. Remove that key.")
            rows = changes.after(rows, whole.names) if changes.sql and changes.after else rows
        kept = T.StructType([*load.schema.final, *self.of.strategy.meta_columns().values()])
        return load.session.view(load.session.sql(f"SELECT {columns('t', whole, kept)} FROM ({rows}) t"), "after")

    def commit(self) -> None:
        of, load, changes, writer = self.of, self._load, self._changes, self.of.target.writer
        of.maintenance.make_folder()
        if of.target.existing:  # A checkpoint of this load lets log cleanup take all before it, if that is all old.
            of.maintenance.keep_corrections()
            writer.carry_metadata_forward(of.target.existing)
        inputs = {} if self._is_placeholder else {**of.reading.progress(), **changes.progress()}
        if load.table is None:
            assert changes.sql is not None
            statement = of.target.create_statement(changes.sql, load.schema)
        else:
            writer.set_properties(of.target.properties(load.schema))
            writer.widen_schema(load.schema)
            unchanged = changes.sql is None and inputs == (of.target.metadata.inputs if of.target.metadata else {})
            last = of.target.metadata
            rejects_anew = self._screening.has_rejected and not (last and last.run_id == of.run.run_id)
            if unchanged and not (of.always_commits or rejects_anew) and of.strategy.is_repeat(load):
                self._written = metrics_of_commit(None)
                of.quarantine.catch_up()
                return
            statement = changes.sql or writer.empty_commit_sql(load.schema.written.names[0])
        screening = self._screening
        staged = None if self._is_placeholder else screening.quarantined(load)
        of.quarantine.stage(screening.quarantine_columns(load), staged, load.id)
        counts, last = asdict(self.counts), of.target.metadata
        if changes.rows_after is not None:
            counts |= {"rows_after": changes.rows_after, "at_version": writer.progress.version + 1}
        commit = of.target.commit(
            of.audit,
            statement,
            {**of.maintenance.settings, **_WRITE_SETTINGS, **wide_settings(load), **changes.settings},
            load_id=load.id,
            reference_timestamp=load.time,
            inputs=inputs,
            state={} if self._is_placeholder else {**(last.state if last else {}), **changes.state()},
            idempotency_key=of.idempotency_key,
            save_mode=getattr(of.strategy.config, "save_mode", None),
            counts=counts,
            is_placeholder=self._is_placeholder,
        )
        self._written = metrics_of_commit(commit)

    def after_commit(self) -> None:
        of, selection = self.of, self.of.reading.selection
        of.quarantine.publish()  # Before any input is removed.
        if self._load.table is None:
            of.target.finish_creation(self._load.schema)
        of.maintenance.keep_corrections()
        of.target.writer.drop_columns(self._load.schema)
        of.reading.finish(committed=True)
        if selection and selection.time:
            dates = f"extract of {selection.time.isoformat()}"
            if several := self._changes.extracts:
                dates = f"from {min(several).isoformat()} to {max(several).isoformat()}"
            of.lake.log(f"{of.model.name}: {dates}: {self.summary}")
        if of.audit.metadata and of.strategy.merges:
            of.maintenance.compact()
        if not self.more:
            of.maintenance.maintain()
