"""The detached process that keeps one stream or load running. It is handed the compiled model, and never needs dbt."""

from __future__ import annotations

import os
import pickle
import signal
import sys
import time
import traceback
from contextlib import closing, suppress
from dataclasses import replace

from dbt_smartlake.audit.buffer import AuditBuffer
from dbt_smartlake.audit.record import AuditRecord
from dbt_smartlake.config.materializations.stream import STREAM
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.config.run import Run
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.table.lock import table_lock
from dbt_smartlake.engine.state_files import EngineFiles
from dbt_smartlake.errors import EngineError, NoData, SmartlakeError, SourceUnreachable, SparkError
from dbt_smartlake.jobs.display import moment
from dbt_smartlake.jobs.streams.continuous import ContinuousLoad
from dbt_smartlake.materializations.stream import status_files
from dbt_smartlake.materializations.stream.file_source import NoFilesYet
from dbt_smartlake.materializations.stream.materialization import Stream
from dbt_smartlake.materializations.stream.query import Query, SupersededByOtherRun
from dbt_smartlake.materializations.stream.restart_loop import QueryRestartLoop, StreamBatch
from dbt_smartlake.materializations.stream.sink import Paused
from dbt_smartlake.materializations.stream.status_files import StreamFiles, StreamStatus
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.spark.client import Client
from dbt_smartlake.spark.lake import Lake

_LAG_SECONDS, _LOG_SECONDS, _WAIT_SECONDS = 3, 15, 5


def _scrubbed(text: str) -> str:
    for name, value in os.environ.items():
        if name.startswith("DBT_ENV_SECRET") and value.strip():
            text = text.replace(value, "*****")
    return text


def _log(line: str) -> None:
    print(f"{moment(time.time())} {_scrubbed(line)}", flush=True)


class _StreamRunner:
    def __init__(self, profile: Profile, model: Model, run: Run, status: StreamStatus) -> None:
        self._profile, self._model, self._run = profile, model, run
        self.status, self._audit_buffer = status, AuditBuffer()
        self.stopping, self.take_over = False, True
        self._files = StreamFiles(profile, status.relation)

    def report(self, state: str | None = None, error: object = None) -> None:
        self.status.state = state or self.status.state
        if error is not None and _scrubbed(str(error)) != self.status.last_error:
            self.status.last_error = _scrubbed(str(error))
            _log(str(error))
        self._files.write(self.status)

    def serve(self) -> None:
        profile, outages = self._profile, 0
        with closing(Client(profile, _log, long_running=True)) as client:
            while not self.stopping:
                try:
                    self._follow(client)
                    break
                except Paused as reason:
                    self.report(status_files.PAUSED, reason)
                except NoFilesYet as reason:
                    self.report(status_files.WAITING, reason)
                except SupersededByOtherRun:
                    self.take_over = False
                    self.report(status_files.WAITING, "Another run of this stream is at work.")
                except (EngineError, SourceUnreachable) as error:
                    if self.status.state == status_files.STARTING:
                        raise
                    if not profile.remote and EngineFiles(profile.state_dir).stop_request.exists():
                        self.report(error="The engine was stopped.")
                        break
                    self.status.lag = None
                    outages = outages + 1 if self.status.state == status_files.WAITING else 0
                    self.report(status_files.WAITING, error)
                resume = time.monotonic() + _WAIT_SECONDS * min(12, outages + 1)
                while not self.stopping and time.monotonic() < resume:
                    time.sleep(0.1)

    def flush(self, lake: Lake) -> None:
        if self._model.action != STREAM:  # `dbt run` takes turns with it.
            with suppress(SmartlakeError):
                self._audit_buffer.forget_logged(lake, self._model.relation.namespace)
        for warning in self._audit_buffer.flush(lake):
            _log(warning)

    def _follow(self, client: Client) -> None:
        lake = Lake(client.session(), self._profile, _log, self._record)
        try:
            listing.create_schema(lake.session, lake.profile, self._model.relation.namespace)
            if self._model.action == STREAM:
                self._follow_stream(Stream(lake, self._model, self._run))
            else:
                self._keep_loading(ContinuousLoad(lake, self._model, self._run, self.status), lake)
        finally:
            self.flush(lake)
            lake.session.close()

    def _follow_stream(self, stream: Stream) -> None:
        try:
            with table_lock(stream.lake, stream.locked_table()):  # A `dbt run` that began earlier finishes first.
                watcher = _Watcher(self, stream)
            watcher.follow()
        except SmartlakeError as error:
            if not isinstance(error, EngineError | SourceUnreachable):
                stream.lake.record(replace(stream.new_record(), message=str(error)))
            raise

    def _keep_loading(self, load: ContinuousLoad, lake: Lake) -> None:
        logged = time.monotonic()
        while not self.stopping:
            load.step(self.report)
            if time.monotonic() - logged > _LOG_SECONDS:
                self.flush(lake)
                logged = time.monotonic()

    def _record(self, record: AuditRecord) -> None:
        self._audit_buffer.record(replace(record, message=_scrubbed(record.message)))


class _Watcher(QueryRestartLoop):
    continuous = True

    def __init__(self, runner: _StreamRunner, stream: Stream) -> None:
        super().__init__(stream, stream.config)
        self._runner, self._status, self.take_over = runner, runner.status, runner.take_over
        self._measured, self._logged = 0.0, time.monotonic()

    def started(self, query: Query) -> None:
        if self._status.state == status_files.PAUSED:
            self._status.last_error = None
        self._status.session = query.lake.session.spark.session_id
        self._status.batch_id = query.position.batch if query.position.batch >= 0 else None
        self._measure(query)
        self._runner.report(status_files.RUNNING)

    def watch(self, query: Query) -> bool:
        if time.monotonic() - self._measured > _LAG_SECONDS:
            self._measure(query)
            self._runner.report()
        if time.monotonic() - self._logged > _LOG_SECONDS:
            self._keep_session()
            self._runner.flush(self.lake)
            self._logged = time.monotonic()
        return not self._runner.stopping

    def committed(self, batch: StreamBatch) -> None:
        super().committed(batch)
        status, counts = self._status, batch.counts
        status.batch_id, status.last_batch_at = batch.metadata.position.batch, batch.commit.time.timestamp()
        status.rows += counts.rows_inserted + counts.rows_updated + counts.rows_deleted
        self._measured = 0
        self._runner.report()

    def _keep_session(self) -> None:
        """The one for the loads log, which would expire while the source is quiet."""
        try:
            self.lake.session.sql("SELECT 1")
        except SparkError as error:
            raise EngineError(f"The session with Spark has ended: {error}") from None

    def _measure(self, query: Query) -> None:
        with query.explained():
            query.source.check_identity()
            since = query.source.waiting_since(query.position)
        self._status.lag = 0 if since is None else round(max(0, time.time() - since), 1)
        self._measured = time.monotonic()


if __name__ == "__main__":
    runner = _StreamRunner(*pickle.load(sys.stdin.buffer))
    signal.signal(signal.SIGTERM, lambda *_: setattr(runner, "stopping", True))
    state, problem = status_files.STOPPED, None
    try:
        runner.serve()
    except Exception as error:
        if not isinstance(error, SmartlakeError | NoData):
            _log(traceback.format_exc())
        state, problem = status_files.FAILED, str(error) or type(error).__name__
    runner.status.lag = None
    runner.report(state, problem)
    # pyspark's threads would wait for a server that may be gone.
    os._exit(0)
