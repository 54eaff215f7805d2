"""Loading partitions of the input that the table has had before."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from dbt_smartlake.actions.base import Load
from dbt_smartlake.config.partitions import Partition, shown
from dbt_smartlake.errors import LoadRefused
from dbt_smartlake.inputs import partitions as parts
from dbt_smartlake.sql import all_of, quote, quote_all
from dbt_smartlake.tables import properties
from dbt_smartlake.tables.history import HistoryShape
from dbt_smartlake.tables.types import column, columns, comparable, find, ordered, resolve, row_of


def appended_again(load: Load, rows: str, of_the_run: Collection[str]) -> tuple[str, list[Partition]]:
    """A view of the `rows` that an append still has to write, and the partitions that they replace.

    A partition that has only gained rows gets those. One that has only lost some, as an input does that is cleaned
    up, stays as it is. Any other is replaced. Columns `of_the_run` are not compared.
    """
    reread, table, schema, session = load.scope.reread, load.table, load.schema.written, load.session
    if reread is None or table is None:
        return rows, []
    names = list(reread.partitions[0]) if reread.partitions else []
    if not names or not all(find(table.schema, name) and find(load.schema.incoming, name) for name in names):
        raise LoadRefused(
            f"{reread.label} has been appended before, and {table.name} has no column by which to find those rows.",
            "Deliver new rows in new partitions. Or rebuild the table, with the input's partition columns in it.",
        )
    again = load.as_stored(reread.partitions)
    inside = parts.within(again, schema.fields)
    stored = f"(SELECT {columns('existing', table.schema, schema)} FROM {table.name.sql} existing) stored"
    both = (
        f"SELECT *, 1 AS _smartlake_sign FROM {rows} WHERE {inside} UNION ALL SELECT *, -1 FROM {stored} WHERE {inside}"
    )
    compared = [field for field in schema if field.name.lower() not in of_the_run]
    same = row_of([comparable(quote(field.name), field.dataType) for field in compared])
    which = " ".join(f"WHEN {parts.within([each], schema.fields)} THEN {at}" for at, each in enumerate(again))
    differences = session.freeze(
        f"SELECT max_by(struct({quote_all(schema.names)}), _smartlake_sign) AS kept, first(CASE {which} END) AS at, "
        f"sum(_smartlake_sign) AS copies FROM ({both}) GROUP BY {same} HAVING sum(_smartlake_sign) != 0",
        "differences",
    )
    mixed = session.rows(f"SELECT at, max(copies) > 0 AS gained FROM {differences} GROUP BY at HAVING min(copies) < 0")
    for found in mixed:
        if found["gained"] and (partition := reread.partitions[found["at"]]) in reread.shrunk:
            raise LoadRefused(
                f"{shown(partition)} has both lost and gained rows since it was appended, so it is not known whether "
                "the lost ones were withdrawn or only cleaned away.",
                "To replace it with what the input holds, name it in partition_values. To keep the table's rows and "
                f"go on without the change, {load.how_to_confirm}.",
            )
    numbers = [found["at"] for found in mixed if reread.partitions[found["at"]] not in reread.shrunk]
    replaced = [again[at] for at in numbers]
    whole = f"NOT ({inside})" + f" OR {parts.within(replaced, schema.fields)}" * bool(replaced)
    added = all_of(["copies > 0", *(f"at != {at}" for at in numbers)])
    query = (
        f"SELECT * FROM {rows} WHERE {whole} "
        f"UNION ALL SELECT inline(array_repeat(kept, CAST(copies AS INT))) FROM {differences} WHERE {added}"
    )
    return session.view(session.sql(query), "rows"), replaced


def without_superseded(load: Load, unique_key: Sequence[str]) -> str:
    """A view of the load's rows, without those of a changed partition whose key a later partition has."""
    reread, table, incoming = load.scope.reread, load.table, load.schema.incoming
    if reread is None or reread.named or table is None or not unique_key or not load.scope.partitions:
        return load.rows
    names = list(reread.partitions[0])
    if {name.lower() for name in names} <= {name.lower() for name in unique_key}:
        return load.rows
    if not all(find(incoming, name) and find(table.schema, name) for name in names):
        if reread.is_newest:
            return load.rows
        raise LoadRefused(
            f"{reread.label} has changed since it was loaded, and {table.name} has no column {', '.join(names)} to "
            "tell which of its keys a later partition has given.",
            "Set sequence_by to say which row of a key is the latest, or name the partition in partition_values to "
            "load it over the later ones.",
        )
    final, rows = load.schema.final, load.session.freeze(f"SELECT * FROM {load.rows}", "rows")
    key = [final[name] for name in resolve(final, unique_key, "unique_key")]
    split_by = [final[name] for name in resolve(final, names, "partition_columns")]

    def described(row: str) -> tuple[str, str]:
        have = table.schema if row == "existing" else incoming
        return (
            row_of([comparable(column(row, have, field), field.dataType) for field in key]),
            row_of([ordered(column(row, have, field), field.dataType) for field in split_by]),
        )

    history = table.properties.get(properties.HISTORY)
    current = HistoryShape.model_validate_json(history).is_open("existing") if history else "TRUE"
    unread = f"NOT ({parts.within(load.as_stored(load.scope.partitions), final.fields, 'existing')})"
    others = (
        f"SELECT {', '.join(described('other'))} FROM {rows} other UNION ALL "
        f"SELECT {', '.join(described('existing'))} FROM {table.name.sql} existing WHERE {current} AND {unread}"
    )
    same, at = described("new")
    again = parts.within(load.as_stored(reread.partitions), final.fields, "new")
    query = (
        f"SELECT * FROM {rows} new LEFT ANTI JOIN ({others}) later (key, at) "
        f"ON {same} = later.key AND {at} < later.at AND {again}"
    )
    return load.session.view(load.session.sql(query), "rows")
