"""What some messages show of their source: the layouts that they were written in, its columns and its key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.evolution import plan_schema
from dbt_smartlake.delta.schema.types import find, shown
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.sources.messages import debezium
from dbt_smartlake.sources.messages.debezium import Debezium
from dbt_smartlake.sources.messages.formats import SKIPPED, UNDECODED, Format, Layout
from dbt_smartlake.sql.quoting import any_of, literal

_HAS_NO_LAYOUT = f"op IN ('{SKIPPED}', '{UNDECODED}')"


@dataclass(frozen=True)
class Survey:
    #: A checkpoint of the parsed messages.
    view: str
    #: By the value of `written`.
    layouts: Mapping[int, Layout]
    own: T.StructType
    #: The columns of Debezium's key, if any message had one.
    key: Sequence[str]
    has_before_images: bool
    #: A condition on any other parsed message of Debezium's: that it would add nothing to this survey.
    covers: str | None


def survey(reader: Format, messages: str, name: str) -> Survey:
    """`messages` is a query as `Format.parsed` takes it, of the source `name`."""
    session, is_debezium = reader.lake.session, isinstance(reader, Debezium)
    parsed = session.checkpoint(reader.parsed(messages), "messages")
    found = session.rows(
        "SELECT written, first(layout, TRUE) AS layout, first(key, TRUE) AS key, min(sent) AS since, "
        "flatten(collect_set(IF(layout = '', map_keys(cells), NULL))) AS names, min(place) AS place, "
        f"{'bool_or(before IS NOT NULL)' if is_debezium else 'FALSE'} AS has_before, "
        f"bool_and(op = '{debezium.TOMBSTONE}') AS is_of_keys FROM {parsed} WHERE NOT {_HAS_NO_LAYOUT} GROUP BY 1"
    )
    found.sort(key=lambda each: (each["is_of_keys"], each["since"]))
    layouts, own, alike = {}, reader.known, []
    for each in found:
        names = sorted(set(each["names"]))
        layouts[each["written"]] = layout = reader.layout(each["layout"], parsed, names)
        own = _joined(own, layout.schema, f"{each['place']} of {name}")
        if each["layout"]:
            alike.append(f"written = {each['written']}L")
        elif all(find(reader.known, name) or find(reader.declared, name) for name in names):
            others = f"array_except(map_keys(cells), array({', '.join(map(literal, names))}))"
            alike.append(f"written = {each['written']}L AND (cells IS NULL OR size({others}) = 0)")
    # Those that the source declares and no message has had yet are NULL.
    own = T.StructType([*own, *(field for field in reader.declared if not find(own, field.name))])
    sent_key = next((each["key"] for each in reversed(found) if each["key"]), None)
    key = debezium.key_names(sent_key) if is_debezium else []
    has_before = any(each["has_before"] for each in found)
    # A new column without a schema gets its type from all of its values.
    is_telling = key and len(alike) == len(found) and not has_before
    covers = f"{_HAS_NO_LAYOUT} OR before IS NULL AND ({any_of(alike)})" if is_telling else None
    return Survey(parsed, layouts, own, key, has_before, covers)


def _joined(known: T.StructType, more: T.StructType, where: str) -> T.StructType:
    """A source keeps every column that it has had, since a message may be delivered again long after it was written."""
    if not (known.fields and more.fields):
        return known if known.fields else more
    try:
        return plan_schema(known, more).written
    except ValidationFailed:
        pairs = ((old, new) for old in known if (new := find(more, old.name)) and new.dataType != old.dataType)
        changes = "; ".join(f"{old.name} from {shown(old.dataType)} to {shown(new.dataType)}" for old, new in pairs)
        raise ValidationFailed(
            f"{where} changes the type of a column, which could lose data: {changes}.",
            "Declare a data_type that fits both among the source's columns, such as string.",
        ) from None
