"""The steps around a load's commit that take its quarantined rows to their table."""

from __future__ import annotations

from collections.abc import Callable, Collection

from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.spark.permissions import FolderPermissions
from dbt_smartlake.state.quarantine import Quarantine


class Quarantining:
    def __init__(self, target: TargetTable, permissions: Callable[[str], FolderPermissions | None]) -> None:
        self._target, self._permissions = target, permissions
        self._table: Quarantine | None = None
        #: A query for the load's rows as they are staged, and its id.
        self._staged: tuple[str, str] | None = None

    def stage(self, names: Collection[str] | None, rows: str | None, load_id: str) -> None:
        """Before the commit. `names` are the columns, and None if the model quarantines nothing."""
        target = self._target
        if names is None:
            return
        self._table = Quarantine.prepared(target.resolver, names, self._permissions)
        if target.existing:
            self._table.catch_up(target.location)
        if rows:
            self._staged = (self._table.stage(rows, target.run.run_id, load_id), load_id)

    def publish(self) -> None:
        """After the commit, which no earlier load can follow."""
        if self._table:
            if self._staged:
                # In a local lake, the table's lock keeps other runs out.
                is_alone = self._target.lake.profile.has_own(self._target.model.relation.catalog)
                self._table.publish(*self._staged, is_alone=is_alone)
            self._table.clear()
            self._apply_acl(self._table)

    def catch_up(self) -> None:
        """For a run that commits nothing."""
        target, config = self._target, self._target.config
        actions = [config.on_duplicate_key, *(each.on_violation for each in config.expectations)]
        actions += ["quarantine" for each in target.model.inputs if each.quarantines]
        if "quarantine" in actions and (table := Quarantine.of(target.lake, target.model.relation)):
            if table.catch_up(target.location):
                table.clear()
            self._apply_acl(table)

    def _apply_acl(self, quarantine: Quarantine) -> None:
        if permissions := self._permissions(quarantine.table.location):
            permissions.apply()
