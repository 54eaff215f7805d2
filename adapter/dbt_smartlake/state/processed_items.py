"""Progress that has no bound, such as the files loaded so far.

The newest entries ride in the commit metadata. When they outgrow it they move to one row of a state table, written
before the commit. Each row names the one before it and the metadata names the last, so only committed loads count,
and a table that is restored takes its progress back with it.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName, literal
from dbt_smartlake.state.state_table import StateTable

_IN_METADATA = 3000


class ProcessedItems:
    def __init__(self, lake: Lake, owner: TableName, stored: Mapping[str, Any] | None) -> None:
        self._session, self.owner = lake.session, owner
        self._table = StateTable(lake, owner, "progress", "id STRING, parent STRING, entries STRING")
        self._recent: dict[str, Any] = dict((stored or {}).get("recent", {}))
        self._earlier: str | None = (stored or {}).get("earlier")
        #: Whether it has learnt something that is worth a commit even without a load.
        self.refreshed = False
        #: Writes to another state table just before the commit, and gives further entries.
        self.on_save: Callable[[], Mapping[str, Any]] = dict

    @cached_property
    def entries(self) -> Mapping[str, Any]:
        """As of the table's last load."""
        if not self._earlier:
            return dict(self._recent)
        name, at, chain = self._table.name.sql, self._earlier, []
        links = self._session.rows(f"SELECT id, parent FROM {name}") if self._table.exists() else []
        parents = {row["id"]: row["parent"] for row in links}
        while at:
            if at not in parents:
                raise self._table.lost_rows()
            chain.append(at)
            at = parents[at]
        query = f"SELECT id, entries FROM {name} WHERE id IN ({', '.join(map(literal, chain))})"
        rows = {row["id"]: row["entries"] for row in self._session.rows(query)}
        return {key: value for at in reversed(chain) for key, value in json.loads(rows[at]).items()} | self._recent

    def add(self, entries: Mapping[str, Any]) -> None:
        self.entries  # noqa: B018 - fixed before the additions
        self._recent.update(entries)

    def append(self, entries: Mapping[str, Any]) -> None:
        """As `add`, for a load that never looks at `entries`, which then need not be read."""
        self._recent.update(entries)

    def forget(self) -> None:
        self._recent, self._earlier, self.entries = {}, None, {}

    def save(self) -> dict[str, Any]:
        """What the commit metadata holds."""
        self._recent.update(self.on_save())
        text = json.dumps(self._recent)
        if len(text) > _IN_METADATA:
            row = uuid.uuid4().hex
            values = ", ".join(map(literal, (row, self._earlier, text)))
            self._session.sql(f"INSERT INTO {self._table.ensure().sql} VALUES ({values})")
            self._recent, self._earlier = {}, row
        return {key: value for key, value in (("recent", self._recent), ("earlier", self._earlier)) if value}
