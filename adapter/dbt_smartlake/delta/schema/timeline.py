"""Several histories as one, cut wherever any of them changes. It takes windows over their edges, and no join."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.scd2_columns import Scd2Columns
from dbt_smartlake.delta.schema.types import comparable, row_of
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql.quoting import quote, select_list

_OWN = ("valid_from", "valid_to")


@dataclass(frozen=True)
class Strand:
    """One of the histories."""

    name: str
    relation: str
    shape: Scd2Columns
    key: Sequence[str]
    columns: Sequence[T.StructField]


def timeline(strands: Sequence[Strand]) -> str:
    """A subquery with the first one's key, the columns of all, `valid_from` and `valid_to`."""
    key, places = strands[0].key, range(len(strands))
    keys = ", ".join(f"k{at}" for at in range(len(key)))
    in_time = f"OVER (PARTITION BY {keys} ORDER BY time)"
    edges = " UNION ALL ".join(_edges(strand, at, len(strands), key) for at, strand in enumerate(strands))
    # Where one version ends and the next starts, the start counts.
    turns = ", ".join(f"max_by(s{at}, s{at}.f0) AS s{at}" for at in places)
    held = ", ".join(f"last_value(s{at}, TRUE) {in_time} AS s{at}" for at in places)
    states = f"SELECT {keys}, time, {held} FROM (SELECT {keys}, time, {turns} FROM ({edges}) GROUP BY {keys}, time)"
    fields = [
        (f"s{at}.f1.f{nth}", each, field) for at, each in enumerate(strands) for nth, field in enumerate(each.columns)
    ]
    exists = " OR ".join(f"s{at}.f0 IS TRUE" for at in places)
    state = row_of([f"({exists})", *(comparable(value, field.dataType) for value, _, field in fields)])
    changes = f"SELECT *, NOT {state} <=> lag({state}) {in_time} AS is_change FROM ({states})"
    spans = f"SELECT *, lead(time) {in_time} AS until FROM ({changes}) WHERE is_change"
    uses = Counter(name.lower() for name in (*key, *_OWN, *(field.name for _, _, field in fields)))
    named = [(f.name if uses[f.name.lower()] == 1 else f"{each.name}_{f.name}", value) for value, each, f in fields]
    listed = [*((name, f"k{at}") for at, name in enumerate(key)), *named, *zip(_OWN, ("time", "until"), strict=True)]
    for name, count in Counter(name.lower() for name, _ in listed).most_common(1):
        if count > 1:
            raise ConfigError(f"smartlake_timeline would have two columns {name}. Leave one out with `columns`.")
    return f"(SELECT {select_list(dict(listed))} FROM ({spans}) WHERE {exists})"


def _edges(strand: Strand, place: int, count: int, first_key: Sequence[str]) -> str:
    """A row for each start and each end of a version. Its `s` says whether one starts, and with what values."""
    if len(strand.key) != len(first_key):
        raise ConfigError(
            f"smartlake_timeline joins histories by their unique keys, and that of {strand.name} "
            f"({', '.join(strand.key)}) does not fit ({', '.join(first_key)}). Use smartlake_join_as_of instead."
        )
    by_name = {name.lower() for name in strand.key} == {name.lower() for name in first_key}
    keys = select_list({f"k{at}": f"h.{quote(name)}" for at, name in enumerate(first_key if by_name else strand.key)})
    shape, values = strand.shape, row_of([f"h.{quote(field.name)}" for field in strand.columns] or ["0"])
    own = row_of(["_smartlake_starts", f"IF(_smartlake_starts, {values}, NULL)"])
    states = ", ".join(f"{own if at == place else 'NULL'} AS s{at}" for at in range(count))
    return (
        f"SELECT {keys}, IF(_smartlake_starts, {shape.start('h')}, {shape.end('h')}) AS time, {states} "
        f"FROM (SELECT * FROM {strand.relation}) h LATERAL VIEW explode(array(TRUE, FALSE)) edge AS _smartlake_starts "
        f"WHERE NOT ({shape.marks_deletion('h')}) AND (_smartlake_starts OR NOT {shape.is_open('h')})"
    )
