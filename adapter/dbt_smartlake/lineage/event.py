"""All that an event tells, apart from the client's classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dbt_smartlake.config.run import Run
from dbt_smartlake.lineage.datasets import Dataset


@dataclass(frozen=True)
class Event:
    #: START, COMPLETE, FAIL or ABORT.
    kind: str
    time: datetime
    id: str
    job: str
    action: str
    run: Run
    inputs: Sequence[Dataset]
    #: The counts, the version and the folder are those of the first.
    outputs: Sequence[Dataset]
    metrics: Mapping[str, float] = field(default_factory=dict)
    #: As in the loads log.
    outcome: str | None = None
    version: int | None = None
    stored_in: Dataset | None = None
    #: The kind of error, without its message.
    error: str | None = None
