"""A Spark Connect session, with errors fit for users and a way back to a clean state."""

from __future__ import annotations

import logging
import re
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, cast

from dbt_smartlake.config.job_variables import WHY_DENIED, ci_schema, confines_code
from dbt_smartlake.engine.installation import import_client
from dbt_smartlake.errors import CheckpointLost, EngineError, SmartlakeError, SparkError
from dbt_smartlake.spark import _compat
from dbt_smartlake.spark.activity import Activity
from dbt_smartlake.spark.confinement import check_statement, confine

if TYPE_CHECKING:
    import pyarrow
    from pyspark.sql import DataFrame
    from pyspark.sql.connect.session import SparkSession
    from pyspark.sql.types import DataType

_CHECKPOINT_LOST = "CHECKPOINT_RDD_BLOCK_ID_NOT_FOUND"
#: Spark ends a session that it has not heard from, by default after an hour.
KEEP_ALIVE_SECONDS = 60.0
SHUFFLE_PARTITIONS = "spark.sql.shuffle.partitions"
_REDACTION = "spark.sql.redaction.string.regex"
_FULL = (
    "Free some space where the table lies, and in Spark's temporary folder (TMPDIR, or spark.local.dir). "
    "No load is ever half written, so then run the command again."
)
_READ_ONLY = "Make that folder readable and writable for the user that Spark runs as, and run the command again."
#: By a part of Spark's message, where that does not say what to do.
_REMEDIES = {
    'No FileSystem for scheme "s3"': "Write s3a:// in place of s3://.",
    "S3AFileSystem not found": "Add org.apache.hadoop:hadoop-aws:3.5.0 to maven_packages, or to the `remote` server.",
    "fs.s3a.auth.No": "Give the bucket's key and secret in the storage_options of its connection.",
    "No space left on device": _FULL,
    "Disk quota exceeded": _FULL,
    "Read-only file system": _READ_ONLY,
    "Permission denied": _READ_ONLY,
    "Mkdirs failed to create": _READ_ONLY,
    "DELTA_CANNOT_CREATE_LOG_PATH": f"{_READ_ONLY} If it is, its disk may be full.",
    "out of bounds for length 16000000": "A cell of that file passes the limit of 16,000,000 characters, or a quote is "
    "left open. Correct it, or set maxCharsPerColumn in the source's options.",
    "INVALID_HANDLE.SESSION_": "Spark has ended this session, as it does after a restart or a long time without "
    "contact. No load is ever half written, so run the command again.",
    "Cannot find catalog plugin class": "Add Unity Catalog's Spark connector to the `remote` server's --packages.",
    "MISSING_CATALOG_ABILITY": "Views in Unity Catalog need Spark 4.2, and functions need database: spark_catalog.",
    "Unsupported URI scheme: s3a": "Unity Catalog takes s3:// in place of s3a://.",
    "unitycatalog.client.ApiException": "Check that the server in unity_catalog runs and has a catalog of this name, "
    "and that the token may use it.",
    "SessionHiveMetaStoreClient": "If the profile has a hive_metastore, check that it runs, and its address.",
    "Cannot run program": "If that is Python, set spark.pyspark.python in spark_conf to one that every worker has.",
}


@contextmanager
def spark_errors() -> Iterator[None]:
    """Turn pyspark's exceptions into ours, with the JVM stack and the query plan moved to `detail`."""
    try:
        yield
    except Exception as error:
        if ours := translated(error):
            raise ours from None
        raise


@contextmanager
def ignoring(*conditions: str) -> Iterator[None]:
    """As `spark_errors`, but the block ends without an error where Spark's has one of these conditions."""
    try:
        with spark_errors():
            yield
    except SparkError as error:
        if error.condition not in conditions:
            raise


def translated(error: BaseException) -> SmartlakeError | None:
    """None if it is not pyspark's."""
    from pyspark.errors import PySparkException

    if not isinstance(error, PySparkException):
        return None
    detail = str(error)
    if "RETRIES_EXCEEDED" in detail or "StatusCode.UNAVAILABLE" in detail:
        return EngineError(
            "The connection to Spark was lost or refused. No load is ever half written, so run the command again. "
            "If it fails again, read `smartlake engine logs`, or check the server that `remote` names."
        )
    return error_from_text(detail, error.getCondition())


def _went_unanswered(error: BaseException) -> bool:
    """Spark's own errors end a statement. One with a bare gRPC status may be a proxy's."""
    text = error.detail if isinstance(error, SparkError) else str(error)
    return isinstance(error, EngineError) or not isinstance(error, Exception) or "status = StatusCode." in text


