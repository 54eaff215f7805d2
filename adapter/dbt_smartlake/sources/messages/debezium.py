"""Debezium's envelope in JSON, with or without its schema."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.sources.messages import values
from dbt_smartlake.sources.messages.formats import AS_JSON, NO_CELLS, SKIPPED, UNDECODED, Format, Layout
from dbt_smartlake.sql.quoting import literal, select_list

#: Debezium's own ops. A TOMBSTONE is a message without a value, and BEFORE is the old row of an update.
READ, CREATE, UPDATE, DELETE, TRUNCATE, TOMBSTONE, BEFORE = "r", "c", "u", "d", "t", "tombstone", "before"
#: As users see them.
CHANGE_TYPES = {READ: "snapshot", CREATE: "insert", UPDATE: "update", TRUNCATE: "truncate"}
CHANGE_TYPES |= dict.fromkeys((DELETE, TOMBSTONE), "delete")

_BEFORE_PAYLOAD = '},"payload":'
_CELLS = "'map<string, string>'"


class Debezium(Format):
    looks_back = True
    expected = "one of Debezium's change events, as JSON in UTF-8"

    def parsed(self, messages: str) -> str:
        has_row = f"given IN ('{READ}', '{CREATE}', '{UPDATE}', '{DELETE}') AND found IS NOT NULL"
        op = (
            f"CASE WHEN value IS NULL THEN IF(found IS NULL, '{SKIPPED}', '{TOMBSTONE}') "
            f"WHEN given = 'm' OR is_variant_null(payload) THEN '{SKIPPED}' "
            f"WHEN source IS NOT NULL AND (given = '{TRUNCATE}' OR {has_row}) THEN given "
            f"ELSE '{UNDECODED}' END"
        )
        nanoseconds = f"coalesce({_number('ts_ns')}, {_number('ts_us')} * 1000, {_number('ts_ms')} * 1000000)"
        changed = "coalesce(try_cast(source['ts_us'] AS BIGINT), try_cast(source['ts_ms'] AS BIGINT) * 1000)"
        steps: list[dict[str, str]] = [
            {"body": "coalesce(value, key)"},
            # The schema is most of a message, and the same in most messages. So it is cut off, and not parsed.
            {"head": f"substring_index(CAST(body AS STRING), {literal(_BEFORE_PAYLOAD)}, 1)"},
            {"is_cut": """startswith(head, '{"schema":{') AND octet_length(head) < length(body)"""},
            {"rest": "IF(is_cut, concat(X'7B', substr(body, octet_length(head) + 3)), body)"},
            {"whole": AS_JSON.format("rest")},
            {"payload": "coalesce(try_variant_get(whole, '$.payload'), whole)"},
            {"given": "try_variant_get(payload, '$.op', 'string')", "source": _cells("source"), "at": nanoseconds},
            {
                "image": f"CASE WHEN value IS NULL THEN payload WHEN given = '{DELETE}' "
                "THEN try_variant_get(payload, '$.before') ELSE try_variant_get(payload, '$.after') END",
                # A file does not say when a message was sent, but its envelope does.
                "emitted": f"coalesce(sent, timestamp_micros(coalesce(at DIV 1000, {changed})))",
            },
            {"found": "try_cast(image AS MAP<STRING, STRING>)"},
            {"op": op},
        ]
        for step in steps:
            messages = f"SELECT *, {select_list(step)} FROM ({messages})"
        layout = "IF(is_cut, concat(substr(head, 11), '}'), try_variant_get(whole, '$.schema', 'string'))"
        is_in_the_log = f"op != '{READ}' AND source['connector'] = 'postgresql'"
        kept = {
            "offset": "coalesce(offset, at % 1000, 0)",
            "sent": "emitted",
            "value": f"IF(op = '{UNDECODED}', value, NULL)",
            "cells": "found",
            "layout": f"coalesce({layout}, '')",
            "time": f"coalesce(timestamp_micros(nullif({changed}, 0)), emitted)",
            # Text that sorts as the database's log does. A row of a snapshot has no place there.
            "position": f"IF({is_in_the_log}, lpad(source['lsn'], 20, '0'), NULL)",
            "snapshot": "source['snapshot']",
            # Where messages have a key, Debezium itself makes a delete of the key that an update gives up.
            "before": f"IF(op = '{UPDATE}' AND key IS NULL, {_cells('before')}, {NO_CELLS})",
            "untyped": f"IF({layout} IS NULL, image, NULL)",
        }
        return f"SELECT partition, place, key, op, {select_list(kept)} FROM ({messages})"

    def layout(self, text: str, messages: str, names: Sequence[str]) -> Layout:
        if not text:
            kinds = self._types(names, messages, "untyped")
            return Layout({name: self._without_schema(name, kind) for name, kind in kinds.items()})
        fields = json.loads(text)["fields"]
        # A tombstone has only the schema of its key.
        fields = next((each["fields"] for each in fields if each["field"] == "after" and "fields" in each), fields)
        return Layout({each["field"]: values.of_field(each).declared_as(self._declared(each)) for each in fields})

    def changes(self, messages: str, ops: Sequence[str]) -> str:
        rows = f"SELECT * FROM {messages} WHERE op != '{SKIPPED}'"
        if TOMBSTONE in ops:
            # One that follows its delete says nothing more. One that does not is all that compaction has left of it.
            deletes = f"SELECT partition AS at, offset + 1 AS next FROM {messages} WHERE op = '{DELETE}'"
            follows = f"op = '{TOMBSTONE}' AND partition = at AND offset = next"
            rows = f"SELECT /*+ BROADCAST(d) */ * FROM ({rows}) m ANTI JOIN ({deletes}) d ON {follows}"
        return rows

    def placeholders(self, reading: values.Reading) -> list[str]:
        return values.placeholders(reading, self.source.unavailable_value)

    def before_images(self, messages: str) -> str:
        """A query for more rows like those of `changes`."""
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


def _cells(name: str) -> str:
    return f"try_variant_get(payload, '$.{name}', {_CELLS})"


def _number(name: str) -> str:
    return f"try_variant_get(payload, '$.{name}', 'bigint')"
