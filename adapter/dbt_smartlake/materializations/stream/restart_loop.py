"""Following a source: query after query, until there is nothing left or someone says stop.

The batches are read back from the sink's commits, for the loads log and for those who watch the stream.
"""

from __future__ import annotations

import itertools
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone

from dbt_smartlake.audit.metrics import (
    VIOLATIONS,
    Counts,
    metrics_before_commit,
    metrics_of_commit,
    remarks,
    with_shares,
)
from dbt_smartlake.audit.record import OK
from dbt_smartlake.audit.table import LoadsLog
from dbt_smartlake.config.materializations.stream import StreamConfig
from dbt_smartlake.delta.log.commit_metadata import Progress
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.table.writer import CommitConflict
from dbt_smartlake.errors import EngineError, SmartlakeError, SparkError, ValidationFailed
from dbt_smartlake.materializations.stream.offsets import RENEWAL, BatchCommitMetadata
from dbt_smartlake.materializations.stream.query import Query, SupersededByOtherRun
from dbt_smartlake.materializations.stream.sink import Sink
from dbt_smartlake.materializations.stream.sources import DeltaSource, RestartQuery
from dbt_smartlake.pipeline.materialization import Materialization
from dbt_smartlake.spark.client import Client
from dbt_smartlake.spark.session import Session

#: Queries in a row that may end without a batch.
_ATTEMPTS = 10
#: Commits in which to look for batches that a killed process never logged. A live one logs every few seconds.
_LOOK_BACK = 100


@dataclass(frozen=True)
class StreamBatch:
    metadata: BatchCommitMetadata
    commit: Commit

    @property
    def counts(self) -> Counts:
        reported = self.commit.metrics
        merged = [int(reported.get(f"numTargetRows{what}", 0)) for what in ("Inserted", "Updated", "Deleted")]
        new, changed, deleted = merged if self.commit.operation == "MERGE" else [int(reported["numOutputRows"]), 0, 0]
        unchanged = max(0, int(reported.get("numSourceRows", 0)) - new - changed - deleted)
        return Counts(self.metadata.rows_read, new, changed, deleted, unchanged, new + changed)

    @property
    def metrics(self) -> dict[str, float]:
        metrics = {**metrics_before_commit(self.counts), **self.metadata.metrics, **metrics_of_commit(self.commit)}
        metrics = with_shares(metrics)
        del metrics["pct_deleted"]  # Counting the sink would cost each batch a job.
        return {**metrics, "duration": round(max(0, self.commit.time.timestamp() - self.metadata.started), 3)}


