"""What the `truncate` materialization and its macros ask of the adapter."""

from __future__ import annotations

from dbt.adapters.smartlake.loading import LoadingMixin


class TruncatingMixin(LoadingMixin):
    pass
