"""dbt as a step of a job: its own command line, watched node by node and able to resume."""

from __future__ import annotations

import functools
import itertools
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dbt_smartlake.project.profiles import ProjectOptions

RUNNING = "running"
#: The id, name and kind under which the `on-run-end` hooks are reported, together.
END_HOOKS = "on-run-end"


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
    quarantined: int | None = None
    #: Its table, as SQL names it.
    relation: str = ""


def run_dbt(
    arguments: Sequence[str],
    done: Sequence[NodeState] = (),
    report: Callable[[NodeState], None] = lambda node: None,
    report_target: Callable[[ProjectOptions], None] = lambda target: None,
) -> None:
    """Takes over the process and ends it, as `dbt` would. `done` is what earlier attempts finished, in order."""
    from dbt.cli.main import cli

    from dbt_smartlake.project.dbt_patches import chosen_target, resume

    # The end hooks have not heard of the nodes that were done since they last passed.
    missed = list(itertools.takewhile(lambda node: node.kind != END_HOOKS, reversed(done)))[::-1]

    def report_hooks(passed: bool, started: float) -> None:
        report(NodeState(END_HOOKS, END_HOOKS, END_HOOKS, "success" if passed else "error", started, time.time()))

    if done:
        resume.leave_out({node.unique_id for node in done})
    resume.watch_end_hooks(missed, report_hooks)
    chosen_target.watch_target(report_target)
    sys.argv = ["dbt", *arguments]
    cli.main(list(arguments), prog_name="dbt", obj={"callbacks": [functools.partial(_listen, report, {})]})


def _listen(report: Callable[[NodeState], None], starts: dict[str, float], event: Any) -> None:
    if event.info.name not in ("NodeStart", "NodeFinished"):
        return
    from dbt_common.exceptions import env_secrets, scrub_secrets

    node, now = event.data.node_info, time.time()
    kind = node.materialized if node.resource_type == "model" else node.resource_type
    started = starts.setdefault(node.unique_id, now)
    if event.info.name == "NodeStart":
        report(NodeState(node.unique_id, node.node_name, kind, RUNNING, started))
        return
    result = event.data.run_result
    metrics = dict(dict(result.adapter_response).get("metrics") or {})
    facts: dict[str, Any] = {
        name: int(metrics[f"rows_{name}"])
        for name in ("inserted", "updated", "deleted", "quarantined")
        if metrics.get(f"rows_{name}") is not None
    }
    facts["relation"] = node.node_relation.relation_name
    message = scrub_secrets(result.message, env_secrets())[:2000]
    report(NodeState(node.unique_id, node.node_name, kind, result.status, started, now, message, **facts))
