"""A stream's batch function. The client has written its statements; this runs them, each batch in one commit.

Whatever it did not expect ends the query. The client then looks at source and sink afresh, and starts another.
"""

from __future__ import annotations

import json
import random
import re
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyspark.errors import PySparkException
from pyspark.sql.functions import lit

from dbt_smartlake.worker.commits import (
    CONFLICTS,
    MERGE_WRITES_VECTORS,
    REWRITTEN_BYTES,
    TXN_APP_ID,
    TXN_VERSION,
    USER_METADATA,
)
from dbt_smartlake.worker.delta_log import WatchedTable

#: The key of a stream's own part of a commit's userMetadata.
METADATA_KEY = "smartlake_stream"
#: Session settings: why the query ended, and a value that the client keeps changing while it lives.
ENDED, HEARTBEAT = "smartlake.stream.ended", "smartlake.stream.heartbeat"
#: Likewise: a batch asks the client to put its files' rows into the view ARRIVED, and is told its position.
QUESTION, ANSWER, ARRIVED = "smartlake.stream.question", "smartlake.stream.answer", "smartlake_stream_arrived"
RESTART, NEW_CHECKPOINT, REFUSED, FAILED = "again", "new checkpoint", "refused", "failed"
#: Views of a batch: the source's rows, and what they do to the sink.
BATCH, CHANGES = "smartlake_stream_batch", "smartlake_stream_changes"
#: Under row checks: the model's rows with what each breaks, and the rows of its files that have bad values.
SCREENED, BAD_ROWS = "smartlake_stream_screened", "smartlake_stream_bad_rows"
#: Under quarantine: the rows that the batch has staged.
STAGED = "smartlake_stream_staged"
#: For a batch that deletes, a view of the whole source as the batch leaves it.
WHOLE = "smartlake_stream_whole"
#: ORDER is STEP times the row's source version or its file's time, plus the kind of the change.
ORDER, FILE, GONE = "_smartlake_order", "_smartlake_file", "_smartlake_gone"
#: A REREAD row was loaded before. It only comes to outrank an older row of its key.
DELETED, BEFORE, PUT, REREAD, STEP = 0, 1, 2, 3, 4
#: Followed by a stream's name: the sink's property that is its saved offset.
OFFSET_PREFIX = "smartlake.stream."

_LOG_ACTIONS = "add STRUCT<path: STRING>, remove STRUCT<path: STRING>, commitInfo STRUCT<operation: STRING>"
_ATTEMPTS, _BROADCAST_ROWS = 50, 50_000
_SECONDS_WITHOUT_CLIENT, _SECONDS_FOR_AN_ANSWER = 30, 900


def rewrites_history(operation: str) -> bool:
    return operation in ("RESTORE", "CLONE") or "REPLACE TABLE" in operation


def batch_metadata_in(user_metadata: str | None, stream: str) -> dict[str, Any] | None:
    try:
        metadata: dict[str, Any] = json.loads(user_metadata or "null")[METADATA_KEY]
        return metadata if metadata["stream"] == stream else None
    except (ValueError, TypeError, KeyError):
        return None


def streams_of(properties: Mapping[str, str]) -> list[str]:
    return sorted(key.removeprefix(OFFSET_PREFIX) for key in properties if key.startswith(OFFSET_PREFIX))


def row_keepers(properties: Mapping[str, str], besides: str) -> list[str]:
    """The sink's other streams whose rows must stay for as long as their sources have them."""
    others = (stream for stream in streams_of(properties) if stream != besides)
    return [stream for stream in others if json.loads(properties[OFFSET_PREFIX + stream]).get("keeps_rows")]


class _Ended(Exception):
    """Its arguments are how the query ends, and what the client needs to explain that."""


