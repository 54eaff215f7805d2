"""One relation that a model reads."""

from __future__ import annotations

from dataclasses import dataclass

from dbt_smartlake.config.source import External
from dbt_smartlake.sql import TableName


@dataclass(frozen=True)
class Input:
    #: As users name it: a model's name, or `source.table`.
    name: str
    relation: TableName
    external: External | None = None
