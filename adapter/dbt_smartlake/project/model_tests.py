"""Which of dbt's data tests can run before a model's commit, and how."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from dbt_smartlake.checks.data_tests import DataTest
from dbt_smartlake.project.manifest import Nodes, relation_of
from dbt_smartlake.sql.rewrite import relations, replace_relations, without_terminator

#: They judge the last load that has committed.
_AFTERWARDS = ("smartlake_metrics", "smartlake_row_count_change")


def tests_of(nodes: Nodes, model: Any, log: Callable[[str], None]) -> list[Any]:
    """A test that also reads a model which is not upstream is left out, since that may not have been built yet."""
    manifest, ready, waiting = nodes.manifest, {model.unique_id}, [model]
    while waiting:
        above = [each for each in nodes.parents(waiting.pop()) if each.unique_id not in ready]
        ready |= {each.unique_id for each in above}
        waiting += above
    found = []
    for test in (node for unique_id, node in manifest.nodes.items() if unique_id.startswith("test.")):
        reads = [each for each in nodes.parents(test) if not each.is_ephemeral_model]
        owner, kind = getattr(test, "attached_node", None), getattr(getattr(test, "test_metadata", None), "name", None)
        is_own = owner == model.unique_id if kind else any(each is model for each in reads)
        if not is_own or kind in _AFTERWARDS:
            continue
        if later := [each.name for each in reads if each.unique_id not in ready and each.unique_id in manifest.nodes]:
            log(f"{model.name}: {test.name} does not run before the commit, since {later[0]} is not upstream.")
        else:
            found.append(test)
    return found


def standing_in(sql: str, model: Any, view: str) -> str:
    table = relation_of(model).key
    return replace_relations(sql, lambda name: view if name.key == table else None)


def data_tests(
    model: Any, compiled: Iterable[Any], bind: Callable[[str], str], log: Callable[[str], None]
) -> list[DataTest]:
    """Without those that read the model's quarantine or a further output, which the load has yet to write."""
    found, outputs = [], model.config.get("outputs") if model.config.materialized == "transform" else None
    later = {f"{relation_of(model).key}__{name}" for name in ("quarantine", *(outputs or ()))}
    for test in compiled:
        code, config = without_terminator(test.compiled_code), test.config
        if unwritten := later & {name.key for name in relations(code)}:
            log(f"{model.name}: {test.name} does not run before the commit, since it reads {min(unwritten)}.")
        else:
            error_if = config.error_if if config.severity.lower() == "error" else None
            found.append(DataTest(test.name, bind(code), config.fail_calc, config.warn_if, error_if, config.limit))
    return found
