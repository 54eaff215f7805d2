"""Comparing the model's rows with the table's by key, in one pass over each."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property

from pyspark.sql import types as T

from dbt_smartlake.audit.metrics import Counts
from dbt_smartlake.delta.schema.types import (
    column,
    columns,
    comparable,
    find,
    in_sequence,
    resolve,
    row_of,
    storable_schema,
)
from dbt_smartlake.engine.settings import heap_for_tasks
from dbt_smartlake.errors import CheckpointLost
from dbt_smartlake.merge import join_strategy
from dbt_smartlake.merge.comparison import (
    CHANGED,
    DELETED,
    IGNORED,
    IS_READ,
    NEW,
    STATE,
    STATES,
    UNCHANGED,
    Comparison,
    Paired,
    totals_of,
)
from dbt_smartlake.merge.digests import Digests
from dbt_smartlake.merge.duplicate_keys import KEY, shown_key, without_repeats
from dbt_smartlake.merge.join_strategy import HASH
from dbt_smartlake.merge.spark_conf import merge_settings
from dbt_smartlake.pipeline.strategy import LoadContext, WritePlan
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import all_of, enclosed, literal, quote, select_list
from dbt_smartlake.sql.rewrite import at_one_time

#: In a MERGE's source: which of its key's steps a row is.
STEP = "_smartlake_step"
#: In a MERGE's source: the load's time. As a literal, it would make Spark compile each load's code anew.
TIME = "_smartlake_load_time"
_BROADCAST_KEYS = 1_000_000
#: Of more keys, the hashes are broadcast if the heap has this many bytes for each.
_HEAP_PER_HASH = 2000


@dataclass(frozen=True)
class DiffResult:
    """Checkpointed rows, one per key: the model's columns, KEY, HASH and STATE."""

    view: str
    #: Keys in each state.
    count: dict[str, int]
    rows_read: int
    rows_before: int
    #: Whether `rows_before` leaves out none of the table's current rows.
    counts_all: bool
    #: A condition on `existing` that holds for every row which the load changes.
    within: str

    def rows_after(self, counts: Counts) -> int | None:
        return counts.rows_before + counts.rows_inserted - counts.rows_deleted if self.counts_all else None

    def counts(self, *, records_written: int) -> Counts:
        return Counts(
            rows_read=self.rows_read,
            rows_inserted=self.count[NEW],
            rows_updated=self.count[CHANGED],
            rows_deleted=self.count[DELETED],
            rows_unchanged=self.count[UNCHANGED] + self.count[IGNORED],
            records_written=records_written,
            rows_before=self.rows_before,
        )


