"""A named way to a file system or a database. Secrets live only here."""

from __future__ import annotations

from typing import Any

from pydantic import Field

from dbt_smartlake.config.acl import Acl
from dbt_smartlake.config.base import Config


class Connection(Config):
    path_prefix: str | None = Field(default=None, min_length=1)
    acl: Acl | None = None
    #: For fsspec, by which the client lists, moves and deletes files.
    storage_options: dict[str, Any] = Field(default={}, repr=False)
