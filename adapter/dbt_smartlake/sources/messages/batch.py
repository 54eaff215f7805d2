"""Some messages, decoded once: a checkpoint of their rows in one set of columns, each with its envelope."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.delta.schema.types import convert, ddl, find, shown
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.sources.files.text.casts import misfits_of
from dbt_smartlake.sources.files.text.reader import MISFITS, PATH
from dbt_smartlake.sources.messages import debezium
from dbt_smartlake.sources.messages.debezium import Debezium
from dbt_smartlake.sources.messages.formats import SKIPPED, UNDECODED, Format
from dbt_smartlake.sources.messages.survey import Survey, survey
from dbt_smartlake.spark.shortcuts import or_give_up, shortcut
from dbt_smartlake.sql.quoting import any_of, literal, select_list

#: Beside a row's own columns and its ENVELOPE: a number for it, and what it does. Transformers keep the first.
MESSAGE, OP = "smartlake_message", "_smartlake_op"
#: Likewise: the names of the columns whose values Debezium has not sent, which are NULL, and the message's partition.
UNSENT, PARTITION = "_smartlake_unsent", "_smartlake_partition"
#: Likewise: its `source.snapshot`, and the text of a message that could not be decoded.
SNAPSHOT, UNDECODED_TEXT = "_smartlake_snapshot", "undecoded_message"
_DELETES = (debezium.DELETE, debezium.TOMBSTONE, debezium.BEFORE)

_METADATA = {
    "kafka_key": ("key", T.BinaryType()),
    "kafka_partition": ("partition", T.IntegerType()),
    "kafka_offset": ("offset", T.LongType()),
    "kafka_timestamp": ("sent", T.TimestampType()),
}


@dataclass(frozen=True)
class Batch:
    #: A checkpoint. The rows with MISFITS are among its rows.
    view: str
    #: The messages' own columns, and those with the `metadata_columns`.
    own: T.StructType
    schema: T.StructType
    #: The columns of Debezium's key, if any message had one.
    key: Sequence[str]
    #: The values of OP that it has, and the columns that some row has not been sent.
    ops: Sequence[str]
    unsent: Sequence[str]
    #: The PATH and MISFITS of its first bad row, and the `beginning` of its UNDECODED_TEXT.
    bad: dict[str, Any] | None

    @property
    def good(self) -> str:
        return f"(SELECT * FROM {self.view} WHERE size({MISFITS}) = 0)"


def decode(reader: Format, messages: str, starts: Sequence[int], name: str, sample: str | None) -> Batch:
    """`messages` is a query as `Format.parsed` takes it. `starts` are a topic's first offsets that count.

    Where all messages are like the few of the query `sample`, they get their types as they are read.
    """
    counts = f"op != '{SKIPPED}'"
    if reader.looks_back and starts:
        counts += f" AND offset >= array({', '.join(f'{start}L' for start in starts)})[partition]"
    if sample and (guess := survey(reader, sample, name)).covers:
        with shortcut():
            counts_if_alike = f"IF({counts}, {or_give_up(guess.covers)}, FALSE)"
            return _batch(reader, f"(SELECT * FROM ({reader.parsed(messages)}) WHERE {counts_if_alike})", guess)
    found = survey(reader, messages, name)
    return _batch(reader, f"(SELECT * FROM {found.view} WHERE {counts})", found)


def _batch(reader: Format, parsed: str, found: Survey) -> Batch:
    session, own, key = reader.lake.session, found.own, found.key
    rows = f"SELECT * FROM {parsed}"
    if isinstance(reader, Debezium) and found.has_before_images:
        rows = f"SELECT * EXCEPT (op, cells), op, cells FROM ({rows}) UNION ALL {reader.before_images(parsed)}"
    metadata = _METADATA if reader.source.metadata_columns or reader.source.format == "raw" else {}
    more = {name: value for name, (value, _) in metadata.items()}
    view = session.checkpoint(_typed(reader, rows, found, more), "rows")
    is_good = f"size({MISFITS}) = 0"
    facts = session.rows(
        f"SELECT collect_set({OP}) FILTER (WHERE {is_good}) AS ops, "
        f"flatten(collect_set({UNSENT}) FILTER (WHERE {is_good})) AS unsent, "
        f"min_by(struct({PATH}, {MISFITS}, left({UNDECODED_TEXT}, 100) AS beginning), {MESSAGE}) "
        f"FILTER (WHERE NOT {is_good}) AS bad FROM {view}"
    )[0]
    return Batch(
        view,
        own,
        T.StructType([*own, *(T.StructField(name, kind) for name, (_, kind) in metadata.items())]),
        key,
        facts["ops"],
        sorted(set(facts["unsent"])),
        facts["bad"],
    )


def refusal(batch: Batch, reader: Format, name: str) -> ValidationFailed:
    assert batch.bad
    (column, text), *_ = batch.bad[MISFITS]
    place, aside = f"{batch.bad[PATH]} of {name}", "To set such messages aside, set on_bad_value: quarantine."
    if not (field := find(batch.own, column)):
        if reader.source.topic:
            return ValidationFailed(f"{place} is not {reader.expected}.", f"Check the source's format. {aside}")
        return ValidationFailed(
            f"{place} is not {reader.expected}. It begins with {batch.bad['beginning']!r}.",
            f"Save the file in UTF-8, with one whole message on each line and no array around them. {aside}",
        )
    remedy = "Declare a data_type that fits among the source's columns, such as string."
    if isinstance(reader, Debezium):
        remedy += " Messages without a schema also need time_units and decimal_handling."
    return ValidationFailed(
        f"{place} has {text[:200]!r} in the column {field.name}, which does not fit the type {shown(field.dataType)}.",
        f"{remedy} {aside}",
    )


def _typed(reader: Format, rows: str, found: Survey, more: Mapping[str, str]) -> str:
    """A query for the batch, with `more` columns of the parsed messages."""
    layouts, own, key = found.layouts, found.own, found.key
    records = {written: f"_record{at}" for at, (written, layout) in enumerate(layouts.items()) if layout.record}
    given = {name: f"IF(written = {written}L, {layouts[written].record}, NULL)" for written, name in records.items()}
    lost = [f"op = '{UNDECODED}'", *(f"written = {written}L AND {name} IS NULL" for written, name in records.items())]
    is_delete, typed, misfits, unsent = f"op IN ({', '.join(map(literal, _DELETES))})", {}, {}, []
    for number, field in enumerate(own):
        text, value = f"_text{number}", f"_value{number}"
        spelt = {written: names for written, layout in layouts.items() if (names := layout.spellings(field.name))}
        readings = {written: layouts[written].readings[names[-1]] for written, names in spelt.items()}
        cases = (
            f"WHEN {written}L THEN {convert(each.read(records.get(written, text)), each.kind, field.dataType)}"
            for written, each in readings.items()
        )
        typed[value] = f"CASE written {' '.join(cases)} END" if readings else f"CAST(NULL AS {ddl(field.dataType)})"
        if records or not readings:
            continue
        cells = sorted({f"cells[{literal(name)}]" for names in spelt.values() for name in names})
        given[text] = cell = f"coalesce({', '.join(cells)})"
        lost += [f"size(array_compact(array({', '.join(cells)}))) > 1"] * bool(cells[1:])
        # A delete needs only its key.
        counts = f"NOT {is_delete}" if key and field.name not in key else "TRUE"
        misfits[field.name.lower()] = f"IF({value} IS NULL AND {counts}, {text}, NULL)"
        if marks := sorted({mark for reading in readings.values() for mark in reader.placeholders(reading)}):
            is_unsent = f"op != '{debezium.READ}' AND {cell} IN ({', '.join(map(literal, marks))})"
            given[text] = f"IF({is_unsent}, NULL, {cell})"
            given[f"_unsent{number}"] = f"IF({is_unsent}, {literal(field.name)}, NULL)"
            unsent.append(f"_unsent{number}")
    for step in filter(None, (given, typed)):
        rows = f"SELECT *, {select_list(step)} FROM ({rows})"
    is_lost = any_of(lost)
    beside = {
        MESSAGE: "monotonically_increasing_id()",
        OP: "op",
        ENVELOPE: f"struct(time, position, sent, offset, {is_delete} AS is_delete)",
        PARTITION: "partition",
        SNAPSHOT: "snapshot",
        UNSENT: _present(unsent),
        PATH: "place",
        MISFITS: f"IF({is_lost}, map('{UNDECODED_TEXT}', ''), {misfits_of(misfits)})",
        UNDECODED_TEXT: f"IF({is_lost}, coalesce(try_validate_utf8(value), hex(value)), NULL)",
    }
    return f"SELECT {select_list({**dict(zip(own.names, typed, strict=True)), **more, **beside})} FROM ({rows})"


def _present(names: Sequence[str]) -> str:
    """An array of those that are not NULL. Spark would be slow to compact one for every row."""
    listed, none = ", ".join(names), "CAST(array() AS ARRAY<STRING>)"
    return f"IF(coalesce({listed}) IS NULL, {none}, array_compact(array({listed})))" if names else none
