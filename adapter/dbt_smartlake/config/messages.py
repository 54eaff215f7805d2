"""The `external` block of a source of messages: a Kafka topic, or files of Debezium's messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from dbt_smartlake.config.base import Config, matching

DEBEZIUM = "debezium"
#: Beside a message's own columns: its time, its place in the order, and whether it deletes its key. As a history's
#: `change_time`, it says that the events have such a column.
ENVELOPE = "_smartlake_envelope"

_TOPIC = matching(r"[a-zA-Z0-9._-]{1,249}", "must be one topic's name, in letters, digits, dots, _ and -.")
_OF_DEBEZIUM = ("decimal_handling", "time_units", "unavailable_value")
TimeUnit = Literal["milliseconds", "microseconds", "nanoseconds"]


class MessageSource(Config):
    connection: str | None = None
    """For a topic, a connection of the target that has `kafka_brokers`."""
    topic: Annotated[str, _TOPIC] | None = None
    """The Kafka topic."""
    location: str | None = Field(default=None, min_length=1)
    """In place of `topic`: files with one of Debezium's messages on each line."""
    format: Annotated[Literal["debezium", "json", "avro", "raw"], BeforeValidator(lambda name: str(name).lower())]
    """How the messages are written. `raw` gives the value as bytes, and the `metadata_columns`."""
    schema_file: str | None = Field(default=None, min_length=1)
    """For `avro` without a schema registry: the schema that all messages were written with, relative to the project."""
    metadata_columns: bool = False
    """Adds the columns `kafka_key`, `kafka_partition`, `kafka_offset` and `kafka_timestamp`."""
    on_bad_value: Literal["fail", "quarantine"] = "fail"
    """With `quarantine`, a load sets a message aside if it cannot be decoded. Other readers still fail."""
    decimal_handling: Literal["precise", "string", "double"] = "precise"
    """For Debezium's messages without a schema: the connector's `decimal.handling.mode`."""
    time_units: dict[str, TimeUnit] = {}
    """For Debezium's messages without a schema: the unit of each column of timestamps or times that has numbers."""
    unavailable_value: str = Field(default="__debezium_unavailable_value", min_length=1)
    """The connector's `unavailable.value.placeholder`, which stands for a large value that has not changed."""

    @model_validator(mode="after")
    def _consistent(self) -> MessageSource:
        if (self.topic is None) == (self.location is None):
            raise ValueError("a source of messages needs either topic or location.")
        if self.topic and not self.connection:
            raise ValueError("a topic needs a connection. Name one of the target's that has kafka_brokers.")
        if self.location and self.format != DEBEZIUM:
            raise ValueError("for files, format takes only debezium. Other files need file_format in its place.")
        if self.location and self.metadata_columns:
            raise ValueError("metadata_columns is only for a topic. Remove it.")
        if self.schema_file and self.format != "avro":
            raise ValueError("schema_file is only for format avro. Remove it.")
        if self.format != DEBEZIUM and (given := [key for key in _OF_DEBEZIUM if key in self.model_fields_set]):
            raise ValueError(f"{given[0]} is only for format debezium. Remove it.")
        return self


def is_messages(external: Mapping[str, object]) -> bool:
    return "topic" in external or str(external.get("format")).lower() == DEBEZIUM
