"""A model as the pipeline needs it, free of dbt's own classes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dbt_smartlake.config.base import Config
from dbt_smartlake.config.profile import Profile
from dbt_smartlake.sources.input import Input
from dbt_smartlake.sql.quoting import TableName

if TYPE_CHECKING:
    from dbt_smartlake.checks.data_tests import DataTests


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
    #: For a stream: the relations of all the project's streams, which tell a renamed one from a second one.
    streams: frozenset[str] = frozenset()
    #: For `test_before_commit`.
    tests: DataTests | None = None

    def input(self, relation: TableName) -> Input | None:
        return next((found for found in self.inputs if found.relation.key == relation.key), None)

    def fingerprint(self, config: Config, profile: Profile) -> str:
        """Of the code and config, and of the project's modules where they may take part."""
        from dbt_smartlake.python.project_modules import code_digest
        from dbt_smartlake.sources.snapshot import digest

        values = config.model_dump(mode="json", exclude_defaults=True)
        calls_python = self.language == "python" or '"function":' in json.dumps(values)
        contract = self.contract and [self.contract.types, self.contract.constraints]
        return digest([self.action, self.code, values, contract, calls_python and code_digest(profile)])
