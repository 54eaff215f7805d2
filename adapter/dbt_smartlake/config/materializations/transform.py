"""The outputs of a `transform` model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from dbt_smartlake.config.base import Config, did_you_mean
from dbt_smartlake.errors import ConfigError
from dbt_smartlake.sql.quoting import TableName


def _by_name(value: object) -> object:
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        value = dict.fromkeys(value)
    return {name: {} if keys is None else keys for name, keys in value.items()} if isinstance(value, Mapping) else value


class OutputsConfig(Config):
    outputs: Annotated[dict[str, dict[str, Any]], BeforeValidator(_by_name), Field(min_length=1)]
    """By name, each output's `action` (`copy` by default) and that materialization's keys. Or a list of names."""
    main_output: str | None = None
    """The output that is the model's own table and holds its progress. By default it is the first."""

    @model_validator(mode="after")
    def _consistent(self) -> OutputsConfig:
        for name in self.outputs:
            if not re.fullmatch(r"[a-z0-9_]+", name):
                raise ValueError(f"the output {name!r} names a table. Use lower-case letters, digits and _ only.")
        if self.main not in self.outputs:
            raise ValueError(f"main_output must be one of the outputs: {', '.join(self.outputs)}.")
        return self

    @property
    def main(self) -> str:
        return self.main_output or next(iter(self.outputs))

    def table(self, model: TableName, name: str) -> TableName:
        """The main output is the model's own table."""
        if name not in self.outputs:
            hint = did_you_mean(name, self.outputs) or f" It has {', '.join(self.outputs)}."
            raise ConfigError(f"{model.name} has no output {name}.{hint}")
        return model if name == self.main else output_table(model, name)


def output_table(model: TableName, name: str) -> TableName:
    return model.beside(f"{model.name}__{name}")
