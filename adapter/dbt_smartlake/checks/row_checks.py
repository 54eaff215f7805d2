"""Row checks as SQL, and what their counts come to. Table loads and streams share them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import ROWS_DROPPED, ROWS_ERASED, ROWS_QUARANTINED, VIOLATIONS, with_shares
from dbt_smartlake.config.row_checks import BAD_VALUE, DUPLICATE_KEY, RowChecksConfig
from dbt_smartlake.delta.schema.types import as_text
from dbt_smartlake.errors import ConfigError, SparkError, ValidationFailed
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import any_of, enclosed, literal, quote

#: Beside a row: the names of what it breaks, each followed by a comma. As an array, it would slow every row down.
BROKEN = "_smartlake_broken"
#: In BROKEN, in place of all other names.
ERASED = "(erased),"
_SHOWN_ROWS, _SHOWN_CHARACTERS = 3, 300


@dataclass(frozen=True)
class RowChecks:
    config: RowChecksConfig
    #: Whether an input has `on_bad_value: quarantine`, and whether keys were erased from the table.
    takes_bad_values: bool = False
    has_erased_keys: bool = False

    def __bool__(self) -> bool:
        return bool(self.actions) or self.has_erased_keys

    @property
    def actions(self) -> dict[str, str]:
        """The `on_violation` of each name that a row can break."""
        own = {DUPLICATE_KEY: self.config.on_duplicate_key == "quarantine", BAD_VALUE: self.takes_bad_values}
        listed = {each.name: str(each.on_violation) for each in self.config.expectations}
        return listed | {name: "quarantine" for name, is_on in own.items() if is_on}

    def names(self, *actions: str) -> list[str]:
        return [name for name, action in self.actions.items() if action in actions]

    def broken(self, is_erased: str | None = None, is_exempt: str = "FALSE") -> str:
        """The value of BROKEN, from the columns of a row."""
        each = (f"IF({enclosed(e.condition)}, '', '{e.name},')" for e in self.config.expectations)
        names = f"IF({is_exempt}, '', concat({', '.join(each)}))" if self.config.expectations else "''"
        return f"IF({is_erased}, '{ERASED}', {names})" if is_erased else names

    def breaks(self, *actions: str) -> str:
        """Whether a row breaks a check that has one of these actions."""
        each = any_of(f"find_in_set('{name}', {BROKEN}) > 0" for name in self.names(*actions))
        return f"({BROKEN} != '' AND {each})"

    @property
    def is_rejected(self) -> str:
        return self.breaks("drop", "quarantine")

    @property
    def passes(self) -> str:
        return f"({BROKEN} != '{ERASED}' AND NOT {self.is_rejected})"

    def check_conditions(self, session: Session, rows: str) -> None:
        """After Spark has refused a query with `broken`. Names the condition, if one is the cause."""
        session.check_not_cancelled()
        for each in self.config.expectations:
            try:
                session.sql(f"SELECT *, IF({enclosed(each.condition)}, 1, 0) FROM {rows}")
            except SparkError as error:
                raise ConfigError(
                    f"The expectation {each.name} is not a condition on the model's columns: "
                    f"{str(error).split(' SQLSTATE')[0]}\nWrite one that is true for a good row, as in amount >= 0."
                ) from None

    def tallies(self, counted: Iterable[tuple[str, int]]) -> dict[str, float]:
        """The metrics that add up, from the number of rows that have each value of BROKEN."""
        found = [(set(broken.split(",")), rows) for broken, rows in counted]

        def count(names: Collection[str], but: Collection[str] = ()) -> int:
            return sum(rows for broken, rows in found if not broken.isdisjoint(names) and broken.isdisjoint(but))

        metrics: dict[str, float] = {f"{VIOLATIONS}.{name}": count([name]) for name in self.actions}
        if self.actions:
            quarantining = self.names("quarantine")
            metrics |= {ROWS_QUARANTINED: count(quarantining), ROWS_DROPPED: count(self.names("drop"), quarantining)}
        return metrics | ({ROWS_ERASED: count([ERASED[:-1]])} if self.has_erased_keys else {})

    def metrics(self, counted: Sequence[tuple[str, int]]) -> dict[str, float]:
        return with_shares({"rows_read": sum(rows for _, rows in counted), **self.tallies(counted)})

    def tallies_as_sql(self) -> dict[str, str]:
        """The same as `tallies`, as aggregates over rows with BROKEN."""
        metrics = {f"{VIOLATIONS}.{name}": f"find_in_set('{name}', {BROKEN}) > 0" for name in self.actions}
        if self.actions:
            is_quarantined = self.breaks("quarantine")
            metrics |= {
                ROWS_QUARANTINED: is_quarantined,
                ROWS_DROPPED: f"{self.breaks('drop')} AND NOT {is_quarantined}",
            }
        metrics |= {ROWS_ERASED: f"{BROKEN} = '{ERASED}'"} if self.has_erased_keys else {}
        return {name: f"count_if({condition})" for name, condition in metrics.items()}

    def failing(self, rows: str, schema: T.StructType) -> str:
        """A query for `refusal`. It gives nothing unless one of the `rows` must fail the load."""
        names = " ".join(f"WHEN find_in_set('{name}', {BROKEN}) > 0 THEN '{name}'" for name in self.names("fail"))
        first = f"SELECT CASE {names} END AS name, {shown_row(schema)} AS shown FROM {rows} WHERE {self.breaks('fail')}"
        counted = f"SELECT *, count(*) OVER (PARTITION BY name) AS n FROM ({first})"
        return f"{counted} ORDER BY n DESC, name, shown LIMIT {_SHOWN_ROWS}"

    def refusal(self, found: Sequence[Mapping[str, Any]]) -> ValidationFailed:
        name, count = found[0]["name"], found[0]["n"]
        condition = next(" ".join(each.condition.split()) for each in self.config.expectations if each.name == name)
        examples = "; ".join(row["shown"] for row in found if row["name"] == name)
        return ValidationFailed(
            f"The expectation {name} ({condition}) is violated by {count} row{'s' * (count > 1)}, such as {examples}.",
            "Correct the input. To load the other rows, set its on_violation to quarantine or drop.",
        )


def shown_row(fields: Iterable[T.StructField]) -> str:
    """SQL for a row in a message."""
    pairs = (
        f"{literal(f'{f.name}=')} || left(coalesce({as_text(quote(f.name), f.dataType)}, 'NULL'), 60)" for f in fields
    )
    return f"concat('(', left(concat_ws(', ', {', '.join(pairs)}), {_SHOWN_CHARACTERS}), ')')"
