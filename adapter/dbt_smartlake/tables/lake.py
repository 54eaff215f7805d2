"""What every step of a load works with."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.session import Session
from dbt_smartlake.storage import locations

if TYPE_CHECKING:
    from dbt_smartlake.tables.attempt import Attempt


@dataclass(frozen=True)
class Lake:
    session: Session
    profile: Profile
    #: Writes a line to the user's log.
    say: Callable[[str], None]
    #: Hands an attempt that has ended to the loads log.
    record: Callable[[Attempt], None] = lambda attempt: None

    def on_this_disk(self, location: str) -> Path | None:
        """The location's path, if this process sees the same files there as Spark does."""
        return None if self.profile.remote else locations.local_path(location)
