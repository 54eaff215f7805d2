"""The adapter: dbt's questions about the catalog, answered from real schemas instead of DESCRIBE's text."""

from __future__ import annotations

from contextlib import suppress
from multiprocessing.context import SpawnContext
from typing import Any, get_args

from dbt.adapters.base.impl import ConstraintSupport
from dbt.adapters.base.meta import available
from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.contracts.relation import RelationType
from dbt.adapters.smartlake.catalog import CatalogMixin
from dbt.adapters.smartlake.connections import SmartlakeConnectionManager
from dbt.adapters.smartlake.macro_calls import MacroCallsMixin
from dbt.adapters.smartlake.relation import SmartlakeColumn, SmartlakeRelation, table_name
from dbt.adapters.smartlake.watching import WatchingMixin
from dbt_common.contracts.constraints import ConstraintType
from dbt_common.events.contextvars import get_node_info
from dbt_common.exceptions import DbtRuntimeError

from dbt_smartlake.config.materializations.builtin import Strategy
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.engine.jvm.warm_up import prefetch_logs
from dbt_smartlake.errors import SparkError
from dbt_smartlake.project.dbt_patches.folder_edges import order_by_folders
from dbt_smartlake.project.dbt_patches.overrides import SmartlakeConfig
from dbt_smartlake.project.dbt_patches.package_macros import stand_in_for_packages
from dbt_smartlake.project.dbt_patches.seed_encoding import accept_any_encoding
from dbt_smartlake.project.runs import command, empty_or_sample
from dbt_smartlake.sql import tokens
from dbt_smartlake.sql.quoting import TableName, quote, unquote


class SmartlakeAdapter(MacroCallsMixin, WatchingMixin, CatalogMixin):
    AdapterSpecificConfigs = SmartlakeConfig
    Relation = SmartlakeRelation
    Column = SmartlakeColumn
    ConnectionManager = SmartlakeConnectionManager  # type: ignore[assignment]
    CONSTRAINT_SUPPORT = CatalogMixin.CONSTRAINT_SUPPORT | {
        ConstraintType.not_null: ConstraintSupport.ENFORCED,
        ConstraintType.check: ConstraintSupport.ENFORCED,
    }

    def __init__(self, config: Any, mp_context: SpawnContext) -> None:
        super().__init__(config, mp_context)
        accept_any_encoding()
        order_by_folders()
        stand_in_for_packages()
        self._has_read_ahead = False
        #: Tables that were found to hold a real run's rows.
        self._real: set[str] = set()

    @available
    @classmethod
    def quote(cls, identifier: str) -> str:
        return quote(identifier)

    def valid_incremental_strategies(self) -> list[str]:
        return list(get_args(Strategy))

    def submit_python_job(self, parsed_model: dict[str, Any], compiled_code: str) -> Any:
        raise DbtRuntimeError(
            f"The materialization {parsed_model['config']['materialized']} submits Python to a cluster, which "
            "smartlake does not do. Use table, incremental or one of smartlake's actions."
        )

    def list_schemas(self, database: str) -> list[str]:
        with self.connections.exception_handler("list schemas"):
            if not self._has_read_ahead and command() in ("run", "build"):
                # dbt's first call once it has selected its nodes.
                self._has_read_ahead = True
                prefetch_logs(self.connections.profile, self._nodes().first_reads())
                if any(node.depends_on_nodes for node in self._nodes().manifest.nodes.values()):
                    self.connections.session()  # Two imports at once would gain nothing.
                    tokens.import_ahead()  # Inputs are bound by their tokens.
            return listing.schemas(self.connections.session(), database and unquote(database))

    def check_schema_exists(self, database: str, schema: str) -> bool:
        return schema.lower() in map(str.lower, self.list_schemas(database))

    def create_schema(self, relation: BaseRelation) -> None:
        with self.connections.exception_handler(f"create schema {relation.schema}"):
            listing.create_schema(self.connections.session(), self.connections.profile, table_name(relation).namespace)

    def list_relations_without_caching(self, schema_relation: BaseRelation) -> list[BaseRelation]:
        with self.connections.exception_handler(f"list {schema_relation.schema}"):
            entries = listing.entries(self.connections.session(), table_name(schema_relation).namespace)
        return [
            self.Relation.create(
                database=schema_relation.database,
                schema=schema_relation.schema,
                identifier=name,
                type=RelationType(kind),
                is_delta=kind == "table",
            )
            for name, kind in entries.items()
        ]

    def get_relation(self, database: str, schema: str, identifier: str) -> BaseRelation | None:
        """A real run of an incremental model does not see a placeholder, which `--empty` or `--sample` made of it.

        `is_incremental()` and dbt's choice of microbatches both ask here, and so start from the beginning.
        """
        found = super().get_relation(database or None, schema, identifier)  # type: ignore[arg-type]
        node = get_node_info()
        if found is None or found.is_view or node.get("materialized") != "incremental" or empty_or_sample():
            return found
        name, own = table_name(found), node["node_relation"]
        is_own = name.key == TableName(own["schema"], own["alias"], own["database"]).key
        return None if is_own and self._is_placeholder(name) else found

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

    def _is_placeholder(self, name: TableName) -> bool:
        from dbt_smartlake.delta.table.properties import PLACEHOLDER
        from dbt_smartlake.materializations.builtin.node import has_property

        # A table that cannot be opened is judged before the model runs, with a better message.
        with self.connections.exception_handler(str(name)), suppress(SparkError):
            if name.key not in self._real and has_property(self._lake(), name, PLACEHOLDER):
                return True
            self._real.add(name.key)
        return False

    def _columns(self, query: str) -> list[SmartlakeColumn]:
        fields = listing.query_fields(self.connections.session(), self._bind_sources(query))
        return [
            SmartlakeColumn(field.name, listing.type_text(field.dataType), comment=field.metadata.get("comment"))
            for field in fields
        ]
