"""A message's values in their types, as SQL over their text in JSON. A value that would change is NULL."""

from __future__ import annotations

import base64
import hashlib
import json
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.messages import MessageSource
from dbt_smartlake.delta.schema.types import ddl
from dbt_smartlake.sources.files.text.casts import exactly, is_converted
from dbt_smartlake.sources.files.text.reader import matches

#: The types of the values that Debezium may leave out.
MAY_BE_LARGE = (T.StringType, T.BinaryType, T.ArrayType, T.MapType, T.VariantType)
_PLAIN: dict[str, T.DataType] = {
    "int8": T.ByteType(),
    "int16": T.ShortType(),
    "int32": T.IntegerType(),
    "int64": T.LongType(),
    "float": T.FloatType(),
    "double": T.DoubleType(),
    "boolean": T.BooleanType(),
}
#: The digits after a second's point.
_DIGITS = {"milliseconds": 3, "microseconds": 6, "nanoseconds": 9}
_PREFIXES = {"": 3, "Micro": 6, "Nano": 9}
_ISO = {"IsoDate": T.DateType(), "IsoTimestamp": T.TimestampNTZType(), "ZonedTimestamp": T.TimestampType()}
#: For a decimal whose column sets no limit.
_ANY_DECIMAL = T.DecimalType(38, 18)
_BASE_64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{4}|[A-Za-z0-9+/]{3}=|[A-Za-z0-9+/]{2}==)"


@dataclass(frozen=True)
class Reading:
    kind: T.DataType
    #: From SQL for the text to SQL for the value.
    read: Callable[[str], str]
    #: For a decimal: its digits, from which a declared type is made without a detour.
    digits: Callable[[str], str] | None = None
    #: For an array of decimals: how the message would spell a whole number among them.
    spelling: Callable[[int], object] | None = None

    def declared_as(self, kind: T.DataType | None) -> Reading:
        if kind is None or kind == self.kind:
            return self
        is_time = isinstance(self.kind, T.DateType | T.TimestampType | T.TimestampNTZType | T.StringType)
        if is_time and isinstance(kind, T.IntegralType):  # The number as it was sent, with all of its nanoseconds.
            return of_type(kind)
        if not is_converted(kind) or isinstance(self.kind, T.ArrayType):
            return replace(of_type(kind), spelling=self.spelling)

        def text(given: str) -> str:
            return self.digits(given) if self.digits else f"coalesce(CAST({self.read(given)} AS STRING), {given})"

        return Reading(kind, lambda given: _with(text(given), "_plain", of_type(kind).read("_plain")))


def of_type(kind: T.DataType) -> Reading:
    """For a value that is written as JSON usually has it."""
    if isinstance(kind, T.StringType):
        return Reading(kind, lambda text: text)
    if isinstance(kind, T.BinaryType):
        return Reading(kind, lambda text: f"try_to_binary({text}, 'base64')")
    if not is_converted(kind):
        return Reading(kind, lambda text: f"try_cast(try_parse_json({text}) AS {ddl(kind)})")
    if isinstance(kind, T.IntegralType):  # The cast refuses a fraction, and spares most values a pattern.
        return Reading(kind, lambda text: f"coalesce(try_cast({text} AS {ddl(kind)}), {exactly(kind, text)})")
    return Reading(kind, lambda text: exactly(kind, text))


def inferred(found: str) -> T.DataType:
    """From what `schema_of_variant_agg` says of a column's values. Nested and mixed ones stay JSON."""
    if found.startswith("DECIMAL"):
        return T.DecimalType(38, 0) if found.endswith(",0)") else T.DoubleType()
    return {"BIGINT": T.LongType(), "DOUBLE": T.DoubleType(), "BOOLEAN": T.BooleanType()}.get(found, T.StringType())


def of_field(field: Mapping[str, Any]) -> Reading:
    """By a field of a Kafka Connect schema."""
    kind, given = field["type"], field.get("parameters") or {}
    package, _, name = (field.get("name") or "").rpartition(".")
    name = name if package.startswith(("io.debezium.", "org.apache.kafka.connect.")) else ""
    if name == "Decimal":
        scale, precision = int(given["scale"]), int(given.get("connect.decimal.precision", 38))
        is_held = 0 <= scale <= precision <= 38
        return _decimal(
            T.DecimalType(precision, scale) if is_held else T.DecimalType(38, min(18, max(0, scale))), scale
        )
    if name == "VariableScaleDecimal":
        return _decimal(_ANY_DECIMAL, None)
    if name == "Date":
        return _DATE
    if name in _ISO:
        zone = "" if name == "ZonedTimestamp" else "Z"
        return Reading(_ISO[name], lambda text: exactly(_ISO[name], f"rtrim('{zone}', {text})" if zone else text))
    for prefix, digits in _PREFIXES.items():
        if name in (f"{prefix}Timestamp", f"{prefix}Time"):
            return _timestamp(digits) if name.endswith("stamp") else _time_of_day(digits)
    if kind == "array":
        return _array(of_field(field["items"]))
    return of_type(T.BinaryType() if kind == "bytes" else _PLAIN.get(kind, T.StringType()))