def error_from_text(detail: str, condition: str | None = None) -> SparkError:
    if _CHECKPOINT_LOST in detail:
        lost = "Spark lost an executor that held rows of this step. No load is ever half written, so run it again."
        return CheckpointLost(lost, _CHECKPOINT_LOST, detail)
    message = detail.split("\n\nJVM stacktrace:")[0]
    message = re.split(r";\n(?='?[A-Z]\w+[ \n])", message)[0]
    message = re.sub(r"\n\s+at [\w$.<>/]+\(.*|\n\s+\.\.\. \d+ more|\n+Driver stacktrace:", "", message).strip()
    message = re.sub(r"^Job aborted due to stage failure: Task .*? executor \w+\): ", "", message)
    # A wrapper such as FAILED_READ_FILE says where; only its cause says what.
    causes = re.findall(r"^Caused by: [\w.$]+: (.+)", detail, flags=re.MULTILINE)
    for cause in [cause for cause in causes if cause.startswith("[")] + causes[-1:]:
        if cause[:1000] not in message:
            message += f"\nCause: {cause[:1000]}"
    remedies = {**_REMEDIES, "Permission denied": WHY_DENIED} if confines_code() and "Python" in message else _REMEDIES
    message += "".join(dict.fromkeys(f"\n{remedy}" for sign, remedy in remedies.items() if sign in message))
    named = re.search(r'\[([A-Z][A-Z_0-9.]+)\]|"error_code":"(\w+)"', message)  # The second is Unity Catalog's.
    return SparkError(message, condition or (named[1] or named[2] if named else None), detail)


def cancellation() -> SparkError:
    return SparkError("The run was cancelled.", "OPERATION_CANCELED")


def _keep_alive(session: Callable[[], SparkSession | None], closed: threading.Event) -> None:
    """While the session idles in a pool, waits for a lock, or its model copies files or computes on this machine."""
    while not closed.wait(KEEP_ALIVE_SECONDS) and (spark := session()):
        with suppress(Exception):  # If it is lost, its next statement says so.
            spark.conf.get(_REDACTION, None)
        del spark


