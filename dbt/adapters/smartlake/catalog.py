"""What `dbt docs generate` and `dbt source freshness` ask of the adapter."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from dbt.adapters.base.impl import FreshnessResponse
from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.capability import Capability, CapabilityDict, CapabilitySupport, Support
from dbt.adapters.contracts.relation import RelationType
from dbt.adapters.smartlake.connections import logger
from dbt.adapters.smartlake.context import ContextMixin
from dbt.adapters.smartlake.relation import table_name
from dbt_common.exceptions import DbtRuntimeError
from dbt_common.utils.executor import executor

from dbt_smartlake.project.manifest import relation_of

if TYPE_CHECKING:
    import agate

_STATISTICS = {"rows": ("Rows", "The number of rows"), "bytes": ("Size", "The size of the current files, in bytes")}
_TEXT = (
    *("table_database", "table_schema", "table_name", "table_type", "table_comment", "table_owner"),
    *("column_name", "column_type", "column_comment"),
)
_COLUMNS = (
    *_TEXT,
    "column_index",
    *(f"stats:{key}:{part}" for key in _STATISTICS for part in ("label", "description", "value", "include")),
)


class CatalogMixin(ContextMixin):
    @classmethod
    def capabilities(cls) -> CapabilityDict:
        return CapabilityDict({Capability.TableLastModifiedMetadata: CapabilitySupport(Support.Full)})

    def get_filtered_catalog(
        self, relation_configs: Iterable[Any], used_schemas: Any, relations: set[BaseRelation] | None = None
    ) -> tuple[agate.Table, list[Exception]]:
        """dbt's own would describe every relation, and then throw away those not selected."""
        selected = {table_name(each).key for each in relations or ()}
        nodes = [node for node in relation_configs if not selected or relation_of(node).key in selected]
        return self.get_catalog(nodes, used_schemas)

    def get_catalog(self, relation_configs: Iterable[Any], used_schemas: Any) -> tuple[agate.Table, list[Exception]]:
        """The project's relations, file and database sources included."""
        from dbt_common.clients.agate_helper import table_from_rows

        relations = {}
        for node in relation_configs:
            listed = self.get_relation(node.database, node.schema, node.identifier)
            external = self._nodes().external_source(relation_of(node))
            kind = listed.type if listed else RelationType("external") if external else None
            if kind:
                parts = node.database, node.schema, node.identifier
                relations[relation_of(node).key] = self.Relation.create(*parts, kind)
        with executor(self.config) as pool:
            described = [pool.submit_connected(self, key, self._catalog_rows, each) for key, each in relations.items()]
        rows = [row for future in described for row in future.result()]
        return table_from_rows(rows, _COLUMNS, text_only_columns=_TEXT), []

    def _catalog_rows(self, relation: BaseRelation) -> list[tuple[Any, ...]]:
        from dbt_smartlake.delta.catalog.statistics import statistics

        try:
            columns: list[Any] = self.get_columns_in_relation(relation)
            found = {}
            if relation.is_table or relation.is_view:
                with self.connections.exception_handler(str(relation)):
                    found = statistics(self._lake(), table_name(relation), relation.is_view)
        except DbtRuntimeError as error:
            logger.warning("{} is left out of the docs: {}", str(relation), error.msg)
            return []
        table = (
            relation.database,
            relation.schema,
            relation.identifier,
            str(relation.type),
            found.get("comment"),
            None,
        )
        cells: list[Any] = []
        for key, texts in _STATISTICS.items():
            cells += [*texts, found.get(key), found.get(key) is not None]
        return [(*table, each.name, each.dtype, each.comment, at, *cells) for at, each in enumerate(columns, 1)]

    def calculate_freshness_from_metadata(
        self, source: BaseRelation, macro_resolver: Any = None
    ) -> tuple[None, FreshnessResponse]:
        from dbt_smartlake.delta.catalog.statistics import last_change, no_history
        from dbt_smartlake.sources.files.source import newest_change
        from dbt_smartlake.sources.messages.source import open_messages

        with self.connections.exception_handler(str(source)):
            external = self._nodes().external_source(table_name(source))
            if external is None:
                changed = last_change(self._lake(), table_name(source))
            elif external.messages:
                changed = open_messages(self._lake(), external, external.messages).newest_change()
            elif external.external:
                changed = newest_change(self._lake(), external)
            else:
                raise no_history(external.name, "a database source")
        now = datetime.now(timezone.utc)
        return None, {"max_loaded_at": changed, "snapshotted_at": now, "age": (now - changed).total_seconds()}
