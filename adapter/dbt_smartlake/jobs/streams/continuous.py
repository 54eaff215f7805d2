"""Running a load again whenever its input has changed. Each is a load like `dbt run`'s, so the two can take turns."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from dataclasses import replace

from dbt_smartlake.audit.record import NO_DATA, OK, AuditRecord
from dbt_smartlake.config.base import pick_config
from dbt_smartlake.config.materializations.common import ActionConfig
from dbt_smartlake.config.run import Run
from dbt_smartlake.engine.jvm.warm_up import prefetch_logs
from dbt_smartlake.errors import (
    ConfigError,
    EngineError,
    InputIncomplete,
    SmartlakeError,
    SourceUnreachable,
    TablePaused,
)
from dbt_smartlake.materializations.registry import materialization
from dbt_smartlake.materializations.stream import status_files
from dbt_smartlake.materializations.stream.status_files import StreamStatus
from dbt_smartlake.pipeline import runner
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.input import Input, main_input
from dbt_smartlake.spark.lake import Lake

#: By mode: the seconds between two looks at the input. Listing files costs the most.
_PAUSES = {"new_messages": 0.2, "change_feed": 0.25, "new_files": 1.0}
#: A run that found nothing to do is tried again this often, since a pause or a condition may have ended.
_RETRY_SECONDS = 30
#: A load that fails is tried once more, since it may have met a file or a transaction that was half there.
_SECOND_TRY_SECONDS = 5
#: Between two loads that are followed by `housekeeping` and `retention_hours`.
_HOUSEKEEPING_SECONDS = 3600
#: Is told the state where it changes, and why.
Report = Callable[[str | None, object], None]


def followed_input(model: Model) -> tuple[Input, float]:
    """With the pause between two looks at it. Refuses a model that cannot run continuously."""
    config = pick_config(ActionConfig, model.config)
    mode = config.execution_mode.type if config.execution_mode else ""
    if mode not in _PAUSES:
        raise ConfigError(
            f"{model.name} would read all of its input again and again. To start it, read a topic, or set "
            "execution_mode to change_feed or new_files."
        )
    if model.config.get("test_before_commit"):
        raise ConfigError(
            f"{model.name} has test_before_commit, which needs dbt. To start it, use expectations instead."
        )
    return main_input(model.inputs, config.main_input, config.inputs_to_ignore_filter, mode), _PAUSES[mode]


class ContinuousLoad:
    def __init__(self, lake: Lake, model: Model, run: Run, status: StreamStatus) -> None:
        def record(attempt: AuditRecord) -> None:
            if attempt.state != NO_DATA:
                lake.record(attempt)

        self._lake, self._model, self._run, self._status = replace(lake, record=record), model, run, status
        self._input, self._pause = followed_input(model)
        #: The input's stamp before the last run that left nothing over, and when that run has to be repeated.
        self._loaded: str | None = None
        self._retry_at = float("inf")
        #: The last time at which the table is known to have had all of its input.
        self._level_at = time.time()
        self._has_failed = False
        self._tidy_at = time.monotonic()

    def step(self, report: Report) -> None:
        """One load, or one pause."""
        try:
            self._step(report)
            self._has_failed = False
        except SmartlakeError as error:
            is_outage = isinstance(error, EngineError | SourceUnreachable)
            if is_outage or self._has_failed or self._status.state == status_files.STARTING:
                raise
            self._has_failed = True
            self._lake.log(f"Trying once more: {error}")
            time.sleep(_SECOND_TRY_SECONDS)
        self._lake.session.reset_meanwhile()

    def _step(self, report: Report) -> None:
        lake, status, looked = self._lake, self._status, time.time()
        stamp = Binder(lake.session, lake.profile, self._model.input).open(self._input).stamp()
        if stamp is not None and stamp == self._loaded and time.monotonic() < self._retry_at:
            self._level_at = looked if status.state == status_files.RUNNING else self._level_at
            time.sleep(self._pause)
            return
        status.lag = round(looked - self._level_at, 1)
        report(None, None)
        values = {"run_id": str(uuid.uuid4()), "is_new": True, "dates_each_load": True}
        if time.monotonic() < self._tidy_at:
            values["skips_housekeeping"] = True
        else:
            self._tidy_at = time.monotonic() + _HOUSEKEEPING_SECONDS
        result = runner.run(materialization(lake, self._model, self._run.model_copy(update=values)), only_one=True)
        self._loaded = None if result.more else stamp
        self._retry_at = float("inf") if result.code == OK else time.monotonic() + _RETRY_SECONDS
        if result.code == OK:
            status.batch_id, status.last_batch_at = (status.batch_id or 0) + 1, time.time()
            status.rows += result.counts.rows_inserted + result.counts.rows_updated + result.counts.rows_deleted
            prefetch_logs(lake.profile, [self._model.relation])
        elif isinstance(reason := result.reason, TablePaused | InputIncomplete):
            report(status_files.PAUSED if isinstance(reason, TablePaused) else status_files.WAITING, reason)
            return
        if not result.more:
            self._level_at, status.lag = looked, 0
        if status.state != status_files.RUNNING:
            status.last_error = None
        report(status_files.RUNNING, None)
