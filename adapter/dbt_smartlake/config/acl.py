"""Permissions for a table's files."""

from __future__ import annotations

from dbt_smartlake.config.base import Config, Names


class Acl(Config):
    permission: str | None = None
    entries: Names = []
