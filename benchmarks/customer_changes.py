"""Changes of a table of customers, with every field that Debezium's PostgreSQL connector sends by default."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from itertools import count

KEYS = 100_000
HEADERS = {
    f"__debezium.context.{name}": value
    for name, value in {
        "connectorLogicalName": "shop",
        "taskId": "0",
        "connectorName": "postgresql",
        "runId": "00000000-0000-7000-8000-000000000000",
    }.items()
}
_TABLE, _NEW_YEAR_MS = "shop.public.customers", 1_704_067_200_000


def _fields(kind: str, names: str, *, optional: bool = True, **more: object) -> list[dict[str, object]]:
    return [{"type": kind, "optional": optional, **more, "field": name} for name in names.split()]


def _text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


_ID = _fields("int64", "id", optional=False)
_ROW = [
    *_ID,
    *_fields("string", "name"),
    *_fields("int32", "visits"),
    *_fields("string", "city"),
    *_fields("int32", "born", name="io.debezium.time.Date", version=1),
    *_fields("int64", "seen", name="io.debezium.time.MicroTimestamp", version=1),
]
_SNAPSHOTS = {"allowed": "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental"}
_SOURCE = [
    *_fields("string", "version connector name db schema table", optional=False),
    *_fields("int64", "ts_ms", optional=False),
    *_fields("string", "snapshot", name="io.debezium.data.Enum", version=1, parameters=_SNAPSHOTS, default="false"),
    *_fields("string", "sequence origin"),
    *_fields("int64", "ts_us ts_ns txId lsn xmin origin_lsn"),
]
_BLOCK = [
    *_fields("string", "id", optional=False),
    *_fields("int64", "total_order data_collection_order", optional=False),
]
_ENVELOPE = [
    *_fields("struct", "before after", fields=_ROW, name=f"{_TABLE}.Value"),
    *_fields(
        "struct", "source", optional=False, fields=_SOURCE, name="io.debezium.connector.postgresql.Source", version=1
    ),
    *_fields("struct", "transaction", fields=_BLOCK, name="event.block", version=1),
    *_fields("string", "op", optional=False),
    *_fields("int64", "ts_ms ts_us ts_ns"),
]
_KEY_SCHEMA = _text({"type": "struct", "fields": _ID, "optional": False, "name": f"{_TABLE}.Key"})
_SCHEMA = _text({"type": "struct", "fields": _ENVELOPE, "optional": False, "name": f"{_TABLE}.Envelope", "version": 2})


def changes() -> Iterator[tuple[int, str, str]]:
    """The id, and the message's key and value. First each id comes once, and then at random, a millisecond apart."""
    ids = random.Random(1)
    for number in count(1):
        key = number if number <= KEYS else ids.randint(1, KEYS)
        ms, lsn = _NEW_YEAR_MS + number, 20_000_000 + 200 * number
        times = {"ts_ms": ms, "ts_us": ms * 10**3, "ts_ns": ms * 10**6}
        source = {"version": "3.7.1.Final", "connector": "postgresql", "name": "shop", **times, "snapshot": "false"}
        source |= {"db": "postgres", "sequence": f'["{lsn}","{lsn}"]', "schema": "public", "table": "customers"}
        source |= {"txId": number, "lsn": lsn, "xmin": None, "origin": None, "origin_lsn": None}
        row = {"id": key, "name": f"Customer {key}", "visits": number, "city": "Bern", "born": key % 9999}
        payload = {"before": None, "after": {**row, "seen": ms * 10**3}, "source": source, "transaction": None}
        payload |= {"op": "c" if number <= KEYS else "u", **times}
        yield (
            key,
            f'{{"schema":{_KEY_SCHEMA},"payload":{{"id":{key}}}}}',
            f'{{"schema":{_SCHEMA},"payload":{_text(payload)}}}',
        )
