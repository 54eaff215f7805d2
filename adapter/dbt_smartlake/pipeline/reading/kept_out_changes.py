"""Debezium's changes that row checks have kept out of a table, whose large values may be newer than the table's.

A later change need not send such a value again, and must not get the outdated one. So a hash of each is remembered, by
a hash of the key, until a change of that key is loaded.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.pipeline.strategy import LoadContext
from dbt_smartlake.pipeline.target_table import TargetTable
from dbt_smartlake.sources.files.text.reader import MISFITS
from dbt_smartlake.sources.messages.batch import UNSENT, Batch
from dbt_smartlake.sources.messages.values import MAY_BE_LARGE
from dbt_smartlake.sql.quoting import literal, quote, quote_all
from dbt_smartlake.state.processed_items import ProcessedItems

_INPUT, _KEY, _HASHES = "kept_out", "_smartlake_kept_out", "_smartlake_hashes"


class KeptOutChanges:
    def __init__(self, target: TargetTable, batch: Batch, origins: Mapping[str, str], key: Sequence[str]) -> None:
        """`origins` names the message's column behind each of the model's, of which `key` are some."""
        self._session, self._batch, self._key = target.lake.session, batch, key
        self._key_hash = _hash_of_key(origins[name] for name in key)
        fields = (batch.schema[name] for name in dict.fromkeys(origins.values()))
        self._large = [field.name for field in fields if isinstance(field.dataType, MAY_BE_LARGE)]
        stored = target.metadata.inputs.get(_INPUT) if target.metadata else None
        self._items = ProcessedItems(target.lake, target.model.relation, stored)
        self._hashes: dict[str, dict[str, int]] = {key: each for key, each in self._items.entries.items() if each}

    def marked(self, rows: str, names: Sequence[str]) -> str:
        """`rows` are a query for the table's, in the messages' columns. Outdated values of `names` become UNSENT."""
        if not self._hashes:
            return rows
        outdated = ", ".join(
            f"IF({_HASHES}[{literal(name)}] != {_hash(name)}, {literal(name)}, NULL)" for name in names
        )
        unsent = f"array_union({UNSENT}, array_compact(array({outdated}))) AS {UNSENT}"
        joined = f"({rows}) LEFT JOIN {self._remembered()} ON {self._key_hash} = {_KEY}"
        return f"SELECT * EXCEPT ({UNSENT}, {_KEY}, {_HASHES}), {unsent} FROM {joined}"

    def save(self, load: LoadContext) -> dict[str, Any]:
        """What the commit metadata's `inputs` hold."""
        rejected = [f"SELECT {_hash_of_key(self._key)} FROM {load.rejected}"] if load.rejected else []
        if self._batch.bad:
            rejected.append(f"SELECT {self._key_hash} FROM {self._batch.view} WHERE size({MISFITS}) > 0")
        if self._large and (rejected or self._hashes):
            changed = self._changed(" UNION ALL ".join(rejected) or "SELECT CAST(NULL AS STRING)")
            self._items.add(changed)
            self._hashes |= changed
        return {_INPUT: self._items.save()} if any(self._hashes.values()) else {}

    def _changed(self, rejected: str) -> dict[str, dict[str, int]]:
        """The entries of the keys that the query gives, and empty ones for the others that the batch has."""
        order = ", ".join(f"{ENVELOPE}.{name}" for name in ("time", "position", "sent", "offset"))
        last_sent = (
            f"max_by({_hash(name)}, struct({order})) FILTER (WHERE NOT array_contains({UNSENT}, {literal(name)}))"
            for name in self._large
        )
        rows = f"SELECT *, {self._key_hash} AS {_KEY} FROM {self._batch.view}"
        found = self._session.rows(
            f"SELECT {_KEY}, {_KEY} IN ({rejected}) AS is_rejected, hashes FROM ("
            f"SELECT {_KEY}, array({', '.join(last_sent)}) AS hashes FROM ({rows}) "
            f"WHERE {_KEY} IN ({rejected} UNION ALL SELECT {_KEY} FROM {self._remembered()}) GROUP BY 1)"
        )
        entries = {}
        for row in found:
            sent = {name: each for name, each in zip(self._large, row["hashes"], strict=True) if each is not None}
            entries[row[_KEY]] = self._hashes.get(row[_KEY], {}) | sent if row["is_rejected"] else {}
        return entries

    def _remembered(self) -> str:
        listed = f"from_json({literal(json.dumps(self._hashes))}, 'MAP<STRING, MAP<STRING, INT>>')"
        return f"(SELECT explode({listed}) AS ({_KEY}, {_HASHES}))"


def _hash_of_key(names: Iterable[str]) -> str:
    """Of their text, which stays the same when a type is widened."""
    return f"hex(xxhash64(CAST(struct({quote_all(names)}) AS STRING)))"


def _hash(name: str) -> str:
    return f"hash(CAST({quote(name)} AS STRING))"
