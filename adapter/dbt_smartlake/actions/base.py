"""What an action gives the pipeline, and what it gets."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar, Generic, TypeVar

from pyspark.sql import types as T

from dbt_smartlake.config.model import TableConfig
from dbt_smartlake.engine.session import Session
from dbt_smartlake.tables.evolution import SchemaPlan
from dbt_smartlake.tables.table import Table


@dataclass(frozen=True)
class Load:
    """One attempt to load a table."""

    session: Session
    #: None where this load makes or rebuilds the table.
    table: Table | None
    #: A view of the model's rows. Each read computes them again, so an action reads it once and freezes the result.
    rows: str
    schema: SchemaPlan
    time: datetime


@dataclass(frozen=True)
class Counts:
    rows_read: int = 0
    rows_inserted: int = 0
    rows_updated: int = 0
    rows_deleted: int = 0
    rows_unchanged: int = 0
    records_written: int = 0
    #: The table's current rows before the load.
    rows_before: int = 0


@dataclass(frozen=True)
class Changes:
    counts: Counts
    #: For a load that makes the table, a query for its rows. For any other, the one statement that changes them,
    #: or None where nothing changes. Either reads frozen rows only.
    sql: str | None


C = TypeVar("C", bound=TableConfig)


class Action(abc.ABC, Generic[C]):
    name: ClassVar[str]
    config_class: type[C]

    def __init__(self, config: C) -> None:
        self.config = config

    @property
    def protected(self) -> bool:
        """Whether the table holds rows that the input could not give again."""
        return True

    @property
    def merges(self) -> bool:
        return True

    def technical_columns(self) -> dict[str, T.StructField]:
        """The columns that the action adds after the model's, by the config key that names each."""
        return {}

    def properties(self) -> dict[str, str]:
        return {}

    def check_table(self, session: Session, table: Table) -> None:
        """Refuse an existing table that this action cannot continue."""

    def is_repeat(self, load: Load) -> bool:
        """Whether a load that changes no row has nothing to record either."""
        return False

    @abc.abstractmethod
    def changes(self, load: Load) -> Changes:
        """Work out what the load does, and refuse it if it is wrong. Nothing is written here."""

    def summary(self, counts: Counts) -> str:
        return f"{counts.rows_inserted} new, {counts.rows_updated} changed, {counts.rows_deleted} deleted"
