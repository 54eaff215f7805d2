"""The config of `historize`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations, product
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from dbt_smartlake.config.base import Names
from dbt_smartlake.config.materializations.keyed import KeyedConfig
from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.sql.quoting import unquote

_COLUMNS = {
    "smartlake": ("valid_from", "valid_to"),
    "dbt": ("dbt_valid_from", "dbt_valid_to"),
    "sdlb": ("dl_ts_captured", "dl_ts_delimited"),
}
DBT_IS_DELETED = "dbt_is_deleted"
_IN_PLACE = ("update_columns", "overwrite_columns")


class HistorizeConfig(KeyedConfig):
    historize_whitelist: Names | None = Field(default=None, min_length=1)
    """Another name for `check_cols`."""
    check_cols: Names | None = Field(default=None, min_length=1)
    """Only a change in these columns makes a new version. By default all columns are compared."""
    historize_blacklist: Names | None = None
    """Columns that are not compared. It cannot be combined with `check_cols`."""
    hard_deletes: Literal["invalidate", "ignore", "new_record"] = "invalidate"
    """A deleted key's version is closed, or with `ignore` stays open. `new_record` also opens a flagged one."""
    is_deleted_column: str | None = Field(default=None, min_length=1)
    """The flag of `hard_deletes: new_record`: `is_deleted`, or `dbt_is_deleted` in the style `dbt`."""
    surrogate_key_column: str | None = Field(default=None, min_length=1)
    """Adds a column of this name that identifies each version."""
    is_current_column: str | None = Field(default=None, min_length=1)
    """Adds a column of this name that is true on open versions."""
    update_columns: Names = []
    """A change in these columns makes no version, and is written into the open one."""
    overwrite_columns: Names = []
    """A change in these columns makes no version, and is written into all versions of its key."""
    sequence_by: Names = []
    """Where a unique key repeats, the row with the highest value in these columns is the latest."""
    change_time: str | None = Field(default=None, min_length=1)
    """Says that the input is a log of change events, and names the column with each event's time."""
    delete_when: str | None = Field(default=None, min_length=1)
    """With `change_time`: the condition that is true for an event that deletes its key."""
    null_mode: Annotated[Literal["no_op", "skip"], BeforeValidator(lambda mode: str(mode).lower())] = "no_op"
    """With `change_time`: under `skip`, an event's NULL means that the value was not sent, so the earlier one holds."""
    keep_corrections: bool = False
    """Keeps the versions that loads and repairs replace, so that `smartlake_as_of` can take `known_at`."""
    history_style: Literal["smartlake", "dbt", "sdlb"] = "smartlake"
    """`dbt` continues a dbt snapshot's table, and `sdlb` one of Smart Data Lake Builder."""
    valid_from_column: str | None = Field(default=None, min_length=1)
    """The name of the column in which a version starts: `valid_from`, unless the style has another."""
    valid_to_column: str | None = Field(default=None, min_length=1)
    """The name of the column in which a version ends: `valid_to`, unless the style has another."""
    valid_to_current: Annotated[str, BeforeValidator(str)] | None = Field(default=None, min_length=1)
    """The far-off time that open versions have in place of NULL, as an ISO date or time or a SQL expression."""
    dbt_valid_to_current: str | None = Field(default=None, min_length=1)
    """The same as in a dbt snapshot: a SQL expression, which applies only to a new table."""

    @model_validator(mode="after")
    def _consistent(self) -> HistorizeConfig:
        given = [key for key in ("historize_whitelist", "check_cols", "historize_blacklist") if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} are both set. Keep one: each picks the compared columns.")
        self._check_names()
        if self.valid_to_current and self.dbt_valid_to_current:
            raise ValueError("valid_to_current and dbt_valid_to_current are both set. Keep one.")
        if self.null_mode == "skip" and not self.change_time:
            raise ValueError("null_mode: skip is for events, so it needs change_time. In an extract, NULL is a value.")
        if self.delete_when and not self.change_time:
            raise ValueError("delete_when marks events, so it needs change_time. In an extract, filter the rows out.")
        if self.change_time and self.stored_filter:
            key = "merge_predicate" if self.merge_predicate else "filter_clause"
            raise ValueError(f"with change_time a late event may touch any version, so {key} cannot be set.")
        return self

    def _check_names(self) -> None:
        roles: dict[str, list[str | None]] = {
            "valid_from_column": [self.valid_from],
            "valid_to_column": [self.valid_to],
            "surrogate_key_column": [self.surrogate_key_column],
            "is_current_column": [self.is_current_column],
            "is_deleted_column": [self.is_deleted],
        }
        for first, second in combinations(roles, 2):
            if _shared(roles[first], roles[second]):
                raise ValueError(f"{first} and {second} must differ.")
        others = ("unique_key", "check_cols", "historize_whitelist")
        for first, second in (*product(_IN_PLACE, others), _IN_PLACE):
            if shared := _shared(getattr(self, first), getattr(self, second) or []):
                raise ValueError(f"{shared} is both in {first} and in {second}. Keep it in one.")

    @property
    def ordering(self) -> list[str]:
        """The table's columns that put events in order. Messages have an envelope for that."""
        return [*(name for name in [self.change_time] if name and name != ENVELOPE), *self.sequence_by]

    @property
    def is_deleted(self) -> str | None:
        usual = DBT_IS_DELETED if self.history_style == "dbt" else "is_deleted"
        return (self.is_deleted_column or usual) if self.hard_deletes == "new_record" else None

    @property
    def valid_from(self) -> str:
        return self.valid_from_column or _COLUMNS[self.history_style][0]

    @property
    def valid_to(self) -> str:
        return self.valid_to_column or _COLUMNS[self.history_style][1]


def _shared(first: Sequence[str | None], second: Sequence[str | None]) -> str | None:
    taken = {unquote(name).lower() for name in second if name}
    return next((name for name in first if name and unquote(name).lower() in taken), None)
