"""A source's `external` block."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from dbt_smartlake.config.base import Config, Settings


class External(Config):
    location: str = Field(min_length=1)
    file_format: Annotated[Literal["csv", "parquet", "json", "delta"], BeforeValidator(lambda name: str(name).lower())]
    options: Settings = {}
