"""A process's way to Spark: the `remote` server, or the lake's own engine."""

from __future__ import annotations

from collections.abc import Callable

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.session import Session


class Client:
    """Thread-safe. Nothing is started or contacted before the first `session()`."""

    def __init__(self, profile: Profile, say: Callable[[str], None]) -> None:
        self.profile = profile
        self._say = say

    def session(self) -> Session:
        """A new session with the default settings and the profile's. The caller closes it."""
        assert self.profile.remote
        return Session(self.profile.remote, {"spark.sql.session.timeZone": "UTC", **self.profile.spark_conf})

    def close(self) -> None:
        """Let go of the engine, whose idle time starts now. A later `session()` attaches again."""
