"""The snapshots among Debezium's messages.

One that a connector takes as it starts has all rows of its table, so a key that it lacks is gone. A blocking one may
have a condition, and does not say so. But the connector then follows the log, and has told of every delete.
"""

from __future__ import annotations

from dataclasses import dataclass

from dbt_smartlake.config.messages import ENVELOPE
from dbt_smartlake.sources.messages.batch import OP, PARTITION, SNAPSHOT
from dbt_smartlake.sources.messages.debezium import BLOCKING, CONNECTOR_RUN, READ
from dbt_smartlake.sources.messages.source import MessageInput, TopicInput
from dbt_smartlake.sources.modes.base import Snapshot

_SENT = f"unix_micros({ENVELOPE}.sent)"


@dataclass(frozen=True)
class Snapshots:
    #: The last one that begins in the batch, of those that tell which keys are gone.
    whole: Snapshot | None = None
    has_blocking: bool = False
    #: The start of the connector that has sent the last one.
    connector_run: str | None = None


def in_batch(main: MessageInput, connector_run: str | None, *, has_gap: bool) -> Snapshots:
    """A blocking one counts as whole after messages were lost. An incremental one marks neither end."""
    batch, session = main.batch, main.lake.session
    if READ not in batch.ops:
        return Snapshots(connector_run=connector_run)
    begins = f"struct({_SENT} AS sent, unix_micros({ENVELOPE}.time) AS time, {SNAPSHOT} AS mark, "
    begins += f"{PARTITION} AS partition, {ENVELOPE}.offset)"
    found = session.rows(
        f"SELECT sort_array(collect_list({begins}) FILTER (WHERE startswith({SNAPSHOT}, 'first'))) AS begins, "
        f"max({_SENT}) FILTER (WHERE startswith({SNAPSHOT}, 'last')) AS ended, "
        f"min({_SENT}) FILTER (WHERE {OP} != '{READ}') AS changed FROM {batch.view}"
    )[0]
    whole, has_blocking = None, False
    for at, first in enumerate(found["begins"]):
        sent, earlier_run = first["sent"], connector_run
        if isinstance(main, TopicInput):
            connector_run = main.broker.header(main.topic, first["partition"], first["offset"], CONNECTOR_RUN)
        # Before the database's first change, only this tells it from the snapshot with which the connector began.
        if not has_gap and (first["mark"].endswith(BLOCKING) or (connector_run and connector_run == earlier_run)):
            has_blocking = True
        else:
            follows_others = at > 0 or (found["changed"] or sent) < sent
            whole = Snapshot(sent, first["time"], (found["ended"] or 0) >= sent, follows_others)
    return Snapshots(whole, has_blocking, connector_run)
