"""Around each node that dbt runs: lines that show its progress, and the lineage of dbt's own materializations."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from dbt.adapters.smartlake.context import ContextMixin
from dbt_common.events.contextvars import get_node_info

from dbt_smartlake.lineage import sender
from dbt_smartlake.project.manifest import relation_of
from dbt_smartlake.project.runs import command

#: The others go through the runner, which reports each of their loads.
_DBTS_OWN = ("table", "view", "incremental", "snapshot", "seed")


class WatchingMixin(ContextMixin):
    def pre_model_hook(self, config: Mapping[str, Any]) -> ExitStack:
        info = get_node_info()
        with self.connections.exception_handler(""), ExitStack() as watching:
            lake = self._lake()
            watching.enter_context(lake.session.activity.shown(info.get("node_name", "dbt"), lake.log))
            builds = info.get("materialized") in _DBTS_OWN and command() != "clone"
            if builds and sender.sender_for(lake.profile.project_root):
                from dbt_smartlake.audit.record import AuditRecord
                from dbt_smartlake.lineage.dbt_builds import reported

                node = self._nodes().manifest.nodes[info["unique_id"]]
                record = AuditRecord(relation_of(node), node.name, info["materialized"], self._current_run())
                watching.enter_context(reported(lake, record, self._nodes().inputs(node)))
            return watching.pop_all()

    def post_model_hook(self, config: Mapping[str, Any], context: ExitStack) -> None:
        """dbt calls this in a `finally`, and passes no error."""
        context.__exit__(*sys.exc_info())
