"""What each of a model's rows must meet, and what becomes of one that does not."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from dbt_smartlake.config.base import Config, matching
from dbt_smartlake.sql.quoting import setting_text

#: The names of what a row breaks without an expectation.
DUPLICATE_KEY, BAD_VALUE = "duplicate_key", "bad_value"


class Expectation(Config):
    name: Annotated[str, matching(r"[A-Za-z0-9_]+", "use letters, digits and underscores, as in has_email.")]
    """It names the metric `violations.NAME`, and stands beside a quarantined row."""
    condition: Annotated[str, BeforeValidator(setting_text)] = Field(min_length=1)
    """A SQL condition on the model's columns. A row violates it where it is false or NULL."""
    on_violation: Literal["fail", "drop", "quarantine", "warn"] = "fail"
    """The load fails, the row is left out, it goes to `<model>__quarantine` instead, or it is loaded and counted."""


class RowChecksConfig(Config):
    expectations: list[Expectation] = []
    """Conditions that each row must meet. A model's add to its folder's."""
    on_duplicate_key: Literal["fail", "quarantine"] = "fail"
    """What becomes of the rows of a unique key that repeats with different values, if none is the latest."""

    @field_validator("expectations")
    @classmethod
    def _names_are_distinct(cls, given: list[Expectation]) -> list[Expectation]:
        names = [DUPLICATE_KEY, BAD_VALUE, *(each.name.lower() for each in given)]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"the name {twice} is taken. Give each expectation one of its own.")
        return given
