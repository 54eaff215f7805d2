"""`execution_mode`: which part of its input a run reads."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, field_validator

from dbt_smartlake.config.base import Config, Names, did_you_mean


class InParts(Config):
    """A mode under which no load sees the whole input."""

    whole_groups: bool = False


class PartitionDiff(InParts):
    type: Literal["partition_diff"]
    max_partitions: int | None = Field(default=None, ge=1)
    partition_columns: Names = []
    select_condition: str | None = Field(default=None, min_length=1)
    fail_condition: str | None = Field(default=None, min_length=1)
    changed_partitions: Literal["load", "ignore"] = "load"


class Watermark(InParts):
    type: Literal["watermark"]
    compare_column: Names = Field(min_length=1)
    look_back: Annotated[str, BeforeValidator(str)] | None = None
    late_rows: Literal["load", "ignore"] = "load"
    changed_rows: Literal["load", "ignore", "fail"] | None = None

    @field_validator("look_back")
    @classmethod
    def _is_a_distance(cls, text: str | None) -> str | None:
        units = "(week|day|hour|minute|second|millisecond)s?"
        if text is not None and not re.fullmatch(rf"\d+(\.\d+)?|\d+ {units}( \d+ {units})*", text, re.IGNORECASE):
            raise ValueError("must be a number, or a time such as 1 hour or 2 days.")
        return text


class FileNameTime(Config):
    file_name: str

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
    extract_time: str | FileNameTime
    time_format: str | None = None
    changed_extracts: Literal["load", "ignore"] = "load"


class ChangeFeed(Config):
    type: Literal["change_feed"]
    row_wise: bool = False


class NewFiles(InParts):
    type: Literal["new_files"]
    archive: str | None = Field(default=None, min_length=1)
    changed_files: Literal["load", "ignore", "fail"] | None = None


class Plain(Config):
    type: Literal["fail_if_no_partition_values", "process_all"]


class Custom(Config):
    type: Literal["custom"]
    function: str
    options: dict[str, Any] = {}


Mode = PartitionDiff | Watermark | DatedExtracts | ChangeFeed | NewFiles | Plain | Custom


def _typed(value: object) -> object:
    if isinstance(value, str):
        value = {"type": "custom", "function": value} if "." in value else {"type": value}
    names = [name for mode in get_args(Mode) for name in get_args(mode.model_fields["type"].annotation)]
    if isinstance(value, Mapping) and value.get("type") not in names:
        given = str(value.get("type"))
        raise ValueError(f"{given} is not a mode.{did_you_mean(given, names)} Set type to one of {', '.join(names)}.")
    return value


ExecutionMode = Annotated[Mode, Field(discriminator="type"), BeforeValidator(_typed)]
