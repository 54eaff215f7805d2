"""The steps that remove keys from a table and from what is kept of it."""

from __future__ import annotations

from dbt_smartlake.audit.record import FAILED, AuditRecord
from dbt_smartlake.audit.table import LoadsLog
from dbt_smartlake.delta.maintenance.vacuum import vacuum_all
from dbt_smartlake.delta.schema.types import comparable_row, resolve
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import reopen
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.operations.erase.holders import Holder, holders, quarantines
from dbt_smartlake.operations.erase.keys import Keys
from dbt_smartlake.operations.erase.purge import purge
from dbt_smartlake.operations.repair import RepairTarget
from dbt_smartlake.pipeline.reading.kept_out_changes import without_values
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import all_of, literal, quote
from dbt_smartlake.state.corrections import Corrections
from dbt_smartlake.state.erased_keys import ErasedKeys
from dbt_smartlake.worker.commits import MERGE_WRITES_VECTORS

_BLANKED = "smartlake erase has removed this message, which may have quoted data."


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
        held = f"{self._table.name.sql} held ON {self._same()}"
        return self._count(f"{self._keys} erased ANTI JOIN {held}")

    def rows_of_the_same_keys(self) -> int:
        """Those that stay although they have the unique key of a row that goes, as a history's other versions do."""
        table, own = self._table, [each.name for each in self._fields]
        key = [table.schema[name] for name in resolve(table.schema, table.unique_key, "unique_key")]
        if not key or set(own) <= {field.name for field in key}:
            return 0
        joined = f"{table.name.sql} held SEMI JOIN {self._keys} erased ON {self._same()}"
        going = f"SELECT {comparable_row(key, 'held')} AS key FROM {joined}"
        same = f"{table.name.sql} other SEMI JOIN ({going}) going ON {comparable_row(key, 'other')} = going.key"
        return self._count(same) - self.holders[0].rows

    def apply(self) -> str:
        def step(record: AuditRecord) -> str:
            self._erased.follow(self.target.table())
            self._erased.add(self._keys, self._fields)  # First, so that no load brings them back whatever follows.
            self._erased.note_in(self.target.table())
            Corrections(self._lake, self.target.name).catch_up()  # No commit that holds them may be copied later.
            for quarantine in quarantines(self._lake, self._table):
                quarantine.catch_up(self._table.location)
                quarantine.clear()
            found = self._find_holders()
            for holder in found:
                self._lake.log(f"Erasing from {holder.table.name} ...")
                self._delete(holder)
            self._blank_messages()
            copies = sum(each.rows for each in found[1:])
            return f"Erased {found[0].rows} rows from {self.target.name}, and {copies} from what is kept of it."

        return self.target.repair("erase", step)

    def _delete(self, holder: Holder) -> None:
        lake, table = self._lake, reopen(self._lake, holder.table.name)
        writer = TableWriter(lake, table.name, table)
        if holder.is_blanked:
            writer.maintain(without_values(table.name))
        elif holder.matches is None:
            writer.maintain(f"DELETE FROM {table.name.sql}")
        for same in holder.matches or ():
            # A DELETE would leave its condition, and so the keys, in the log.
            merge = Merge(f"{table.name.sql} held", f"{self._keys} erased", same).when_matched_delete()
            writer.maintain(merge.sql, {MERGE_WRITES_VECTORS: "false"})
        purge(lake, reopen(lake, table.name), self._connection)
        if holder.matches is None and properties.BACKUP in table.properties:  # Restoring it would empty the table.
            lake.session.sql(f"DROP TABLE {table.name.sql}")
            system, folder = lake.reach(table.location, self._connection, "Erasing")
            if system.exists(folder):  # The catalog leaves that of a table with a location.
                system.rm(folder, recursive=True)

    def _blank_messages(self) -> None:
        """An error may quote any value of a row."""
        lake, log = self._lake, LoadsLog(self._lake, self.target.name.namespace)
        failed = f"relation = {literal(self.target.name.key)} AND state = {literal(FAILED)}"
        if log.registered_at() and self._count(f"{log.name.sql} WHERE {failed}"):
            table = reopen(lake, log.name)
            writer = TableWriter(lake, log.name, table)
            update = f"UPDATE {log.name.sql} SET message = {literal(_BLANKED)} WHERE {failed}"
            writer.maintain(update, {"spark.databricks.delta.update.deletionVectors.persistent": "false"})
            vacuum_all(lake, log.name, writer, beside_writers=True)

    def _find_holders(self) -> list[Holder]:
        return holders(self._lake, self.target.table(), self._keys, self._fields)

    def _same(self) -> str:
        return all_of(f"held.{quote(field.name)} = erased.{quote(field.name)}" for field in self._fields)

    def _count(self, rows: str) -> int:
        return int(self._lake.session.rows(f"SELECT count(*) AS n FROM {rows}")[0]["n"])


def allow_again(target: RepairTarget, keys: Keys | None) -> str:
    """Without `keys`, all of them."""

    def step(record: AuditRecord) -> str:
        erased, session = ErasedKeys(target.lake, target.name), target.lake.session
        count = erased.remove(*keys.typed(session, target.table().schema)) if keys else erased.remove_all()
        return f"{count} erased keys may be loaded into {target.name} again."

    return target.repair("erase", step, retries=True)
