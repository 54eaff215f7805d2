"""One output of a `transform` model, while one batch of its input is loaded."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from pyspark.sql import types as T

from dbt_smartlake.actions.admission import check_scope, checked_plan, constrained_view
from dbt_smartlake.actions.base import Load
from dbt_smartlake.actions.model import Model
from dbt_smartlake.actions.outcome import Outcome, metrics_before_commit
from dbt_smartlake.actions.pipeline import load_table
from dbt_smartlake.actions.registry import table_action
from dbt_smartlake.actions.target import Target
from dbt_smartlake.checks.metrics import check_metrics
from dbt_smartlake.config.run import Run
from dbt_smartlake.errors import LoadRefused
from dbt_smartlake.inputs.batch import Effect, Scope
from dbt_smartlake.inputs.transformers import transform
from dbt_smartlake.tables.commits import commits
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.marker import Marker

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_KEEP_THE_ROWS = ("OPTIMIZE", "VACUUM", "SET TBLPROPERTIES", "CHANGE COLUMN", "REORG")


class Output:
    def __init__(self, lake: Lake, model: Model, run: Run) -> None:
        self._lake, self.model, self._run = lake, model, run
        self._action = table_action(model.action, model.config)
        self._target = self._open()
        self._was_read = False
        #: The `once` of a load that this table has, and that the main output never followed.
        self._unfinished: str | None = None

    @property
    def marker(self) -> Marker | None:
        return self._target.existing.marker if self._target.existing else None

    @property
    def continued(self) -> bool:
        return self._target.continued is not None

    def look_for_unfinished(self, prefix: str) -> None:
        once = self.marker.once if self.continued and self.marker else None
        self._unfinished = once if once and once.startswith(prefix) else None

    def earlier(self) -> DataFrame | None:
        """The rows as the last run that finished left them."""
        self._was_read, table = True, self._target.continued
        if table is None:
            return None
        version = self._version_before() if self._unfinished else table.progress.version
        if version is None:
            return None
        return self._lake.session.sql(f"SELECT * FROM {table.name.sql} VERSION AS OF {version}")

    def has(self, once: str) -> bool:
        return self._unfinished == once

    def take_back_unfinished(self) -> None:
        """Its input comes again, within a batch that has changed since. That must not count twice."""
        if not self._unfinished or not (self._was_read or self._action.effect is Effect.APPENDS):
            return
        name, version = self.model.relation, self._version_before(refuse_foreign=True)
        self._lake.say(f"{name}: replacing the load of a run that did not finish.")
        if version is None:
            self.model = replace(self.model, config={**self.model.config, "allow_full_refresh": True})
            self._run = self._run.model_copy(update={"full_refresh": True})
            self._action = table_action(self.model.action, self.model.config)
        else:
            self._lake.session.sql(f"RESTORE TABLE {name.sql} TO VERSION AS OF {version}")
        self._target = self._open()

    def check(self, rows: DataFrame, scope: Scope, *, with_changes: bool) -> None:
        """Refuse now what its load would refuse, while no other output has committed."""
        session, action, config, contract = self._lake.session, self._action, self._action.config, self.model.contract
        table = self._target.continued
        check_scope(action, scope)
        rows = transform(self._lake, rows, config, self._run, config.feed)
        plan = checked_plan(session, self.model, action, self._target, rows)
        constraints = contract.constraints if contract else {}
        if with_changes and (action.merges or config.metrics_fail_condition or scope.partitions or constraints):
            view = constrained_view(session, self.model, rows)
            seq = self._target.existing.progress.seq + 1 if self._target.existing else 1
            load = Load(self._lake, self.model.relation, seq, table, view, plan, self._run.reference_timestamp, scope)
            changes = action.changes(load)
            if not self._run.rehearsal:
                metrics = metrics_before_commit(changes.counts)
                check_metrics(session, self.model.name, config.metrics_fail_condition, metrics)

    def load(self, rows: DataFrame, scope: Scope, once: str) -> Outcome:
        return load_table(self._lake, self.model, self._run, lambda _: rows, once=once, scope=scope)

    def _open(self) -> Target:
        return Target(self._lake, self.model, self._action, self._run, T.StructType)

    def _version_before(self, *, refuse_foreign: bool = False) -> int | None:
        """The version before the unfinished load. None if that load made the table."""
        table = self._target.continued
        assert table and table.marker
        for commit in commits(self._lake, table.location):
            marker = Marker.of(commit)
            if marker and marker.load_id == table.marker.load_id and not marker.restated:
                return commit.version - 1 if commit.version else None
            if refuse_foreign and marker is None and not commit.operation.startswith(_KEEP_THE_ROWS):
                break
        raise LoadRefused(
            f"{table.name} holds a load of run {table.marker.run_id}, which did not finish. It cannot be taken back, "
            "since the table has been changed by others or its log has been cleaned.",
            "RESTORE the table to its version before that run, or rebuild the model with allow_full_refresh: true "
            "and --full-refresh.",
        )
