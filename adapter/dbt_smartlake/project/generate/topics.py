"""The topics of a Kafka cluster. Each one's format and key are told from its first messages."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial

from dbt_smartlake.config.messages import DEBEZIUM
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.project.generate.project_files import Found, Shape
from dbt_smartlake.sources.messages.broker import Broker
from dbt_smartlake.sources.messages.debezium import key_names
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors

_SAMPLE = 20
_APPENDS = "Each message is appended. Set unique_key and historize to keep a history."
_RAW = "Its messages are neither JSON nor Avro of the schema registry, so they are appended as bytes."
_NO_SCHEMA = "Its messages have no schema. Declare the data_type of decimals, dates and times among its columns."


def find_topics(lake: Lake, connection: str, prefix: str | None, patterns: Sequence[str]) -> list[Found]:
    """Those that match none of the `patterns` are not read."""
    broker = Broker(lake, connection)
    start = f"{prefix.rstrip('.')}." if prefix else ""
    topics = [name for name in broker.topic_names() if name.startswith(start) and not name.startswith("_")]
    if not topics:
        raise ConfigError(f"The connection {connection} has no topic{f' that starts with {start}' * bool(start)}.")
    has_registry, found = bool(lake.profile.connection(connection).schema_registry), []
    for topic in topics:
        name = topic.removeprefix(start)
        if not patterns or any(fnmatchcase(name.lower(), each.lower()) for each in patterns):
            sample = _sample(broker, topic)
            kinds = Counter(_format_of(value, has_registry) for _, value in sample)
            kind = kinds.most_common(1)[0][0] if kinds else "raw"
            external = {"connection": connection, "topic": topic, "format": kind}
            found.append(Found(name, external, partial(_shape, kind, sample), frozenset({(connection, topic)})))
    return found


def _sample(broker: Broker, name: str) -> list[tuple[bytes | None, bytes]]:
    topic = broker.topic(name)
    ends = [min(end, start + _SAMPLE) for start, end in zip(topic.earliest, topic.ends, strict=True)]
    with broker.explained(), spark_errors():
        messages = broker.messages(topic, topic.earliest, ends).where("value IS NOT NULL")
        return [(row["key"], row["value"]) for row in messages.select("key", "value").toArrow().to_pylist()]


def _format_of(value: bytes, has_registry: bool) -> str:
    with suppress(ValueError):
        if isinstance(message := json.loads(value), dict):
            payload = message.get("payload", message)
            return DEBEZIUM if isinstance(payload, dict) and {"op", "source"} <= payload.keys() else "json"
    return "avro" if has_registry and value.startswith(b"\0") else "raw"


def _shape(kind: str, sample: Sequence[tuple[bytes | None, bytes]]) -> Shape:
    if not sample:
        raise ConfigError("The topic has no messages yet, so its format is not known. Run this again when it has.")
    if kind != DEBEZIUM:
        return Shape([], [], _RAW if kind == "raw" else _APPENDS)
    key, value = next((each for each in sample if each[0] and _format_of(each[1], False) == DEBEZIUM), (None, b"{}"))
    message = json.loads(value)
    payload = message.get("payload", message)
    if not (names := key_names(key)):
        return Shape([], [], _APPENDS)
    return Shape(list(payload.get("after") or payload.get("before") or ()), names, _NO_SCHEMA * (payload is message))
