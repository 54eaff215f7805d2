"""In a CI run, every node is built in a schema of the run's own, whatever the project's macros and configs say.

dbt gives an adapter no say in a node's schema, so it is changed where dbt has settled it.
"""

from __future__ import annotations

import functools
from typing import Any

from dbt_smartlake.config.job_variables import ci_schema
from dbt_smartlake.sql.confinement import is_inside


@functools.cache
def redirect_schemas() -> None:
    """From now on, in this process."""
    from dbt.parser.base import ConfiguredParser

    name_relation = ConfiguredParser._update_node_relation_name

    def redirected(self: Any, node: Any) -> None:
        if (own := ci_schema()) and not is_inside(node.schema or "", own):
            node.schema = f"{own}_{node.schema}" if node.schema else own
        name_relation(self, node)

    ConfiguredParser._update_node_relation_name = redirected  # type: ignore[method-assign]
