"""The three ways to pair a load's rows with the table's, which all give the same differences."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dbt_smartlake.merge import join_strategy
from dbt_smartlake.merge.digests import Digests
from dbt_smartlake.merge.duplicate_keys import COPIES, KEY
from dbt_smartlake.merge.join_strategy import HASH, JoinStrategy
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import quote

#: UNCHANGED rows have the table's values. IGNORED ones may differ, and leave the table as it is.
NEW, CHANGED, UNCHANGED, IGNORED, DELETED = STATES = ("new", "changed", "unchanged", "ignored", "deleted")
#: What becomes of a key, and whether the load has a row of it.
STATE, IS_READ = "_smartlake_state", "_smartlake_read"
#: In a decision: the table does not have the row's key.
UNMATCHED = f"existing.{KEY} IS NULL"


@dataclass(frozen=True)
class Paired:
    #: A checkpoint of the model's columns, KEY, HASH, COPIES, STATE and IS_READ.
    view: str
    #: Of its rows: those in each state, `repeats` and `rows_read`. Also the table's `rows_before`.
    totals: dict[str, int]
    #: The unchanged rows that it leaves out, where they have been counted.
    same: int | None = None


@dataclass(frozen=True)
class Comparison:
    session: Session
    #: Queries for the two sides, with KEY.
    new: str
    existing: str
    names: Sequence[str]
    decision: str
    #: Which of the table's rows are DELETED if the load lacks them.
    gone: str | None
    #: Where every stored key is changed, gone or the same, the unchanged ones need not be kept to be counted.
    counted: bool
    rows_before: str | int

    def by_sorting(self, on: str) -> Paired:
        pairs = join_strategy.by_sorting(self.new, self.existing, on, full=bool(self.gone))
        return self._paired(self._differences(pairs, self.decision), self.rows_before)

    def by_hashing(self, tasks: int) -> Paired | None:
        """None if a key repeats, or memory runs out."""
        with join_strategy.unless_out_of_memory():
            differences = self._differences(join_strategy.by_hashing(self.new, self.existing, tasks), self.decision)
            paired = self._paired(join_strategy.recounted(differences), self.rows_before)
            return None if paired.totals["repeats"] else paired
        return None

    def by_digests(self, digests: Digests, differs: str | None) -> Paired | None:
        """Without `differs`, only rows that do are given. None if a key repeats, or the digests have been lost."""
        new = self.new
        if differs:
            new = f"SELECT * FROM {self.session.checkpoint(f'SELECT * FROM ({new}) new WHERE {differs}', 'differing')}"
        pairs = join_strategy.by_sorting(new, digests.unconfirmed(self.existing), "TRUE", full=bool(self.gone))
        differences = self._differences(pairs, f"IF({UNMATCHED}, '{NEW}', '{CHANGED}')")
        paired = self._paired(differences, 0 if self.counted else self.rows_before)
        if (same := digests.count_same()) is None:
            return None
        before = {"rows_before": same + paired.totals[CHANGED] + paired.totals[DELETED]} if self.counted else {}
        return Paired(paired.view, paired.totals | before, same)

    def _differences(self, pairs: JoinStrategy, decision: str) -> str:
        missing = f"CASE WHEN {self.gone or 'FALSE'} THEN '{DELETED}' END"
        return f"""SELECT * FROM (
  SELECT {pairs.hint}IF(new.{KEY} IS NULL, {missing}, {decision}) AS {STATE}, {pairs.copies} AS {COPIES},
         coalesce(new.{KEY}, existing.{KEY}) AS {KEY}, coalesce(new.{HASH}, existing.{HASH}) AS {HASH},
         new.{KEY} IS NOT NULL AS {IS_READ},
         {", ".join(f"new.{quote(name)}" for name in self.names)}
  FROM {pairs.joined}
) WHERE {f"{STATE} != '{UNCHANGED}' OR {COPIES} > 1" if self.counted else f"{STATE} IS NOT NULL"}"""

    def _paired(self, differences: str, before: str | int) -> Paired:
        view = self.session.checkpoint(differences, "compared")
        return Paired(view, totals_of(self.session, view, before))


def totals_of(session: Session, view: str, before: str | int) -> dict[str, int]:
    counts = ", ".join(f"count_if({STATE} = '{state}') AS {quote(state)}" for state in STATES)
    totals = f"SELECT {counts}, count_if({COPIES} > 1) AS repeats, count_if({IS_READ}) AS rows_read"
    return session.rows(f"SELECT *, {before} AS rows_before FROM ({totals} FROM {view})")[0]
