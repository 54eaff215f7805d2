"""Under `--defer`, a `ref` may stand for the table of another target. A load must follow that same table."""

from __future__ import annotations

from typing import Any


def deferred(node: Any) -> Any | None:
    """The node's relation in the other target, if it has one there."""
    return getattr(node, "defer_relation", None)


def is_deferred(node: Any, config: Any) -> bool:
    """As dbt's `ref` decides it. `config` is dbt's `RuntimeConfig`."""
    if not (deferred(node) and config.args.defer):
        return False
    from dbt import selected_resources
    from dbt.adapters.factory import get_adapter

    if config.args.favor_state and node.unique_id not in selected_resources.SELECTED_RESOURCES:
        return True
    adapter: Any = get_adapter(config)
    return not adapter.get_relation(node.database, node.schema, node.identifier)
