"""How the bytes of a message become columns: as they are, from JSON, or from Avro."""

from __future__ import annotations

import abc
import base64
import json
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from http.client import HTTPException
from urllib.parse import unquote

from pyspark.sql import types as T

from dbt_smartlake.config.messages import MessageSource
from dbt_smartlake.delta.schema.types import column, find, storable_schema
from dbt_smartlake.errors import ConfigError, SmartlakeError, SourceUnreachable, SparkError
from dbt_smartlake.sources.messages import values
from dbt_smartlake.sources.messages.values import Reading
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.quoting import literal, select_list

#: What a message does. One that is SKIPPED has no row, and one that is UNDECODED is refused or quarantined.
PUT, SKIPPED, UNDECODED = "put", "skipped", "undecoded"
#: The message's value as JSON, or NULL. A byte order mark may come before it.
_AS_JSON = "try_parse_json(try_validate_utf8(IF(startswith({0}, X'EFBBBF'), substr({0}, 4), {0})))"
_NO_CELLS = "CAST(NULL AS MAP<STRING, STRING>)"


@dataclass(frozen=True)
class Layout:
    """The columns of messages that were written alike."""

    readings: Mapping[str, Reading]
    #: For a format that is not read through `cells`: SQL for a struct of the columns, NULL if it cannot be decoded.
    record: str | None = None

    @property
    def schema(self) -> T.StructType:
        """Names that differ only in their case are one column."""
        fields = {name.lower(): T.StructField(name, each.kind) for name, each in self.readings.items()}
        return T.StructType(list(fields.values()))

    def spellings(self, name: str) -> list[str]:
        return [each for each in self.readings if each.lower() == name.lower()]


@dataclass
class Format(abc.ABC):
    lake: Lake
    source: MessageSource
    #: The columns that the source declares, and those that earlier loads have seen.
    declared: T.StructType
    known: T.StructType = field(default_factory=T.StructType)
    #: For an error: what a message should be.
    expected = ""
    #: Whether what a message means depends on the one before it.
    looks_back = False

    @abc.abstractmethod
    def parsed(self, messages: str) -> str:
        """A query over `partition`, `offset`, `sent`, `place`, `key` and `value`.

        It keeps them all, but may blank a `value` that it has decoded. It adds the `op`, the text of each value as
        `cells`, and the envelope's `time`, `position` and `snapshot`. Messages that were written alike have the same
        number as `written`, and at least one of them has the text of their `layout`.
        """

    @abc.abstractmethod
    def layout(self, text: str, messages: str, names: Sequence[str]) -> Layout:
        """Of the parsed `messages` that have this layout. `names` are those of their `cells`."""

    def placeholders(self, reading: Reading) -> list[str]:
        """The texts that stand for a value which the message leaves out."""
        return []

    def _plain(self, messages: str, op: str, **more: str) -> str:
        none = "CAST(NULL AS STRING)"
        added = {
            "op": op,
            "cells": _NO_CELLS,
            "layout": "''",
            "time": "sent",
            "position": none,
            "snapshot": none,
            **more,
        }
        return f"SELECT *, xxhash64(layout) AS written FROM (SELECT *, {select_list(added)} FROM ({messages}))"

    def _types(self, names: Sequence[str], messages: str, objects: str) -> dict[str, T.DataType]:
        """A column keeps the type that it had in the first load that saw it. `objects` has the messages' values."""
        fields = {name: find(self.declared, name) or find(self.known, name) for name in names}
        kinds = {name: field.dataType for name, field in fields.items() if field}
        if kinds.keys() != fields.keys():
            cells = f"SELECT explode(try_cast({objects} AS MAP<STRING, VARIANT>)) FROM {messages}"
            found = self.lake.session.rows(
                f"SELECT key, schema_of_variant_agg(value) AS kind FROM ({cells}) GROUP BY 1"
            )
            kinds = {row["key"]: values.inferred(row["kind"]) for row in found} | kinds
        return {name: kinds.get(name, T.StringType()) for name in names}


class Raw(Format):
    def parsed(self, messages: str) -> str:
        return self._plain(messages, literal(PUT))

    def layout(self, text: str, messages: str, names: Sequence[str]) -> Layout:
        return _of_record("struct(value)", T.StructType().add("value", T.BinaryType()))


