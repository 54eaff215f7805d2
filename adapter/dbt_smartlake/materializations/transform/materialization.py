"""`transform`: one call of a Python model fills several tables.

Each output commits by itself. The main one goes last and carries the progress, so a run that stops before it is
simply made again. The others' commits name the main load that they build on, which tells that they are ahead of it.
"""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.transform import OutputsConfig, output_table
from dbt_smartlake.config.modes import ChangeFeed
from dbt_smartlake.config.run import Run, how_to_confirm
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.table.writer import CommitConflict
from dbt_smartlake.errors import ConfigError, NoData, SmartlakeError, ValidationFailed
from dbt_smartlake.materializations.registry import load_strategy
from dbt_smartlake.materializations.transform.output import Output, about, output_frames, output_model
from dbt_smartlake.pipeline import runner
from dbt_smartlake.pipeline.bad_values import BadValues
from dbt_smartlake.pipeline.materialization import Materialization, Plan
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.pipeline.reading.change_feed import check_declared_row_wise
from dbt_smartlake.pipeline.table_load import TablePlan
from dbt_smartlake.pipeline.validate import check_coverage, check_totals
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.modes.base import WriteMode
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName


class Transform(Materialization):
    """To the runner, its model is the main output."""

    def __init__(self, lake: Lake, model: Model, run: Run) -> None:
        self._whole, self._config = model, pick_config(OutputsConfig, model.config)
        self._models = {name: output_model(model, self._config, name) for name in self._config.outputs}
        super().__init__(lake, self._models[self._config.main], run)
        outputs = [each.name for each in self._models.values()] if model.name in run.confirm_repair else []
        rebuilds = run.full_refresh and self._may_rebuild()
        self.run = run.model_copy(update={"full_refresh": rebuilds, "confirm_repair": [*run.confirm_repair, *outputs]})
        self._main: Output | None = None
        #: The main load on which this run has begun to build, and the main table's seq as this run left it.
        self._begun: str | None = None
        self._seq = 0
        #: The other outputs' seqs when this run took them over.
        self._taken: list[int] | None = None

    def plan(self, record: AuditRecord) -> Plan:
        self._main, has_view = None, self._has_main_view()
        self._main = main = Output(self.lake, self.model, self.run, record)
        binder = self._bind(main)
        others = self._open_others(main)
        outputs = {**others, self._config.main: main}
        returned = output_frames(self.lake, self._whole, self._config, binder, lambda name: outputs[name].earlier(main))
        main.bad_values = BadValues(self._whole, lambda given: self._main_rows(main, outputs, given))
        main.bad_values.look_in(binder)
        selection = self._whole.inputs and not self.run.full_refresh and main.reading.selection_id()
        plans: dict[str, TablePlan] = {}
        for name, output in outputs.items():
            if output is not main:
                output.idempotency_key = f"{main.load_id}:{selection or uuid.uuid4().hex}"
                if output.unfinished == output.idempotency_key or output.target.is_skipped:
                    continue
            with about(name):
                plans[name] = self._plan_output(output, main, returned[name], binder)
        main.reading.check_read()
        kept = [output.transformed(returned[name]) for name, output in outputs.items() if main.strategy.deletes_input]
        main.reading.check_all_is_loaded(binder, kept, sum(plan.counts.rows_read for plan in plans.values()))
        # Without a commit of the main output, the others would seem ahead of it.
        main.always_commits = bool(others)
        return OutputsPlan(plans, None if has_view else output_table(self.model.relation, self._config.main))

    def check(self, plan: Plan) -> None:
        assert isinstance(plan, OutputsPlan)
        for name, part in plan.parts.items():
            with about(name):
                part.of.check(part)

    def without_data(self) -> None:
        if self._main:
            self._main.without_data()

    def summary_of_several(self, counts: Counts, metrics: Mapping[str, float]) -> str:
        assert self._main
        return f"{self._config.main}: {self._main.summary_of_several(counts, metrics)}"

    def _main_rows(self, main: Output, outputs: Mapping[str, Output], binder: Binder) -> DataFrame:
        frames = output_frames(self.lake, self._whole, self._config, binder, lambda name: outputs[name].earlier(main))
        return main.transformed(frames[self._config.main])

    def _bind(self, main: Output) -> Binder:
        binder, mode = main.bind(), main.strategy.config.execution_mode
        if isinstance(mode, ChangeFeed):
            check_declared_row_wise(self.model, mode)
            if not binder.coverage.is_partial:
                raise ConfigError(
                    "With several outputs, change_feed needs a main output that appends. Use watermark instead."
                )
        # `dbt retry` runs a model again whose post-hook failed, and no execution mode may be there to notice.
        partitions = binder.coverage.partitions or []
        unnoticed = main.metadata and (partitions or "main" not in main.metadata.inputs)
        if unnoticed and main.target.has_loaded(partitions):
            raise NoData(f"run {self.run.run_id} has loaded already")
        return binder

    def _open_others(self, main: Output) -> dict[str, Output]:
        others = {}
        for name, model in self._models.items():
            if name != self._config.main:
                with about(name):
                    others[name] = Output(self.lake, model, self.run)
        self._take_over(main, list(others.values()))
        for name, output in others.items():
            if output.target.metadata and output.is_ahead_of(main):
                output.unfinished = output.target.metadata.idempotency_key
            with about(name):
                self._check_has_earlier_input(output, main)
        return others

    def _take_over(self, main: Output, others: list[Output]) -> None:
        """Keeps two runs from mixing their loads, where no lock makes them queue.

        Each table lets only one of two loads through, but it could be another run's at each table. So before a run
        touches what another has loaded, it commits to the main table. That other run can then never finish.
        """
        if self._begun != main.load_id:
            self._begun, self._seq, self._taken = main.load_id, main.seq, None
        elif main.seq != self._seq:
            raise main.taken_over()
        places = [output.seq for output in others]
        ahead = next((output.metadata for output in others if output.is_ahead_of(main)), None)
        if ahead and places != self._taken:
            self.lake.log(f"{self.model.name}: taking over from run {ahead.run_id}, which has not finished.")
            self._seq, self._taken = main.turn_away_others(), places
            raise CommitConflict("another run of the model is unfinished")

    def _plan_output(self, output: Output, main: Output, frame: DataFrame, binder: Binder) -> TablePlan:
        if output is not main:
            output.take_back_unfinished(main)
            output.reading.bind()
            output.audit.partitions = main.audit.partitions
            check_coverage(output.strategy, binder.coverage)
        rows = output.transformed(frame)
        plan = output.plan_rows(rows, binder.coverage)
        if output is not main and output.strategy.merges:
            main.bad_values.check_closes_no_key(plan.counts)
        mode = {"execution_mode": self._whole.config.get("execution_mode")}
        check_totals(load_strategy(output.model.action, {**output.model.config, **mode}), binder, rows, plan.counts)
        return plan

    def _may_rebuild(self) -> bool:
        """All or none: rebuilding some would read the input again into the others, or lose what they had read."""
        for name, model in self._models.items():
            strategy = load_strategy(model.action, model.config)
            if strategy.protected and not strategy.config.allow_full_refresh:
                self.lake.log(
                    f"{self._whole.name}: --full-refresh is ignored, because the output {name} cannot be rebuilt from "
                    "its input. Set allow_full_refresh: true to allow it."
                )
                return False
        return True

    def _has_main_view(self) -> bool:
        """The main output's name is a view, and the others' are tables."""
        entries = listing.entries(self.lake.session, self.model.relation.namespace)
        is_view, main = {name.lower(): kind == "view" for name, kind in entries.items()}, self._config.main
        for name in self._models:
            table = output_table(self._whole.relation, name)
            if is_view.get(table.name.lower(), name == main) != (name == main):
                raise ValidationFailed(
                    f"{table} is a {'table' if name == main else 'view'}, so the main output was another than "
                    f"{main} when the model was built.",
                    "Set main_output back, or give the model another name.",
                )
        return output_table(self.model.relation, main).name.lower() in is_view

    def _check_has_earlier_input(self, output: Output, main: Output) -> None:
        """The progress is the main output's, so what another has missed never comes again."""
        name, config = self._whole.name, self._whole.config
        narrows = config.get("execution_mode") or config.get("delete_data_after_read")
        has_read = main.target.metadata and "main" in main.target.metadata.inputs
        if narrows and has_read and name not in self.run.confirm_repair and output.is_behind(main):
            raise ValidationFailed(
                f"{output.model.relation} lacks input that the model has read already, and does not read again.",
                "To load the whole input into every output, set allow_full_refresh: true and run with --full-refresh. "
                f"To give it only the input from here on, {how_to_confirm(name)}.",
            )
        # `reload` takes the progress and the fingerprint, and an undo or a restore can drop the outputs' rebuild.
        last = main.target.metadata
        was_reloaded = (
            main.reading.keeps_progress and last and not (last.fingerprint or last.inputs.keys() - {"events"})
        )
        appends = output.strategy.write_mode is WriteMode.APPENDS and output.target.continued and not output.unfinished
        if was_reloaded and appends and name not in self.run.confirm_repair:
            raise ValidationFailed(
                f"This load reads the whole input, and {output.model.relation} has it already.",
                f"Run `smartlake reload {name}`, so that the load replaces that table's rows.",
            )


