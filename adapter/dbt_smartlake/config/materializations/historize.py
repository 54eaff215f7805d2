"""The config of `historize`."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, model_validator

from dbt_smartlake.config.base import Names
from dbt_smartlake.config.materializations.keyed import KeyedConfig

_COLUMNS = {
    "smartlake": ("valid_from", "valid_to"),
    "dbt": ("dbt_valid_from", "dbt_valid_to"),
    "sdlb": ("dl_ts_captured", "dl_ts_delimited"),
}


class HistorizeConfig(KeyedConfig):
    historize_whitelist: Names | None = Field(default=None, min_length=1)
    """Another name for `check_cols`."""
    check_cols: Names | None = Field(default=None, min_length=1)
    """Only a change in these columns makes a new version. By default all columns are compared."""
    historize_blacklist: Names | None = None
    """Columns that are not compared. It cannot be combined with `check_cols`."""
    hard_deletes: Literal["invalidate", "ignore"] = "invalidate"
    """What becomes of a key that the input lacks: `invalidate` closes its version, `ignore` leaves it open."""
    sequence_by: Names = []
    """Where a unique key repeats, the row with the highest value in these columns is the latest."""
    change_time: str | None = Field(default=None, min_length=1)
    """Says that the input is a log of change events, and names the column with each event's time."""
    delete_when: str | None = Field(default=None, min_length=1)
    """With `change_time`: the condition that is true for an event that deletes its key."""
    keep_corrections: bool = False
    """Keeps the versions that loads and repairs replace, so that `smartlake_as_of` can take `known_at`."""
    history_style: Literal["smartlake", "dbt", "sdlb"] = "smartlake"
    """`dbt` continues a dbt snapshot's table, and `sdlb` one of Smart Data Lake Builder."""
    valid_from_column: str | None = Field(default=None, min_length=1)
    """The name of the column in which a version starts: `valid_from`, unless the style has another."""
    valid_to_column: str | None = Field(default=None, min_length=1)
    """The name of the column in which a version ends: `valid_to`, unless the style has another."""
    dbt_valid_to_current: str | None = Field(default=None, min_length=1)
    """As in a dbt snapshot: the far-off time that open versions of a new table have in place of NULL."""

    @model_validator(mode="after")
    def _consistent(self) -> HistorizeConfig:
        given = [key for key in ("historize_whitelist", "check_cols", "historize_blacklist") if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} are both set. Keep one: each picks the compared columns.")
        if self.valid_from.lower() == self.valid_to.lower():
            raise ValueError("valid_from_column and valid_to_column must differ.")
        if self.delete_when and not self.change_time:
            raise ValueError("delete_when marks events, so it needs change_time. In an extract, filter the rows out.")
        if self.change_time and self.stored_filter:
            key = "merge_predicate" if self.merge_predicate else "filter_clause"
            raise ValueError(f"with change_time a late event may touch any version, so {key} cannot be set.")
        return self

    @property
    def valid_from(self) -> str:
        return self.valid_from_column or _COLUMNS[self.history_style][0]

    @property
    def valid_to(self) -> str:
        return self.valid_to_column or _COLUMNS[self.history_style][1]
