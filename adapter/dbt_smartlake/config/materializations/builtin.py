"""The keys of dbt's own materializations that the adapter acts on. Those that dbt-spark has go by its names."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dbt_smartlake.config.acl import Acl
from dbt_smartlake.config.base import Config, Names, Settings
from dbt_smartlake.config.job_variables import ci_schema

Strategy = Literal["append", "merge", "insert_overwrite", "delete+insert", "microbatch"]


class PlainTableConfig(Config):
    file_format: str = "delta"
    """`delta`, `parquet`, `orc`, `csv` or `json`. A snapshot must be Delta."""
    partition_by: Names = Field([])
    """The partition columns."""
    location_root: str | None = None
    """Puts the table at `<location_root>/<name>`."""
    tblproperties: Settings = Field({})
    """Table properties, as in `CREATE TABLE`."""
    options: Settings = Field({})
    """Options of the file format, as in `CREATE TABLE`."""
    clustered_by: Names = Field([])
    """The columns that rows are bucketed by. Delta has no buckets, and ignores it."""
    buckets: int | None = Field(default=None, gt=0)
    """The number of those buckets."""

    @field_validator("location_root")
    @classmethod
    def _in_the_schemas_folder_in_ci(cls, root: str | None) -> str | None:
        return None if ci_schema() else root

    @property
    def is_delta(self) -> bool:
        return self.file_format.lower() == "delta"


class IncrementalConfig(Config):
    incremental_strategy: Strategy = "append"
    """How a run changes the table. A model with a `unique_key` must name it."""
    unique_key: Annotated[Names, BeforeValidator(lambda key: key or [])] = []
    """The columns by which `merge` and `delete+insert` match rows. As in SQL, a NULL matches nothing."""
    partition_by: Names = []
    """The partition columns, by which `insert_overwrite` replaces rows."""
    incremental_predicates: Names = []
    """Conditions that a row of the table, `DBT_INTERNAL_DEST`, must meet to be matched."""
    allow_repeated_keys: bool = False
    """Lets a row in beside a row of its key that fails `incremental_predicates`. The run then does not look for one."""
    merge_update_columns: Names = []
    """A merge updates only these columns."""
    merge_exclude_columns: Names = []
    """A merge updates all columns but these. It cannot be combined with `merge_update_columns`."""
    on_schema_change: Literal["ignore", "fail", "append_new_columns", "sync_all_columns"] = "ignore"
    """What a run does when the model's columns differ from the table's."""

    @model_validator(mode="after")
    def _consistent(self) -> IncrementalConfig:
        if self.merge_update_columns and self.merge_exclude_columns:
            raise ValueError("merge_update_columns and merge_exclude_columns cannot both be set. Remove one.")
        if self.unique_key and "incremental_strategy" not in self.model_fields_set:
            raise ValueError(
                "unique_key has no effect under the default strategy, append, so keys would repeat. Set "
                "incremental_strategy to merge or delete+insert, or remove the key."
            )
        return self


class SnapshotConfig(Config):
    allow_empty_input: bool = False
    """Lets an empty input close every key."""
    max_shrink_pct: float = Field(default=20, ge=0, le=100)
    """By how many percent a run may lower the number of open keys. Fewer than 100 keys may always go."""


class CloneConfig(Config):
    shallow_clone: bool = False
    """Shares the original's files instead of copying them. The clone breaks once they are removed."""
    acl: Acl | None = None
    """The permissions of the clone's files."""
    connection: str | None = None
    """The connection whose `acl` applies unless the model sets its own."""
