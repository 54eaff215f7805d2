"""Where a table and what is kept of it hold some keys, and the steps that remove them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dbt_smartlake.audit.record import FAILED, AuditRecord
from dbt_smartlake.audit.table import LoadsLog
from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.resolve import unless_missing
from dbt_smartlake.delta.maintenance.partition_retention import archive_name
from dbt_smartlake.delta.maintenance.vacuum import vacuum_all
from dbt_smartlake.delta.schema.types import comparable_row, ddl, find, resolve
from dbt_smartlake.delta.table.snapshot import TableSnapshot, reopen
from dbt_smartlake.delta.table.writer import MERGE_WRITES_VECTORS, TableWriter
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.operations.erase.keys import Keys
from dbt_smartlake.operations.erase.purge import purge
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.operations.stream_offsets import streams_of
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import all_of, any_of, literal, quote
from dbt_smartlake.state.corrections import Corrections
from dbt_smartlake.state.erased_keys import ErasedKeys
from dbt_smartlake.state.quarantine import ACTION as QUARANTINE
from dbt_smartlake.state.quarantine import OWN, Quarantine
from dbt_smartlake.state.state_table import StateTable, state_folder

_WITH_ROWS = r"events_[0-9a-f]+|corrections|backup_\d+_\d+"
_BLANKED = "smartlake erase has removed this message, which may have quoted data."


@dataclass(frozen=True)
class Holder:
    """A table that may hold the keys."""

    table: TableSnapshot
    #: Conditions on its row `held` and a key `erased`, of which one must hold. None if it lacks the key's columns.
    matches: Sequence[str] | None
    rows: int


class Erasure:
    """Works out what would go. Only `apply` writes."""

    def __init__(self, target: RepairTarget, keys: Keys, connection: str | None) -> None:
        self.target, self._lake, self._connection = target, target.lake, connection
        self._table, self._erased = target.table(), ErasedKeys(target.lake, target.name)
        self._keys, self._fields = keys.typed(target.lake.session, self._table.schema)
        self._erased.check_secret()
        self.holders = self._find_holders()
        for table in (each.table for each in self.holders):
            self._lake.reach(table.location, connection, "Erasing")
            if table.properties.get("delta.appendOnly", "").lower() == "true":
                raise ValidationFailed(f"{table.name} has delta.appendOnly, which forbids that.", "Unset it first.")

    def unmatched_keys(self) -> int:
        """Those that no row of the table has, as after a typing error."""
        held = f"{self._table.name.sql} held ON {self._same([each.name for each in self._fields])}"
        return self._count(f"{self._keys} erased ANTI JOIN {held}")

    def rows_of_the_same_keys(self) -> int:
        """Those that stay although they have the unique key of a row that goes, as a history's other versions do."""
        table, own = self._table, [each.name for each in self._fields]
        key = [table.schema[name] for name in resolve(table.schema, table.unique_key, "unique_key")]
        if not key or set(own) <= {field.name for field in key}:
            return 0
        joined = f"{table.name.sql} held SEMI JOIN {self._keys} erased ON {self._same(own)}"
        going = f"SELECT {comparable_row(key, 'held')} AS key FROM {joined}"
        same = f"{table.name.sql} other SEMI JOIN ({going}) going ON {comparable_row(key, 'other')} = going.key"
        return self._count(same) - self.holders[0].rows

    def apply(self) -> str:
        def step(record: AuditRecord) -> str:
            self._erased.add(self._keys, self._fields)  # First, so that no load brings them back whatever follows.
            Corrections(self._lake, self.target.name).catch_up()  # No commit that holds them may be copied later.
            for quarantine in self._quarantines():
                quarantine.catch_up(self._table.location)
                quarantine.clear()
            holders = self._find_holders()
            for holder in holders:
                self._lake.log(f"Erasing from {holder.table.name} ...")
                self._delete(holder)
                purge(self._lake, reopen(self._lake, holder.table.name), self._connection)
            self._blank_messages()
            copies = sum(each.rows for each in holders[1:])
            return f"Erased {holders[0].rows} rows from {self.target.name}, and {copies} from what is kept of it."

        return self.target.repair("erase", step)

    def _delete(self, holder: Holder) -> None:
        table = reopen(self._lake, holder.table.name)
        writer = TableWriter(self._lake, table.name, table)
        if holder.matches is None:
            writer.maintain(f"DELETE FROM {table.name.sql}")
        for same in holder.matches or ():
            # A DELETE would leave its condition, and so the keys, in the log.
            merge = Merge(f"{table.name.sql} held", f"{self._keys} erased", same).when_matched_delete()
            writer.maintain(merge.sql, {MERGE_WRITES_VECTORS: "false"})

    def _blank_messages(self) -> None:
        """An error may quote any value of a row."""
        lake, log = self._lake, LoadsLog(self._lake, self.target.name.schema)
        failed = f"relation = {literal(self.target.name.key)} AND state = {literal(FAILED)}"
        if log.registered_at() and self._count(f"{log.name.sql} WHERE {failed}"):
            table = reopen(lake, log.name)
            writer = TableWriter(lake, log.name, table)
            update = f"UPDATE {log.name.sql} SET message = {literal(_BLANKED)} WHERE {failed}"
            writer.maintain(update, {"spark.databricks.delta.update.deletionVectors.persistent": "false"})
            vacuum_all(lake, log.name, writer, beside_writers=True)

    def _find_holders(self) -> list[Holder]:
        """The table comes first."""
        tables = [self.target.table(), *self._kept()]
        spellings = self._spellings(tables)
        holders = []
        for table in tables:
            matches = [self._same(names) for names in spellings if all(find(table.schema, n) for n in names)]
            if table.action == QUARANTINE:
                matches.append(self._somewhere_in(table))
            exists = any_of(f"EXISTS (SELECT 1 FROM {self._keys} erased WHERE {same})" for same in matches)
            rows = self._count(f"{table.name.sql} held WHERE {exists if matches else 'TRUE'}")
            holders.append(Holder(table, matches or None, rows))
        return holders

    def _kept(self) -> Iterator[TableSnapshot]:
        lake, owner = self._lake, self.target.name
        with unless_missing():
            if (archive := reopen(lake, archive_name(owner))).action == "archive":
                yield archive
        yield from (each.table for each in self._quarantines())
        # A state table that the catalog has lost is still on disk.
        names = set(listing.entries(lake.session, owner.schema + listing.STATE_SUFFIX))
        names |= set() if lake.profile.remote else {path.name for path in state_folder(lake, owner).glob("*")}
        for found in sorted(names):
            kind = re.fullmatch(rf"{re.escape(owner.name.lower())}__({_WITH_ROWS})", found)
            if kind and (state := StateTable(lake, owner, kind[1], "").opened()):
                yield state

    def _quarantines(self) -> list[Quarantine]:
        """A stream's is named after its model, which may not be its sink."""
        names = {each.key: each for each in (self.target.name, *streams_of(self._table.properties))}.values()
        return list(filter(None, (Quarantine.of(self._lake, name) for name in names)))

    def _somewhere_in(self, quarantine: TableSnapshot) -> str:
        """A row from a file, or from before a rename, may have the key under another name."""
        cells = ", ".join(f"held.{quote(field.name)}" for field in quarantine.schema if not find(OWN, field.name))
        named = [field for field in self._fields if find(quarantine.schema, field.name)]
        lacks = any_of(f"held.{quote(field.name)} IS NULL" for field in named) if named == self._fields else "TRUE"
        has = (f"array_contains(array({cells}), CAST(erased.{quote(field.name)} AS STRING))" for field in self._fields)
        return all_of([lacks, *has])

    def _spellings(self, tables: Sequence[TableSnapshot]) -> list[list[str]]:
        """The key's columns, and the names that backups show them to have had before `alter` renamed them."""
        now, own = self._table, [field.name for field in self._fields]
        found = [own]
        for table in tables[1:]:
            pairs = zip(now.unique_key, table.unique_key, strict=False)
            alike = len(now.unique_key) == len(table.unique_key)
            former = {new: old for new, old in pairs if alike and not find(now.schema, old)}
            if (names := [former.get(name, name) for name in own]) not in found:
                found.append(names)
        return found

    def _same(self, names: Sequence[str]) -> str:
        """A backup may have a column in an earlier type."""
        return all_of(
            f"try_cast(held.{quote(name)} AS {ddl(field.dataType)}) = erased.{quote(field.name)}"
            for name, field in zip(names, self._fields, strict=True)
        )

    def _count(self, rows: str) -> int:
        return int(self._lake.session.rows(f"SELECT count(*) AS n FROM {rows}")[0]["n"])


def allow_again(target: RepairTarget, keys: Keys | None) -> str:
    """Without `keys`, all of them."""

    def step(record: AuditRecord) -> str:
        erased, session = ErasedKeys(target.lake, target.name), target.lake.session
        count = erased.remove(*keys.typed(session, target.table().schema)) if keys else erased.remove_all()
        return f"{count} erased keys may be loaded into {target.name} again."

    return target.repair("erase", step, retries=True)
