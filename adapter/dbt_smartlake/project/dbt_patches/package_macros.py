"""Our version of a package's macro takes the place of the package's own, with no `dispatch` in the project.

dbt looks for a package's macro in the project and in that package, and never in the adapter.
"""

from __future__ import annotations

import functools
from typing import Any


@functools.cache
def stand_in_for_packages() -> None:
    """From now on, in this process. `smartlake__dbt_utils__unpivot` stands in for `dbt_utils.default__unpivot`."""
    from dbt.context.providers import BaseDatabaseWrapper

    dispatch = BaseDatabaseWrapper.dispatch

    def dispatched(self: Any, macro_name: str, macro_namespace: str | None = None, packages: Any = None) -> Any:
        found: Any = dispatch(self, macro_name, macro_namespace, packages)
        # What the project has chosen wins, and so does what the package has for this very adapter.
        is_generic = found.macro.package_name == macro_namespace and not found.macro.name.startswith("smartlake__")
        if not is_generic or self.type() != "smartlake":
            return found
        return self._namespace.get_from_package("dbt", f"smartlake__{macro_namespace}__{macro_name}") or found

    BaseDatabaseWrapper.dispatch = dispatched  # type: ignore[method-assign]
