"""Where the streams that write a table stand. A repair that moves rows must move these with them."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence

from dbt_smartlake.delta.log.history import Commit, commits
from dbt_smartlake.delta.table import properties
from dbt_smartlake.delta.table.snapshot import TableSnapshot
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.materializations.stream.offsets import SavedOffset, read_sink_state
from dbt_smartlake.spark.lake import Lake
from dbt_smartlake.sql.quoting import TableName


def streams_of(found: Mapping[str, str]) -> list[TableName]:
    names = (key.removeprefix(properties.STREAM) for key in found if key.startswith(properties.STREAM))
    return [TableName.of_key(name) for name in names]


def properties_at(lake: Lake, table: TableSnapshot, version: int) -> dict[str, str]:
    """The table's properties, with each stream's saved offset saying where it stood at `version`."""
    found = {key: value for key, value in table.properties.items() if not key.startswith(properties.STREAM)}
    streams = streams_of(table.properties)
    history = [commit for commit in commits(lake, table.location) if commit.version <= version] if streams else []
    for stream in streams:
        key = SavedOffset.key(stream)
        then = _saved_offset_at(table, key, version, history)
        sink_state = read_sink_state(iter(history), {key: then} if then else {}, stream)
        if sink_state.lost or (then is None and history and history[-1].version > 0):
            raise ValidationFailed(
                f"The log of {table.name} no longer says how far the stream {stream} had got.",
                "Run the stream once and try again, or rebuild the table with allow_full_refresh and --full-refresh.",
            )
        if then and not sink_state.replaced:
            moved = {"version": version, "time": time.time(), "seq": sink_state.seq, "position": sink_state.position}
            found[key] = SavedOffset.model_validate_json(then).model_copy(update=moved).model_dump_json()
    return found


def at_their_beginning(found: Mapping[str, str]) -> dict[str, str]:
    """The properties, with each stream having read nothing. Without an offset, it would distrust the others' rows."""
    keys = (SavedOffset.key(stream) for stream in streams_of(found))
    saved = {key: SavedOffset.model_validate_json(found[key]).model_copy(update={"position": None}) for key in keys}
    return {**found, **{key: offset.model_dump_json() for key, offset in saved.items()}}


def landing_at(lake: Lake, table: TableSnapshot | None, wanted: Mapping[str, str], ahead: int = 1) -> dict[str, str]:
    """`wanted`, with saved offsets that hold from the table's next commit on.

    Should it get a later version, the streams take it for anyone's REPLACE, and ask for a resync.
    """
    found = dict(wanted)
    for stream in streams_of(wanted):
        saved_offset = SavedOffset.model_validate_json(wanted[SavedOffset.key(stream)])
        seq = read_sink_state(commits(lake, table.location), table.properties, stream).seq if table else 0
        version = table.progress.version + ahead if table else 0
        moved = {"version": version, "time": time.time(), "seq": max(seq, saved_offset.seq)}
        found[SavedOffset.key(stream)] = saved_offset.model_copy(update=moved).model_dump_json()
    return found


def _saved_offset_at(table: TableSnapshot, key: str, version: int, history: Sequence[Commit]) -> str | None:
    if SavedOffset.model_validate_json(table.properties[key]).version <= version:
        return table.properties[key]
    settings = (json.loads(commit.parameters.get("properties") or "{}") for commit in history)
    return next((str(each[key]) for each in settings if key in each), None)