class Json(Format):
    expected = "a JSON object in UTF-8"

    def parsed(self, messages: str) -> str:
        decoded = f"SELECT *, try_cast({_AS_JSON.format('value')} AS MAP<STRING, STRING>) AS found FROM ({messages})"
        op = f"CASE WHEN value IS NULL THEN '{SKIPPED}' WHEN found IS NULL THEN '{UNDECODED}' ELSE '{PUT}' END"
        return f"SELECT * EXCEPT (found) FROM ({self._plain(decoded, op, cells='found')})"

    def layout(self, text: str, messages: str, names: Sequence[str]) -> Layout:
        kinds = self._types(names, messages, _AS_JSON.format("value"))
        return Layout({name: values.of_type(kind) for name, kind in kinds.items()})


class Avro(Format):
    expected = "Avro of the schema that it names, or of schema_file"

    def parsed(self, messages: str) -> str:
        if self.source.schema_file:
            return self._plain(messages, f"IF(value IS NULL, '{SKIPPED}', '{PUT}')")
        # A zero, and the schema's id in four bytes.
        is_framed = "length(value) >= 5 AND startswith(value, X'00')"
        op = f"CASE WHEN value IS NULL THEN '{SKIPPED}' WHEN {is_framed} THEN '{PUT}' ELSE '{UNDECODED}' END"
        return self._plain(messages, op, layout=f"IF({is_framed}, conv(hex(substr(value, 2, 4)), 16, 10), '')")

    def layout(self, text: str, messages: str, names: Sequence[str]) -> Layout:
        written: str | bytes | None
        if self.source.schema_file:
            origin, written, data = self.source.schema_file, self._from_file(self.source.schema_file), "value"
        else:
            origin, written, data = f"Schema {text}", self._from_registry(int(text)), "substr(value, 6)"
        if written is None:
            return Layout({}, "CAST(NULL AS STRUCT<>)")
        try:
            # Spark gives a record that it cannot decode as one of NULLs. Inside another, it is NULL itself.
            inside = {"type": "record", "name": "smartlake", "fields": [{"name": "row", "type": json.loads(written)}]}
            record = f"from_avro({data}, {literal(json.dumps(inside))}, map('mode', 'PERMISSIVE')).row"
            with spark_errors():
                kind = self.lake.session.sql(f"SELECT {record} FROM {messages}").schema[0].dataType
        except (ValueError, SparkError) as error:
            raise ConfigError(f"{origin} is no Avro schema that Spark can read: {error}") from None
        if not isinstance(kind, T.StructType):
            raise ConfigError(f"{origin} is not that of a record. Read the topic as raw, and decode it in a model.")
        return _of_record(record, storable_schema(kind))

    def _from_file(self, name: str) -> bytes:
        try:
            return self.lake.profile.in_project(name).read_bytes()
        except OSError as error:
            raise ConfigError(f"The schema_file {name} cannot be read: {error.strerror}.") from None

    def _from_registry(self, number: int) -> str | None:
        name = self.source.connection
        if not (url := self.lake.profile.connection(name).schema_registry):
            raise ConfigError(f"Avro needs a schema. Give the source a schema_file, or {name} a schema_registry.")
        try:
            return _registered(url, number)
        except (OSError, ValueError, KeyError, HTTPException) as error:
            if _is_unknown_id(error):
                return None
            is_away = isinstance(error, OSError) and getattr(error, "code", 500) >= 500
            raise (SourceUnreachable if is_away else SmartlakeError)(
                f"The schema registry of connection {name} did not give the schema {number}: {error}\n"
                "Check that it runs, and the address and login in schema_registry."
            ) from None


@cache
def _registered(url: str, number: int) -> str:
    """A schema's id never comes to mean another."""
    scheme, _, rest = url.partition("://")
    login, _, address = rest.rpartition("@")  # A password may hold a slash, at which a URL's parser would end it.
    request = urllib.request.Request(f"{scheme}://{address.rstrip('/')}/schemas/ids/{number}")
    if login:
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}")
    with urllib.request.urlopen(request, timeout=30) as answer:
        return str(json.load(answer)["schema"])


def _is_unknown_id(error: Exception) -> bool:
    """A registry says so by a code of its own. A bare 404 means a wrong address, which is no fault of the message."""
    return isinstance(error, urllib.error.HTTPError) and error.code == 404 and b"40403" in error.read()


def _of_record(record: str, schema: T.StructType) -> Layout:
    def reading(field: T.StructField) -> Reading:
        return Reading(field.dataType, lambda row: column(row, schema, field))

    return Layout({field.name: reading(field) for field in schema}, record)
