"""The time of every extract that a history was given.

An extract holds until the next one. The rows cannot say when that was, since it may have changed nothing.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cached_property
from itertools import takewhile
from typing import Any

from dbt_smartlake.config.run import instant
from dbt_smartlake.delta.log.commit_metadata import CommitMetadata
from dbt_smartlake.delta.log.past_loads import lineage
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName
from dbt_smartlake.state.processed_items import ProcessedItems

#: Its key in the commit metadata's `state`.
EXTRACTS = "extracts"
#: Beside it: the latest time that the history had reached when it was rewound.
REWOUND_FROM = "rewound_from"
_READ_EVERYTHING = (None, "dated_extracts", "change_feed")


class ExtractTimes:
    def __init__(self, lake: Lake, owner: TableName, table: TableSnapshot | None) -> None:
        self._lake, self._owner, self._table = lake, owner, table
        self._stored = table.metadata.state.get(EXTRACTS) if table and table.metadata else None

    @property
    def whole(self) -> dict[datetime, bool]:
        """For each time, whether its extract alone decided which keys were there, and with what values."""
        return self._known[0]

    def knows_next(self, time: datetime) -> bool:
        """Whether no extract after `time` can be missing here."""
        _, is_complete, complete_from = self._known
        return is_complete or (complete_from is not None and time >= complete_from)

    def to_load(self, late: Collection[datetime], *, are_whole: bool) -> list[datetime]:
        """The `late` extracts, and the loaded ones that have to be replayed because they build on those."""
        times, wanted = sorted({*self.whole, *late}), set(late)
        for time in sorted(late):
            following = times[bisect_right(times, time) :]
            wanted.update(takewhile(lambda each: not (are_whole and (each in late or self.whole[each])), following))
        return sorted(wanted)

    def spans(self, loaded: Collection[datetime]) -> dict[datetime, datetime | None]:
        """Until when each of these extracts holds. None for the newest."""
        times = sorted({*self.whole, *loaded})
        following = dict(zip(times, [*times[1:], None], strict=True))
        return {time: following[time] for time in sorted(loaded)}

    def save(self, added: Mapping[datetime, bool]) -> dict[str, Any]:
        """For the commit metadata's `state`. It may write to a state table."""
        if not self._stored:
            whole, is_complete, complete_from = self._known
            return self._saved(whole | dict(added), None if is_complete else complete_from or min(added))
        times = ProcessedItems(self._lake, self._owner, self._stored["times"])
        times.append(_as_entries(added))
        return {EXTRACTS: {**self._stored, "times": times.save()}}

    def up_to(self, time: datetime) -> dict[str, Any]:
        """As `save`, for a history that is taken back to `time`."""
        whole, is_complete, complete_from = self._known
        kept = {each: flag for each, flag in whole.items() if each <= time}
        return self._saved(kept, None if is_complete else min(complete_from or time, time))

    def _saved(self, whole: Mapping[datetime, bool], complete_from: datetime | None) -> dict[str, Any]:
        times = ProcessedItems(self._lake, self._owner, None)
        times.append(_as_entries(whole))
        return {EXTRACTS: {"times": times.save(), "from": complete_from and complete_from.isoformat()}}

    @cached_property
    def _known(self) -> tuple[dict[datetime, bool], bool, datetime | None]:
        """The times, whether they are all, and if not, from when on they are."""
        if not self._stored:
            return self._recovered(self._table) if self._table else ({}, True, None)
        entries = ProcessedItems(self._lake, self._owner, self._stored["times"]).entries
        since = self._stored["from"] and instant(self._stored["from"])
        return {instant(time): bool(flag) for time, flag in entries.items()}, since is None, since

    def _recovered(self, table: TableSnapshot) -> tuple[dict[datetime, bool], bool, datetime | None]:
        """From the table's log and the loads log, and from what `dated_extracts` has loaded."""
        whole: dict[datetime, bool] = {}
        is_complete, last = False, table.metadata
        for load in lineage(self._lake, table.name, table.location, last):
            if "events" in load.inputs:
                break
            # One with an older date than the load before it cannot have changed anything.
            if not load.repair and load.loaded_until and load.reference_timestamp == load.loaded_until:
                whole[load.loaded_until] = not load.partitions and load.inputs.get("mode") in _READ_EVERYTHING
            is_complete = load.previous is None and not load.repair and not load.counts.get("rows_before")
        if last and last.inputs.get("mode") == "dated_extracts":
            since = last.inputs["position"]["since"]
            whole = dict.fromkeys([*self._dated(last), *([instant(since)] if since else [])], True) | whole
            is_complete |= since is None and not self._starts_before(table, min(whole, default=None))
        return whole, is_complete, min(whole, default=None)

    def _dated(self, load: CommitMetadata) -> list[datetime]:
        done = ProcessedItems(self._lake, self._owner, load.inputs.get("done")).entries
        return [instant(key) for key in done if key[0].isdigit()]

    def _starts_before(self, table: TableSnapshot, time: datetime | None) -> bool:
        """Whether it had versions before that extract, as one that was adopted has."""
        assert table.history
        first = self._lake.session.rows(f"SELECT min({table.history.start('h')}) AS t FROM {table.name.sql} h")[0]["t"]
        return bool(first and (time is None or first < time))


def _as_entries(whole: Mapping[datetime, bool]) -> dict[str, int]:
    return {time.isoformat(): int(flag) for time, flag in whole.items()}
