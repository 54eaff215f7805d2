"""Python models under the materializations that dbt itself defines."""

from __future__ import annotations

from dbt.adapters.smartlake.loading import LoadingMixin


class PythonModelsMixin(LoadingMixin):
    pass
