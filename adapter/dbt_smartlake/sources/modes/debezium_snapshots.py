"""A snapshot among Debezium's messages. It has all rows of its table, so a key that a later one lacks is gone."""

from __future__ import annotations

from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.sources.messages.batch import OP, SNAPSHOT, Batch
from dbt_smartlake.sources.messages.debezium import READ
from dbt_smartlake.sources.modes.base import Snapshot
from dbt_smartlake.spark.session import Session

_SENT = f"unix_micros({ENVELOPE}.sent)"


def in_batch(session: Session, batch: Batch) -> Snapshot | None:
    """The last one that begins in it. An incremental snapshot marks neither end, and is only so many rows."""
    if READ not in batch.ops:
        return None
    begins = f"{SNAPSHOT} IN ('first', 'first_in_data_collection')"
    found = session.rows(
        f"SELECT max({_SENT}) FILTER (WHERE {begins}) AS begun, "
        f"max_by(unix_micros({ENVELOPE}.time), {_SENT}) FILTER (WHERE {begins}) AS time, "
        f"max({_SENT}) FILTER (WHERE {SNAPSHOT} IN ('last', 'last_in_data_collection')) AS ended, "
        f"min({_SENT}) FILTER (WHERE {OP} != '{READ}') AS changed, count_if({begins}) AS snapshots "
        f"FROM {batch.view}"
    )[0]
    if (begun := found["begun"]) is None:
        return None
    follows_others = found["snapshots"] > 1 or (found["changed"] or begun) < begun
    return Snapshot(begun, found["time"], (found["ended"] or 0) >= begun, follows_others)
