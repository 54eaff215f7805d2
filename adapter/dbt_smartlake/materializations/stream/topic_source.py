"""A Kafka topic as a stream's source.

Spark's query only says when messages have come. The client decodes them, as it does for any other model, and the sink's
commits keep their offsets. Debezium's messages do not come here: `message_models` has a copy load them.
"""

from __future__ import annotations

import time
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.config.modes import MESSAGES_AT_ONCE
from dbt_smartlake.delta.schema.types import columns, ddl
from dbt_smartlake.materializations.stream.file_source import NoFilesYet
from dbt_smartlake.materializations.stream.offsets import SourceOffset
from dbt_smartlake.materializations.stream.sources import AskedSource, RestartQuery, ResyncRequired
from dbt_smartlake.sources.files.text.reader import MISFITS, PATH
from dbt_smartlake.sources.messages.batch import PARTITION, UNDECODED_TEXT
from dbt_smartlake.sources.messages.broker import Topic
from dbt_smartlake.sources.messages.offsets import OffsetsLost, position_at, starts_in
from dbt_smartlake.sources.messages.source import NoMessages, TopicInput
from dbt_smartlake.worker import stream as worker
from dbt_smartlake.worker.stream import ARRIVED, BAD_ROWS, ORDER, PUT, STEP


class TopicSource(AskedSource):
    def __init__(self, messages: TopicInput, stored: SourceOffset | None) -> None:
        self._messages, self._session, self._broker = messages, messages.lake.session, messages.broker
        self.name = self.id = messages.source.name
        self.reading, self._waiting = messages.topic.id, time.time()
        #: What the session had before the first batch.
        self._kept: tuple[int, int] | None = None
        try:
            first = messages.next_after(stored.topic if stored else {})
            self.schema, self._columns = first.schema(), ddl(first.batch.own)
            self._bad_rows_schema = first.bad_rows_schema()
        except NoMessages:
            raise NoFilesYet(f"{self.name} has no messages") from None

    @property
    def bad_rows_schema(self) -> T.StructType:
        return self._bad_rows_schema

    def present(self) -> SourceOffset:
        topic = self._messages.topic
        return SourceOffset(source=self.name, topic={**position_at(topic, topic.ends), "columns": self._columns})

    def waiting_since(self, position: SourceOffset) -> float | None:
        topic = self._broker.topic(self._messages.topic.name)
        if self._starts(topic, position) != topic.ends:
            return self._waiting
        self._waiting = time.time()
        return None

    def has_reached(self, position: SourceOffset) -> bool:
        topic = self._broker.topic(self._messages.topic.name)
        return all(start >= end for start, end in zip(self._starts(topic, position), self._messages.ends, strict=False))

    def stream(self, position: SourceOffset) -> tuple[DataFrame, worker.BatchSource]:
        topic = self._messages.topic
        return self._broker.arrivals(topic, self._starts(topic, position), MESSAGES_AT_ONCE), worker.BatchSource()

    def answer(self, count: int, position: SourceOffset) -> dict[str, Any]:
        session, asked = self._session, time.time()
        now = self._messages.again()
        self._starts(now.topic, position)
        self._kept = self._kept or session.held()
        session.reset(self._kept)  # The batch before has committed.
        part = now.next_after(position.topic)
        have = part.batch.schema
        if self._has_other_columns(have):
            raise RestartQuery("the columns of its messages have changed")
        # A key's messages go by their offsets. It moves to another partition only when the topic gets more.
        sent = f"max({ENVELOPE}.sent) OVER (PARTITION BY {PARTITION} ORDER BY {ENVELOPE}.offset) AS _smartlake_sent"
        order = f"row_number() OVER (ORDER BY _smartlake_sent, {ENVELOPE}.offset) * {STEP}L + {PUT}"
        values = columns("m", have, self.schema)
        rows = f"SELECT {values}, {order} AS {ORDER} FROM (SELECT *, {sent} FROM {part.batch.good}) m"
        session.sql(rows).createOrReplaceTempView(ARRIVED)
        if (bad := part.bad_rows()) is not None:
            view = session.view(bad, "bad")
            session.sql(f"SELECT {values}, {UNDECODED_TEXT}, {PATH}, {MISFITS} FROM {view} m").createOrReplaceTempView(
                BAD_ROWS
            )
        self._waiting = asked
        return {"topic": {**position_at(now.topic, list(part.ends)), "columns": self._columns}}

    def _starts(self, topic: Topic, position: SourceOffset) -> list[int]:
        if position.source != self.name:
            raise ResyncRequired(f"{self.name} is not the source that the stream has read so far.")
        try:
            return starts_in(topic, position.topic)
        except OffsetsLost as lost:
            raise ResyncRequired(str(lost)) from None
