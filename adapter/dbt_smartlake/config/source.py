"""A source's `external` block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from dbt_smartlake.config.base import Config, Settings


class Expectations(Config):
    """What readers check. A source declares it under `external`, and a model in its config."""

    schema_min: dict[str, str] = {}
    expected_partitions_condition: str | None = Field(default=None, min_length=1)


def _as_column(value: object) -> object:
    if isinstance(value, Mapping):  # dbt adds a description and meta, and spells a missing type as "".
        return {key: value[key] for key in ("name", "data_type") if value.get(key)}
    return {"name": value}


class PartitionColumn(Config):
    name: str
    data_type: str | None = None


class External(Config):
    location: str = Field(min_length=1)
    file_format: Annotated[Literal["csv", "parquet", "json", "delta"], BeforeValidator(lambda name: str(name).lower())]
    options: Settings = {}
    connection: str | None = None
    partitions: list[Annotated[PartitionColumn, BeforeValidator(_as_column)]] = []

    @model_validator(mode="before")
    @classmethod
    def _json_lines_are_json(cls, values: object) -> object:
        if isinstance(values, Mapping) and str(values.get("file_format")).lower() == "jsonl":
            options = values.get("options") or {}
            options = {"multiline": "false", **options} if isinstance(options, Mapping) else options
            return {**values, "file_format": "json", "options": options}
        return values
