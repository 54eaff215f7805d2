"""`execution_mode`: which part of its input a run reads."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from dbt_smartlake.config.base import Config, Names, with_known_type
from dbt_smartlake.config.durations import duration, is_number

MESSAGES_AT_ONCE = 500_000


class InParts(Config):
    """A mode under which no load sees the whole input."""

    whole_groups: bool = False
    """Says that every delivery holds whole groups, so that the model may add them up."""


class PartitionDiff(InParts):
    type: Literal["partition_diff"]
    """Reads the partitions that are new, or have changed since they were loaded."""
    max_partitions: int | None = Field(default=None, ge=1)
    """A run reads at most this many new partitions, and as many changed ones."""
    partition_columns: Names = []
    """The columns to go by. By default they are all of the input's partition columns."""
    select_condition: str | None = Field(default=None, min_length=1)
    """Only partitions for which this condition holds are read."""
    fail_condition: str | None = Field(default=None, min_length=1)
    """The run fails if this condition holds for a partition that is about to be loaded."""
    changed_partitions: Literal["load", "ignore"] = "load"
    """With `ignore`, a partition that has been loaded is not looked at again."""


class Watermark(InParts):
    type: Literal["watermark"]
    """Reads the rows past the highest value loaded so far, and those that have come late."""
    compare_column: Names = Field(min_length=1)
    """The column whose highest value is the watermark. Several columns compare in order."""
    look_back: Annotated[str, BeforeValidator(str)] | None = None
    """`1 hour`, `2 days` or a number. A model that merges reads the rows that far back again on every run."""
    late_rows: Literal["load", "ignore"] = "load"
    """With `ignore`, nothing behind the watermark and `look_back` is read."""
    changed_rows: Literal["load", "ignore", "fail"] | None = None
    """For a row that changed while its compare columns did not. By default an append fails, and others load."""

    @field_validator("look_back")
    @classmethod
    def _is_a_distance(cls, text: str | None) -> str | None:
        if text is not None and not (is_number(text) or duration(text)):
            raise ValueError("must be a number, or a time such as 1 hour or 2 days.")
        return text


class FileNameTime(Config):
    file_name: str
    """A regular expression. Its groups, joined by `-`, or else its whole match give the time."""

    @field_validator("file_name")
    @classmethod
    def _is_a_pattern(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}.") from None
        return pattern


class DatedExtracts(Config):
    type: Literal["dated_extracts"]
    """Loads each new extract at its own time."""
    extract_time: str | FileNameTime
    """The column that dates the rows, or `{file_name: PATTERN}`. Files of one time are one extract."""
    time_format: str | None = None
    """A `strptime` format such as `%d.%m.%Y`, where the time is not in ISO form."""
    changed_extracts: Literal["load", "ignore"] = "load"
    """With `ignore`, an extract that has been loaded is not looked at again."""
    late_extracts: Literal["insert", "fail"] = "insert"
    """Whether a history takes an extract that is late or corrected into its past, or refuses it."""


class ChangeFeed(Config):
    type: Literal["change_feed"]
    """Reads the rows that have changed in a Delta table with `delta.enableChangeDataFeed`."""
    row_wise: bool = False
    """Says that each row of a Python model depends on one input row alone. Python models must set it."""


class NewFiles(InParts):
    type: Literal["new_files"]
    """Reads the files that have not been loaded before."""
    archive: str | None = Field(default=None, min_length=1)
    """A folder, relative to the project or the source's connection, that loaded files move to."""
    changed_files: Literal["load", "ignore", "fail"] | None = None
    """For a file that has changed since it was loaded. By default an append fails, and others load."""


class NewMessages(InParts):
    type: Literal["new_messages"]
    """Reads a topic from the stored offsets to its end. A model over a source of messages has it by default."""
    max_messages: int | None = Field(default=None, ge=1)
    """A run makes as many loads as it needs, each of about this many messages. By default they are 500,000 for each GB
    of the engine's `memory`, and at least 500,000, which is also the size on a cluster."""


class Plain(Config):
    type: Literal["fail_if_no_partition_values", "process_all"]
    """The first fails a run that names no `partition_values`. The second reads everything regardless."""


class Custom(Config):
    type: Literal["custom"]
    """Lets a Python function pick the input."""
    function: str
    """The function, as `module.function`."""
    options: dict[str, Any] = {}
    """Its keyword arguments."""


Mode = PartitionDiff | Watermark | DatedExtracts | ChangeFeed | NewFiles | NewMessages | Plain | Custom


def _typed(value: object) -> object:
    if isinstance(value, str) and "." in value:
        return {"type": "custom", "function": value}
    return with_known_type(value, Mode, "a mode")


ExecutionMode = Annotated[Mode, Field(discriminator="type"), BeforeValidator(_typed)]