@dataclass
class BatchSource:
    """Makes a batch's rows of those that Spark hands over."""

    #: None for files.
    table: WatchedTable | None = None
    #: For a change feed: the select list over its rows, which ends with ORDER.
    feed: list[str] = field(default_factory=list)
    #: Without one: whether rows take their order from their file's commit, or for files from its time.
    ordered: bool = False

    def read(
        self, rows: Any, batch: int, offsets: Callable[[], str], last: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """The checkpointed rows that the sink lacks, and how they move its position."""
        spark = rows.sparkSession
        if self.table is None:
            if batch == last["batch"]:
                return rows, {}
            moved = _ask(spark, [batch, rows.count()])
            return self._by_file_time(spark.table(ARRIVED).localCheckpoint()), moved
        offset = json.loads(offsets().splitlines()[-1])
        if self.table.detail(spark)["id"] != last["source"]:
            raise _Ended(RESTART, "its source was rebuilt")
        version, snapshot = offset["reservoirVersion"], offset["isStartingVersion"]
        split = snapshot or offset["index"] >= 0
        if self.feed:
            rows = self._whole_commits(rows, version, split, snapshot, last["version"])
            return rows.localCheckpoint(), {"offset": offset, "version": version - (not split)}
        moved = {"offset": offset, "version": None if snapshot else version - 1, "split": split}
        return self._by_commit(rows.localCheckpoint(), last["version"], version - (not split)), moved

    def whole(self, spark: Any, version: int) -> Any:
        """The table's rows at that version, with the columns that it has now."""
        assert self.table
        then = spark.read.options(versionAsOf=version).table(self.table.name)
        return spark.table(self.table.name).limit(0).unionByName(then, allowMissingColumns=True)

    def _whole_commits(self, rows: Any, version: int, split: bool, snapshot: bool, done: int | None) -> Any:
        """Spark may end a batch between the new rows of an overwrite and its deletes, which would then take them."""
        done = -1 if done is None else done
        rows = rows.where(f"{ORDER} DIV {STEP} > {done} AND {ORDER} DIV {STEP} < {version}")
        if not split or version <= done:
            return rows
        assert self.table
        reader, name = rows.sparkSession.read, self.table.name
        if snapshot:
            whole = reader.options(versionAsOf=version).table(name)
            return whole.selectExpr(*self.feed[:-1], f"{version * STEP + PUT}L AS {ORDER}")
        whole = reader.options(readChangeFeed=True, startingVersion=version, endingVersion=version).table(name)
        return rows.union(whole.selectExpr(*self.feed))

    def _by_commit(self, rows: Any, done: int | None, version: int) -> Any:
        """Without a change feed, only the commit that added its file tells a later row from an earlier."""
        if not (self.ordered and self.table) or version <= (0 if done is None else done + 1):
            return rows
        log = _no_glob(f"{self.table.location}/_delta_log")
        names = ["[0-9]" * 20] if done is None else [f"{each:020}" for each in range(done + 1, version + 1)]
        reader = rows.sparkSession.read.schema(_LOG_ACTIONS)
        actions = reader.json([f"{log}/{name}.json" for name in names]).selectExpr(
            "*",
            "CAST(left(_metadata.file_name, 20) AS LONG) AS version",
            "regexp_replace(_metadata.file_path, '_delta_log/[^/]*$', '') AS root",
        )
        actions = actions.where(f"version <= {version}")
        if done is None:
            # The first batch reads the files that are there. Those of a rewrite hold rows of any age before it.
            moved = "remove IS NOT NULL OR commitInfo.operation = 'RESTORE'"
            rewritten = actions.where(moved).selectExpr("coalesce(max(version), -1)").collect()[0][0]
            actions = actions.where(f"version > {rewritten}")
        file = _decoded("IF(add.path RLIKE '^([^:/]+:)?/', add.path, concat(root, add.path))")
        added = actions.where("add IS NOT NULL").selectExpr(f"{file} AS {FILE}", "version")
        return _placed(rows, added.groupBy(FILE).agg({"version": "min"}).toDF(FILE, "_smartlake_place"))

    def _by_file_time(self, rows: Any) -> Any:
        uris = [row[0] for row in rows.select(FILE).distinct().collect()] if self.ordered else []
        if len(uris) < 2:
            return rows
        reader = rows.sparkSession.read.format("binaryFile").option("recursiveFileLookup", True)
        files = reader.load([_no_glob(unquote(uri)) for uri in uris])
        place = "dense_rank() OVER (ORDER BY modificationTime) AS _smartlake_place"
        return _placed(rows, files.selectExpr(f"{_decoded('_metadata.file_path')} AS {FILE}", place))


def _placed(rows: Any, places: Any) -> Any:
    """The rows in the order of their files. Those whose file has no place come first, and tie."""
    rows = rows.selectExpr(f"* EXCEPT ({FILE})", f"{_decoded(FILE)} AS {FILE}")
    order = f"{STEP}L * coalesce(_smartlake_place, 0) + {ORDER} AS {ORDER}"
    placed = rows.join(places.hint("broadcast"), FILE, "left")
    return placed.selectExpr(f"* EXCEPT ({ORDER}, _smartlake_place)", order).localCheckpoint()


def _decoded(uri: str) -> str:
    """SQL for a URI's path. Writers differ in what they escape."""
    return f"url_decode(replace(regexp_replace({uri}, '^[^:/]+:(//[^/]*)?', ''), '+', '%2B'))"


def _no_glob(path: str) -> str:
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", path)


def _ask(spark: Any, question: list[int]) -> dict[str, Any]:
    spark.conf.set(QUESTION, json.dumps(question))
    deadline = time.monotonic() + _SECONDS_FOR_AN_ANSWER
    while time.monotonic() < deadline:
        asked, answer = json.loads(spark.conf.get(ANSWER, None) or "[null, null]")
        if asked == question:
            return dict(answer)
        time.sleep(0.05)
    raise _Ended(RESTART, "its client did not answer")


@dataclass
class BatchQuarantine:
    #: A query for the rows to set aside, and the folder in which they wait for the commit.
    rows: str
    folder: str
    #: Inserts STAGED into the quarantine table.
    publish: str

    def stage(self, spark: Any, metadata: dict[str, Any]) -> None:
        """It replaces those of earlier batches, which have been published."""
        tags = {f"smartlake_{key}": lit(metadata[key]) for key in ("run_id", "load_id")}
        staged = spark.sql(self.rows).withColumns(tags).localCheckpoint()
        staged.createOrReplaceTempView(STAGED)
        staged.write.parquet(self.folder, mode="overwrite")

    def release(self, spark: Any, metadata: dict[str, Any]) -> None:
        spark.conf.set(TXN_APP_ID, f"smartlake-{metadata['load_id']}")
        spark.conf.set(TXN_VERSION, 1)
        spark.sql(self.publish)
        for key in (TXN_APP_ID, TXN_VERSION):
            spark.conf.unset(key)


@dataclass
class BatchStatements:
    #: A query for what the batch does to the sink, and the statement that does it.
    changes: str
    write: str
    #: Commits without writing a row.
    no_write: str
    #: Queries that refuse the batch if they give a row, by name.
    checks: dict[str, str]
    #: Where a batch may delete keys: the changes again, with the rows that the source still has in place of deletes.
    revised: str | None = None
    #: More checks for such a batch, by the stream that must not lose a row. Every such stream of the sink is here.
    delete_checks: dict[str, str] = field(default_factory=dict)
    #: A query for one row of further metrics.
    tallies: str | None = None
    #: Queries that come first. Each is checkpointed as SCREENED.
    screening: list[str] = field(default_factory=list)
    quarantine: BatchQuarantine | None = None


@dataclass
class BatchWriter:
    source: BatchSource
    sink: WatchedTable
    #: Properties of the sink, with the values that they must keep for the query to go on.
    expected: dict[str, str | None]
    #: The sink's version when it was last looked at.
    seen: int
    #: The metadata of the stream's last batch, or what stands for one.
    metadata: dict[str, Any]
    #: As Spark names it, and its path if it is on the driver's disk.
    checkpoint: str
    checkpoint_folder: Path | None
    parallelism: int
    sql: BatchStatements
    #: Whether it is ours to say if a MERGE writes deletion vectors.
    chooses_vectors: bool
    #: Whether it is worth preparing for a next batch that scans the sink.
    scans_sink_again: bool
    #: As `spark.sql` for a query, which it does not analyse before it is run.
    lazy_sql: Callable[[Any, str], Any]
    _heartbeat: tuple[str | None, float] = (None, 0)
    #: Whether the last batch had deletes, for which it scanned the source.
    _has_revised: bool = False

    def __call__(self, rows: Any, batch: int) -> None:
        spark = rows.sparkSession
        try:
            self._check_that_the_client_lives(spark)
            self._load(spark, rows, batch)
        except (_Ended, PySparkException) as error:
            # The query's own error would bury this in Python's traceback and the JVM's.
            spark.conf.set(ENDED, json.dumps(error.args if isinstance(error, _Ended) else [FAILED, str(error)]))
            raise

    def _check_that_the_client_lives(self, spark: Any) -> None:
        heartbeat = spark.conf.get(HEARTBEAT, "")
        if heartbeat != self._heartbeat[0]:
            self._heartbeat = (heartbeat, time.monotonic())
        elif time.monotonic() - self._heartbeat[1] > _SECONDS_WITHOUT_CLIENT:
            raise _Ended(RESTART, "its client did not answer")

    def _load(self, spark: Any, rows: Any, batch: int) -> None:
        started, last = time.time(), self.metadata["position"]
        if self._has_revised and self.source.table:
            self.source.table.read_ahead(spark)
        rows, moved = self.source.read(rows, batch, lambda: self._offsets(spark, batch), last)
        position = {**last, **moved, "batch": batch}
        if position == last:  # It was committed, and the query ended before Spark had noted that.
            return
        if batch != last["batch"] + 1:
            raise _Ended(NEW_CHECKPOINT, "its checkpoint does not match the sink")
        rows = rows.coalesce(1) if self.parallelism == 1 else rows.repartition(self.parallelism)
        rows.createOrReplaceTempView(BATCH)
        for query in self.sql.screening:
            self.lazy_sql(spark, query).localCheckpoint().createOrReplaceTempView(SCREENED)
        read, changed, gone = self._work_out(spark, self.sql.changes)
        tallies = self.lazy_sql(spark, self.sql.tallies).collect()[0].asDict() if self.sql.tallies else {}
        read += tallies.get("violations.bad_value", 0)
        checks = self.sql.checks
        self._has_revised = bool(gone)
        if gone and self.sql.revised:
            self.source.whole(spark, position["version"]).createOrReplaceTempView(WHOLE)
            self._work_out(spark, self.sql.revised)
            checks = {**checks, **self.sql.delete_checks}
        for name, query in checks.items() if read else ():
            if found := self.lazy_sql(spark, query).collect():
                raise _Ended(REFUSED, name, [row.asDict(recursive=True) for row in found])
        own = {"load_id": uuid.uuid4().hex, "started": started, "rows_read": read, "position": position}
        metadata = {**self.metadata, **own, "metrics": tallies, "seq": self.metadata["seq"] + 1}
        quarantine = self.sql.quarantine if tallies.get("rows_quarantined") else None
        if quarantine:
            quarantine.stage(spark, metadata)
        self._commit(spark, self.sql.write if changed else self.sql.no_write, metadata)
        if quarantine:
            quarantine.release(spark, metadata)
        if self.scans_sink_again:
            self.sink.read_ahead(spark)

    def _offsets(self, spark: Any, batch: int) -> str:
        if self.checkpoint_folder:
            return (self.checkpoint_folder / "offsets" / str(batch)).read_text(encoding="utf-8")
        return str(spark.read.text(f"{self.checkpoint}/offsets/{batch}", wholetext=True).collect()[0][0])

    def _work_out(self, spark: Any, query: str) -> tuple[int, int, int]:
        """Checkpoint the changes. Counts the rows read, the changes, and the deletes among them."""
        changes = self.lazy_sql(spark, query).localCheckpoint()
        changes.createOrReplaceTempView(CHANGES)
        counts = f"(SELECT count(*) FROM {BATCH}), count(*), count_if({GONE if self.sql.revised else 'FALSE'})"
        read, changed, gone = self.lazy_sql(spark, f"SELECT {counts} FROM {CHANGES}").collect()[0]
        if changed <= _BROADCAST_ROWS:  # Spark knows no size of checkpointed rows, and would shuffle the whole sink.
            changes.hint("broadcast").createOrReplaceTempView(CHANGES)
        return read, changed, gone

    def _commit(self, spark: Any, statement: str, metadata: dict[str, Any]) -> None:
        self._look(spark, metadata)
        for attempt in range(_ATTEMPTS):
            detail = self.sink.detail(spark)
            found = {**detail["properties"], "": detail["id"]}
            if any(found.get(key) != value for key, value in self.expected.items()):
                raise _Ended(RESTART, "its sink has changed")
            if self.sql.revised and row_keepers(found, metadata["stream"]) != sorted(self.sql.delete_checks):
                raise _Ended(RESTART, "the other streams of its sink have changed")
            if self.chooses_vectors:
                spark.conf.set(MERGE_WRITES_VECTORS, detail["sizeInBytes"] > REWRITTEN_BYTES)
            conflict = self._try(spark, statement, {**metadata, "after": self.seen})
            if self._look(spark, metadata):
                self.metadata = metadata
                return
            if not conflict:
                # Delta remembers a transaction version that log cleanup took from history. None exceeds the table's.
                metadata = {**metadata, "seq": max(metadata["seq"], self.seen) + 2}
            time.sleep(random.uniform(0, min(5, 0.2 * attempt)))
        raise _Ended(FAILED, f"Other writers got to the sink first, {_ATTEMPTS} times in a row.")

    def _try(self, spark: Any, statement: str, metadata: dict[str, Any]) -> bool:
        """Whether it lost to another writer."""
        spark.conf.set(USER_METADATA, json.dumps({METADATA_KEY: metadata}))
        spark.conf.set(TXN_APP_ID, f"smartlake-stream-{metadata['stream']}")
        spark.conf.set(TXN_VERSION, metadata["seq"])
        conflict = False
        try:
            spark.sql(statement)
        except PySparkException as error:
            # After any other error the statement may still be running, and must keep its settings.
            if not any(f"[{condition}" in str(error) for condition in CONFLICTS):
                raise
            conflict = True
        for key in (USER_METADATA, TXN_APP_ID, TXN_VERSION):
            spark.conf.unset(key)
        return conflict

    def _look(self, spark: Any, metadata: dict[str, Any]) -> bool:
        """Whether the sink's new commits hold this batch. Delta skips a late write without a word."""
        commits, ours = self.sink.commits_after(spark, self.seen), False
        for _, operation, user_metadata in (commit for commit in commits if commit[0] > self.seen):
            found = batch_metadata_in(user_metadata, metadata["stream"])
            if rewrites_history(operation):
                raise _Ended(RESTART, "its sink was restored or replaced")
            if found and found["load_id"] != metadata["load_id"]:
                raise _Ended(RESTART, "another run of it committed first")
            ours = ours or found is not None
        self.seen = commits[0][0]
        return ours
