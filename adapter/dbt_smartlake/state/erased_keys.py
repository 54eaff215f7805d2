"""The keys that were erased from a table, so that no load brings them back. Only a keyed hash of each is kept.

They are not in the commit metadata, since no undo, restore or rebuild may take an erasure back.
"""

from __future__ import annotations

import hashlib
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from pyspark.sql import types as T

from dbt_smartlake.delta.schema.types import column, find
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.delta.table.writer import TableWriter
from dbt_smartlake.errors import ConfigError, ValidationFailed
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.spark.session import spark_errors
from dbt_smartlake.sql.merge import Merge
from dbt_smartlake.sql.quoting import TableName, any_of, literal
from dbt_smartlake.state.state_table import StateTable, state_folder
from dbt_smartlake.storage.acl import make_private

#: Beside a row: whether its key was erased.
IS_ERASED = "_smartlake_erased"


class ErasedKeys:
    def __init__(self, lake: Lake, owner: TableName) -> None:
        self._lake, self._owner = lake, owner
        self._table = StateTable(lake, owner, "erased", "names ARRAY<STRING>, hash STRING, secret_id STRING")
        #: None where other machines may load the table too.
        self._file = folder / "_erase.key" if (folder := state_folder(lake, owner)) else None

    def column_sets(self) -> list[list[str]]:
        """The columns by which keys were erased, in lower case."""
        return [names for names, _ in self._stored]

    def marked(self, rows: str, have: T.StructType, types: T.StructType) -> str:
        """The relation `rows`, with IS_ERASED. It has the columns `have`, and the table those of `types`."""
        joins = []
        for at, names in enumerate(self.column_sets()):
            if missing := [name for name in names if not (find(have, name) and find(types, name))]:
                raise ValidationFailed(
                    f"Keys were erased from {self._owner} by {', '.join(names)}, and the model does not return "
                    f"{missing[0]}, so their rows cannot be left out.",
                    "Return that column. To let all erased keys in again, run `smartlake erase MODEL --allow-again`.",
                )
            erased = f"SELECT DISTINCT hash FROM {self._table.name.sql} WHERE names = {_array(names)}"
            hashed = _hashed("given", have, [field for name in names if (field := find(types, name))])
            joins.append(f"LEFT JOIN ({erased}) erased{at} ON {hashed} = erased{at}.hash")
        is_erased = any_of(f"erased{at}.hash IS NOT NULL" for at in range(len(joins)))
        return f"SELECT given.*, {is_erased} AS {IS_ERASED} FROM {rows} given {self._secret_join} {' '.join(joins)}"

    def follow(self, table: TableSnapshot) -> bool:
        """A table that was cloned, or taken over from another model, brings its erased keys along. True if it did."""
        if (kept_by := table.properties.get(properties.ERASED)) is None:
            return False
        earlier = ErasedKeys(self._lake, TableName.of_key(kept_by))
        if earlier._table.opened() is None:
            raise ValidationFailed(
                f"Keys were erased from {table.name}, and {earlier._table.name}, which remembers them, is gone.",
                f"Put it back. Or run ALTER TABLE {table.name} UNSET TBLPROPERTIES ({literal(properties.ERASED)}), "
                "load the model, and erase them again.",
            )
        if kept_by != self._owner.key:
            name = self._table.ensure()
            if self._file and earlier._stored and not self._lake.profile.erase_secret:
                self._keep_secret(earlier._secret)
            self._lake.session.sql(
                f"INSERT INTO {name.sql} SELECT * FROM {earlier._table.name.sql} EXCEPT TABLE {name.sql}"
            )
            self.note_in(table)
        return kept_by != self._owner.key

    def note_in(self, table: TableSnapshot) -> None:
        TableWriter(self._lake, table.name, table).set_properties({properties.ERASED: self._owner.key})

    def check_secret(self) -> None:
        """Before anything is changed. Writes nothing."""
        if self._stored or not self._file:
            self._secret  # noqa: B018

    def add(self, keys: str, fields: Sequence[T.StructField]) -> None:
        """`keys` is a view with these columns."""
        if self._file and not (self._lake.profile.erase_secret or self._stored):
            self._keep_secret(secrets.token_hex(32))
        merge = self._merge(self._table.ensure(), keys, fields)
        values = {name: f"new.{name}" for name in ("names", "hash", "secret_id")}
        self._lake.session.sql(merge.when_not_matched_insert(values).sql)

    def remove(self, keys: str, fields: Sequence[T.StructField]) -> int:
        if not self._stored:
            return 0
        statement = self._merge(self._table.name, keys, fields).when_matched_delete().sql
        return int(self._lake.session.rows(statement)[0]["num_deleted_rows"])

    def remove_all(self) -> int:
        deleted = self._lake.session.rows(f"DELETE FROM {self._table.name.sql}") if self._stored else []
        return sum(row["num_affected_rows"] for row in deleted)

    def rename(self, renames: Mapping[str, str]) -> None:
        for old, new in renames.items():
            if any(old.lower() in names for names in self.column_sets()):
                names = f"transform(names, name -> IF(name = {literal(old.lower())}, {literal(new.lower())}, name))"
                self._lake.session.sql(f"UPDATE {self._table.name.sql} SET names = {names}")

    def _merge(self, table: TableName, keys: str, fields: Sequence[T.StructField]) -> Merge:
        names = [field.name.lower() for field in fields]
        # The order of the columns is part of the hash, and a rename may have changed their alphabetical one.
        names = next((each for each in self.column_sets() if set(each) == set(names)), sorted(names))
        have = T.StructType(list(fields))
        hashed = _hashed("given", have, [field for name in names if (field := find(have, name))])
        new = (
            f"SELECT DISTINCT {_array(names)} AS names, {hashed} AS hash, "
            f"{literal(_id_of(self._secret))} AS secret_id FROM {keys} given {self._secret_join}"
        )
        return Merge(f"{table.sql} old", f"({new}) new", "old.hash = new.hash AND old.names = new.names")

    @cached_property
    def _stored(self) -> list[tuple[list[str], str]]:
        if self._table.opened() is None:
            return []
        rows = self._lake.session.rows(f"SELECT DISTINCT names, secret_id FROM {self._table.name.sql}")
        return [(row["names"], row["secret_id"]) for row in rows]

    @cached_property
    def _secret(self) -> str:
        """The one that the stored hashes were made with."""
        profile = self._lake.profile
        known = [profile.erase_secret, self._file.read_text() if self._file and self._file.exists() else None]
        for secret in filter(None, known):
            if all(secret_id == _id_of(secret) for _, secret_id in self._stored):
                return secret
        if not self._stored:
            raise ConfigError(
                "Erased keys are remembered by a keyed hash, whose key this machine cannot keep under `remote` or "
                "for a shared catalog.\n"
                "Set erase_secret in the profile, to the same long random text wherever the table is loaded."
            )
        raise ValidationFailed(
            f"The keys that were erased from {self._owner} are remembered under a secret that this target lacks, so "
            "their rows cannot be left out.",
            f"Set erase_secret in the profile to the one they were erased with, or put {self._file} back.",
        )

    @cached_property
    def _secret_join(self) -> str:
        """It is sent as data, so that it stands in no statement and no log."""
        session = self._lake.session
        with spark_errors():
            frame = session.spark.createDataFrame([(self._secret,)], "_smartlake_secret STRING")
        return f"CROSS JOIN {session.view(frame.hint('broadcast'), 'secret')} secret"

    def _keep_secret(self, secret: str) -> None:
        """It appears whole or not at all, and never replaces one that is there."""
        assert self._file
        make_private(self._file.parent)
        draft = self._file.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        draft.write_text(secret)
        with suppress(FileExistsError):
            os.link(draft, self._file)
        draft.unlink()


def _hashed(row: str, have: T.StructType, fields: Sequence[T.StructField]) -> str:
    texts = ", ".join(_as_text(column(row, have, field), field.dataType) for field in fields)
    return f"sha2(secret._smartlake_secret || to_json(array({texts})), 256)"


def _as_text(value: str, kind: T.DataType) -> str:
    """The same in any time zone, and after the column has been widened."""
    if isinstance(kind, T.TimestampType):
        return f"CAST(unix_micros({value}) AS STRING)"
    if isinstance(kind, T.DecimalType | T.FractionalType):
        return f"regexp_replace(CAST({value} AS STRING), '\\\\.0*$|(\\\\.[0-9]*[1-9])0+$', '$1')"
    return f"CAST({value} AS STRING)"


def _id_of(secret: str) -> str:
    return hashlib.sha256(f"id {secret}".encode()).hexdigest()[:12]


def _array(names: Sequence[str]) -> str:
    return f"array({', '.join(map(literal, names))})"
