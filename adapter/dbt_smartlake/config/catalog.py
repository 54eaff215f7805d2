"""A catalog that a team shares."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import Field, model_validator

from dbt_smartlake.config.base import Config, matching

_UNITY = matching(r"https?://[^\s@]+", "must be a URL that starts with https:// or http://, and holds no login.")
_HIVE = matching(r"thrift://[^\s,]+(,thrift://[^\s,]+)*", "must be an address such as thrift://host:9083.")


class Catalog(Config):
    unity_catalog: Annotated[str, _UNITY] | None = None
    """The URL of a Unity Catalog server, which has a catalog of this name."""
    token: str | None = Field(default=None, repr=False)
    """The token for that server."""
    hive_metastore: Annotated[str, _HIVE] | None = None
    """The address of a Hive metastore, which takes the place of the lake's own catalog."""
    location: str | None = Field(default=None, min_length=1)
    """The folder or URI of new tables, which are at `<location>/<schema>/<table>`. Only writing needs it."""

    def spelt(self, location: str) -> str:
        """As its server takes it. Unity Catalog refuses Hadoop's name for S3."""
        return re.sub("^s3a://", "s3://", location) if self.unity_catalog else location

    @property
    def root(self) -> str | None:
        return self.location and self.spelt(self.location)

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Catalog:
        if self.unity_catalog and self.hive_metastore:
            raise ValueError("unity_catalog and hive_metastore are both set. Give each an entry of its own.")
        if self.token and not self.unity_catalog:
            raise ValueError("token is for a unity_catalog, which is not set.")
        return self
