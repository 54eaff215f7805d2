"""The pipeline's "tidy" step, and the checks that keep it from failing after the commit."""

from __future__ import annotations

from dbt_smartlake.actions.model import Model
from dbt_smartlake.actions.target import Target
from dbt_smartlake.config.model import TableConfig
from dbt_smartlake.config.run import Run
from dbt_smartlake.tables.evolution import SchemaPlan
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.writer import TableWriter


class Upkeep:
    def __init__(self, lake: Lake, model: Model, config: TableConfig, run: Run, target: Target) -> None:
        pass

    def check(self, plan: SchemaPlan) -> None:
        """Before anything is written."""

    def write_settings(self) -> dict[str, str]:
        """Session settings for the load's one statement."""
        return {}

    def tidy(self, writer: TableWriter) -> None:
        """After the commit, and after a run that found nothing to load for a table that exists. Safe to repeat."""