class KeyDiff:
    """The SQL that relates a load's rows, as `new`, to the table's, as `existing`, through `unique_key`."""

    def __init__(self, load: LoadContext, unique_key: Sequence[str], sequence_by: Sequence[str]) -> None:
        self._load = load
        unstored = (field for field in storable_schema(load.schema.incoming) if not find(load.schema.final, field.name))
        self.schema = T.StructType([*load.schema.final, *unstored])
        self._stored_schema = load.table.schema if load.table else T.StructType()
        self.key = self._fields(unique_key, "unique_key")
        self.sequence = self._fields(sequence_by, "sequence_by")
        is_stored = self.sequence and all(find(load.schema.final, field.name) for field in self.sequence)
        new, existing = in_sequence("new", self.sequence), in_sequence("existing", self.sequence)
        #: In a decision: by `sequence_by`, the table has a later row of the key.
        self.is_older = f"{new} < {existing}" if is_stored else "FALSE"

    def same(self, names: Iterable[str]) -> str:
        fields = (self.schema[name] for name in names if self.schema[name] not in self.key)
        return all_of(f"{_comparable('new', field)} <=> {_comparable('existing', field)}" for field in fields)

    def compare(
        self,
        decision: str,
        *,
        current: str = "TRUE",
        where: str | None = None,
        on: str = "TRUE",
        gone: str | None = None,
        count_all: bool = False,
        in_the_past: bool = False,
        same_in: Sequence[T.StructField] | None = None,
    ) -> DiffResult:
        """`decision` gives each of the model's rows its state.

        Only the table's `current` rows that meet `where` take part, and match only under `on`. Those that the model
        lacks are DELETED where they meet `gone`. `count_all` is for a decision that may give IGNORED or DELETED.
        A row that fails `where` takes part too if the model has its key, which would otherwise be stored twice.
        `in_the_past` says that `current` picks the rows of an earlier time. `same_in` says that the decision is
        only whether a row is the same in these columns, and that the table gets those values.
        """
        session, table = self._load.session, self._load.table
        # A row that the clock moved across the condition before the MERGE would not be matched there.
        where = where and at_one_time(where, datetime.now(timezone.utc))
        taking_part = all_of([current, enclosed(where)] if where else [current])
        stored = f"FROM {table.name.sql} existing WHERE {taking_part}" if table else "FROM range(0)"
        before = 0 if table is None else None if where or in_the_past else table.current_rows
        comparison = Comparison(
            session,
            self.touched(f"SELECT {self.as_new()} FROM {self.as_stored(self._load.rows)} new"),
            self.touched(f"SELECT {self.as_existing(self._stored_schema)} {stored}"),
            self.schema.names,
            decision,
            gone,
            counted=not count_all and gone == "TRUE" and self._load.coverage.touched is None,
            rows_before=f"(SELECT count(*) {stored})" if before is None else before,
        )
        if (
            same_in is not None
            and not where
            and (found := self._by_digests(comparison, same_in, taking_part, in_the_past))
        ):
            return found
        may_hash = comparison.counted and on == "TRUE" and not self.sequence
        tasks = join_strategy.tasks_for_hashing(self._load) if may_hash else None
        paired = (comparison.by_hashing(tasks) if tasks else None) or comparison.by_sorting(enclosed(on))
        found = replace(self._result(comparison, paired, taking_part), counts_all=not where)
        if not (where and self.stored_key(found, f"{current} AND {enclosed(where)} IS NOT TRUE")):
            return found
        same_key = f"moved.{KEY} = {self.key_sql('existing', self._stored_schema)}"
        where = f"{enclosed(where)} OR EXISTS (SELECT 1 FROM ({_keys(found, NEW)}) moved WHERE {same_key})"
        wider = self.compare(decision, current=current, where=where, on=on, gone=gone, count_all=count_all)
        return replace(wider, within=current)

    def _by_digests(
        self, comparison: Comparison, same_in: Sequence[T.StructField], current: str, in_the_past: bool
    ) -> DiffResult | None:
        sieve, own = self._load.sieve, Digests(self._load, self.key, same_in)
        with (
            nullcontext(sieve)
            if isinstance(sieve, Digests)
            else own.of(current, are_the_newest=not in_the_past) as digests
        ):
            paired = digests and comparison.by_digests(digests, None if sieve else digests.differs("new", self.schema))
            if digests and paired:
                found = self._result(comparison, paired, current)
                digests.keep(_keys(found, DELETED) if found.count[DELETED] else None)
                return found
        if sieve:  # The rows that it had found the same were not kept.
            raise CheckpointLost("Spark ran short of memory while it compared the rows. Run it again.")
        return None

    def _result(self, comparison: Comparison, paired: Paired, within: str) -> DiffResult:
        session, view, totals, same = self._load.session, paired.view, paired.totals, paired.same
        if totals["repeats"]:
            view = without_repeats(session, view, self.schema, self.key, self.sequence)
            totals = totals_of(session, view, totals["rows_before"])
        count = {state: totals[state] for state in STATES}
        if same is None:
            same = (
                totals["rows_before"] - count[CHANGED] - count[DELETED] - count[UNCHANGED] if comparison.counted else 0
            )
        count[UNCHANGED] += same
        if count[DELETED] and self._load.rejected:
            view, held = self._without_rejected_keys(view)
            count[DELETED] -= held
        return DiffResult(view, count, paired.totals["rows_read"] + same, totals["rows_before"], True, within)

    def _without_rejected_keys(self, view: str) -> tuple[str, int]:
        """A key is not missing if its row was rejected, and the table's row stays. Gives their number too."""
        session, keys = self._load.session, f"({self.rejected_keys()}) held"
        on = f"found.{KEY} = held.{KEY} AND NOT found.{IS_READ}"
        if held := session.rows(f"SELECT count(*) AS n FROM {view} found SEMI JOIN {keys} ON {on}")[0]["n"]:
            view = session.checkpoint(f"SELECT * FROM {view} found ANTI JOIN {keys} ON {on}", "compared")
        return view, held

    def rejected_keys(self, *more: str) -> str:
        """A query for the KEY of each rejected row, and `more` values of it."""
        load, key = self._load, T.StructType(self.key)
        typed = ", ".join(
            [columns("given", load.schema.incoming, key, load.table.partition_by if load.table else ()), *more]
        )
        return f"SELECT {self.key_of('new', key)}, * FROM (SELECT {typed} FROM {load.rejected} given) new"

    def stored_key(self, found: DiffResult, condition: str = "TRUE") -> str | None:
        """A key, as users read it, that is NEW although one of the table's rows which meet `condition` has it."""
        if self._load.table is None or not found.count[NEW]:
            return None
        both = self._stored_rows(found, NEW, condition)
        keys = self._load.session.rows(f"SELECT {shown_key('hit', self.key)} AS key FROM ({both}) hit LIMIT 1")
        return str(keys[0]["key"]) if keys else None

    def merge(
        self, found: DiffResult, steps: Mapping[str, Sequence[str]], *, on: str = "TRUE", packed: bool = True
    ) -> Merge:
        """Its source, `new`, has each row of the comparison once for each of the `steps` of its state.

        `packed` into `new._row`, the comparison's columns cannot clash with those that merge_predicate names.
        Spark builds a Bloom filter from one side of a join only through filters and joins, and only on a plain column.
        So the steps are joined, not exploded, and HASH is not packed with the other columns.
        """
        load, time = self._load, literal(self._load.time)
        row, selected = ("new._row", "struct(found.*) AS _row") if packed else ("new", f"found.* EXCEPT ({HASH})")
        listed = ", ".join(f"('{state}', '{step}', {time})" for state, each in steps.items() for step in each)
        wanted = f"SELECT * FROM {found.view} WHERE {STATE} IN ({', '.join(map(literal, steps))})"
        source = (
            f"(SELECT /*+ BROADCAST(steps) */ {selected}, found.{HASH}, steps.{STEP}, steps.{TIME}\n"
            f"  FROM ({wanted}) found\n"
            f"  JOIN (VALUES {listed}) steps({STATE}, {STEP}, {TIME}) ON found.{STATE} = steps.{STATE}) new"
        )
        return Merge(f"{load.name.sql} existing", source, all_of([self.same_hash, self.matches(row), found.within, on]))

    @property
    def same_hash(self) -> str:
        """A MERGE's condition, from which Spark can build a Bloom filter."""
        return f"xxhash64({self.key_sql('existing', self._load.schema.written)}) = new.{HASH}"

    def write_plan(self, found: DiffResult, counts: Counts, merge: Merge, first: Mapping[str, str]) -> WritePlan:
        """A load that makes the table writes the values `first` of each NEW row, in place of the `merge`."""
        load, keys = self._load, counts.records_written + counts.rows_deleted
        rows = {state: f"SELECT * FROM {found.view} WHERE {STATE} = '{state}'" for state in (NEW, CHANGED)}
        if found.count[DELETED]:
            rows[DELETED] = self._stored_rows(found, DELETED, found.within)
        sql = merge.sql if keys else None
        plan = WritePlan(counts, sql, rows_after=found.rows_after(counts), preview=load.preview(rows))
        if load.table is None:
            return replace(plan, sql=f"SELECT {select_list(first)} FROM ({rows[NEW]}) new")
        return replace(
            plan, settings=merge_settings(load.lake, load.table, found.rows_before, keys), after=merge.as_query
        )

    def values(self, row: str) -> dict[str, str]:
        """Each data column of the table, from a row of the comparison."""
        return {field.name: column(row, self._load.schema.final, field) for field in self._load.schema.written}

    def changing(self, names: Iterable[str], of_the_run: Collection[str]) -> list[str]:
        """Without the run's own columns, but for `sequence_by`, which must move on to keep older rows out."""
        ordering = {field.name for field in self.sequence}
        return [name for name in names if name.lower() not in of_the_run or name in ordering]

    def matches(self, row: str) -> str:
        """A MERGE's condition: the table's row has the key of the comparison's row."""
        written = self._load.schema.written
        return all_of(
            f"{comparable(column('existing', written, field), field.dataType)} <=> {row}.{KEY}.f{at}"
            for at, field in enumerate(self.key)
        )

    def _fields(self, names: Sequence[str], key: str) -> list[T.StructField]:
        # They must be in the input: one that only the table still has would be NULL throughout.
        present = resolve(storable_schema(self._load.schema.incoming), names, key)
        return [self.schema[name] for name in resolve(self.schema, present, key)]

    def key_sql(self, row: str, have: T.StructType) -> str:
        # One struct as the key makes NULLs equal.
        return row_of([comparable(column(row, have, field), field.dataType) for field in self.key])

    def key_of(self, row: str, have: T.StructType) -> str:
        return f"{self.key_sql(row, have)} AS {KEY}"

    def as_new(self) -> str:
        """A select list that makes the model's row `new` fit for a decision."""
        incoming = self._load.schema.incoming
        return f"{self.key_of('new', incoming)}, {columns('new', incoming, self.schema)}"

    def as_existing(self, have: T.StructType) -> str:
        """The same for a stored row `existing`. Conditions may name its meta columns too."""
        final = self._load.schema.final
        wanted = T.StructType([*final, *(field for field in have if not find(final, field.name))])
        return f"{self.key_of('existing', have)}, {columns('existing', have, wanted)}"

    def among(self, rows: str, keys: str, count: int) -> str:
        """Those of a query's rows whose KEY is among the `count` rows of the view `keys`."""
        hint = "/*+ BROADCAST(wanted) */" if count <= _BROADCAST_KEYS else ""
        if _BROADCAST_KEYS < count <= heap_for_tasks(self._load.lake.profile) // _HEAP_PER_HASH:
            hashes = f"(SELECT xxhash64({KEY}) AS {HASH} FROM {keys}) wanted"
            passing = f"({rows}) given SEMI JOIN {hashes} ON xxhash64(given.{KEY}) = wanted.{HASH}"
            rows = f"SELECT /*+ BROADCAST(wanted) */ * FROM {passing}"  # Only these are shuffled.
        wanted = f"(SELECT {KEY} FROM {keys}) wanted"
        return f"SELECT {hint} * FROM ({rows}) given LEFT SEMI JOIN {wanted} ON given.{KEY} = wanted.{KEY}"

    def touched(self, rows: str) -> str:
        """Those of a query's rows that the load covers."""
        return rows if self._load.coverage.touched is None else self.among(rows, *self._touched_keys)

    @cached_property
    def _touched_keys(self) -> tuple[str, int]:
        load = self._load
        assert load.coverage.touched
        keys = f"SELECT {self.key_of('new', load.schema.incoming)} FROM {self.as_stored(load.coverage.touched)} new"
        keys = load.session.checkpoint(keys, "touched")
        return keys, load.session.rows(f"SELECT count(*) AS n FROM {keys}")[0]["n"]

    def as_stored(self, view: str, *more: str) -> str:
        """The model's rows with the values that partitions would give them, and `more` of the view's columns."""
        table, incoming = self._load.table, storable_schema(self._load.schema.incoming)
        if table is None or not table.partition_by:
            return view
        return (
            f"(SELECT {', '.join([columns('given', incoming, incoming, table.partition_by), *more])} FROM {view} given)"
        )

    def _stored_rows(self, found: DiffResult, state: str, condition: str) -> str:
        """A query for the table's rows that meet `condition`, and whose key is in `state`."""
        stored = f"SELECT {self.as_existing(self._stored_schema)} FROM {self._load.name.sql} existing WHERE {condition}"
        return self.among(stored, f"({_keys(found, state)})", found.count[state])


def _keys(found: DiffResult, state: str) -> str:
    return f"SELECT {KEY} FROM {found.view} WHERE {STATE} = '{state}'"


def _comparable(row: str, field: T.StructField) -> str:
    return comparable(f"{row}.{quote(field.name)}", field.dataType)
