"""The one way in which every table action loads its table."""

from __future__ import annotations

import random
import time
import uuid
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from dbt_smartlake.actions.base import Action, Changes, Counts, Load
from dbt_smartlake.actions.model import Model
from dbt_smartlake.actions.outcome import Outcome, attempted, metrics_before_commit, metrics_of_commit
from dbt_smartlake.actions.registry import table_action
from dbt_smartlake.actions.rows import model_rows
from dbt_smartlake.actions.target import Target
from dbt_smartlake.actions.upkeep import Upkeep
from dbt_smartlake.checks.metrics import check_metrics
from dbt_smartlake.config.run import Run
from dbt_smartlake.engine.session import spark_errors
from dbt_smartlake.errors import LoadRefused, NoData
from dbt_smartlake.inputs.binder import Binder
from dbt_smartlake.inputs.transformers import transform
from dbt_smartlake.tables.attempt import OK, Attempt
from dbt_smartlake.tables.commits import Commit
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.lock import table_lock
from dbt_smartlake.tables.marker import Marker
from dbt_smartlake.tables.writer import LostRace, TableWriter

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_ATTEMPTS = 10
# The source of a MERGE is frozen already, and Delta would copy it once more.
_WRITE_SETTINGS = {"spark.databricks.delta.merge.materializeSource": "none"}


def load_table(lake: Lake, model: Model, run: Run) -> Outcome:
    return attempted(lake, model, run, lambda attempt: _load(lake, model, run, attempt))


def _load(lake: Lake, model: Model, run: Run, record: Attempt) -> Outcome:
    action = table_action(model.action, model.config)
    record.fingerprint = model.fingerprint(action.config.model_dump(exclude_defaults=True))
    with table_lock(lake, model.relation):
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return _Attempt(lake, model, action, run, record).load()
            except LostRace as error:
                conflict = error
                lake.say(f"{model.name}: another writer committed first, so the load starts again.")
                time.sleep(random.uniform(0, 0.2 * attempt))
    raise LoadRefused(
        f"Other writers got to {model.relation} first, {_ATTEMPTS} times in a row ({conflict}).",
        "Run again when they have finished.",
    )


class _Attempt:
    def __init__(self, lake: Lake, model: Model, action: Action[Any], run: Run, record: Attempt) -> None:
        self._record = record
        self._started = time.monotonic()
        self._lake, self._model, self._action, self._run = lake, model, action, run
        self._target = Target(lake, model, action, run, lambda: self._rows().schema)
        self._writer = TableWriter(lake, model.relation, self._target.existing)
        self._upkeep = Upkeep(lake, model, action.config, run, self._target)

    def load(self) -> Outcome:
        session, target = self._lake.session, self._target
        rows = self._rows()
        with spark_errors():
            plan = target.plan_schema(rows.schema)
        if target.spared:
            raise NoData(f"{self._run.rehearsal} leaves the table as it is")
        self._upkeep.check(plan)
        load = Load(session, target.continued, session.view(rows, "model"), plan, self._run.reference_timestamp)
        changes = self._action.changes(load)
        self._record.metrics = metrics_before_commit(changes.counts)
        check_metrics(session, self._model.name, self._action.config.metrics_fail_condition, self._record.metrics)
        commit = self._commit(load, changes)
        self._record.marker = self._writer.progress.marker if commit else None
        self._record.location = self._writer.location
        self._writer.drop_columns(plan)
        self._upkeep.tidy(self._writer)
        metrics = {
            **metrics_before_commit(changes.counts),
            **metrics_of_commit(commit),
            "duration": round(time.monotonic() - self._started, 3),
        }
        return Outcome(OK, self._action.summary(changes.counts), metrics)

    def _rows(self) -> DataFrame:
        binder = Binder(self._lake.session, self._lake.profile, self._model.input)
        config = self._action.config
        return transform(self._lake, model_rows(self._lake, self._model, binder), config, self._run, config.feed)

    def _commit(self, load: Load, changes: Changes) -> Commit | None:
        if load.table is None:
            assert changes.sql is not None
            statement = self._target.create_statement(changes.sql, load.schema)
        else:
            self._writer.set_properties(self._target.properties(load.schema))
            self._writer.widen_schema(load.schema)
            if changes.sql is None and self._action.is_repeat(load):
                return None
            statement = changes.sql or self._writer.marker_only(load.schema.written.names[0])
        return self._writer.commit(
            self._marker(load, changes.counts), statement, {**self._upkeep.write_settings(), **_WRITE_SETTINGS}
        )

    def _marker(self, load: Load, counts: Counts) -> Marker:
        previous = load.table.marker if load.table else None
        return Marker(
            **((previous and previous.model_extra) or {}),
            seq=self._writer.progress.seq + 1,
            load_id=uuid.uuid4().hex,
            run_id=self._run.run_id,
            attempt=self._run.attempt,
            reference_timestamp=load.time,
            loaded_until=max(load.time, (previous and previous.loaded_until) or load.time),
            fingerprint=self._record.fingerprint,
            feed=self._record.feed,
            counts=asdict(counts),
            rehearsal=bool(self._run.rehearsal),
        )