class QueryRestartLoop:
    """Reads what is there and returns. A subclass that is `continuous` goes on, and watches."""

    continuous = False
    #: The sums over its batches.
    metrics: dict[str, float] = {}

    def __init__(self, stream: Materialization, config: StreamConfig) -> None:
        self.lake, self.model, self.config, self.run = stream.lake, stream.model, config, stream.run
        self.batches = 0
        #: Whether to stop another query of this stream, such as one whose process was killed.
        self.take_over = True
        self._stream = stream
        #: The sink's id and the version up to which it was read.
        self._sink_id, self._seen = "", -1
        self._new_checkpoint = False
        self._may_heal = False

    def follow(self) -> None:
        fruitless, failed = 0, False
        while True:
            before, self._may_heal = self.batches, self.continuous
            try:
                with closing(Client(self.lake.profile, lambda line: None)) as client, closing(client.session()) as own:
                    self._query(own)
                return
            # A log that is read from this disk goes when its table is dropped. The next query says which it was.
            except (RestartQuery, CommitConflict, FileNotFoundError, SparkError, ValidationFailed) as error:
                self.lake.session.check_not_cancelled()
                if self.batches > before:
                    fruitless, failed = 0, False
                fruitless += 1
                if isinstance(error, SparkError | ValidationFailed):
                    # The checkpoint may be damaged or hold on to a batch that cannot be read, or the source may have
                    # changed its columns. Another query, from the sink's position, deals with each of these.
                    if failed or not self._may_heal:
                        raise
                    failed = True
                elif fruitless >= _ATTEMPTS:
                    problem = f"The stream had to start again {_ATTEMPTS} times in a row: {error}."
                    raise SmartlakeError(problem) from None
                self._new_checkpoint = failed or (isinstance(error, RestartQuery) and error.new_checkpoint)
                if self.continuous:
                    self.lake.log(f"Starting a new query: {error}")
            finally:
                self.lake.session.activate()

    def started(self, query: Query) -> None:
        """The query has started."""

    def watch(self, query: Query) -> bool:
        """Called several times a second. False stops the stream."""
        self.lake.session.check_not_cancelled()
        return True

    def committed(self, batch: StreamBatch) -> None:
        self.batches += 1
        self.metrics = with_shares({key: self.metrics.get(key, 0) + value for key, value in batch.metrics.items()})
        for each in self.config.expectations:
            if each.on_violation == "warn" and (count := batch.metadata.metrics.get(f"{VIOLATIONS}.{each.name}")):
                self.lake.log(f"{self.model.name}: warning: the expectation {each.name} is violated by {count} rows.")

    def described(self, metrics: dict[str, float]) -> str:
        new, changed, deleted = (int(metrics[f"rows_{what}"]) for what in ("inserted", "updated", "deleted"))
        counts = f"{new} new, {changed} changed, {deleted} deleted" if self.config.unique_key else f"{new} appended"
        return counts + remarks(metrics)

    def _query(self, session: Session) -> None:
        if self.continuous:
            self.run = self.run.model_copy(update={"reference_timestamp": datetime.now(timezone.utc)})
        query = Query(Sink(replace(self.lake, session=session), self.model, self.config, self.run))
        self.run = self.run.model_copy(update={"full_refresh": False, "confirm_repair": []})
        if self._sink_id == query.sink.table.id:
            self._take_new_batches(query)
        else:
            self._sink_id, self._seen = query.sink.table.id, query.sink_state.version
            self._log_missed_batches(query.sink.table.location)
        with query.explained():
            is_behind = query.source.waiting_since(query.position) is not None
        if is_behind or self.continuous:
            self._run_to_its_end(query)
        if not self.continuous:
            query.settle()
            query.sink.maintain(query.schema)

    def _run_to_its_end(self, query: Query) -> None:
        try:
            query.start(continuous=self.continuous, take_over=self.take_over, new_checkpoint=self._new_checkpoint)
            self.started(query)
            self._await(query)
        finally:
            self._may_heal = self._may_heal or query.resumed
            with suppress(EngineError):
                query.stop()
                self._take_new_batches(query)

    def _await(self, query: Query) -> None:
        began, done = time.monotonic(), -1
        while query.is_active():
            if not self.watch(query):
                return
            if (now := query.batches_done()) != done:
                done = now
                self._take_new_batches(query)
            if self.continuous and time.monotonic() - began > RENEWAL.total_seconds():
                raise RestartQuery("it is a day old")
        # A query that was stopped from outside looks like one that has finished, but for what it left unread.
        self._take_new_batches(query)
        if self.continuous:
            raise SupersededByOtherRun
        if not query.source.has_reached(query.position):
            # Spark may also have seen a file before it was complete, and will not look at it again.
            self.take_over = False
            raise RestartQuery("it stopped short of the end", new_checkpoint=not isinstance(query.source, DeltaSource))

    def _take_new_batches(self, query: Query) -> None:
        history = commits(query.lake, query.sink.table.location)
        since = list(itertools.takewhile(lambda commit: commit.version > self._seen, history))
        self._seen = since[0].version if since else self._seen
        for batch in self._batches_among(since):
            self._log(batch)
            if batch.commit.version > query.sink_state.version:
                query.position = batch.metadata.position
            self.committed(batch)

    def _log_missed_batches(self, location: str) -> None:
        recent = itertools.islice(commits(self.lake, location), _LOOK_BACK)
        batches = self._batches_among([commit for commit in recent if commit.version <= self._seen])
        logged = LoadsLog(self.lake, self.model.relation.namespace).holds([batch.metadata.load_id for batch in batches])
        for batch in batches:
            if batch.metadata.load_id not in logged:
                self._log(batch)

    def _batches_among(self, history: list[Commit]) -> list[StreamBatch]:
        """Oldest first."""
        found = ((BatchCommitMetadata.of(commit, self.model.relation), commit) for commit in reversed(history))
        return [StreamBatch(metadata, commit) for metadata, commit in found if metadata]

    def _log(self, batch: StreamBatch) -> None:
        record, metadata = self._stream.new_record(), batch.metadata
        record.run = record.run.model_copy(update=metadata.model_dump(include={"run_id", "attempt", "target"}))
        record.started, record.ended = datetime.fromtimestamp(metadata.started, timezone.utc), batch.commit.time
        record.fingerprint, record.version = metadata.fingerprint, batch.commit.version
        record.state, record.metrics = OK, batch.metrics
        record.message = f"batch {metadata.position.batch}: {self.described(record.metrics)}"
        # Its seq is 0, because it has no place in the sequence of the table's loads.
        record.metadata = Progress(seq=-1).next_load(
            None,
            record.run,
            load_id=metadata.load_id,
            reference_timestamp=record.started,
            fingerprint=metadata.fingerprint,
            inputs={"stream": metadata.position.model_dump(mode="json", exclude_defaults=True)},
            counts=asdict(batch.counts),
        )
        self.lake.record(record)
        self._stream.lineage(record, self.config.sink_of(self.model.relation)).end()
