"""A load's rows beside those that housekeeping has archived. Table and archive together hold each row once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pyspark.sql import types as T

from dbt_smartlake.config.materializations.common import TableConfig
from dbt_smartlake.config.partitions import Partition, shown
from dbt_smartlake.delta.schema.types import column, columns, find, storable_schema
from dbt_smartlake.delta.table.net_rows import gained, groups_with_losses, netted
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.merge.comparison import CHANGED, DELETED
from dbt_smartlake.merge.diff import KeyDiff
from dbt_smartlake.merge.duplicate_keys import KEY, shown_key
from dbt_smartlake.merge.options import MergeOptions
from dbt_smartlake.pipeline.run_columns import run_columns
from dbt_smartlake.pipeline.strategy import ArchiveRule, LoadContext
from dbt_smartlake.sources import partitions as parts
from dbt_smartlake.sql.quoting import all_of, any_of, enclosed, literal, quote

_ROW = "_smartlake_row"


class ArchivedRows:
    def __init__(self, load: LoadContext, rule: ArchiveRule, config: TableConfig) -> None:
        self._load, self._session, self._rule, self._config = load, load.session, rule, config
        self._partition_by = [field.name for field in rule.partition_by]
        self._same_partition = all_of(f"new.{quote(name)} <=> existing.{quote(name)}" for name in self._partition_by)
        self._of_the_run = {*run_columns(config), *load.coverage.extract_time_columns}
        #: The model's columns, in the table's types.
        self._schema = T.StructType(
            [find(load.schema.final, f.name) or f for f in storable_schema(load.schema.incoming)]
        )

    def for_replacing(self, within: Sequence[Partition] | None) -> LoadContext:
        """For rows that are all there is in their partitions, or `within` those. They lose what the archive has."""
        return self._with_rows(self._unarchived(within), self._schema) if self._rule.table else self._load

    def for_appending(self) -> LoadContext:
        """A rebuilt table reads its input from the start, perhaps in several loads, and the archive stays."""
        load, coverage, archive = self._load, self._load.coverage, self._rule.table
        if archive is None:
            return load
        is_whole = coverage.picked and not (coverage.remainder or coverage.delivery)
        can_be_found = is_whole and all(find(self._schema, name) for name in coverage.picked[0])
        if load.table:
            return self.for_replacing(load.as_stored(coverage.picked)) if can_be_found else load
        if coverage.backlog and not can_be_found and self._session.rows(f"SELECT 1 FROM {archive.name.sql} LIMIT 1"):
            raise ValidationFailed(
                f"{load.name} is rebuilt in several loads, and the later ones could not tell their rows from those "
                f"that {archive.name} has already.",
                "Rebuild it in one load, or have the model return the columns that its execution mode goes by. Or "
                "rename the archive, so that a new one is started.",
            )
        return self.for_replacing(None)

    def for_replacing_all(self) -> LoadContext:
        """They also gain the table's partitions that are due for the archive and that the input has dropped.

        The load would delete those before housekeeping gets to them.
        """
        load, written = self._load, self._load.schema.written
        if load.table is None:
            return self.for_replacing(None)
        query = self._unarchived(None)
        # An empty input must stay empty, to be refused as such.
        if not (self._config.allow_empty_input or self._session.rows(f"SELECT 1 FROM {self._rows} LIMIT 1")):
            return self._with_rows(query, self._schema)
        # In all of the table's columns, also those that the model no longer has.
        query = (
            f"SELECT {columns('new', self._schema, written)} FROM ({query}) new UNION ALL "
            f"SELECT {columns('existing', load.table.schema, written)} "
            f"FROM (SELECT * FROM {load.name.sql} WHERE {enclosed(self._rule.due)}) existing "
            f"ANTI JOIN {self._rows} new ON {self._same_partition}"
        )
        return self._with_rows(query, written)

    def for_merging(self, keyed: KeyDiff, options: MergeOptions) -> LoadContext:
        """For rows that go by key. One that its archived record makes needless is left out."""
        load, archive, incoming = self._load, self._rule.table, self._load.schema.incoming
        if archive is None:
            return load
        typed = f"SELECT {columns('new', incoming, storable_schema(incoming), self._partition_by)} FROM {load.rows} new"
        given = keyed.touched(f"SELECT {keyed.key_of('new', incoming)}, * FROM ({typed}) new")
        numbered = f"SELECT * EXCEPT ({KEY}), monotonically_increasing_id() AS {_ROW} FROM ({given})"
        rows = self._session.checkpoint(numbered, "rows")
        shared = self._shared_partitions(archive, rows, incoming)
        if not shared:
            return self._with_rows(f"SELECT * EXCEPT ({_ROW}) FROM {rows}", incoming)
        new = f"SELECT {_ROW}, {keyed.as_new()} FROM {rows} new"
        existing = f"SELECT {keyed.as_existing(archive.schema)} FROM ({shared}) existing"
        # Where the table has the key, the load's own comparison decides.
        live = f"SELECT {keyed.key_of('t', load.table.schema)} FROM {load.name.sql} t" if load.table else None
        lacking = f"SELECT * FROM ({new}) new ANTI JOIN ({live}) USING ({KEY})" if live else new
        changes = f"{options.decision(load.schema, keyed, self._of_the_run)} IN ('{CHANGED}', '{DELETED}')"
        # In another partition a key starts a new record, unless the archived one is the later.
        known = self._session.checkpoint(
            f"SELECT new.{_ROW}, first({shown_key('new', keyed.key)}) AS key, bool_and({changes}) AS changes "
            f"FROM ({lacking}) new JOIN ({existing}) existing "
            f"ON new.{KEY} = existing.{KEY} AND ({self._same_partition} OR {keyed.is_older}) GROUP BY new.{_ROW}",
            "archived",
        )
        if changed := self._session.rows(f"SELECT key FROM {known} WHERE changes LIMIT 1"):
            raise ValidationFailed(
                f"The load would change {changed[0]['key']}, which is archived in {archive.name}.",
                "To load the change, delete that record from the archive. To keep the archive as it is, filter the "
                "archived partitions out in the model.",
            )
        return self._with_rows(f"SELECT * EXCEPT ({_ROW}) FROM {rows} ANTI JOIN {known} USING ({_ROW})", incoming)

    @cached_property
    def _rows(self) -> str:
        typed = columns("new", self._load.schema.incoming, self._schema, self._partition_by)
        return self._session.checkpoint(f"SELECT {typed} FROM {self._load.rows} new", "rows")

    def _shared_partitions(self, archive: TableSnapshot, rows: str, have: T.StructType) -> str | None:
        """A query for the archive's rows in the partitions that the view `rows` has rows in."""
        split = T.StructType(list(self._rule.partition_by))
        found = self._session.rows(
            f"SELECT {columns('old', archive.schema, split)} FROM {archive.name.sql} old "
            f"INTERSECT SELECT {columns('new', have, split)} FROM {rows} new"
        )
        values = {field.name: column("old", archive.schema, field) for field in split}
        named = (all_of(f"{values[name]} <=> {literal(value)}" for name, value in each.items()) for each in found)
        return f"SELECT * FROM {archive.name.sql} old WHERE {any_of(named)}" if found else None

    def _unarchived(self, within: Sequence[Partition] | None) -> str:
        """A query for the rows that the archive lacks. A partition may have gained rows or lost some, but not both."""
        archive, schema, rows = self._rule.table, self._schema, f"SELECT * FROM {self._rows}"
        shared = archive and self._shared_partitions(archive, self._rows, schema)
        if not (archive and shared):
            return rows
        inside = parts.within(within, schema.fields) if within else "TRUE"
        typed = f"SELECT {columns('old', archive.schema, schema, self._partition_by)} FROM ({shared}) old"
        own = (field for field in schema if find(archive.schema, field.name))
        compared = [f for f in own if f.name in self._partition_by or f.name.lower() not in self._of_the_run]
        net = netted(f"{rows} WHERE {inside}", f"SELECT * FROM ({typed}) old WHERE {inside}", compared)
        net = self._session.checkpoint(net, "archived")
        texts = ", ".join(f"CAST({quote(name)} AS STRING)" for name in self._partition_by)
        if mixed := [each for each in groups_with_losses(self._session, net, f"array({texts})") if each["gained"]]:
            raise ValidationFailed(
                f"The partition {shown(dict(zip(self._partition_by, mixed[0]['part'], strict=True)))} is archived in "
                f"{archive.name}. The model returns other rows for it and lacks some of those, so it is not known "
                "whether they are late rows or corrections.",
                "If they replace it, delete that partition from the archive. If they are late, have the model return "
                "the archived rows too. To keep the archive as it is, filter the partition out in the model.",
            )
        return f"{rows} WHERE NOT ({inside}) UNION ALL {gained(net)}"

    def _with_rows(self, query: str, schema: T.StructType) -> LoadContext:
        rows = self._session.view(self._session.lazy_sql(query), "model")
        return replace(self._load, rows=rows, schema=replace(self._load.schema, incoming=schema))
