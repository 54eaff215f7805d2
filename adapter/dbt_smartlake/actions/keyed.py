"""Comparing the model's rows with the table's by key, in one pass over each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import types as T

from dbt_smartlake.actions.base import Load
from dbt_smartlake.errors import LoadRefused
from dbt_smartlake.sql import all_of, quote
from dbt_smartlake.tables.types import column, comparable, convert, find, resolve, row_of, storable_schema

NEW, CHANGED, SAME, GONE = "new", "changed", "same", "gone"
_STATES = (NEW, CHANGED, SAME, GONE)


@dataclass(frozen=True)
class Comparison:
    """Frozen rows, one per key, in the columns `state`, `key` and `c0`, `c1`, ….

    The data columns go by position, so that no name of the user's can clash with these.
    """

    view: str
    #: Keys in each state.
    count: dict[str, int]
    rows_read: int
    rows_before: int


class Keyed:
    """The SQL that relates a load's rows to the table's through `unique_key`."""

    def __init__(self, load: Load, unique_key: Sequence[str], sequence_by: Sequence[str]) -> None:
        self._load = load
        self._final = load.schema.final
        self.key = self._fields(unique_key, "unique_key")
        self._sequence = self._fields(sequence_by, "sequence_by")
        self._position = {field.name: f"c{at}" for at, field in enumerate(self._final)}

    def compare(self, existing: str | None, compared: Sequence[str], *, find_gone: bool) -> Comparison:
        """`existing` is the condition on the table's rows that take part; it sees them as `existing`."""
        session, table = self._load.session, self._load.table
        before = "SELECT 0 AS rows_before"
        if table is None:
            query = f"SELECT '{NEW}' AS state, * FROM ({self._incoming()})"
        else:
            stored = f"FROM {table.name.sql} existing WHERE {existing or 'TRUE'}"
            before = f"SELECT count(*) AS rows_before {stored}"
            query = self._joined(stored, compared, find_gone)
        view = session.freeze(session.sql(query), "compared")
        totals = self._totals(view, before)
        repeats = totals["repeats"]
        if repeats:
            view = self._without_repeats(view)
            totals = self._totals(view, f"SELECT {totals['rows_before']} AS rows_before")
            repeats -= totals["repeats"]
        count = {state: totals[state] for state in _STATES}
        if find_gone and table is not None:
            # Unchanged rows were not kept: every stored key is changed, gone or the same.
            count[SAME] = totals["rows_before"] - count[CHANGED] - count[GONE]
        return Comparison(view, count, count[NEW] + count[CHANGED] + count[SAME] + repeats, totals["rows_before"])

    def values(self, row: str) -> dict[str, str]:
        """Each data column of the table, from a row of the comparison."""
        values = {}
        for field in self._load.schema.written:
            kept = find(self._final, field.name)
            value, kind = (f"{row}.{self._position[kept.name]}", kept.dataType) if kept else ("NULL", T.NullType())
            values[field.name] = convert(value, kind, field.dataType)
        return values

    def select_list(self, row: str) -> str:
        return ", ".join(f"{value} AS {quote(name)}" for name, value in self.values(row).items())

    def matches(self, existing: str, row: str) -> str:
        """A MERGE's condition: the table's row has the key of the comparison's row."""
        written = self._load.schema.written
        return all_of(
            f"{comparable(column(existing, written, field), field.dataType)} <=> {row}.key.f{at}"
            for at, field in enumerate(self.key)
        )

    def _fields(self, names: Sequence[str], key: str) -> list[T.StructField]:
        # They must be in the input: one that only the table still has would be NULL throughout.
        present = resolve(storable_schema(self._load.schema.incoming), names, key)
        return [self._final[name] for name in resolve(self._final, present, key)]

    def _keyed(self, row: str, have: T.StructType, fields: Sequence[T.StructField]) -> str:
        # One struct as the key makes NULLs equal, and lets the count of repeats share the join's shuffle and sort.
        key = row_of([comparable(column(row, have, field), field.dataType) for field in self.key])
        data = (f"{column(row, have, field)} AS {self._position[field.name]}" for field in fields)
        return ", ".join([f"{key} AS key", *data])

    def _incoming(self) -> str:
        rows = f"SELECT {self._keyed('new', self._load.schema.incoming, self._final.fields)} FROM {self._load.rows} new"
        return f"SELECT count(*) OVER (PARTITION BY key) AS copies, * FROM ({rows})"

    def _comparable(self, row: str, field: T.StructField) -> str:
        return comparable(f"{row}.{self._position[field.name]}", field.dataType)

    def _joined(self, stored: str, compared: Sequence[str], find_gone: bool) -> str:
        fields = [self._final[name] for name in compared if self._final[name] not in self.key]
        same = all_of(f"{self._comparable('new', field)} <=> {self._comparable('old', field)}" for field in fields)
        old = f"SELECT {self._keyed('existing', self._load.schema.stored, fields)} {stored}"
        return f"""SELECT * FROM (
  SELECT CASE WHEN old.key IS NULL THEN '{NEW}' WHEN new.key IS NULL THEN '{GONE}'
              WHEN {same} THEN '{SAME}' ELSE '{CHANGED}' END AS state,
         coalesce(new.copies, 1) AS copies, coalesce(new.key, old.key) AS key,
         {", ".join(f"new.{name}" for name in self._position.values())}
  FROM ({self._incoming()}) new
  {"FULL" if find_gone else "LEFT"} JOIN ({old}) old ON new.key = old.key
) WHERE {f"state != '{SAME}' OR copies > 1" if find_gone else "TRUE"}"""

    def _totals(self, view: str, before: str) -> dict[str, int]:
        counts = ", ".join(f"count_if(state = '{state}') AS {quote(state)}" for state in _STATES)
        totals = f"SELECT {counts}, count_if(copies > 1) AS repeats FROM {view}"
        return self._load.session.rows(f"SELECT * FROM ({totals}) CROSS JOIN ({before})")[0]

    def _without_repeats(self, view: str) -> str:
        """Identical rows count as one, and `sequence_by` picks among the others. Only repeated keys are looked at."""
        session = self._load.session
        order = ", ".join(f"{self._comparable('r', field)} DESC NULLS LAST" for field in self._sequence) or "copies"
        window = f"OVER (PARTITION BY key ORDER BY {order})"
        ranked = f"SELECT *, rank() {window} AS place, row_number() {window} AS pick FROM {view} r WHERE copies > 1"
        whole_row = row_of([self._comparable("r", field) for field in self._final])
        shown = ", ".join(f"CAST(key.f{at} AS STRING)" for at in range(len(self.key)))
        undecided = session.rows(
            f"SELECT array({shown}) AS shown, copies, count(*) OVER () AS keys FROM ("
            f"SELECT key, max(copies) AS copies FROM ({ranked}) r WHERE place = 1 "
            f"GROUP BY key HAVING count(DISTINCT {whole_row}) > 1) ORDER BY key LIMIT 3"
        )
        if undecided:
            raise self._repeats_error(undecided[0]["keys"], [(row["shown"], row["copies"]) for row in undecided])
        single = f"SELECT * FROM {view} WHERE copies = 1"
        picked = f"SELECT * EXCEPT (place, pick) FROM ({ranked}) WHERE pick = 1"
        return session.freeze(session.sql(f"{single} UNION ALL {picked}"), "compared")

    def _repeats_error(self, keys: int, examples: Sequence[tuple[Sequence[str | None], int]]) -> LoadRefused:
        names = [field.name for field in self.key]
        shown = "; ".join(
            ", ".join(
                f"{name}={'NULL' if value is None else value[:80]}" for name, value in zip(names, key, strict=True)
            )
            + f" ({copies} rows)"
            for key, copies in examples
        )
        problem = (
            f"unique_key ({', '.join(names)}) repeats in the input for {keys} key{'s' * (keys > 1)}, such as {shown}."
        )
        if self._sequence:
            return LoadRefused(
                f"{problem} Their latest rows differ, and tie on sequence_by.",
                "Remove the repeats, or add a column to sequence_by that breaks the tie.",
            )
        return LoadRefused(problem, "Remove the repeats, or set sequence_by to say which row is the latest.")
