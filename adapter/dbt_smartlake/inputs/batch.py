"""What an execution mode is told, and what it decides."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.config.run import Run
from dbt_smartlake.inputs.opened import Opened
from dbt_smartlake.tables.lake import Lake
from dbt_smartlake.tables.ledger import Ledger


class Effect(enum.Enum):
    """What an action does with rows that it has been given before."""

    APPENDS = enum.auto()
    OVERWRITES = enum.auto()
    MERGES = enum.auto()


@dataclass(frozen=True)
class Scope:
    """What a model's rows stand for. By default they are everything, and a key that they lack is gone."""

    #: They are everything within these partitions.
    partitions: list[Partition] | None = None
    #: They say nothing of what they lack.
    additions: bool = False
    #: A view of the model's rows before and after a change. Only their keys are looked at.
    touched: str | None = None
    #: They follow a source's change feed, so what it has lost goes from a merged table too.
    mirrors: bool = False
    #: Columns, in lower case, that only date the extract, and are no change in themselves.
    dating: tuple[str, ...] = ()


@dataclass(frozen=True)
class Situation:
    lake: Lake
    run: Run
    effect: Effect
    main: Opened
    #: The run's `partition_values`, as far as they apply. `main` is narrowed to them already.
    named: list[Partition]
    #: Where the mode stood after the table's last load. None before its first.
    position: Mapping[str, Any] | None
    #: For progress that has no bound. What the mode adds is stored with the load.
    ledger: Ledger
    loaded_until: datetime | None
    #: Says what has changed since the last load, other than the main input.
    other_change: Callable[[], str | None]
    #: Whether files go once they are loaded, so that `main` holds only new ones.
    consuming: bool
    #: Whether the user has agreed to start again where progress is broken, and how they can.
    confirmed: bool
    how_to_confirm: str


@dataclass(frozen=True)
class Batch:
    main: Opened
    scope: Scope = field(default_factory=Scope)
    position: Mapping[str, Any] = field(default_factory=dict)
    #: Where the rows have a time of their own.
    time: datetime | None = None
    #: The partitions that hold a dated extract. Other inputs are narrowed to them.
    extract: list[Partition] | None = None
    #: Whether input is left over, and whether this run goes on to load it.
    backlog: bool = False
    more: bool = False
    #: The main input's rows before and after their changes, where only the keys that they make are to be loaded.
    changed: Opened | None = None
