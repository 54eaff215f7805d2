"""Debezium's messages, written here as its PostgreSQL connector writes them, and loads of a source of messages."""

from __future__ import annotations

import json
import uuid
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from dbt_smartlake.config.messages import MessageSource
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sql.quoting import TableName
from integration_tests.support.loads import JAN, Loads, write

UNSENT = "__debezium_unavailable_value"


def at(second):
    return JAN + timedelta(seconds=second)


def change(op, row, second, lsn=None, *, sent=None, before=None, snapshot="false", fields=None, **source):
    """At `second` after New Year, which is also its place in the log unless `lsn` says otherwise."""
    time = round(at(second).timestamp() * 1000)
    payload = {
        "before": row if op == "d" else before,
        "after": None if op in "dt" else row,
        "source": {"connector": "postgresql", "ts_ms": time, "snapshot": snapshot, "lsn": lsn or round(second * 100)},
        "op": op,
        "ts_ms": round(at(second if sent is None else sent).timestamp() * 1000),
    }
    payload["source"] |= source
    if fields is None:
        return payload
    images = [{"type": "struct", "fields": fields, "optional": True, "field": name} for name in ("before", "after")]
    return {"schema": {"type": "struct", "fields": [*images, {"type": "string", "field": "op"}]}, "payload": payload}


def keyed(message):
    """With its key, as in a topic."""
    payload = message.get("payload", message)
    row = payload["after"] or payload["before"]
    return row and {"id": row["id"]}, message


def field(name, kind, semantic=None, **more):
    return {"type": kind, "optional": True, **({"name": semantic} if semantic else {}), **more, "field": name}


class MessageLoads(Loads):
    """One model over one source of messages, for which {0} stands in its query."""

    def __init__(self, lake, action, source, query="select * from {0}", types=None, **config):
        super().__init__(lake, action, **config)
        name = f"m_{uuid.uuid4().hex[:8]}"
        self.source = Input(f"bus.{name}", TableName("bus", name), column_types=types or {})
        self.query = query
        self.read_as(**source)

    def read_as(self, **source):
        before = self.source.messages.model_dump(exclude_unset=True) if self.source.messages else {}
        self.source = replace(self.source, messages=MessageSource(**before | source))

    def run(self, **config):
        return self.load(datetime.now(timezone.utc), self.query, inputs=[self.source], **config)

    def confirmed(self):
        return self.run(run={"confirm_repair": [self.name.name]})


class FileLoads(MessageLoads):
    def __init__(self, lake, folder, action="historize", source=None, **config):
        self._folder = folder
        super().__init__(lake, action, {"location": str(folder), "format": "debezium", **(source or {})}, **config)

    def deliver(self, *messages, **config):
        lines = (each if isinstance(each, str) else json.dumps(each, separators=(",", ":")) for each in messages)
        write(self._folder / f"{uuid.uuid4().hex}.json", "\n".join(lines))
        return self.run(**config)
