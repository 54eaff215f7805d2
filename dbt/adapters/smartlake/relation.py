"""Relations and columns, always back-quoted."""

from dataclasses import dataclass, field
from typing import Any

from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.contracts.relation import Policy
from dbt.adapters.spark.column import SparkColumn

from dbt_smartlake.project.dbt_patches.overrides import PatchedRelation
from dbt_smartlake.sql.quoting import TableName, quote, quote_path


def table_name(relation: BaseRelation) -> TableName:
    return TableName(relation.schema or "", relation.identifier or "", relation.database)


@dataclass(frozen=True, eq=False, repr=False)
class SmartlakeRelation(PatchedRelation):
    include_policy: Policy = field(default_factory=Policy)

    def __post_init__(self) -> None:
        """dbt-spark's refuses a database."""

    @classmethod
    def create_from(cls, quoting: Any, relation_config: Any, **kwargs: Any) -> "SmartlakeRelation":
        if kwargs.get("quote_policy") == {"database": False, "schema": False, "identifier": False}:
            # dbt asks for this only to name a node in its log.
            kwargs["quote_character"] = ""
        return super().create_from(quoting, relation_config, **kwargs)

    def render(self) -> str:
        """One spelling whatever `quoting` says, so that the binder can find an input by its name."""
        has_schema = self.include_policy.schema and self.schema
        included = (
            self.database or None if self.include_policy.database and has_schema else None,
            self.schema if self.include_policy.schema else None,
            self.identifier if self.include_policy.identifier else None,
        )
        parts = [part for part in included if part is not None]
        return quote_path(parts) if self.quote_character else ".".join(parts)


@dataclass(repr=False)
class SmartlakeColumn(SparkColumn):
    comment: str | None = None

    @property
    def quoted(self) -> str:
        return quote(self.column)

    def is_string(self) -> bool:
        return self.dtype.lower().startswith(("string", "varchar", "char"))

    def is_integer(self) -> bool:
        return self.dtype.lower() in ("tinyint", "smallint", "int", "integer", "bigint", "long")

    def is_numeric(self) -> bool:
        return self.dtype.lower().startswith("decimal")

    def can_expand_to(self, other_column: object) -> bool:
        """Spark's strings have no length to widen."""
        return False
