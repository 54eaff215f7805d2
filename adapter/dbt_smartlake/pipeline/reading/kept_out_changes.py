"""Debezium's changes that were kept out of a table, and whose large values may be newer than the table's.

A later change need not send such a value again, and must not get the outdated one. So a state table has a hash of each
value, by a hash of its key, until a change of that key is loaded.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.delta.maintenance import compaction
from dbt_smartlake.delta.table.snapshot import reopen
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources.files.text.reader import MISFITS
from dbt_smartlake.sources.messages.batch import UNSENT, Batch
from dbt_smartlake.sources.messages.values import MAY_BE_LARGE
from dbt_smartlake.sql.quoting import TableName, literal, quote
from dbt_smartlake.state.state_table import KEPT_OUT, StateTable

_SEQ, _KEY, _NAME, _HASH = (f"_smartlake_{name}" for name in ("seq", "key_hash", "column", "value_hash"))
_HASHES = "_smartlake_hashes"


class KeptOutChanges:
    def __init__(self, target: TargetTable, batch: Batch, origins: Mapping[str, str], key: Sequence[str]) -> None:
        """`origins` names the message's column behind each of the model's, of which `key` are some."""
        self._lake, self._batch, self._key = target.lake, batch, key
        self._key_hash = _hash_of_key(origins[name] for name in key)
        fields = (batch.schema[origin] for name, origin in origins.items() if name not in key)
        self._large = sorted({field.name for field in fields if isinstance(field.dataType, MAY_BE_LARGE)})
        columns = f"{_SEQ} BIGINT, {_KEY} BIGINT, {_NAME} STRING, {_HASH} INT"
        self._table = StateTable(target.lake, target.model.relation, KEPT_OUT, columns)
        #: The last load that has added to the state table. Later rows are of loads that failed or were taken back.
        self._seq: int = target.metadata.inputs.get(KEPT_OUT, 0) if target.metadata else 0
        self._keys = [f"SELECT {self._key_hash} FROM {batch.view} WHERE size({MISFITS}) > 0"] * bool(batch.bad)

    def add(self, messages: str) -> None:
        """A query for further ones, which the table does not take for deletes."""
        self._keys.append(f"SELECT {self._key_hash} FROM ({messages})")

    def marked(self, rows: str, names: Sequence[str]) -> str:
        """`rows` are a query for the table's, in the messages' columns. Outdated values of `names` become UNSENT."""
        if not (remembered := self._remembered()):
            return rows
        outdated = (f"IF({_HASHES}[{literal(name)}] != {_hash(name)}, {literal(name)}, NULL)" for name in names)
        unsent = f"array_union({UNSENT}, array_compact(array({', '.join(outdated)}))) AS {UNSENT}"
        hashes = f"map_from_entries(collect_list(struct({_NAME}, {_HASH}))) AS {_HASHES}"
        by_key = f"(SELECT {_KEY}, {hashes} FROM ({remembered}) GROUP BY 1)"
        joined = f"({rows}) LEFT JOIN {by_key} ON {self._key_hash} = {_KEY}"
        return f"SELECT * EXCEPT ({UNSENT}, {_KEY}, {_HASHES}), {unsent} FROM {joined}"

    def save(self, load: LoadContext) -> dict[str, int]:
        """What the commit metadata's `inputs` hold."""
        session, seq = self._lake.session, self._seq
        keys = self._keys + ([f"SELECT {_hash_of_key(self._key)} FROM {load.rejected}"] if load.rejected else [])
        if self._large and (keys or seq):
            changed = session.checkpoint(self._changed(" UNION ALL ".join(keys) or "SELECT 0L LIMIT 0"), KEPT_OUT)
            if session.rows(f"SELECT 1 FROM {changed} LIMIT 1"):
                name, seq = self._table.ensure(), load.seq
                session.sql(
                    f"INSERT INTO {name.sql} REPLACE WHERE {_SEQ} > {self._seq} SELECT {seq}L, * FROM {changed}"
                )
                compaction.merge_small_files(self._lake, name, reopen(self._lake, name).progress.version)
        return {KEPT_OUT: seq} if seq else {}

    def _changed(self, keys: str) -> str:
        """A query for the hashes of the last values that those keys were sent, and NULL for the batch's other keys."""
        order = ", ".join(f"{ENVELOPE}.{name}" for name in ("time", "position", "sent", "offset"))
        last_sent = ", ".join(
            f"{literal(name)}, max_by({_hash(name)}, struct({order})) "
            f"FILTER (WHERE NOT array_contains({UNSENT}, {literal(name)}))"
            for name in self._large
        )
        rows = f"SELECT *, {self._key_hash} AS {_KEY} FROM {self._batch.view}"
        by_key = f"SELECT {_KEY}, map({last_sent}) AS {_HASHES} FROM ({rows}) WHERE {_KEY} IN ({keys}) GROUP BY 1"
        each = f"SELECT {_KEY}, explode({_HASHES}) AS ({_NAME}, {_HASH}) FROM ({by_key})"
        changed = f"SELECT * FROM ({each}) WHERE {_HASH} IS NOT NULL"
        if remembered := self._remembered():
            loaded = f"SELECT {_KEY} FROM ({rows}) EXCEPT ({keys})"
            changed += f" UNION ALL SELECT {_KEY}, {_NAME}, NULL FROM ({remembered}) WHERE {_KEY} IN ({loaded})"
        return changed

    def _remembered(self) -> str | None:
        if not self._seq:
            return None
        if not self._table.exists():
            raise self._table.lost_rows()
        rows = f"{self._table.name.sql} WHERE {_SEQ} <= {self._seq}"
        latest = f"SELECT {_KEY}, {_NAME}, max_by({_HASH}, {_SEQ}) AS {_HASH} FROM {rows} GROUP BY 1, 2"
        return f"SELECT * FROM ({latest}) WHERE {_HASH} IS NOT NULL"


def is_of_key(row: str, key_row: str, key: Sequence[str]) -> str:
    """SQL for whether a `row` of the state table is about the key that `key_row` has."""
    return f"{row}.{_KEY} = {_hash_of_key(key, f'{key_row}.')}"


def without_values(table: TableName) -> str:
    """A statement after which the state table says only that a value is outdated, whichever the table has."""
    return f"UPDATE {table.sql} SET {_HASH} = 0 WHERE {_HASH} IS NOT NULL"


def _hash_of_key(names: Iterable[str], prefix: str = "") -> str:
    """Of their text, which stays the same when a type is widened."""
    return f"xxhash64(CAST(struct({', '.join(prefix + quote(name) for name in names)}) AS STRING))"


def _hash(name: str) -> str:
    return f"hash(CAST({quote(name)} AS STRING))"
