"""What `copy`, `deduplicate` and `historize` supply: how a model's rows change its table."""

from __future__ import annotations

import abc
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar, Generic, TypeVar

from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.config.materializations.common import TableConfig
from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.config.partitions import Partition
from dbt_smartlake.delta.schema.evolution import SchemaPlan
from dbt_smartlake.delta.schema.types import columns, comparable_row, find
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sources.modes.base import InputCoverage, WriteMode
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import Session
from dbt_smartlake.sql.quoting import TableName, literal, quote, select_list


class Sieve(abc.ABC):
    """Tells, as a load's rows are read, which of them are the same as the table's."""

    @abc.abstractmethod
    def differs(self, row: str, have: T.StructType) -> str:
        """A condition, to be evaluated once for each row that is loaded."""

    @abc.abstractmethod
    def count_same(self) -> int | None:
        """Afterwards. None if its answers cannot be trusted."""


@dataclass(frozen=True)
class LoadContext:
    """One attempt to load a table."""

    lake: Lake
    name: TableName
    #: The txnVersion of its idempotent write.
    seq: int
    #: None where this load makes or rebuilds the table.
    table: TableSnapshot | None
    #: A view of the model's rows. Each read computes them again, so a strategy reads it once, into a checkpoint.
    rows: str
    schema: SchemaPlan
    time: datetime
    coverage: InputCoverage
    #: Whether the user has agreed to let this run through a check that asks for it, and how they can.
    confirmed: bool = False
    how_to_confirm: str = ""
    #: A subquery for the keys of the rows that row checks have kept out, and which are not missing for that.
    rejected: str | None = None
    #: The times of the extracts that have such rows.
    rejected_at: Collection[datetime] = ()
    #: Set where `rows` lacks those that it has found to be the same.
    sieve: Sieve | None = None
    #: The load id that it commits under.
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def session(self) -> Session:
        return self.lake.session

    @property
    def is_delete(self) -> str:
        """A condition on the model's rows. A message that deletes its key has no other values for a check to judge."""
        return f"{ENVELOPE}.is_delete" if find(self.schema.incoming, ENVELOPE) else "FALSE"

    def partitions(self) -> list[Partition] | None:
        """Those that the load is confined to, in the table's own spelling."""
        return None if self.coverage.partitions is None else self.as_stored(self.coverage.partitions)

    def as_stored(self, partitions: Sequence[Partition]) -> list[Partition]:
        for name in partitions[0]:
            if not find(self.schema.incoming, name):
                raise ValidationFailed(
                    f"This load reads only some values of {name}, but the model does not return that column, so it "
                    "is not known which of the table's rows it stands for.",
                    f"Select {name} in the model, or list the input in inputs_to_ignore_filter.",
                )
        fields = parts.fields_of(partitions, self.schema.written.fields)
        named = parts.restricted(partitions, (field.name for field in fields))
        return parts.canonical(self.session, named, fields)

    def stored_rows(self) -> str:
        """A query for the table's rows, in the data columns that it has while the load is written."""
        have, rows = (self.table.schema, self.name.sql) if self.table else (T.StructType(), "range(0)")
        return f"SELECT {columns('existing', have, self.schema.written)} FROM {rows} existing"

    def preview(self, changes: Mapping[str, str]) -> str:
        """For `WritePlan.preview`, from a query for the rows of each kind of change."""
        names = (name for name in self.schema.final.names if find(self.schema.incoming, name))
        shown = select_list({f"{name} (column)" if name.lower() == "change" else name: quote(name) for name in names})
        return " UNION ALL ".join(
            f"SELECT {literal(change)} AS `change`, {shown} FROM ({rows}) shown" for change, rows in changes.items()
        )


@dataclass(frozen=True)
class ArchiveRule:
    """The `archive` of a model's housekeeping."""

    #: The condition on the partitions that belong in it.
    due: str
    partition_by: Sequence[T.StructField]
    #: None until the first rows are archived.
    table: TableSnapshot | None


