"""A model as the pipeline needs it, free of dbt's own classes."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dbt_smartlake.inputs.input import Input
from dbt_smartlake.sql import TableName


@dataclass(frozen=True)
class Contract:
    types: Mapping[str, str]
    #: Conditions that no row may break, by name.
    constraints: Mapping[str, str]


@dataclass(frozen=True)
class Model:
    name: str
    relation: TableName
    #: The materialization.
    action: str
    #: Compiled, with relations back-quoted.
    code: str
    config: Mapping[str, Any]
    inputs: tuple[Input, ...] = ()
    language: str = "sql"
    #: Its file, for tracebacks.
    path: str = ""
    description: str = ""
    column_descriptions: Mapping[str, str] = field(default_factory=dict)
    #: None unless it is enforced.
    contract: Contract | None = None

    def input(self, relation: TableName) -> Input | None:
        return next((found for found in self.inputs if found.relation.key == relation.key), None)

    def fingerprint(self, config: Mapping[str, Any]) -> str:
        text = json.dumps([self.action, self.code, config], sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:16]
