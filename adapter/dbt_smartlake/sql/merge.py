"""The one builder of MERGE statements."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from dbt_smartlake.sql.quoting import literal, quote, quote_all, select_list

_STORED, _GIVEN = "_smartlake_is_stored", "_smartlake_is_given"


class _Clause(NamedTuple):
    is_matched: bool
    condition: str | None
    #: None deletes.
    values: Mapping[str, str] | None
    action: str


class Merge:
    """`target` and `source` carry their aliases. Values and conditions are SQL, and the first clause that fits wins."""

    def __init__(self, target: str, source: str, on: str) -> None:
        self._target, self._source, self._on = target, source, on
        self._clauses: list[_Clause] = []

    def when_matched_delete(self, condition: str | None = None) -> Merge:
        return self._with(_Clause(True, condition, None, "DELETE"))

    def when_matched_update(self, values: Mapping[str, str], condition: str | None = None) -> Merge:
        assignments = ", ".join(f"{quote(name)} = {value}" for name, value in values.items())
        return self._with(_Clause(True, condition, values, f"UPDATE SET {assignments}"))

    def when_not_matched_insert(self, values: Mapping[str, str], condition: str | None = None) -> Merge:
        action = f"INSERT ({quote_all(values)}) VALUES ({', '.join(values.values())})"
        return self._with(_Clause(False, condition, values, action))

    @property
    def sql(self) -> str:
        clauses = (
            f"WHEN {'NOT ' * (not each.is_matched)}MATCHED{f' AND {each.condition}' * bool(each.condition)} "
            f"THEN {each.action}"
            for each in self._clauses
        )
        return "\n".join([f"MERGE INTO {self._target}", f"USING {self._source}", f"ON {self._on}", *clauses])

    def as_query(self, stored: str, names: Sequence[str]) -> str:
        """The rows that it would leave in a target with the rows `stored`. Its aliases must be `existing` and `new`."""
        sides = {True: f"{_STORED} AND {_GIVEN}", False: f"{_STORED} IS NULL"}

        def value(of: Callable[[_Clause], str], otherwise: str) -> str:
            whens = (f"WHEN {sides[c.is_matched]} AND ({c.condition or 'TRUE'}) THEN {of(c)}" for c in self._clauses)
            return f"CASE {' '.join(whens)} ELSE {otherwise} END" if self._clauses else otherwise

        def column(name: str) -> str:
            old = f"existing.{quote(name)}"
            return value(lambda c: {n.lower(): v for n, v in (c.values or {}).items()}.get(name.lower(), old), old)

        return (
            f"SELECT {select_list({name: column(name) for name in names})} "
            f"FROM (SELECT *, TRUE AS {_STORED} FROM ({stored})) existing "
            f"FULL JOIN (SELECT *, TRUE AS {_GIVEN} FROM {self._source}) new ON {self._on} "
            f"WHERE {value(lambda clause: literal(clause.values is not None), _STORED)}"
        )

    def _with(self, clause: _Clause) -> Merge:
        self._clauses.append(clause)
        return self
