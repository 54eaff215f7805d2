"""The adapter: dbt's questions about the catalog, answered from real schemas instead of DESCRIBE's text."""

from __future__ import annotations

from collections.abc import Iterable
from multiprocessing.context import SpawnContext
from typing import TYPE_CHECKING, Any

from dbt.adapters.base.impl import ConstraintSupport
from dbt.adapters.base.meta import available
from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.contracts.relation import RelationType
from dbt.adapters.events.logging import AdapterLogger
from dbt.adapters.smartlake.building import BuildingMixin
from dbt.adapters.smartlake.connections import SmartlakeConnectionManager
from dbt.adapters.smartlake.journal import JournalMixin
from dbt.adapters.smartlake.moving_files import MovingFilesMixin
from dbt.adapters.smartlake.python_models import PythonModelsMixin
from dbt.adapters.smartlake.relation import SmartlakeColumn, SmartlakeRelation
from dbt.adapters.smartlake.streaming import StreamingMixin
from dbt.adapters.smartlake.truncating import TruncatingMixin
from dbt_common.contracts.constraints import ConstraintType
from dbt_common.exceptions import DbtRuntimeError

from dbt_smartlake.errors import SparkError
from dbt_smartlake.sql import quote
from dbt_smartlake.tables import catalog

if TYPE_CHECKING:
    import agate

logger = AdapterLogger("Smartlake")

_CATALOG_TEXT = (
    *("table_database", "table_schema", "table_name", "table_type", "table_comment", "table_owner"),
    *("column_name", "column_type", "column_comment"),
)


class SmartlakeAdapter(
    MovingFilesMixin, StreamingMixin, TruncatingMixin, PythonModelsMixin, JournalMixin, BuildingMixin
):
    Relation = SmartlakeRelation
    Column = SmartlakeColumn
    ConnectionManager = SmartlakeConnectionManager  # type: ignore[assignment]
    CONSTRAINT_SUPPORT = BuildingMixin.CONSTRAINT_SUPPORT | {
        ConstraintType.not_null: ConstraintSupport.ENFORCED,
        ConstraintType.check: ConstraintSupport.ENFORCED,
    }

    def __init__(self, config: Any, mp_context: SpawnContext) -> None:
        super().__init__(config, mp_context)
        self.connections.bind = self.bind_sources

    @available
    @classmethod
    def quote(cls, identifier: str) -> str:
        return quote(identifier)

    def list_schemas(self, database: str) -> list[str]:
        with self.connections.exception_handler("list schemas"):
            return catalog.schemas(self.connections.session())

    def check_schema_exists(self, database: str, schema: str) -> bool:
        return schema.lower() in map(str.lower, self.list_schemas(database))

    def create_schema(self, relation: BaseRelation) -> None:
        with self.connections.exception_handler(f"create schema {relation.schema}"):
            catalog.create_schema(self.connections.session(), self.connections.profile, relation.schema or "")

    def list_relations_without_caching(self, schema_relation: BaseRelation) -> list[BaseRelation]:
        with self.connections.exception_handler(f"list {schema_relation.schema}"):
            entries = catalog.entries(self.connections.session(), schema_relation.schema or "")
        return [
            self.Relation.create(
                schema=schema_relation.schema,
                identifier=entry.name,
                type=RelationType("view" if entry.is_view else "table"),
                is_delta=not entry.is_view,
            )
            for entry in entries
        ]

    def get_columns_in_relation(self, relation: BaseRelation) -> list[SmartlakeColumn]:  # type: ignore[override]
        query = f"select * from {relation.render() if isinstance(relation, BaseRelation) else relation}"
        with self.connections.exception_handler(query):
            try:
                return self._columns(query)
            except SparkError as error:
                # dbt expects no columns of a relation that is not there.
                if error.condition == "TABLE_OR_VIEW_NOT_FOUND":
                    return []
                raise

    @available.parse_list
    def get_column_schema_from_query(self, sql: str) -> list[SmartlakeColumn]:
        with self.connections.exception_handler(sql):
            return self._columns(sql)

    def _columns(self, query: str) -> list[SmartlakeColumn]:
        fields = catalog.query_fields(self.connections.session(), self.bind_sources(query))
        return [
            SmartlakeColumn(field.name, catalog.type_text(field.dataType), comment=field.metadata.get("comment"))
            for field in fields
        ]

    def get_catalog(self, relation_configs: Iterable[Any], used_schemas: Any) -> tuple[agate.Table, list[Exception]]:
        """The columns of the project's relations, file sources included, for `dbt docs generate`."""
        from dbt_common.clients.agate_helper import table_from_rows

        rows = []
        for node in relation_configs:
            relation = self.get_relation("", node.schema, node.identifier)
            if relation is None and getattr(node, "external", None):
                relation = self.Relation.create(None, node.schema, node.identifier, RelationType("external"))
            if relation is None:
                continue
            try:
                columns = self.get_columns_in_relation(relation)
            except DbtRuntimeError as error:
                logger.warning("{} is left out of the docs: {}", relation, error.msg)
                continue
            table = (None, node.schema, node.identifier, str(relation.type), None, None)
            rows += [(*table, each.name, each.dtype, each.comment, index) for index, each in enumerate(columns)]
        return table_from_rows(rows, [*_CATALOG_TEXT, "column_index"], text_only_columns=_CATALOG_TEXT), []
