"""Debezium's envelope in JSON, with or without its schema."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any
from weakref import WeakSet

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.sources.messages import values
from dbt_smartlake.sources.messages.formats import UNDECODED, Format, Layout
from dbt_smartlake.spark.java import call_java
from dbt_smartlake.sql.quoting import select_list

#: Debezium's own ops. A TOMBSTONE is a message without a value, and BEFORE is the old row of an update.
READ, CREATE, UPDATE, DELETE, TRUNCATE, TOMBSTONE, BEFORE = "r", "c", "u", "d", "t", "tombstone", "before"
#: As users see them.
CHANGE_TYPES = {READ: "snapshot", CREATE: "insert", UPDATE: "update", TRUNCATE: "truncate"}
CHANGE_TYPES |= dict.fromkeys((DELETE, TOMBSTONE), "delete")
#: What follows the `snapshot` of a row that was read while the connector followed the log.
BLOCKING = ", blocking"
#: The header that differs with each start of a connector.
CONNECTOR_RUN = "__debezium.context.runId"

#: The name in SQL of `engine/jars/DebeziumJson.java`, and the sessions that know it.
_PARSER = "smartlake_debezium_parts"
_HAVE_THE_PARSER: WeakSet[object] = WeakSet()


class Debezium(Format):
    looks_back = True
    expected = "one of Debezium's change events, as JSON in UTF-8"

    def parsed(self, messages: str) -> str:
        session = self.lake.session
        if session.spark not in _HAVE_THE_PARSER:
            call_java(session, "DebeziumJson.registerAs", _PARSER, purpose="Reading Debezium's messages")
            _HAVE_THE_PARSER.add(session.spark)
        # A file does not say when a message was sent, but its envelope does.
        sent = "coalesce(sent, timestamp_micros(coalesce(part.emitted_ns DIV 1000, part.changed_us)))"
        kept = {
            **{name: f"part.{name}" for name in ("op", "cells", "before", "untyped", "layout", "written")},
            # PostgreSQL's `sequence` begins with the last commit that the connector has read, or with null.
            "snapshot": f"""IF(startswith(part.sequence, '["'), part.snapshot || '{BLOCKING}', part.snapshot)""",
            "offset": "coalesce(offset, part.emitted_ns % 1000, 0)",
            "sent": sent,
            "value": f"IF(part.op = '{UNDECODED}', value, NULL)",
            "time": f"coalesce(timestamp_micros(nullif(part.changed_us, 0)), {sent})",
            # Text that sorts as the database's log does. A row of a snapshot has no place there.
            "position": f"IF(part.op != '{READ}', lpad(part.lsn, 20, '0'), NULL)",
        }
        parts = f"SELECT *, {_PARSER}(key, value, partition, offset) AS part FROM ({messages})"
        return f"SELECT partition, place, key, {select_list(kept)} FROM ({parts})"

    def layout(self, text: str, messages: str, names: Sequence[str]) -> Layout:
        if not text:
            kinds = self._types(names, messages, "try_parse_json(untyped)")
            return Layout({name: self._without_schema(name, kind) for name, kind in kinds.items()})
        fields = json.loads(text)["fields"]
        # A tombstone has only the schema of its key.
        fields = next((each["fields"] for each in fields if each["field"] == "after" and "fields" in each), fields)
        return Layout({each["field"]: values.of_field(each).declared_as(self._declared(each)) for each in fields})

    def placeholders(self, reading: values.Reading) -> list[str]:
        return values.placeholders(reading, self.source.unavailable_value)

    def before_images(self, messages: str) -> str:
        """A query for more rows like those of the parsed `messages`."""
        own = f"'{BEFORE}' AS op, before AS cells"
        return f"SELECT * EXCEPT (op, cells), {own} FROM {messages} WHERE before IS NOT NULL"

    def _declared(self, field: dict[str, Any]) -> T.DataType | None:
        found = find(self.declared, field["field"])
        return found.dataType if found else None

    def _without_schema(self, name: str, kind: T.DataType) -> values.Reading:
        return values.without_schema(name, kind, self.source) if find(self.declared, name) else values.of_type(kind)


def key_names(key: bytes | None) -> list[str]:
    """The columns of a message's key, as far as it tells."""
    try:
        found = json.loads(key or b"")
    except ValueError:
        return []
    found = found["payload"] if isinstance(found, dict) and found.keys() == {"schema", "payload"} else found
    return [name for name in found if not name.startswith("__dbz__")] if isinstance(found, dict) else []
