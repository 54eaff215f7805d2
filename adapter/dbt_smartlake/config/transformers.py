"""What is done to a model's rows before the action sees them."""

from __future__ import annotations

from dbt_smartlake.config.base import Config


class TransformersConfig(Config):
    pass
