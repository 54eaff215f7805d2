"""The tables that hold a table's rows or copies of them, and how each is searched for a key."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pyspark.sql import types as T

from dbt_smartlake.delta.catalog import listing
from dbt_smartlake.delta.catalog.resolve import unless_missing
from dbt_smartlake.delta.maintenance.partition_retention import archive_name
from dbt_smartlake.delta.schema.types import ddl, find
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot, describe, reopen
from dbt_smartlake.errors import SparkError, ValidationFailed
from dbt_smartlake.operations.stream_offsets import streams_of
from dbt_smartlake.pipeline.reading.kept_out_changes import is_of_key
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, all_of, any_of, quote
from dbt_smartlake.state import quarantine
from dbt_smartlake.state.quarantine import Quarantine
from dbt_smartlake.state.state_table import KEPT_OUT, StateTable, state_folder

_WITH_ROWS = rf"events_[0-9a-f]+|{KEPT_OUT}|corrections|backup_\d+_\d+"


@dataclass(frozen=True)
class Holder:
    table: TableSnapshot
    #: Conditions on its row `held` and a key `erased`, of which one must hold. None if all of it must go.
    matches: Sequence[str] | None
    rows: int

    @property
    def is_blanked(self) -> bool:
        """Its rows stay, without the hashes of their values. Other keys could else be given outdated ones."""
        return self.matches is None and self.table.action == KEPT_OUT


def holders(lake: Lake, table: TableSnapshot, keys: str, fields: Sequence[T.StructField]) -> list[Holder]:
    """The table comes first. `keys` is a view with the columns `fields`."""
    found = []
    for each in (table, *_kept(lake, table)):
        matches = [*_by_name(table, each, fields), *_anywhere(each, fields), *_by_hash(table, each, fields)]
        exists = any_of(f"EXISTS (SELECT 1 FROM {keys} erased WHERE {same})" for same in matches) if matches else "TRUE"
        rows = lake.session.rows(f"SELECT count(*) AS n FROM {each.name.sql} held WHERE {exists}")[0]["n"]
        if rows and not (matches or _is_only_a_copy(table, each)):
            raise ValidationFailed(
                f"{each.name} has rows from before the table had {', '.join(field.name for field in fields)}, so it "
                "is not known which are those of the keys.",
                f"Name the keys by columns that it has: {', '.join(each.schema.names)}.",
            )
        found.append(Holder(each, matches or None, rows))
    return found


def quarantines(lake: Lake, table: TableSnapshot) -> list[Quarantine]:
    """A stream's is named after its model, which may not be its sink."""
    names = {each.key: each for each in (*_owners(lake, table), *streams_of(table.properties))}.values()
    return list(filter(None, (Quarantine.of(lake, name) for name in names)))


def _kept(lake: Lake, table: TableSnapshot) -> Iterator[TableSnapshot]:
    yield from (each.table for each in quarantines(lake, table))
    for owner in _owners(lake, table):
        with unless_missing():
            if (archive := reopen(lake, archive_name(owner))).action == "archive":
                yield archive
        # A state table that the catalog has lost is still on disk.
        names = set(listing.entries(lake.session, owner.namespace + listing.STATE_SUFFIX))
        names |= {path.name for path in folder.glob("*")} if (folder := state_folder(lake, owner)) else set()
        for name in sorted(names):
            kind = re.fullmatch(rf"{re.escape(owner.name.lower())}__({_WITH_ROWS})", name)
            if kind and (state := StateTable(lake, owner, kind[1], "").opened()):
                yield state


def _owners(lake: Lake, table: TableSnapshot) -> Iterator[TableName]:
    """Its name, and those that it had before its model was renamed, unless another table has them now."""
    yield table.name
    for key in {*json.loads(table.properties.get(properties.FORMER_OWNERS, "[]"))} - {table.name.key}:
        name, is_reused = TableName.of_key(key), False
        with suppress(SparkError):
            is_reused = describe(lake, name)["id"] not in (table.id, None)
        if not is_reused:
            yield name


def _by_name(table: TableSnapshot, kept: TableSnapshot, fields: Sequence[T.StructField]) -> list[str]:
    """It may have a column in an earlier type or under an earlier name, and an archive under several at once."""
    former, same = json.loads(table.properties.get(properties.RENAMED, "{}")), []
    for field in fields:
        spellings = [
            each for name in (field.name, *former.get(field.name.lower(), ())) if (each := find(kept.schema, name))
        ]
        if not spellings:
            return []
        spellings = spellings if kept.action in ("archive", quarantine.ACTION) else spellings[:1]
        values = ", ".join(f"try_cast(held.{quote(each.name)} AS {ddl(field.dataType)})" for each in spellings)
        same.append(f"coalesce({values}) = erased.{quote(field.name)}")
    return [all_of(same)]


def _anywhere(kept: TableSnapshot, fields: Sequence[T.StructField]) -> list[str]:
    """A quarantined row of a file has the source's columns, and so may have the key under any name."""
    if kept.action != quarantine.ACTION:
        return []
    cells = [f"lower(trim(held.{quote(field.name)}))" for field in kept.schema if not find(quarantine.OWN, field.name)]
    same = []
    for name in (field.name for field in fields):
        own = f"lower(trim(held.{quote(name)}))" if find(kept.schema, name) else "NULL"
        key = f"lower(trim(CAST(erased.{quote(name)} AS STRING)))"
        same.append(f"coalesce({own} = {key}, array_contains(array({', '.join(cells)}), {key}))")
    return [all_of([f"held.{quarantine.FILE} IS NOT NULL", *same])]


def _by_hash(table: TableSnapshot, kept: TableSnapshot, fields: Sequence[T.StructField]) -> list[str]:
    is_the_key = {name.lower() for name in table.unique_key} == {field.name.lower() for field in fields}
    return [is_of_key("held", "erased", table.unique_key)] if kept.action == KEPT_OUT and is_the_key else []


def _is_only_a_copy(table: TableSnapshot, kept: TableSnapshot) -> bool:
    """A backup is, as are hashes of changes, and the events in the columns that they had before an `alter`."""
    events = (table.metadata.inputs if table.metadata else {}).get("events", {})
    is_old_store = (kept.action or "").startswith("events_") and kept.action != f"events_{events.get('store')}"
    return is_old_store or kept.action == KEPT_OUT or properties.BACKUP in kept.properties