class OutputsPlan(Plan):
    """`parts` ends with the main output, whose counts are the model's. `view` is its other name, if that is missing."""

    def __init__(self, parts: Mapping[str, TablePlan], view: TableName | None) -> None:
        self.parts, self._view = parts, view
        *self._others, main = parts
        self._plan, self._main = parts[main], parts[main].of
        self.counts, self.more = self._plan.counts, self._plan.more
        self.summary = "; ".join(f"{name}: {parts[name].summary}" for name in (main, *self._others))

    @property
    def metrics(self) -> dict[str, float]:
        return self._plan.metrics

    def sample(self, limit: int) -> list[dict[str, Any]]:
        return [{"output": name, **row} for name, plan in self.parts.items() for row in plan.sample(limit)]

    def commit(self) -> None:
        for position, name in enumerate(self._others):
            plan = self.parts[name]
            try:
                with about(name):
                    runner.commit_part(plan.of, plan, plan.of.audit)
            except SmartlakeError:
                if loaded := ", ".join(self._others[:position]):
                    plan.of.lake.log(f"{self._main.model.name}: {loaded} loaded already. The next run does the rest.")
                raise
        self._plan.commit()

    def after_commit(self) -> None:
        if self._view:
            self._main.lake.session.sql(
                f"CREATE VIEW IF NOT EXISTS {self._view.sql} WITH SCHEMA EVOLUTION "
                f"AS SELECT * FROM {self._main.model.relation.sql}"
            )
        self._plan.after_commit()
