"""Keeping the loads log, and the macros and tests that read it."""

from __future__ import annotations

from dbt.adapters.smartlake.loading import LoadingMixin


class JournalMixin(LoadingMixin):
    pass
