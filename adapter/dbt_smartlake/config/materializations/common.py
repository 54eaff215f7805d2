"""The config that every smartlake materialization shares, and that of a table load."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from dbt_smartlake.config.base import Config, Names, Settings
from dbt_smartlake.config.maintenance import MaintenanceConfig
from dbt_smartlake.config.modes import ExecutionMode
from dbt_smartlake.config.row_checks import RowChecksConfig
from dbt_smartlake.config.source import Requirements
from dbt_smartlake.config.transformers import TransformersConfig
from dbt_smartlake.sql.quoting import setting_text


class ActionConfig(Config):
    feed: Annotated[str, BeforeValidator(str)] | None = None
    """A name for a group of models. It is logged with each load, and `config.feed:NAME` selects by it."""
    execution_mode: ExecutionMode | None = None
    """Which part of its input a run reads. A mode without options can be given by its name alone."""
    execution_condition: Annotated[str, BeforeValidator(setting_text)] | None = Field(default=None, min_length=1)
    """A SQL condition on `run` and `inputs`. Where it is false or NULL, the model reports `NO_DATA`."""
    main_input: str | None = None
    """Of several inputs, the one that the execution mode follows: a model's name, or `source.table`."""
    inputs_to_ignore_filter: Names = []
    """Inputs that are read whole, even where the load reads only some partitions."""
    skip_unchanged: bool = False
    """Reports `NO_DATA` while the inputs, the code and the config are as they were at the last load."""
    metrics_fail_condition: str | None = Field(default=None, min_length=1)
    """A SQL condition on the load's metrics. If one meets it, the model fails and writes nothing."""


class TableConfig(ActionConfig, Requirements, MaintenanceConfig, TransformersConfig, RowChecksConfig):
    unique_key: Names = []
    """The column or columns that identify a row, for models that merge. NULL is a value like any other."""
    partition_by: Names = []
    """The partition columns. Changing them needs `smartlake alter` or a rebuild."""
    location: str | None = Field(default=None, min_length=1)
    """The table's folder, by default `<schema>/<table>`. A relative one is in the connection or the lake."""
    connection: str | None = None
    """A connection of the target, which gives the table its `path_prefix` and `acl`."""
    tblproperties: Settings = {}
    """Table properties. The next load sets new and changed ones. One that you remove stays on the table."""
    allow_schema_evolution: Annotated[Literal["false", "additions", "true"], BeforeValidator(setting_text)] = "false"
    """`additions` lets the model add columns. `true` also lets it leave columns out and widen types."""
    ignore_old_deleted_columns: bool = False
    """Drops a column that the model no longer returns, with its past values."""
    ignore_old_deleted_nested_columns: bool = False
    """Does the same for the fields of a struct."""
    allow_empty_input: bool = False
    """Lets an empty input close or delete every row."""
    max_shrink_pct: float | None = Field(default=None, ge=0, le=100)
    """By how many percent a load may shrink the table. It is 20 where a cut input would do lasting harm."""
    test_before_commit: bool = False
    """Runs the model's data tests on the table as it would be after the load. If one fails, nothing is written."""
    allow_full_refresh: bool = False
    """Lets `--full-refresh` rebuild a protected table."""

    @field_validator("tblproperties")
    @classmethod
    def _not_our_properties(cls, properties: dict[str, str]) -> dict[str, str]:
        for key in properties:
            if key.lower().startswith("smartlake."):
                raise ValueError(f"{key} is kept by the adapter. Remove it.")
        return properties
