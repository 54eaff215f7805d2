"""A source of messages as an input: all that it still has, or those that a mode has picked."""

from __future__ import annotations

import abc
import copy
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Any, TypeVar

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.config.messages import DEBEZIUM, ENVELOPE, MessageSource
from dbt_smartlake.config.modes import MESSAGES_AT_ONCE
from dbt_smartlake.config.source import External
from dbt_smartlake.delta.schema.required_columns import declared_schema
from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.sources.files.source import FileInput, NoFiles
from dbt_smartlake.sources.files.text.reader import FILE_URI, MISFITS, PATH, path_of
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sources.messages import batch as decoding
from dbt_smartlake.sources.messages.batch import OP, UNDECODED_TEXT, UNSENT, Batch
from dbt_smartlake.sources.messages.broker import Broker, Topic
from dbt_smartlake.sources.messages.debezium import BEFORE, CHANGE_TYPES, Debezium
from dbt_smartlake.sources.messages.formats import Avro, Format, Json, Raw
from dbt_smartlake.sources.messages.offsets import OffsetsLost, starts_in
from dbt_smartlake.sources.snapshot import SourceSnapshot, digest
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import literal, quote, quote_all, select_list
from dbt_smartlake.storage.locations import no_glob

_FORMATS: dict[str, type[Format]] = {"raw": Raw, "json": Json, "avro": Avro, DEBEZIUM: Debezium}
_TYPES = ", ".join(f"{literal(op)}, {literal(name)}" for op, name in CHANGE_TYPES.items())
#: What Debezium's rows have besides, for a reader that does not follow their changes by key.
_CHANGE_COLUMNS = {
    "_change_type": f"map({_TYPES})[{OP}]",
    "_change_time": f"{ENVELOPE}.time",
    "_change_position": f"{ENVELOPE}.position",
    "_unsent_columns": UNSENT,
}
#: The messages of a sample, and those of a batch that is worth one.
_SAMPLE, _SAMPLED_FROM = 100, 20_000
M = TypeVar("M", bound="MessageInput")


class NoMessages(NoFiles):
    """Without a message, a source has no columns."""


