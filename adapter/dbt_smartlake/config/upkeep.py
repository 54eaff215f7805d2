"""How a table's files are written and kept."""

from __future__ import annotations

from dbt_smartlake.config.base import Config


class UpkeepConfig(Config):
    pass
