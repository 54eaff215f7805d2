"""What a stream reads. A Delta table is here; files and topics have modules of their own."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.config.materializations.stream import StreamConfig
from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.delta.table.snapshot import watched
from dbt_smartlake.errors import ConfigError, SparkError
from dbt_smartlake.materializations.stream.offsets import SourceOffset
from dbt_smartlake.pipeline.model import Model
from dbt_smartlake.sources.snapshot import digest
from dbt_smartlake.sources.table import DeltaInput
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import quote
from dbt_smartlake.sql.rewrite import replace_relations, without_terminator
from dbt_smartlake.worker import stream as worker
from dbt_smartlake.worker.delta_log import WatchedTable
from dbt_smartlake.worker.stream import BEFORE, DELETED, FILE, ORDER, PUT, STEP

_ENABLED = "delta.enableChangeDataFeed"
_ALL_FILES = str(2**31 - 1)
_STARTS = ("startingversion", "startingtimestamp")
_KIND = f"CASE _change_type WHEN 'delete' THEN {DELETED} WHEN 'update_preimage' THEN {BEFORE} ELSE {PUT} END"
_GONE = ("FILE_NOT_EXIST", "FileNotFoundException", "DELTA_MISSING_", "DELTA_UNSUPPORTED_TIME_TRAVEL", "TRUNCATED")


def model_over(model: Model, rows: str) -> str:
    """The model's query, with `rows` in place of its source."""
    source = model.inputs[0].relation.key
    return replace_relations(without_terminator(model.code), lambda name: rows if name.key == source else None)


class RestartQuery(Exception):
    """The query has ended over something that the next one can deal with."""

    def __init__(self, reason: str, new_checkpoint: bool = False) -> None:
        super().__init__(reason)
        self.new_checkpoint = new_checkpoint


class ResyncRequired(Exception):
    """The source no longer tells all that has changed since the stream's position."""


class StreamSource(abc.ABC):
    name: str
    #: As offsets name it.
    id: str
    schema: T.StructType
    #: How a stored view can read it, if one can.
    relation: str | None = None
    #: Whether it tells of updates and deletes.
    has_feed = False
    #: Whether a new stream passes over what is there. That must be settled once, and not at each run.
    begins_now = False
    #: A checkpoint is good for one way of reading only.
    reading: str

    @property
    def bad_rows_schema(self) -> T.StructType:
        """The columns of BAD_ROWS that the quarantine keeps."""
        return self.schema

    @abc.abstractmethod
    def present(self) -> SourceOffset:
        """The position of a sink that has everything."""

    @abc.abstractmethod
    def waiting_since(self, position: SourceOffset) -> float | None:
        """The time of the oldest change that the sink lacks now, if there is one. Raises `ResyncRequired`."""

    @abc.abstractmethod
    def stream(self, position: SourceOffset) -> tuple[DataFrame, worker.BatchSource]:
        """Its columns, then ORDER and perhaps FILE; and what finishes each batch on the server."""

    def restart(self, position: SourceOffset) -> SourceOffset:
        """The same position, for a query without a checkpoint."""
        return position

    def was_rewritten(self, position: SourceOffset) -> bool:
        """Whether it has a change that a query from the old checkpoint would not notice."""
        return False

    @abc.abstractmethod
    def has_reached(self, position: SourceOffset) -> bool:
        """False if the sink is known to lack something that the source had when it was opened."""

    def check_identity(self) -> None:  # noqa: B027
        """Raises `RestartQuery` if it was dropped and made again, for which Spark would wait in silence."""

    def explain(self, error: SparkError, position: SourceOffset) -> None:  # noqa: B027
        """Raises `ResyncRequired` if that is what the query's error means."""


class AskedSource(StreamSource):
    """Spark's query only says that something has come, and each batch asks the client for its rows."""

    @abc.abstractmethod
    def answer(self, count: int, position: SourceOffset) -> dict[str, Any]:
        """Puts them into the view ARRIVED, and says how they move the position. Spark has seen `count` arrivals."""

    def _has_other_columns(self, arrived: T.StructType) -> bool:
        return any(not (old := find(self.schema, each.name)) or old.dataType != each.dataType for each in arrived)