class MessageInput(SourceSnapshot):
    def __init__(self, lake: Lake, source: Input, config: MessageSource, *, can_quarantine: bool) -> None:
        super().__init__(lake, source)
        self.config, self._is_lenient = config, can_quarantine and source.quarantines
        #: The columns that earlier loads have seen.
        self._known = T.StructType()
        self._starts: Sequence[int] = ()

    @cached_property
    def batch(self) -> Batch:
        lake, name = self.lake, self.source.name
        declared = declared_schema(lake.session, self.source.column_types, f"Source {name}")
        known = T.StructType([find(declared, field.name) or field for field in self._known])
        reader = _FORMATS[self.config.format](lake, self.config, declared, known)
        with self._explained():
            found = decoding.decode(reader, self._messages(reader), self._starts, name, self._sample())
        if found.bad and not self._is_lenient:
            raise decoding.refusal(found, reader, name)
        if not found.own.fields:
            if found.bad:
                raise decoding.refusal(found, reader, name)
            raise NoMessages(f"Source {name} has no messages yet, and so no columns. Declare them, or send a message.")
        return found

    def frame(self) -> DataFrame:
        return self.lake.session.sql(f"SELECT {self._shown()} FROM {self.batch.good} WHERE {OP} != '{BEFORE}'")

    def bad_rows(self) -> DataFrame | None:
        if not self._is_lenient:
            return None
        marks = quote_all([UNDECODED_TEXT, PATH])
        misfits = f"transform_values({MISFITS}, (name, text) -> coalesce({UNDECODED_TEXT}, text)) AS {MISFITS}"
        rows = f"{self.batch.view} WHERE size({MISFITS}) > 0 AND {OP} != '{BEFORE}'"
        return self.lake.session.sql(f"SELECT {self._shown()}, {marks}, {misfits} FROM {rows}")

    def bad_rows_schema(self) -> T.StructType:
        return T.StructType([*self.schema(), T.StructField(UNDECODED_TEXT, T.StringType())])

    def newest_change(self) -> datetime:
        if (newest := self._newest_time()) is None:
            raise NoMessages(f"Source {self.source.name} has no messages, so it has no time. Check what writes it.")
        return datetime.fromtimestamp(0, timezone.utc) + timedelta(milliseconds=newest)

    @abc.abstractmethod
    def next_after(self, position: Mapping[str, Any]) -> MessageInput:
        """With the columns that the next load from this position of `new_messages` would have."""

    @abc.abstractmethod
    def _newest_time(self) -> int | None:
        """In milliseconds."""

    @abc.abstractmethod
    def _messages(self, reader: Format) -> str:
        """A query as `Format.parsed` takes it."""

    def _sample(self) -> str | None:
        """Such a query for a few of them, if they are many."""
        return None

    def _explained(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _shown(self) -> str:
        more = _CHANGE_COLUMNS if self.config.format == DEBEZIUM and not self.source.is_followed else {}
        return select_list({name: quote(name) for name in self.batch.schema.names} | more)

    def _with(self: M, known: str | None, **changes: object) -> M:
        part = copy.copy(self)
        vars(part).pop("batch", None)
        vars(part).update(changes, _known=self.lake.session.parse_type(known) if known else T.StructType())
        return part


class TopicInput(MessageInput):
    def __init__(self, lake: Lake, source: Input, config: MessageSource, *, can_quarantine: bool) -> None:
        super().__init__(lake, source, config, can_quarantine=can_quarantine)
        self.broker = Broker(lake, config.connection or "")
        self.topic: Topic = self.broker.topic(config.topic or "")
        self._starts, self.ends = self.topic.earliest, self.topic.ends

    def following(self, starts: Sequence[int], most: int, known: str | None) -> TopicInput:
        """About that many messages from there on."""
        return self.between(starts, self.broker.ends_after(self.topic, starts, most), known)

    def also_since(self, time: int, known: str | None) -> TopicInput:
        """With the earlier messages that were sent from that time on, in milliseconds."""
        return self.between(list(map(min, self._starts, self.broker.starts_at(self.topic, time))), self.ends, known)

    def between(self, starts: Sequence[int], ends: Sequence[int], known: str | None) -> TopicInput:
        """`known` are the columns that earlier loads have seen, as a struct's type."""
        return self._with(known, _starts=starts, ends=ends)

    def again(self) -> TopicInput:
        """As the topic is now."""
        return self._with(None, topic=self.broker.topic(self.topic.name))

    def next_after(self, position: Mapping[str, Any]) -> TopicInput:
        """The messages of the next load, or if the topic has lost some, those with which it could go on."""
        try:
            starts = starts_in(self.topic, position)
        except OffsetsLost as lost:
            starts = lost.starts
        return self.following(starts, MESSAGES_AT_ONCE, position.get("columns"))

    def stamp(self) -> str | None:
        return digest([self.config.model_dump(), self.source.column_types, self.topic.id, self.topic.ends])

    def _newest_time(self) -> int | None:
        return self.broker.newest_time(self.topic)

    def _messages(self, reader: Format) -> str:
        ranges = zip(self.topic.earliest, self._starts, self.ends, strict=True)
        starts = [start - (reader.looks_back and first < start < end) for first, start, end in ranges]
        return self._read(starts, self.ends)

    def _sample(self) -> str | None:
        counts = [end - start for start, end in zip(self._starts, self.ends, strict=True)]
        if self.config.format != DEBEZIUM or sum(counts) < _SAMPLED_FROM:
            return None
        ends, fullest = list(self._starts), counts.index(max(counts))
        ends[fullest] += min(_SAMPLE, counts[fullest])
        return self._read(self._starts, ends)

    def _read(self, starts: Sequence[int], ends: Sequence[int]) -> str:
        view = self.broker.view(self.topic, starts, ends)
        place = "concat('Partition ', partition, ', offset ', offset) AS place"
        return f"SELECT partition, offset, timestamp AS sent, {place}, key, value FROM {view}"

    def _explained(self) -> AbstractContextManager[None]:
        return self.broker.explained()


class MessageFiles(MessageInput):
    def __init__(self, lake: Lake, source: Input, config: MessageSource, *, can_quarantine: bool) -> None:
        super().__init__(lake, source, config, can_quarantine=can_quarantine)
        listed = External(location=config.location or "", file_format="json", connection=config.connection)
        #: They are listed as other files are, and not read so.
        self.listed = FileInput(lake, Input(source.name, source.relation, listed), listed)

    def among(self, files: FileInput, known: str | None) -> MessageFiles:
        return self._with(known, listed=files)

    def next_after(self, position: Mapping[str, Any]) -> MessageFiles:
        return self.among(self.listed, position.get("columns"))

    def stamp(self) -> str | None:
        return digest([self.config.model_dump(), self.source.column_types, self.listed.stamp()])

    def _newest_time(self) -> int | None:
        return max((file.modified for file in self.listed.files()), default=None)

    def _messages(self, reader: Format) -> str:
        session, paths = self.lake.session, [no_glob(file.location) for file in self.listed.files()]
        if not paths:
            raise NoMessages(f"Source {self.source.name} has no files at {self.config.location}. Put them there.")
        lines = session.spark.read.options(recursiveFileLookup=True).text(paths)
        view = session.view(lines.selectExpr("value", f"{path_of(FILE_URI)} AS path"), "lines")
        nothing = {"partition": "INT", "offset": "BIGINT", "sent": "TIMESTAMP", "key": "BINARY"}
        values = {name: f"CAST(NULL AS {kind})" for name, kind in nothing.items()}
        values |= {"place": "concat('A line of ', path)", "value": "CAST(value AS BINARY)"}
        return f"SELECT {select_list(values)} FROM {view} WHERE btrim(value, ' \\t\\uFEFF') != ''"


def open_messages(lake: Lake, source: Input, config: MessageSource, *, can_quarantine: bool = False) -> MessageInput:
    return (TopicInput if config.topic else MessageFiles)(lake, source, config, can_quarantine=can_quarantine)
