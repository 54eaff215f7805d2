"""Keys that repeat in a load's rows, or in its table."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import types as T

from dbt_smartlake.checks.protection import HOW_TO_REBUILD
from dbt_smartlake.delta.schema.types import comparable_row, in_sequence, resolve
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import literal

KEY, COPIES = "_smartlake_key", "_smartlake_copies"
Fields = Sequence[T.StructField]


def shown_key(row: str, key: Fields) -> str:
    """The row's KEY as text for a message."""
    pairs = (
        f"{literal(field.name + '=')} || left(coalesce(CAST({row}.{KEY}.f{at} AS STRING), 'NULL'), 80)"
        for at, field in enumerate(key)
    )
    return f"concat_ws(', ', {', '.join(pairs)})"


def without_repeats(
    session: Session, view: str, schema: T.StructType, key: Fields, sequence: Fields, shown: Fields = ()
) -> str:
    """Identical rows count as one, and `sequence` picks among the others. Only repeated keys are looked at.

    `shown` names the fields of KEY, where it has more than the `key`.
    """
    window = f"OVER (PARTITION BY {KEY} ORDER BY {in_sequence('r', sequence) if sequence else COPIES} DESC)"
    ranked = (
        f"SELECT *, rank() {window} AS _smartlake_place, row_number() {window} AS _smartlake_pick "
        f"FROM {view} r WHERE {COPIES} > 1"
    )
    whole_row = comparable_row(schema, "r")
    undecided = session.rows(
        f"SELECT {shown_key('r', shown or key)} AS shown, copies, count(*) OVER () AS keys FROM ("
        f"SELECT {KEY}, max({COPIES}) AS copies FROM ({ranked}) r WHERE _smartlake_place = 1 "
        f"GROUP BY {KEY} HAVING count(DISTINCT {whole_row}) > 1) r ORDER BY {KEY} LIMIT 3"
    )
    if undecided:
        names, keys = ", ".join(field.name for field in key), undecided[0]["keys"]
        examples = "; ".join(f"{row['shown']} ({row['copies']} rows)" for row in undecided)
        problem = f"unique_key ({names}) repeats in the input for {keys} key{'s' * (keys > 1)}, such as {examples}."
        if sequence:
            raise ValidationFailed(
                f"{problem} Their latest rows differ, and tie on sequence_by.",
                "Remove the repeats, or add a column to sequence_by that breaks the tie.",
            )
        raise ValidationFailed(problem, "Remove the repeats, or set sequence_by to say which row is the latest.")
    picked = f"SELECT * EXCEPT (_smartlake_place, _smartlake_pick) FROM ({ranked}) WHERE _smartlake_pick = 1"
    return session.checkpoint(f"SELECT * FROM {view} WHERE {COPIES} = 1 UNION ALL {picked}", "compared")


def check_keys_are_unique(session: Session, table: TableSnapshot, unique_key: Sequence[str]) -> None:
    """For a table that was not loaded by key until now."""
    key = comparable_row((table.schema[name] for name in resolve(table.schema, unique_key, "unique_key")), "existing")
    repeated = session.rows(
        f"SELECT CAST({key} AS STRING) AS key FROM {table.name.sql} existing GROUP BY {key} HAVING count(*) > 1 LIMIT 1"
    )
    if repeated:
        raise ValidationFailed(
            f"{table.name} has several rows for one unique_key, such as {repeated[0]['key'][:200]}.",
            f"Remove the repeats from it first. {HOW_TO_REBUILD}",
        )
