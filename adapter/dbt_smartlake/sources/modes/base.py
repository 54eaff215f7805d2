"""What an execution mode is told, and what it decides."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from pyspark.sql import types as T

from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.config.run import Run, how_to_confirm
from dbt_smartlake.delta.schema.types import find
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.sources.snapshot import SourceSnapshot
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.state.extract_times import ExtractTimes
from dbt_smartlake.state.processed_items import ProcessedItems

#: The time of a row's extract. `standardize_column_names` leaves this name as it is.
EXTRACT = "smartlake_extract_time"


class WriteMode(enum.Enum):
    """What a load strategy does with rows that it has been given before."""

    APPENDS = enum.auto()
    OVERWRITES = enum.auto()
    MERGES = enum.auto()


@dataclass(frozen=True)
class Reread:
    """Input that was loaded before, and is read again."""

    label: str
    #: Empty for an extract that is no partition.
    partitions: Sequence[Partition]
    #: Those of them that have lost files or rows.
    shrunk: Sequence[Partition] = ()


@dataclass(frozen=True)
class Late:
    """Input that may be older than what the table has of the same keys."""

    label: str
    #: The columns that tell which row is the later. Empty where partitions have no order in time.
    order: Sequence[str]
    #: None for all rows of the load.
    partitions: Sequence[Partition] | None = None
    #: Whether later input has been loaded, and is not read again with it.
    has_later: bool = True


@dataclass(frozen=True)
class InputCoverage:
    """What a model's rows stand for. By default they are everything, and a key that they lack is gone."""

    #: They are everything within these partitions.
    partitions: list[Partition] | None = None
    #: They say nothing of what they lack.
    is_partial: bool = False
    #: A view of the model's rows before and after a change. Only their keys are looked at.
    touched: str | None = None
    #: They follow a source's change feed, so what it has lost goes from a merged table too.
    propagates_deletes: bool = False
    #: Columns, in lower case, that only date the extract, and are no change in themselves.
    extract_time_columns: tuple[str, ...] = ()
    #: They are one delivery, and the input no longer has the earlier ones.
    delivery: bool = False
    reread: Reread | None = None
    late: Late | None = None
    #: They are what has been added to partitions or extracts that were loaded before.
    remainder: bool = False
    #: The partitions that a mode has picked, or that hold a dated extract. Other inputs are narrowed to them.
    picked: Sequence[Partition] = ()
    #: Input is left over for a later load.
    backlog: bool = False
    #: Where they are several extracts: their times, of which each row has one in the column EXTRACT.
    extracts: Sequence[datetime] = ()
    #: They may be dated before a history's newest load, and then change its past.
    may_be_late: bool = False
    #: They are read from a checkpoint without running the model, and so need none of their own.
    is_checkpointed: bool = False


@dataclass(frozen=True)
class Extracts:
    """Extracts that have the same columns."""

    each: Mapping[datetime, SourceSnapshot]
    #: The partitions that hold each, to which other inputs are narrowed.
    partitions: Mapping[datetime, Sequence[Partition]]
    #: Gives the rows of all, with the column EXTRACT. None if they can only be read one by one.
    together: Callable[[], SourceSnapshot] | None


@dataclass(frozen=True)
class Snapshot:
    """One of Debezium's, among a load's messages."""

    #: When its first row was sent, and when that was read from the database, in microseconds.
    sent: int
    time: int
    is_complete: bool
    #: Whether the load has messages from before it.
    follows_others: bool


@dataclass(frozen=True)
class ModeContext:
    lake: Lake
    run: Run
    model_name: str
    main: SourceSnapshot
    #: For progress that has no bound. What the mode adds is stored with the load.
    processed: ProcessedItems
    #: The run's `partition_values`, as far as they apply. `main` is narrowed to them already.
    named: list[Partition] = field(default_factory=list)
    #: Where the mode stood after the table's last load. None before its first.
    position: Mapping[str, Any] | None = None
    #: The table that the load continues, if any.
    table: TableSnapshot | None = None
    write_mode: WriteMode = WriteMode.MERGES
    #: The key, where a row replaces the one that was loaded before it, so that the order of loads matters.
    latest_by: Sequence[str] = ()
    keeps_history: bool = False
    #: For a history that can take an extract into its past.
    extract_times: ExtractTimes | None = None
    #: Whether the model closes every key that an extract lacks.
    closes_missing_keys: bool = True
    #: Whether extracts that are in order must each get a load of their own.
    one_by_one: bool = False
    #: Whether the order of the loads has no bearing on the table.
    takes_any_order: bool = False
    #: Whether files go once they are loaded, so that `main` holds only new ones.
    consuming: bool = False
    #: Says what has changed since the last load, other than the main input.
    other_change: Callable[[], str | None] = lambda: None

    @property
    def appends(self) -> bool:
        return self.write_mode is WriteMode.APPENDS

    @property
    def confirmed(self) -> bool:
        """Whether the user has agreed to start again where progress is broken."""
        return self.model_name in self.run.confirm_repair

    @property
    def how_to_confirm(self) -> str:
        return how_to_confirm(self.model_name)

    def lacks(self, columns: Sequence[T.StructField]) -> bool:
        """Whether the table's rows cannot be told by these columns."""
        schema = self.table.schema if self.table else T.StructType()
        return not (columns and all(find(schema, each.name) for each in columns))

    def position_by(self, columns: list[str], what: str) -> Mapping[str, Any]:
        """The position, if it went by these columns. If not, the mode starts again with every `what`."""
        if not self.position or self.position["columns"] == columns:
            return self.position or {}
        if self.appends and not self.confirmed:
            raise ValidationFailed(
                f"The {what}s loaded so far went by the columns ({', '.join(self.position['columns'])}).",
                f"Set them back in execution_mode. To append every {what} again, {self.how_to_confirm}.",
            )
        self.processed.forget()
        return {}


@dataclass(frozen=True)
class ModeSelection:
    main: SourceSnapshot
    coverage: InputCoverage = field(default_factory=InputCoverage)
    position: Mapping[str, Any] = field(default_factory=dict)
    #: Where the rows have a time of their own.
    time: datetime | None = None
    #: Whether this run goes on to load the backlog.
    more: bool = False
    #: The main input's rows before and after their changes, where only the keys that they make are to be loaded.
    changed: SourceSnapshot | None = None
    #: Where `main` holds several extracts, which the model must see apart.
    extracts: Sequence[Extracts] = ()
    #: Where `main` holds a whole snapshot, which ends the keys that it lacks.
    snapshot: Snapshot | None = None