def without_schema(name: str, kind: T.DataType, source: MessageSource) -> Reading:
    """Debezium's spelling of a type that the user has declared."""
    unit = next((unit for column, unit in source.time_units.items() if column.lower() == name.lower()), None)
    if unit:
        is_time_of_day = isinstance(kind, T.StringType)
        return _time_of_day(_DIGITS[unit]) if is_time_of_day else _timestamp(_DIGITS[unit]).declared_as(kind)
    if isinstance(kind, T.DecimalType) and source.decimal_handling == "precise":
        return _decimal(kind, kind.scale, may_have_its_own=True)
    if isinstance(kind, T.DateType):
        return Reading(kind, lambda text: f"coalesce({_DATE.read(text)}, {exactly(kind, text)})")
    if isinstance(kind, T.ArrayType):
        return _array(without_schema(name, kind.elementType, source))
    return of_type(kind)


def placeholders(reading: Reading, text: str) -> list[str]:
    """The texts by which Debezium says that it has not sent this column's value."""
    data = text.encode()
    encoded = base64.b64encode(data).decode()
    if isinstance(reading.kind, T.BinaryType):
        return [encoded]
    if not isinstance(reading.kind, MAY_BE_LARGE):
        return []
    as_uuid = str(uuid.UUID(bytes=hashlib.md5(data, usedforsecurity=False).digest(), version=3))
    arrays: list[object] = [[text], [encoded], [as_uuid], list(data), {text: text}]
    arrays += [[reading.spelling(byte) for byte in data]] if reading.spelling else []
    return [text, encoded, *(json.dumps(each, separators=(",", ":"), ensure_ascii=False) for each in arrays)]


def _with(value: str, name: str, body: str) -> str:
    """`body`, in which `name` stands for `value`, which is worked out once."""
    return f"transform(array({value}), {name} -> {body})[0]"


_DATE = Reading(T.DateType(), lambda text: f"date_from_unix_date(try_cast({text} AS INT))")


def _timestamp(digits: int) -> Reading:
    """Spark's end at microseconds."""

    def read(text: str) -> str:
        count = f"try_cast({text} AS BIGINT)"
        count = f"({count} - pmod({count}, 1000)) DIV 1000" if digits > 6 else count
        unit = f"INTERVAL '{10.0 ** -min(digits, 6):.6f}' SECOND"
        return f"try_add(TIMESTAMP_NTZ '1970-01-01 00:00:00', try_multiply({unit}, {count}))"

    return Reading(T.TimestampNTZType(), read)


def _time_of_day(digits: int) -> Reading:
    """As text, since Delta has no such type."""
    seconds = f"abs(_count) DIV {10**digits}"
    parts = f"IF(_count < 0, '-', ''), {seconds} DIV 3600, {seconds} DIV 60 % 60, {seconds} % 60"
    shown = f"format_string('%s%02d:%02d:%02d.%0{digits}d', {parts}, abs(_count) % {10**digits})"
    return Reading(
        T.StringType(),
        lambda text: _with(f"try_cast({text} AS BIGINT)", "_count", f"IF(_count IS NULL, NULL, {shown})"),
    )


def _decimal(kind: T.DecimalType, scale: int | None, *, may_have_its_own: bool = False) -> Reading:
    """Its digits are a whole number in two's complement, as base 64. Without a `scale`, each value has its own."""

    def digits(text: str) -> str:
        own = _digits(f"get_json_object({text}, '$.value')", f"try_cast(get_json_object({text}, '$.scale') AS INT)")
        if scale is None:
            return own
        fixed = _digits(text, str(scale))
        return f"IF(startswith({text}, '{{'), {own}, {fixed})" if may_have_its_own else fixed

    def spelling(number: int) -> object:
        whole = number * 10 ** max(0, scale or 0)
        encoded = base64.b64encode(whole.to_bytes(whole.bit_length() // 8 + 1, "big")).decode()
        return {"scale": 0, "value": encoded} if scale is None else encoded

    return Reading(kind, lambda text: _with(digits(text), "_plain", exactly(kind, "_plain")), digits, spelling)


def _digits(encoded: str, scale: str) -> str:
    padded = "lpad(_hex, 32, IF(_hex < '8', '0', 'F'))"
    high, low = f"conv(left({padded}, 16), 16, -10)", f"conv(right({padded}, 16), 16, 10)"
    # Both halves get the number's sign, so that neither has more digits than the whole.
    carry = "IF(_hex < '8', 0BD, 1BD)"
    high, low = f"CAST({high} AS DECIMAL(19)) + {carry}", f"CAST({low} AS DECIMAL(20)) - {carry} * {2**64}BD"
    whole = f"try_add(try_multiply({high}, {2**64}BD), {low})"
    number = _with(
        f"IF({matches(encoded, _BASE_64)}, hex(unbase64({encoded})), NULL)",
        "_hex",
        f"IF(length(_hex) <= 32, CAST({whole} AS STRING), NULL)",
    )
    figures = f"concat(repeat('0', {scale} + 1 - length(ltrim('-', _whole))), ltrim('-', _whole))"
    pointed = f"IF({scale} > 0, overlay({figures}, '.', length({figures}) - {scale} + 1, 0), {figures})"
    return _with(number, "_whole", f"concat(IF(startswith(_whole, '-'), '-', ''), {pointed}, repeat('0', 0 - {scale}))")


def _array(element: Reading) -> Reading:
    def read(text: str) -> str:
        fits = "forall(_pairs, _pair -> _pair.text IS NULL OR _pair.value IS NOT NULL)"
        pairs = (
            f"transform(try_cast(try_parse_json({text}) AS ARRAY<STRING>), "
            f"_element -> named_struct('text', _element, 'value', {element.read('_element')}))"
        )
        return _with(pairs, "_pairs", f"IF({fits}, _pairs.value, NULL)")

    return Reading(T.ArrayType(element.kind), read, spelling=element.spelling)
