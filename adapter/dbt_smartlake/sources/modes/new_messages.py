"""`new_messages`: a topic from the stored offsets to its end, or the files of messages that have not been loaded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dbt_smartlake.config.messages import DEBEZIUM, ENVELOPE
from dbt_smartlake.config.modes import MESSAGES_AT_ONCE, NewFiles, NewMessages
from dbt_smartlake.delta.schema.types import ddl
from dbt_smartlake.engine.settings import heap_for_tasks
from dbt_smartlake.errors import ConfigError, InputIncomplete, NoData, ValidationFailed
from dbt_smartlake.sources.files.source import FileInput, no_files
from dbt_smartlake.sources.messages.batch import OP
from dbt_smartlake.sources.messages.debezium import TRUNCATE
from dbt_smartlake.sources.messages.offsets import OffsetsLost, position_at, starts_in
from dbt_smartlake.sources.messages.source import MessageFiles, MessageInput, NoMessages, TopicInput
from dbt_smartlake.sources.modes import debezium_snapshots, new_files
from dbt_smartlake.sources.modes.base import InputCoverage, ModeContext, ModeSelection, Snapshot

#: Brokers that set the times themselves may give a later message an earlier one, by up to a producer's timeout.
_OVERTAKING_MS = 120_000
_MESSAGES_PER_GB = 500_000
_PARTIAL = InputCoverage(is_partial=True)
#: Keys of the position: whether messages were lost since the last whole snapshot, and who has sent the last snapshot.
_HAS_GAP, _CONNECTOR_RUN = "has_gap", "connector_run"


def pick(mode: NewMessages, now: ModeContext) -> ModeSelection:
    main, stored = now.main, now.position or {}
    if not isinstance(main, TopicInput | MessageFiles):
        raise ConfigError(f"new_messages needs a topic or files of Debezium's, and {main.source.name} is neither.")
    try:
        picked = _of_topic(mode, now, main) if isinstance(main, TopicInput) else _of_files(now, main)
        assert isinstance(picked.main, MessageInput)
        batch = picked.main.batch
    except NoMessages:
        raise NoData(f"{main.source.name} has no messages") from None
    position: dict[str, Any] = {**stored, **picked.position, "columns": ddl(batch.own)}
    if main.source.is_followed and main.config.format == DEBEZIUM:
        position |= {"key": list(batch.key)} if batch.key else {}
        has_gap = position.get(_HAS_GAP, False)
        snapshots = debezium_snapshots.in_batch(picked.main, stored.get(_CONNECTOR_RUN), has_gap=has_gap)
        position |= {_CONNECTOR_RUN: snapshots.connector_run} if snapshots.connector_run else {}
        if snapshots.has_blocking:
            now.lake.log(
                f"{now.model_name}: a blocking snapshot of {main.source.name} may have only some rows, so it closes no "
                "key. If Debezium has missed deletes, restart the connector once with snapshot.mode=always."
            )
        found = snapshots.whole
        if found and _replaces_rows(found, now, stored) and (found.is_complete or picked.more or not now.confirmed):
            if not found.is_complete and picked.more:  # Which keys it lacks shows only once it is read whole.
                return pick(mode.model_copy(update={"max_messages": 4 * _size(mode, now)}), now)
            if not found.is_complete:
                raise InputIncomplete(
                    f"waiting for Debezium's new snapshot of {main.source.name}, which is not complete. If it never "
                    f"will be, {now.how_to_confirm}, which closes no key for it"
                )
            position.pop(_HAS_GAP, None)
            return replace(picked, position={**position, "snapshot": found.sent}, snapshot=found)
        position |= {"snapshot": max(found.sent, stored.get("snapshot", 0))} if found else {}
    return replace(picked, position=position)


def _size(mode: NewMessages, now: ModeContext) -> int:
    """Each load costs seconds whatever its size, but one that outgrows the heap goes through the disk."""
    return mode.max_messages or max(MESSAGES_AT_ONCE, heap_for_tasks(now.lake.profile) * _MESSAGES_PER_GB >> 30)


def _replaces_rows(found: Snapshot, now: ModeContext, stored: Mapping[str, Any]) -> bool:
    return (now.table is not None or found.follows_others) and found.sent > stored.get("snapshot", 0)


def _of_topic(mode: NewMessages, now: ModeContext, main: TopicInput) -> ModeSelection:
    topic, is_resynced = main.topic, False
    try:
        starts = starts_in(topic, now.position)
    except OffsetsLost as lost:
        if not now.confirmed:
            snapshot = " Then have Debezium take a new snapshot." * (main.config.format == DEBEZIUM)
            raise ValidationFailed(
                str(lost),
                f"To keep the table and go on with the messages that are there, {now.how_to_confirm}.{snapshot} "
                "To load only those, set allow_full_refresh: true and run with --full-refresh.",
            ) from None
        now.lake.log(f"{now.model_name}: {lost} Going on with the messages that are there.")
        starts, is_resynced = lost.starts, True
    if starts == topic.ends and not is_resynced:
        raise NoData(f"{main.source.name} has no new messages")
    known = (now.position or {}).get("columns")
    part = main.following(starts, _size(mode, now), known)
    if now.table and not now.keeps_history and main.source.is_followed and starts[1:] and TRUNCATE in part.batch.ops:
        # The table does not know which of its rows came after it, by another partition. So those are loaded again.
        query = f"SELECT unix_millis(min({ENVELOPE}.sent)) AS sent FROM {part.batch.view} WHERE {OP} = '{TRUNCATE}'"
        part = part.also_since(now.lake.session.rows(query)[0]["sent"] - _OVERTAKING_MS, known)
    ends = list(part.ends)
    more = ends != topic.ends
    position = position_at(topic, ends) | ({_HAS_GAP: True} if is_resynced else {})
    return ModeSelection(part, replace(_PARTIAL, backlog=more), position, more=more)


def _of_files(now: ModeContext, main: MessageFiles) -> ModeSelection:
    if main.listed.missing and not now.table:
        raise no_files(main.listed.source)
    if not (now.keeps_history or now.appends):
        raise ConfigError(
            f"A file of {main.source.name} may come late, and only a history can put its changes in order. "
            "Load it with historize, and select the open versions in a later model."
        )
    files = new_files.pick(NewFiles(type="new_files"), replace(now, main=main.listed)).main
    assert isinstance(files, FileInput)
    return ModeSelection(main.among(files, (now.position or {}).get("columns")), _PARTIAL)
