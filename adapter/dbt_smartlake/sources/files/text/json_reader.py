"""Reading JSON and JSON Lines: into variants, which keep numbers exact, and from these into columns without loss."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import ddl, find
from dbt_smartlake.sources.files.text.casts import Cell, Typing, is_converted, typing_of
from dbt_smartlake.sources.files.text.dialect import Sample, is_json_lines
from dbt_smartlake.sources.files.text.encodings import codec_of, decode, encoding_of, is_bytewise, text_of_bytes
from dbt_smartlake.sources.files.text.limits import MAX_COLUMNS, MAX_DEPTH, MAX_DOCUMENT_BYTES, Unreadable
from dbt_smartlake.sources.files.text.reader import TEXT, URI, TextReader, matches, refusal
from dbt_smartlake.spark.session import Session, spark_errors
from dbt_smartlake.sql.quoting import literal, quote

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_ROW = "_row"
_FIX = "Correct it: JSON has no comments, trailing commas, repeated keys or NaN"
_OPTION = "one of Spark's own, such as allowComments,"
_AS_A_WHOLE = "Declare the column as a map, a variant or a string"


@dataclass(frozen=True)
class JsonLayout:
    encoding: str
    #: Whether each line is a value. Otherwise the file is one.
    lines: bool
    bytewise: bool


def json_layout(sample: Sample, options: Mapping[str, str]) -> JsonLayout | None:
    text = decode(sample.data, sample.complete, encoding_of(options))
    encoding = codec_of(encoding_of(options), sample.data)
    if sample.complete and not text.strip():
        return None
    lines = options["multiline"].lower() == "false" if "multiline" in options else is_json_lines(text)
    if _nesting(re.sub(r'"[^"\\]*(?:\\.[^"\\]*)*"?', "", text[:8192]), "[{", "]}") > MAX_DEPTH + 2:
        raise Unreadable(f"The file nests values more than {MAX_DEPTH} deep, which is the limit", "Flatten it")
    if sample.size > MAX_DOCUMENT_BYTES and not (lines and is_bytewise(encoding)):
        raise Unreadable(
            f"The file is one JSON document of about {sample.size >> 20} MB, and the limit is "
            f"{MAX_DOCUMENT_BYTES >> 20} MB",
            "Split it, or write it as JSON Lines in UTF-8, which may be of any size",
        )
    return JsonLayout(encoding, lines, is_bytewise(encoding))


def _nesting(text: str, opening: str, closing: str) -> int:
    return max(accumulate((char in opening) - (char in closing) for char in text), default=0)


def json_rows(layout: JsonLayout, options: Mapping[str, str]) -> TextReader:
    """One column, _ROW, with an object of the file in each row."""
    text = f"btrim({text_of_bytes(layout.encoding)}, '\\uFEFF')"
    if layout.lines and not layout.bytewise:
        text = f"explode(split({text}, '[\\r\\n]+'))"
    # Spark's parser stops after the first value. In brackets, whatever follows it is an error.
    values = f"try_cast(try_parse_json(concat('[', {TEXT}, ']')) AS ARRAY<VARIANT>)"
    invalid = refusal("this is not valid JSON, or is cut off: \0", _FIX, _OPTION, TEXT)
    # Past 38 digits, a variant holds a rounded number.
    exact = matches(TEXT, r'(?s)(?:"(?:[^"\\]++|\\.)*+"|[^"\d]++|(?:\d\.?+){1,38}+(?!\d))*+')
    rounded = refusal(
        "the number \0 has more than 38 digits", "Write it as text", "", f"regexp_extract({TEXT}, '[0-9.]{{39,}}', 0)"
    )
    rows = (
        f"CASE WHEN _values IS NULL OR size(_values) > 1 THEN {invalid} "
        f"WHEN {TEXT} RLIKE '[0-9][0-9.]{{38}}' AND NOT {exact} THEN {rounded} "
        "ELSE coalesce(try_cast(get(_values, 0) AS ARRAY<VARIANT>), _values) END"
    )
    no_object = refusal("\0 is no object, so it makes no row", "Write each row as {…}", "", "to_json(_value)")
    is_object = "try_cast(_value AS STRUCT<x: VARIANT>) IS NOT NULL"
    return TextReader(
        "text",
        {**options, "wholetext": str(not (layout.lines and layout.bytewise)).lower(), "encoding": "UTF-8"},
        [
            [URI, f"{text} AS {TEXT}"],
            ["*", f"{values} AS _values"],
            [URI, f"explode({rows}) AS _value"],
            [URI, f"explode(IF({is_object}, array(_value), {no_object})) AS {_ROW}"],
        ],
        {_ROW: _ROW},
    )


def json_keys(session: Session, rows: DataFrame, declared: T.StructType) -> T.StructType:
    """The keys of all rows, with the types that their values call for."""
    row = _ROW
    # The keys inside these may be without number, and do not matter.
    if whole := [each.name for each in declared if isinstance(each.dataType, T.MapType | T.VariantType | T.StringType)]:
        names = ", ".join(literal(name.lower()) for name in whole)
        emptied = f"transform_values({_entries(_ROW)}, (k, v) -> IF(lower(k) IN ({names}), NULL, v))"
        row = f"to_variant_object({emptied})"
    shapes = rows.selectExpr(f"{row} AS value")
    with spark_errors():
        # A look at the first rows keeps keys without number, such as ids, from filling the memory.
        some = shapes.limit(2 * MAX_COLUMNS).selectExpr("schema_of_variant_agg(value)", "count(*)").collect()[0]
        text = _within_limits(some[0])
        if some[1] == 2 * MAX_COLUMNS:
            text = _within_limits(shapes.selectExpr("schema_of_variant_agg(value)").collect()[0][0])
        found = session.parse_type(re.sub(r"(`(?:``|[^`])*`)|OBJECT<", lambda at: at[1] or "STRUCT<", text))
    return found if isinstance(found, T.StructType) else T.StructType()


def _within_limits(schema: str) -> str:
    bare = re.sub(r"`(?:``|[^`])*`", "", schema)
    if bare.count(":") > MAX_COLUMNS:
        raise Unreadable(f"The files have more than {MAX_COLUMNS:,} keys, which is the limit", _AS_A_WHOLE)
    if _nesting(bare, "<", ">") > MAX_DEPTH + 1:
        raise Unreadable(f"The files nest values more than {MAX_DEPTH} deep, which is the limit", _AS_A_WHOLE)
    return schema


def json_reader(
    rows: TextReader, found: T.StructType, declared: T.StructType, *, unseen: bool, is_lenient: bool
) -> TextReader:
    """`unseen` is for files that `found` was not made from, whose new keys must not be dropped in silence."""
    values = _Values(typing_of(rows.options), unseen)
    _refuse_twins(found)
    fields = [*found, *(each for each in declared if not find(found, each.name))]
    taken, cells = [], []
    for at, field in enumerate(fields):
        given, value = find(declared, field.name), _member("_object", field.name)
        if given and is_converted(given.dataType):
            cells.append(Cell(field.name, f"_key{at}", given.dataType))
            value = f"CAST({value} AS STRING)"
        else:
            value = values.of(value, given.dataType if given else None, field.dataType, field.name)
        taken.append(f"'_key{at}', {value}")
    row = values.known("_object", [each.name for each in fields], f"named_struct({', '.join(taken)})")
    # Spark interprets a lambda. Generating code for many or deep keys would take it minutes.
    row = f"transform(array({_ROW}), _object -> {row})"
    typing = replace(values.typing, is_lenient=is_lenient)
    steps, typed = typing.steps(cells)
    columns = {field.name: f"_key{at}" for at, field in enumerate(fields)} | typed
    steps = [*rows.steps, [URI, f"inline({row})"], *steps]
    return replace(rows, steps=steps, columns=columns, misfits=typing.misfits(cells, typed))


@dataclass(frozen=True)
class _Values:
    typing: Typing
    unseen: bool

    def of(self, value: str, given: T.DataType | None, found: T.DataType | None, path: str, depth: int = 0) -> str:
        """The variant `value` as the declared type, or else as the one that holds what was found."""
        kind = given or _holding(found)
        item, text = f"_item{depth}", f"CAST({value} AS STRING)"
        if isinstance(kind, T.VariantType):
            return value
        if isinstance(kind, T.StructType):
            seen = found if isinstance(found, T.StructType) else T.StructType()
            _refuse_twins(seen)
            members = []
            for field in kind:
                key = find(seen, field.name) or field
                own = None if given is None else field.dataType
                inner = self.of(_member(value, key.name), own, key.dataType, f"{path}.{key.name}", depth)
                members.append(f"{literal(field.name)}, {inner}")
            whole, built = f"try_cast({value} AS STRUCT<x: VARIANT>)", f"named_struct({', '.join(members)})"
            keys = [(find(seen, name) or kind[name]).name for name in kind.names]
            built = self.known(value, keys, built, some=given is not None)
        elif isinstance(kind, T.ArrayType):
            element = found.elementType if isinstance(found, T.ArrayType) else None
            inner = self.of(item, None if given is None else kind.elementType, element, path, depth + 1)
            whole = f"try_cast({value} AS ARRAY<VARIANT>)"
            built = f"transform({whole}, {item} -> {inner})"
        elif isinstance(kind, T.MapType):
            inner, whole = self.of(item, kind.valueType, None, path, depth + 1), _entries(value)
            built = f"CAST(transform_values({whole}, (_key, {item}) -> {inner}) AS {ddl(kind)})"
        elif given or not isinstance(kind, T.DoubleType):
            return self.typing.checked(Cell(path, text, kind), text)
        else:
            return self._double(text, path)
        misfit = refusal(f"the column {path} holds \0, which is no {kind.typeName()}", _AS_A_WHOLE, "", text)
        return f"CASE WHEN {whole} IS NOT NULL THEN {built} WHEN {text} IS NOT NULL THEN {misfit} END"

    def known(self, value: str, keys: list[str], result: str, *, some: bool = False) -> str:
        """`result`, unless the object has a key that would be lost. A declared struct may take only `some` keys."""
        new = f"array_except(map_keys({_entries(value)}), array({', '.join(map(literal, keys))}))"
        if some:
            new = f"filter({new}, _key -> lower(_key) IN ({', '.join(literal(key.lower()) for key in keys)}))"
        new = f"get({new}, 0)"
        if self.unseen and not some:
            misfit = refusal("the key \0 is one that the view was not made for", "Run the view's model again", "", new)
        else:  # Spark merges such keys when it infers a schema.
            misfit = refusal("the key \0 and another differ only in letter case", "Spell them alike", "", new)
        return f"IF({new} IS NULL, {result}, {misfit})"

    def _double(self, text: str, path: str) -> str:
        """Programs print a double in up to 17 digits. More, or cents on trillions, may not survive."""
        number = self.typing.checked(Cell(path, text, T.DoubleType()), text)
        printed = matches(text, r"-?(?:0\.0*+\d{1,17}|(?=.{1,18}\z)\d{1,13}(?:\.\d+)?)|.*E.*")
        survives = f"try_cast(try_cast({text} AS DOUBLE) AS DECIMAL(38, 18)) = try_cast({text} AS DECIMAL(38, 18))"
        lossy = refusal(
            f"the column {path} holds \0, which a double would round",
            "Declare its data_type as decimal or double",
            "",
            text,
        )
        short = f"length(substring_index({text}, '.', -1)) <= 18"
        return f"IF({printed} OR ({survives} AND {short}) OR try_cast({text} AS DOUBLE) IS NULL, {number}, {lossy})"


def _holding(found: T.DataType | None) -> T.DataType:
    """Types that stay the same from load to load. Values of mixed kinds, or of none, are text."""
    if isinstance(found, T.DecimalType):
        return T.DecimalType(38, 0) if found.scale == 0 and found.precision > 18 else T.DoubleType()
    if found is None or isinstance(found, T.VariantType | T.NullType) or found == T.StructType():
        return T.StringType()
    return found


def _refuse_twins(keys: T.StructType) -> None:
    for name, count in Counter(map(str.lower, keys.names)).most_common(1):
        if count > 1:
            twins = " and ".join(key for key in keys.names if key.lower() == name)
            raise Unreadable(f"The keys {twins} differ only in letter case, which columns cannot", "Spell them alike")


def _member(value: str, key: str) -> str:
    # Unlike a JSON path, a field's name can hold any character.
    return f"try_cast({value} AS STRUCT<{quote(key)}: VARIANT>).{quote(key)}"


def _entries(value: str) -> str:
    return f"try_cast({value} AS MAP<STRING, VARIANT>)"
