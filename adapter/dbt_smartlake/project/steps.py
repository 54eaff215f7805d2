"""dbt as a step of a job: its own command line, watched node by node and able to resume."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

RUNNING = "running"


@dataclass(frozen=True)
class NodeState:
    unique_id: str
    name: str
    #: A model's materialization, else its resource type.
    kind: str
    status: str
    started_at: float
    finished_at: float | None = None
    message: str = ""
    inserted: int | None = None
    updated: int | None = None
    deleted: int | None = None


def run_dbt(arguments: Sequence[str], done: Collection[str], report: Callable[[NodeState], None]) -> None:
    """Takes over the process and ends it, as `dbt` would. The nodes in `done` are left out."""
    from dbt.cli.main import cli

    if done:
        _leave_out(done)
    sys.argv = ["dbt", *arguments]
    cli.main(list(arguments), prog_name="dbt", obj={"callbacks": [_Listener(report)]})


def _leave_out(done: Collection[str]) -> None:
    # `dbt retry` forgets the nodes that an interrupted command never reached, and has nothing to go on after a kill.
    # `--exclude` would take a model's tests with it, and is ignored beside `--selector`.
    from dbt.graph.selector import NodeSelector

    select = NodeSelector.get_selected

    def remaining(*arguments: Any, **options: Any) -> Any:
        return select(*arguments, **options).difference(done)

    NodeSelector.get_selected = remaining  # type: ignore[method-assign]


class _Listener:
    def __init__(self, report: Callable[[NodeState], None]) -> None:
        self._report = report
        self._started: dict[str, float] = {}

    def __call__(self, event: Any) -> None:
        if event.info.name not in ("NodeStart", "NodeFinished"):
            return
        from dbt_common.exceptions import env_secrets, scrub_secrets

        node, now = event.data.node_info, time.time()
        kind = node.materialized if node.resource_type == "model" else node.resource_type
        started = self._started.setdefault(node.unique_id, now)
        if event.info.name == "NodeStart":
            self._report(NodeState(node.unique_id, node.node_name, kind, RUNNING, started))
            return
        result = event.data.run_result
        metrics = dict(dict(result.adapter_response).get("metrics") or {})
        counts = [
            None if metrics.get(name) is None else int(metrics[name])
            for name in ("rows_inserted", "rows_updated", "rows_deleted")
        ]
        message = scrub_secrets(result.message, env_secrets())[:2000]
        self._report(NodeState(node.unique_id, node.node_name, kind, result.status, started, now, message, *counts))