class Session:
    """Used by one thread at a time; only `cancel` may come from another."""

    def __init__(self, url: str, settings: Mapping[str, str]) -> None:
        import_client()
        for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
            logging.getLogger(name).disabled = True
        #: Whether it may hold state that `reset` knows nothing of, as it does after user code.
        self.is_dirty = False
        self.activity = Activity()
        self._views: list[str] = []
        self._checkpoints: list[DataFrame] = []
        self._resetting: threading.Thread | None = None
        self._cancelled = False
        self._listeners: list[Callable[[str], None]] = []
        self._url, self._settings = url, settings
        self._redacted: set[str] = set()
        self._open_blocks, self._in_doubt = 0, False
        with spark_errors():
            self._spark: SparkSession | None = self._connect()

    @property
    def spark(self) -> SparkSession:
        """A new one after `settings` had to give the last one up."""
        if self._spark is None:
            with spark_errors():
                self._spark = self._connect()
        return self._spark

    def sql(self, statement: str) -> DataFrame:
        """Run a command now, or plan a query."""
        self._announce(statement)
        with spark_errors():
            return self.spark.sql(statement)

    def lazy_sql(self, statement: str) -> DataFrame:
        """For a statement whose result is asked for once. It saves the round trip in which `sql` analyses it."""
        self._announce(statement)
        return _compat.lazy_sql(self.spark, statement)

    def arrow(self, statement: str) -> pyarrow.Table:
        """The result as Arrow, where timestamps keep their zone."""
        with spark_errors():
            return _compat.to_arrow(self.lazy_sql(statement))

    def rows(self, statement: str) -> list[dict[str, Any]]:
        return cast("list[dict[str, Any]]", self.arrow(statement).to_pylist())

    def view(self, frame: DataFrame, hint: str) -> str:
        """Give `frame` a name for SQL, until the next `reset`."""
        name = f"smartlake_{re.sub(r'[^A-Za-z0-9]+', '_', hint)}_{uuid.uuid4().hex[:12]}"
        with spark_errors():
            frame.createOrReplaceTempView(name)
        self._views.append(name)
        return name

    def checkpoint(self, rows: DataFrame | str, hint: str) -> str:
        """Compute a frame or a query once and name the result, so that every later reader sees the same rows."""
        self.check_not_cancelled()
        frame = self.lazy_sql(rows) if isinstance(rows, str) else rows
        self.activate()
        with spark_errors():
            kept = frame.localCheckpoint()
        self._checkpoints.append(kept)
        return self.view(kept, hint)

    def activate(self) -> None:
        """Make this the thread's active session, which `localCheckpoint` and `udf` look for."""
        _compat.activate(self.spark)

    def parse_type(self, ddl: str) -> DataType:
        with spark_errors():
            return _compat.parse_type(self.spark, ddl)

    def setting(self, key: str) -> str | None:
        with spark_errors():
            return self.spark.conf.get(key, None)

    def shuffle_partitions(self) -> int | None:
        """None on a server that picks their number itself."""
        with spark_errors():
            usual = self.spark.conf.get(SHUFFLE_PARTITIONS) or ""
        return int(usual) if usual.isdigit() else None

    def configure(self, values: Mapping[str, str]) -> None:
        """Settings that last as long as the session."""
        with spark_errors():
            _compat.set_settings(self.spark, values)

    @contextmanager
    def settings(self, values: Mapping[str, str]) -> Iterator[None]:
        """Session settings that last for one block. Afterwards they are as before.

        A statement outlives an outage or a Ctrl-C, and Delta reads its commit metadata and txnVersion only as it
        commits. So they are never taken off a statement that may still run: the session is given up with them.
        """
        if not values:
            yield
            return
        with spark_errors():
            # Unset, they would have Spark's own defaults and not the server's.
            before = {key: old for key, old in _compat.get_settings(self.spark, values).items() if old is not None}
        with self._given_up_if_in_doubt():
            try:
                self.configure(values)
                yield
            except BaseException as error:
                self._in_doubt |= _went_unanswered(error)
                raise
            finally:
                if not self._in_doubt:
                    self._in_doubt = True  # Left on, a txnVersion would make Delta skip the session's next write.
                    with spark_errors():
                        _compat.unset_settings(self.spark, values)
                    self.configure(before)
                    self._in_doubt = False

    def redact(self, pattern: str) -> None:
        """Keep what matches out of the requests that the server's UI and event log show, besides what it hides."""
        if pattern not in self._redacted:
            own = self.setting(_REDACTION)
            self.configure({_REDACTION: f"(?:{pattern})|{own}" if own else pattern})
            self._redacted.add(pattern)

    @contextmanager
    def recording(self, log: Callable[[str], None]) -> Iterator[list[str]]:
        """Collect the block's statements, and pass each to `log` before it runs."""
        statements: list[str] = []
        before, self._listeners = self._listeners, [*self._listeners, log, statements.append]
        try:
            yield statements
        finally:
            self._listeners = before

    def cancel(self) -> None:
        """Stop the running statement, and refuse new ones."""
        self._cancelled = True
        if spark := self._spark:
            with suppress(SmartlakeError), spark_errors():
                spark.interruptAll()

    def held(self) -> tuple[int, int]:
        """How many views and checkpoints it has."""
        return len(self._views), len(self._checkpoints)

    def reset(self, keep: tuple[int, int] = (0, 0)) -> None:
        """Drop the views and checkpoints of the node that has finished, or those since `held` gave `keep`."""
        views, self._views = self._views[keep[0] :], self._views[: keep[0]]
        with spark_errors():
            for name in views:
                self.spark.catalog.dropTempView(name)
        del self._checkpoints[keep[1] :]

    def reset_meanwhile(self) -> None:
        """As `reset`, for a caller whose next load must not wait for it. A view that stays goes with the session."""

        def drop(spark: SparkSession, views: list[str], checkpoints: list[DataFrame]) -> None:
            with suppress(SmartlakeError), spark_errors():
                for name in views:
                    spark.catalog.dropTempView(name)
            checkpoints.clear()

        if self._spark and self._views:
            self._wait_for_reset()
            self._resetting = threading.Thread(target=drop, args=(self._spark, self._views, self._checkpoints))
            self._views, self._checkpoints = [], []
            self._resetting.start()

    def close(self) -> None:
        """If the server hears of this, it cancels the session's statements. It is no error if it does not."""
        self._closed.set()
        self._wait_for_reset()
        if self._spark:
            with suppress(SmartlakeError), spark_errors():
                self._spark.stop()
        self._checkpoints.clear()

    def check_not_cancelled(self) -> None:
        if self._cancelled:
            raise cancellation()

    def _wait_for_reset(self) -> None:
        if self._resetting:
            self._resetting.join()

    def _connect(self) -> SparkSession:
        spark, self._closed = _compat.connect(self._url, self._settings), threading.Event()
        if own := ci_schema():
            confine(spark, own)
        spark.registerProgressHandler(cast(Any, self.activity.hear))
        threading.Thread(target=_keep_alive, args=(weakref.ref(spark), self._closed), daemon=True).start()
        return spark

    @contextmanager
    def _given_up_if_in_doubt(self) -> Iterator[None]:
        """By the outermost block, so that nothing within it can run without its settings."""
        self._open_blocks += 1
        try:
            yield
        finally:
            self._open_blocks -= 1
            if self._in_doubt and not self._open_blocks:
                try:
                    self.close()
                finally:
                    self._spark, self._in_doubt = None, False
                    self._views, self._redacted = [], set()

    def _announce(self, statement: str) -> None:
        self.check_not_cancelled()
        if own := ci_schema():
            check_statement(statement, own)
        for listener in self._listeners:
            listener(statement)
