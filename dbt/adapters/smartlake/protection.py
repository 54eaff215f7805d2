"""The checks before any node runs, and the guard that keeps dbt from replacing a table that cannot be rebuilt."""

from __future__ import annotations

from collections.abc import Mapping
from multiprocessing.context import SpawnContext
from typing import Any

from dbt.adapters.base.relation import BaseRelation
from dbt.adapters.smartlake.context import ContextMixin, for_macros
from dbt.adapters.smartlake.relation import table_name
from dbt.flags import get_flags

from dbt_smartlake.config.job_variables import ci_schema
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.project.dbt_patches.ci_schemas import redirect_schemas
from dbt_smartlake.project.manifest import relation_of
from dbt_smartlake.sql.quoting import TableName


class ProtectionMixin(ContextMixin):
    def __init__(self, config: Any, mp_context: SpawnContext) -> None:
        super().__init__(config, mp_context)
        if ci_schema():
            redirect_schemas()

    def pre_model_hook(self, config: Any) -> Any:
        """Runs before every model, seed and snapshot, whoever wrote its materialization."""
        from dbt_smartlake.materializations.registry import NAMES
        from dbt_smartlake.project.own_keys import check_node_keys

        node = config.model
        kind = node.get_materialization()
        self.smartlake_refuse_grants(node.config.get("grants"))
        with self.connections.exception_handler(node.name):
            self._current_run()
            self._nodes().check_name_is_free(node)
            if node.is_refable:
                check_node_keys(node, self._nodes())
            if kind not in NAMES or kind == "truncate":  # A truncate model is a view.
                if node.config.get("allow_full_refresh") is True and getattr(get_flags(), "FULL_REFRESH", False):
                    self._given_up.add(relation_of(node).key)
                is_model = node.is_refable and kind != "snapshot"
                self._guard(relation_of(node), f"this {kind}", look_in_folder=kind != "view", keep_snapshot=is_model)
                self._check_inputs(node)
        return super().pre_model_hook(config)

    @for_macros
    def smartlake_refuse_grants(self, grants: Mapping[str, Any] | None) -> None:
        if grants and any(grants.values()):
            raise ValidationFailed(
                "grants cannot be applied, since open-source Spark has no GRANT statement.",
                "Remove grants, and control access on the storage: with its own policies, or an action's acl.",
            )

    @for_macros
    def smartlake_guard_clone(self, relation: BaseRelation, allow_full_refresh: object) -> None:
        """`pre_model_hook` leaves the table of one of our materializations to it, and a clone does not run it."""
        from dbt_smartlake.delta.catalog.ownership import registered_location

        name = table_name(relation)
        if allow_full_refresh is True and registered_location(self._lake(), name):
            self._given_up.add(name.key)
        self._guard(name, "a clone", look_in_folder=True)

    def drop_relation(self, relation: BaseRelation) -> None:
        self._guard_relation(relation, "dropping it")
        super().drop_relation(relation)  # type: ignore[no-untyped-call]

    def truncate_relation(self, relation: BaseRelation) -> None:
        self._guard_relation(relation, "truncating it")
        super().truncate_relation(relation)  # type: ignore[no-untyped-call]

    def rename_relation(self, from_relation: BaseRelation, to_relation: BaseRelation) -> None:
        self._guard_relation(from_relation, "renaming it")
        super().rename_relation(from_relation, to_relation)  # type: ignore[no-untyped-call]

    def _check_inputs(self, node: Any) -> None:
        """Binding an input checks its `schema_min`."""
        demanding = {each.relation: each for each in self._nodes().inputs(node) if each.expected.schema_min}
        for relation in demanding:
            self._binder(demanding.get).view(relation)

    def _guard_relation(self, relation: BaseRelation, by: str) -> None:
        if relation.schema and relation.identifier:
            with self.connections.exception_handler(str(relation)):
                self._guard(table_name(relation), by, look_in_folder=False)

    def _guard(self, name: TableName, by: str, *, look_in_folder: bool, keep_snapshot: bool = False) -> None:
        from dbt_smartlake.checks.protection import check_replaceable

        if name.key not in self._given_up:
            check_replaceable(self._lake(), name, by, look_in_folder=look_in_folder, keep_snapshot=keep_snapshot)