class DeltaSource(StreamSource):
    def __init__(self, table: DeltaInput, config: StreamConfig) -> None:
        if table.travels:
            raise ConfigError(
                f"{table.source.name} is fixed to one version by its options, so it has nothing to follow."
            )
        self._table, self._config = table, config
        self.name, self.id, self.relation, self.schema = table.source.name, table.id, table.table, table.schema()
        self._watched = WatchedTable(table.table, table.location)
        if table.table == table.source.relation.sql:
            self._watched = watched(table.lake, table.source.relation, table.location)
        self.has_feed = table.properties.get(_ENABLED, "").lower() == "true"
        self.begins_now = config.reader_options.get("startingversion", "").lower() == "latest"
        self.reading = digest([self.has_feed, table.location])

    def present(self) -> SourceOffset:
        return SourceOffset(source=self.id, version=self._table.version)

    def waiting_since(self, position: SourceOffset) -> float | None:
        unread = self._unread(position)
        return unread[-1].time.timestamp() if unread else None

    def restart(self, position: SourceOffset) -> SourceOffset:
        if position.split and not self._config.unique_key:
            raise ResyncRequired(f"The stream's checkpoint was lost in the middle of a commit of {self.name}.")
        return position.model_copy(update={"start": self._next_version(position), "split": False})

    def has_reached(self, position: SourceOffset) -> bool:
        if position.version is None:
            return not position.split
        return all(commit.version > self._table.version for commit in self._unread(position))

    def stream(self, position: SourceOffset) -> tuple[DataFrame, worker.BatchSource]:
        columns = [quote(name) for name in self.schema.names]
        reader = self._table.lake.session.spark.readStream.options(**self._options(position))
        rows: DataFrame = reader.table(self._table.table)
        if self.has_feed:
            columns.append(f"_commit_version * {STEP} + {_KIND} AS {ORDER}")
            return rows.selectExpr(*columns), worker.BatchSource(self._watched, feed=columns)
        rows = rows.selectExpr(*columns, f"{PUT}L AS {ORDER}", f"input_file_name() AS {FILE}")
        return rows, worker.BatchSource(self._watched, ordered=bool(self._config.unique_key))

    def check_identity(self) -> None:
        with spark_errors():
            if self._watched.detail(self._table.lake.session.spark)["id"] != self.id:
                raise RestartQuery("its source was rebuilt")

    def explain(self, error: SparkError, position: SourceOffset) -> None:
        text, version = f"{error}\n{error.detail}", self._next_version(position) or 0
        if "DELTA_SOURCE_IGNORE_DELETE" in text or "DELTA_SOURCE_TABLE_IGNORE_CHANGES" in text:
            raise ResyncRequired(
                f"Rows of {self.name} were updated or deleted in version {version} or later, and it has no change "
                f"feed to say which. Set its table property {_ENABLED} to true."
            )
        if position.version is not None and any(sign in text for sign in _GONE):
            raise ResyncRequired(f"The changes of {self.name} from version {version} on were vacuumed or not recorded.")
        if "DELTA_STREAMING_INCOMPATIBLE_SCHEMA" in text or "DELTA_SCHEMA_CHANGED" in text:
            raise ResyncRequired(
                f"A column of {self.name} was dropped, renamed or retyped in version {version} or later."
            )

    def _options(self, position: SourceOffset) -> Mapping[str, str]:
        external, given = self._table.source.external, self._config.reader_options
        options = {
            "maxfilespertrigger": _ALL_FILES,
            "ignoredeletes": str(self._config.ignore_delete and not self.has_feed).lower(),
            **{key.lower(): value for key, value in (external.options if external else {}).items()},
            **given,
            "readchangefeed": str(self.has_feed).lower(),
        }
        if self._config.unique_key and not self.has_feed:
            # Spark would split a commit, or the first read, by file, and a later batch always wins.
            options["maxfilespertrigger"] = _ALL_FILES
            options.pop("maxbytespertrigger", None)
        if position.start is None:
            return options
        return {**{key: options[key] for key in options if key not in _STARTS}, "startingversion": str(position.start)}

    def _next_version(self, position: SourceOffset) -> int | None:
        """Commits that change no row are passed over: they may be past retention, or from before the feed."""
        if position.version is None:
            return None
        unread = self._unread(position)
        return unread[-1].version if unread else max(self._table.version, position.version) + 1

    def _unread(self, position: SourceOffset) -> list[Commit]:
        """Newest first. For a stream at its beginning, the source's newest commit stands for all."""
        if position.source != self.id:
            raise ResyncRequired(f"{self.name} was rebuilt, or is not the source that the stream has read so far.")
        if (done := position.version) is None:
            return [next(self._table.commits())]
        history = commits(self._table.lake, self._table.log)
        since = list(itertools.takewhile(lambda commit: commit.version >= done, history))
        if not since:
            raise ResyncRequired(f"{self.name} was rebuilt, so its changes cannot be followed.")
        if since[-1].version > done + 1:
            raise ResyncRequired(f"Version {done + 1} of {self.name} is no longer in its log.")
        return [commit for commit in since if commit.version > done and commit.changes_data]
