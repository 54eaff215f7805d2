"""The config of a `stream` model."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dbt_smartlake.config.base import Names, Settings, matching
from dbt_smartlake.config.durations import duration
from dbt_smartlake.config.materializations.common import TableConfig
from dbt_smartlake.sql.quoting import TableName

STREAM = "stream"

_WHOLE_INPUT = ("execution_mode", "transformers", "column_whitelist", "column_blacklist", "additional_columns")
#: Options with which a stream would skip or double rows, or fight its own bookkeeping.
_REFUSED = (
    "checkpointlocation",
    "readchangefeed",
    "ignorechanges",
    "failondataloss",
    "latestfirst",
    "cleansource",
    "path",
)
_TABLE = matching(
    r"((`?)[\w-]+\2\.(?=.*\.))?(`?)\w+\3(\.(`?)\w+\5)?",
    "must be table, schema.table or catalog.schema.table, in letters, digits and underscores.",
)
_DOTTED = r"[^\W\d][\w$]*(\.[^\W\d][\w$]*)"


def _as_seconds(given: object) -> float:
    found = duration(given, bare_unit="second")
    if found is None or found.in_months:
        raise ValueError("must be a number of seconds, or a duration such as 500 milliseconds, 30 seconds or 1 minute.")
    return found.size / 10**6


class StreamConfig(TableConfig):
    sink: Annotated[str, _TABLE] | None = None
    """An existing Delta table to write to, as `table` or `schema.table`. The model becomes a view of it."""
    parallelism: int = Field(default=1, ge=1)
    """The number of tasks that map and write each batch. Raise it for a large first load."""
    ignore_update_before: bool = False
    """A row that changes its key, or stops matching the filter, stays in the sink as it was."""
    ignore_delete: bool = False
    """A row that is deleted in the source stays in the sink."""
    null_mode: Annotated[Literal["no_op", "skip"], BeforeValidator(lambda mode: str(mode).lower())] = "no_op"
    """`no_op` writes NULLs. `skip` keeps the sink's value, also across several changes in one batch."""
    udfs: dict[str, str] = {}
    """Functions for the model's SQL, by name: `jar#Class`, or the dotted path of a Python function."""
    trigger_interval: Annotated[float, BeforeValidator(_as_seconds)] = 0
    """Seconds, or a duration such as `500 milliseconds`, between batches. At 0 none waits."""
    stream_options: Settings = {}
    """Options of Spark's reader, such as `startingVersion`. Those named `spark.*` are session settings."""
    sequence_by: Names = []
    """Where a unique key repeats, the row with the highest value in these columns is the latest."""

    @model_validator(mode="after")
    def _consistent(self) -> StreamConfig:
        for key in _WHOLE_INPUT:
            if getattr(self, key):
                raise ValueError(f"{key} does not apply to a stream. Filter and map in the model's SQL instead.")
        for key in self.stream_options:
            if key.lower() in _REFUSED:
                raise ValueError(f"stream_options: {key} cannot be set, since each row must arrive exactly once.")
        return self

    @property
    def session_options(self) -> dict[str, str]:
        return {key: value for key, value in self.stream_options.items() if key.startswith("spark.")}

    @property
    def reader_options(self) -> dict[str, str]:
        return {key.lower(): value for key, value in self.stream_options.items() if not key.startswith("spark.")}

    @field_validator("udfs")
    @classmethod
    def _name_functions(cls, udfs: dict[str, str]) -> dict[str, str]:
        for name, target in udfs.items():
            if not re.fullmatch(r"[^\W\d]\w*", name):
                raise ValueError(f"{name} is no name for a function. Use letters, digits and underscores.")
            if not re.fullmatch(rf".+#{_DOTTED}*|{_DOTTED}+", target):
                raise ValueError(f"{name} must be jar#Class, such as udfs.jar#com.acme.Mask, or module.function.")
        return udfs

    def sink_of(self, model: TableName) -> TableName:
        """The table that the stream writes. The parts that its name lacks are the model's."""
        if self.sink is None:
            return model
        outer, _, name = self.sink.replace("`", "").rpartition(".")
        catalog, _, schema = outer.rpartition(".")
        return TableName(schema or model.schema, name, catalog or model.catalog)
