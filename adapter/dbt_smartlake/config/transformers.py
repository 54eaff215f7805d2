"""What is done to a model's rows before the action sees them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, model_validator

from dbt_smartlake.config.base import Config, Names, Settings, did_you_mean

_Text = Annotated[str, Field(min_length=1)]
_SomeNames = Annotated[Names, Field(min_length=1)]


class Filter(Config):
    type: Literal["filter"]
    condition: _Text


class Whitelist(Config):
    type: Literal["whitelist"]
    columns: _SomeNames


class Blacklist(Config):
    type: Literal["blacklist"]
    columns: Names


class AdditionalColumns(Config):
    type: Literal["additional_columns"]
    #: SQL expressions by the column's name.
    columns: Settings


class Sql(Config):
    type: Literal["sql"]
    query: _Text


class StandardizeColumnNames(Config):
    type: Literal["standardize_column_names"]


class StandardizeDataTypes(Config):
    type: Literal["standardize_data_types"]


class Rule(Config):
    condition: _Text
    message: str | None = None


class DataValidation(Config):
    type: Literal["data_validation"]
    rules: list[Annotated[Rule, BeforeValidator(lambda rule: {"condition": rule} if isinstance(rule, str) else rule)]]
    errors_column: _Text = "errors"


class Repartition(Config):
    type: Literal["repartition"]
    partitions: int | None = Field(None, ge=1)
    columns: Names = []

    @model_validator(mode="after")
    def _says_how(self) -> Repartition:
        if self.partitions is None and not self.columns:
            raise ValueError("set partitions, columns or both.")
        return self


class Python(Config):
    type: Literal["python"]
    function: _Text
    options: dict[str, Any] = {}


Transformer = (
    Filter
    | Whitelist
    | Blacklist
    | AdditionalColumns
    | Sql
    | StandardizeColumnNames
    | StandardizeDataTypes
    | DataValidation
    | Repartition
    | Python
)
_TYPES = [get_args(kind.model_fields["type"].annotation)[0] for kind in get_args(Transformer)]


def _with_known_type(value: object) -> object:
    """One that takes no keys may be given by its name alone."""
    step = {"type": value} if isinstance(value, str) else value
    if isinstance(step, Mapping) and step.get("type") not in _TYPES:
        hint = did_you_mean(str(step.get("type", "")), _TYPES) or f" The types are {', '.join(_TYPES)}."
        raise ValueError(
            (f"{step['type']} is not a type of transformer." if "type" in step else "set its type.") + hint
        )
    return step


class TransformersConfig(Config):
    column_whitelist: Names = []
    column_blacklist: Names = []
    additional_columns: Settings = {}
    transformers: list[Annotated[Transformer, Field(discriminator="type"), BeforeValidator(_with_known_type)]] = []