@dataclass(frozen=True)
class WritePlan:
    counts: Counts
    #: For a load that makes the table, a query for its rows. For any other, the one statement that changes them,
    #: or None where nothing changes. Either reads checkpointed rows only.
    sql: str | None
    settings: Mapping[str, str] = field(default_factory=dict)
    #: Writes to state tables just before the commit, and gives what the commit metadata's `inputs` keep of that.
    progress: Callable[[], Mapping[str, object]] = dict
    #: The table's current rows after the load, if they are known, so that the next load need not count them.
    rows_after: int | None = None
    #: For `smartlake plan`: a query for the changed rows, whose first column, `change`, says what happens to each.
    preview: str | None = None
    #: As `progress`, for the commit metadata's `state`.
    state: Callable[[], Mapping[str, object]] = dict
    #: Those that the strategy has besides the counts.
    metrics: Mapping[str, float] = field(default_factory=dict)
    #: Where the rows are several extracts: the counts of each, by its time.
    extracts: Mapping[datetime, Counts] = field(default_factory=dict)
    #: Where `sql` is a statement: given a query for the table's rows and their columns, one for the rows afterwards.
    after: Callable[[str, Sequence[str]], str] | None = None


C = TypeVar("C", bound=TableConfig)


class LoadStrategy(abc.ABC, Generic[C]):
    name: ClassVar[str]
    config_class: type[C]
    #: Whether the table holds rows that the input could not give again.
    protected = True
    write_mode = WriteMode.MERGES
    deletes_input = deletes_unloaded_rows = False
    keeps_history = keeps_corrections = False
    #: Whether a merged row goes when its source says that it is gone.
    takes_deletes = True
    #: The key, where a row replaces the one that was loaded before it, whatever the two hold.
    latest_by: Sequence[str] = ()
    #: Whether it takes extracts in any order and several at once, and whether each then replaces the one before whole.
    restates_past = closes_missing_keys = False

    def __init__(self, config: C) -> None:
        self.config = config

    @property
    def merges(self) -> bool:
        return self.write_mode is WriteMode.MERGES

    def unstored_columns(self, incoming: T.StructType, stored: T.StructType | None) -> list[str]:
        """Those of the model's columns that steer the load and stay out of the table."""
        return []

    def adapt_to(self, session: Session, table: TableSnapshot | None) -> None:
        """Learn what only the table to be continued can tell."""

    def meta_columns(self) -> dict[str, T.StructField]:
        """The columns that the strategy adds after the model's, by the config key that names each."""
        return {}

    def properties(self) -> dict[str, str]:
        return {}

    def check_config(self, table: TableSnapshot) -> None:
        """Refuse a config that only `smartlake alter` can give an existing table."""

    def check_table(self, session: Session, table: TableSnapshot) -> None:
        """Refuse an existing table that this strategy cannot continue."""

    def repeats(self, incoming: T.StructType) -> tuple[Sequence[str], str]:
        """For a strategy that merges: the columns in which two rows are repeats, and what they must then agree in."""
        return self.config.unique_key, comparable_row(incoming)

    def is_repeat(self, load: LoadContext) -> bool:
        """Whether a load that changes no row has nothing to record either."""
        return False

    def sieve(self, load: LoadContext) -> AbstractContextManager[Sieve | None]:
        """For a load whose rows are checkpointed before `changes`, which then needs only those that differ."""
        return nullcontext()

    def beside_archive(self, load: LoadContext, archive: ArchiveRule) -> LoadContext:
        """The load, with rows that neither repeat the archive's nor lose those that are due for it."""
        return load

    @abc.abstractmethod
    def changes(self, load: LoadContext) -> WritePlan:
        """Work out what the load does, and refuse it if it is wrong. Nothing is written here."""

    def check_not_emptied(self, counts: Counts, consequence: str) -> None:
        emptied = counts.rows_deleted and counts.rows_deleted == counts.rows_before and not counts.rows_read
        if emptied and not self.config.allow_empty_input:
            raise ValidationFailed(
                f"The input is empty, which would {consequence.format(counts.rows_deleted)}.",
                "Check the extract. If it is meant to be empty, set allow_empty_input: true.",
            )

    def summary(self, counts: Counts) -> str:
        return f"{counts.rows_inserted} new, {counts.rows_updated} changed, {counts.rows_deleted} deleted"
