"""One Spark query of a stream, from looking at source and sink to the query's end."""

from __future__ import annotations

import json
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pyspark import cloudpickle
from pyspark.sql import types as T

from dbt_smartlake.config.maintenance import as_settings
from dbt_smartlake.delta.catalog.inspect_location import exists
from dbt_smartlake.delta.catalog.ownership import same_place
from dbt_smartlake.delta.schema.required_columns import check_schema_min
from dbt_smartlake.delta.schema.types import ddl
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import watched
from dbt_smartlake.errors import ConfigError, NoData, SparkError
from dbt_smartlake.materializations.stream.batch_sql import Renderer
from dbt_smartlake.materializations.stream.file_source import FileSource
from dbt_smartlake.materializations.stream.offsets import BatchCommitMetadata, SourceOffset
from dbt_smartlake.materializations.stream.sink import Sink
from dbt_smartlake.materializations.stream.sources import (
    AskedSource,
    DeltaSource,
    RestartQuery,
    ResyncRequired,
    StreamSource,
    model_over,
)
from dbt_smartlake.materializations.stream.topic_source import TopicSource
from dbt_smartlake.materializations.stream.udfs import register_udfs
from dbt_smartlake.sources.binder import Binder
from dbt_smartlake.sources.files.source import FileInput
from dbt_smartlake.sources.messages.source import TopicInput
from dbt_smartlake.sources.row_wise_check import NotRowWise, check_row_wise
from dbt_smartlake.sources.table import DeltaInput
from dbt_smartlake.spark import _compat
from dbt_smartlake.spark.session import error_from_text, spark_errors
from dbt_smartlake.sql.quoting import select_list
from dbt_smartlake.storage.locations import no_glob
from dbt_smartlake.worker import delta_log
from dbt_smartlake.worker import stream as worker
from dbt_smartlake.worker.commits import MERGE_WRITES_VECTORS

_SETTINGS = {
    "spark.databricks.delta.merge.materializeSource": "none",
    # Lets a query start at the version that the source will write next.
    "spark.databricks.delta.changeDataFeed.timestampOutOfRange.enabled": "true",
    "spark.sql.files.ignoreMissingFiles": "false",
    # Each batch has the same plan but for its data, and planning each stage again costs more than it saves.
    "spark.sql.adaptive.enabled": "false",
}


class SupersededByOtherRun(Exception):
    """Another process is running the stream."""


class Query:
    """The sink's session is its own, and must be closed afterwards.

    Delta takes a commit's metadata and txnVersion from the session's settings, so a statement that outlives its
    query must never see those of another.
    """

    def __init__(self, sink: Sink) -> None:
        self.lake, self.sink = sink.lake, sink
        sink.check_writable()
        self.source = _open_source(sink)
        self.schema = _model_schema(sink, self.source)
        sink.prepare(self.schema)
        if sink.run.empty_or_sample:
            raise NoData(f"{sink.run.empty_or_sample} reads nothing into a stream's sink")
        if sink.is_read_only:
            raise NoData(f"read_only_sources spares {sink.name}, which is outside this target's schemas")
        self._renderer = Renderer(sink, self.source, self.schema)
        with _deterministic():
            self._statements = self._renderer.render()
            sink.lake.session.sql(self._statements.changes)
        self.sink_state = sink.state(self.source)
        sink.show_keys(self.source, self.schema)
        self.position = self.sink_state.position or SourceOffset(source=self.source.id)
        #: Whether it goes on from an earlier query's checkpoint.
        self.resumed = False
        self._checkpoint = ""
        self._running: Any = None
        self._answered: tuple[object, dict[str, Any]] = (None, {})

    def start(self, *, continuous: bool, take_over: bool, new_checkpoint: bool) -> None:
        config, session = self.sink.config, self.lake.session
        with self.explained(), spark_errors():
            self._choose_checkpoint(new_checkpoint)
            rows, source = self.source.stream(self.position)
            settings = {
                **_SETTINGS,
                "spark.sql.shuffle.partitions": str(config.parallelism),
                "spark.sql.streaming.stopActiveRunOnRestart": str(take_over).lower(),
                "spark.sql.streaming.pollingDelay": "200ms" if source.table else "1s",
            }
            session.configure({**settings, **config.session_options, **as_settings(config.write_options)})
            for module in (worker, delta_log, _compat):
                cloudpickle.register_pickle_by_value(module)
            each_batch = self._writer(source, continuous)
            writer = rows.writeStream.foreachBatch(each_batch).option("checkpointLocation", self._checkpoint)
            interval = f"{round(config.trigger_interval * 1000)} milliseconds"
            timed = writer.trigger(processingTime=interval) if continuous else writer.trigger(availableNow=True)
            self._running = timed.start()

    def is_active(self) -> bool:
        """Waits a moment. Raises whatever has ended the query, if anything has."""
        with self.explained(), spark_errors():
            self.lake.session.configure({worker.HEARTBEAT: str(time.time())})
            self._answer()
            return not self._running.awaitTermination(0.25)

    def batches_done(self) -> int:
        """By Spark's count, which is cheap to ask for."""
        with spark_errors():
            progress = self._running.lastProgress
        return -1 if progress is None else int(progress["batchId"]) + bool(progress["durationMs"].get("addBatch"))

    def stop(self) -> None:
        if self._running:
            with suppress(SparkError), spark_errors():
                self._running.stop()

    def settle(self) -> None:
        """After the last batch, whose quarantined rows are still staged too."""
        self._renderer.screening.settle()

    def _answer(self) -> None:
        if not isinstance(self.source, AskedSource):
            return
        question = json.loads(self.lake.session.setting(worker.QUESTION) or "null")
        if question != self._answered[0]:
            # The batch before it has committed, or there would be no question.
            position = self.position.model_copy(update=self._answered[1])
            self._answered = (question, self.source.answer(question[1], position))
            self.lake.session.configure({worker.ANSWER: json.dumps(self._answered)})

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn what the source or the server raises into what it means for the stream."""
        try:
            try:
                yield
            except SparkError as error:
                cause = self._cause(error)
                self.source.explain(cause, self.position)
                raise cause from None
        except ResyncRequired as problem:
            raise self.sink.resync_refusal(str(problem)) from None

    def _cause(self, error: SparkError) -> SparkError:
        how, text, *rows = json.loads(self.lake.session.setting(worker.ENDED) or '["", ""]')
        if how == worker.REFUSED:
            raise self._renderer.refusal(text, rows[0]) from None
        if how in (worker.RESTART, worker.NEW_CHECKPOINT):
            raise RestartQuery(text, how == worker.NEW_CHECKPOINT) from None
        if "another query with same id is already active" in str(error):
            raise SupersededByOtherRun from None
        if "Python worker failed to connect back" in str(error):  # Spark gives it 10 s, which a busy machine may need.
            raise RestartQuery("Spark's Python process was slow to start, or cannot start") from None
        return error_from_text(text) if how else error

    def _choose_checkpoint(self, new: bool) -> None:
        lake, last = self.lake, self.position
        folder = f"{self.sink.table.location}/_smartlake_checkpoints/{self.sink.model.relation.key}"
        old = f"{folder}/{last.checkpoint}"
        self.resumed = (
            last.reading == self.source.reading
            and (not new or last.split)
            and not self.source.was_rewritten(last)
            and exists(lake.session, f"{old}/offsets/{last.batch}")
            # It is ahead where the sink was restored.
            and not exists(lake.session, f"{old}/commits/{last.batch + 1}")
        )
        if not self.resumed:
            fresh = {"checkpoint": uuid.uuid4().hex, "reading": self.source.reading, "batch": -1, "offset": {}}
            self.position = self.source.restart(last).model_copy(update=fresh)
        self._checkpoint = f"{folder}/{self.position.checkpoint}"
        local = lake.local_path(folder)
        for each in local.iterdir() if local and local.is_dir() else ():
            if each.name not in (last.checkpoint, self.position.checkpoint):
                shutil.rmtree(each, ignore_errors=True)

    def _writer(self, source: worker.BatchSource, continuous: bool) -> worker.BatchWriter:
        sink, state, stream = self.sink, self.sink_state, self.sink.model.relation
        assert state.saved_offset
        expected = {"": sink.table.id, properties.PAUSED: None, **state.saved_offset.as_property(stream)}
        of_run = sink.run.model_dump(include={"run_id", "attempt", "target"})
        metadata = BatchCommitMetadata(
            stream=stream.key, seq=state.seq, fingerprint=sink.fingerprint, position=self.position, **of_run
        ).model_dump(mode="json")
        return worker.BatchWriter(
            source,
            watched(self.lake, sink.name, sink.table.location),
            expected,
            state.version,
            metadata,
            no_glob(self._checkpoint),
            self.lake.local_path(self._checkpoint),
            sink.config.parallelism,
            self._statements,
            chooses_vectors=MERGE_WRITES_VECTORS not in {*self.lake.profile.spark_conf, *sink.config.session_options},
            scans_sink_again=continuous and bool(sink.config.unique_key),
            lazy_sql=_compat.lazy_sql,
        )


def _open_source(sink: Sink) -> StreamSource:
    lake, model, config = sink.lake, sink.model, sink.config
    if len(model.inputs) != 1:
        names = ", ".join(each.name for each in model.inputs) or "nothing with ref() or source()"
        raise ConfigError(f"A stream reads one source, and this model reads {names}. Join in a later model.")
    source = model.inputs[0]
    opened = Binder(lake.session, lake.profile, model.input, can_quarantine=True).open(source)
    found: StreamSource
    if isinstance(opened, DeltaInput):
        if not sink.own and same_place(lake, opened.location, sink.open().location):
            raise ConfigError(f"sink names {source.name}, which the stream reads. It would never come to an end.")
        found = DeltaSource(opened, config)
    elif isinstance(opened, FileInput):
        found = FileSource(opened, config, model.relation)
    elif isinstance(opened, TopicInput):
        found = TopicSource(opened, sink.last_position())
    else:
        opened.schema()  # Says so if it is not there at all.
        raise ConfigError(
            f"A stream reads a Delta table, a topic or plain files, and {source.name} is none of them. Read the table "
            "behind it, or load it with copy first."
        )
    check_schema_min(lake.session, found.schema, source.expected.schema_min, f"The input {source.name}")
    return found


def _model_schema(sink: Sink, source: StreamSource) -> T.StructType:
    """Refuses a model that cannot follow its source."""
    session = sink.lake.session
    register_udfs(sink.lake, sink.config.udfs)
    nulls = select_list({field.name: f"CAST(NULL AS {ddl(field.dataType)})" for field in source.schema})
    session.sql(f"CREATE TEMPORARY VIEW {worker.BATCH} AS SELECT {nulls}, 0L AS {worker.ORDER} LIMIT 0")
    view = session.view(session.sql(f"SELECT {nulls} LIMIT 0"), "source")
    rows = session.sql(model_over(sink.model, view))
    try:
        if not sink.run.empty_or_sample:  # It wraps the source in a limit.
            check_row_wise(rows, view)
    except NotRowWise as part:
        raise part.refusal(f"A stream filters and maps each row of {source.name}") from None
    with spark_errors():
        return rows.schema


@contextmanager
def _deterministic() -> Iterator[None]:
    try:
        yield
    except SparkError as error:
        if "NON_DETERMINISTIC" not in (error.condition or ""):
            raise
        raise ConfigError(
            "With a unique_key, the model must give the same row for the same source row, so that a later change "
            "can find it. Remove rand(), uuid() and their like, or move them to a later model."
        ) from None
